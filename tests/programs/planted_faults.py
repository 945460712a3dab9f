"""As tests/trace/native/planted_faults.c, and with the same arguments."""

import ctypes
import sys
import time
from contextlib import suppress

import numpy as np
import nvtx
import pyopencl as cl

ITEMS, LEAKED, MOVED = 4096, 256 << 10, 96 << 20
GOOD = """
kernel void scale(global float *x) { x[get_global_id(0)] *= FACTOR; }
kernel void wild(global float *x, long at) { x[at] = 1; }
"""
BAD = "kernel void broken(global float *x) {\n x[0] = secret_name * 2;\n}"
ANY = cl.mem_flags.READ_WRITE


def new_kernel(name, options):
    return cl.Kernel(cl.Program(context, GOOD).build(options), name)  # good build


@nvtx.annotate("warm-up")
def warm_up(kernel):
    with suppress(cl.Error):
        cl.Program(context, BAD).build("-DWHY=1")  # failed build
    for _ in range(3):
        with suppress(cl.Error):
            kernel(queue, (ITEMS,), (7,), data)  # bad size
    for _ in range(5):
        kernel(queue, (ITEMS,), None, data)  # first launch
    queue.finish()


def work(kernel, seconds):
    host, large, start = np.zeros(MOVED, np.uint8), cl.Buffer(context, ANY, MOVED), time.monotonic()
    while len(kept) < 30 or time.monotonic() - start < seconds:
        with nvtx.annotate("steady"):
            kept.append(cl.Buffer(context, ANY, LEAKED))  # leak
            cl.Buffer(context, ANY, LEAKED).release()
            cl.enqueue_copy(queue, large, host)  # slow transfer
            kernel(queue, (ITEMS,), None, data)  # later launch
            queue.finish()  # wait


platform = cl.get_platforms()[0]
platform.get_devices(cl.device_type.ACCELERATOR)  # probing
context = cl.Context(platform.get_devices()[:1])
queue = cl.CommandQueue(context)
data = cl.Buffer(context, ANY, ITEMS * 4)  # held
kept = []
first, later = new_kernel("scale", "-DFACTOR=2"), new_kernel("scale", "-DFACTOR=3")
wild = new_kernel("wild", "-DFACTOR=2")
warm_up(first)
work(later, float(sys.argv[1]) if sys.argv[1:] else 0)
print(len(kept), "steps", flush=True)

if sys.argv[2:] == ["kernel-crash"]:
    wild(queue, (1,), None, data, np.int64(1 << 44))  # kernel crash
    queue.finish()
if sys.argv[2:] == ["crash"]:
    ctypes.string_at(0)  # host crash
