"""Filters an image with OpenCV's OpenCL kernels, and prints a digest of each result."""

import hashlib

import cv2
import numpy as np

assert cv2.ocl.useOpenCL()
image = cv2.UMat(np.random.default_rng(1).integers(0, 256, (240, 320, 3), np.uint8))
for threshold in (60, 120, 180):
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    _, mask = cv2.threshold(cv2.blur(grey, (5, 5)), threshold, 255, cv2.THRESH_BINARY)
    print(hashlib.sha256(mask.get().tobytes()).hexdigest())
