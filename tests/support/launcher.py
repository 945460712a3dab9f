"""A pyopencl program that launches an empty kernel: `launcher.py NAME COUNT`."""

import sys

LAUNCHER = [sys.executable, __file__]

if __name__ == "__main__":
    import pyopencl as cl

    name, count = sys.argv[1], int(sys.argv[2])
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, f"kernel void {name}() {{}}").build(), name)
    for _ in range(count):
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
    queue.finish()
