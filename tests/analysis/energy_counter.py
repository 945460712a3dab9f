"""The first NVIDIA GPU's energy, from the driver's own counter, which glmon does not read."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pynvml


def next_reading():
    """When the counter next moves, and its joules then."""
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    before = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    while (now := pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)) == before:
        time.sleep(0.002)
    return time.time(), now / 1000


def watts_over(seconds, settle_s):
    time.sleep(settle_s)
    start = next_reading()
    time.sleep(seconds)
    elapsed, joules = np.subtract(next_reading(), start)
    return float(joules / elapsed)


def watts_while(work, seconds=1.0):
    """Calls `work` again and again. It must keep the GPU busy for some tens of milliseconds."""
    with ThreadPoolExecutor(1) as pool:
        watts = pool.submit(watts_over, seconds, 0.3)
        while not watts.done():
            work()
    return watts.result()
