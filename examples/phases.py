"""Names its phases with NVTX: a warm-up, and then steps that each have three parts.

pip install pyopencl nvtx
glmon run -- python examples/phases.py
"""

import numpy as np
import nvtx
import pyopencl as cl

ITEMS = 4096
SOURCE = """
float spun(float x, int turns) { while (turns--) x = 0.99f * x + 1; return x; }
__kernel void forward(__global float *a) { a[get_global_id(0)] = spun(a[get_global_id(0)], 500); }
__kernel void backward(__global float *a) { a[get_global_id(0)] = spun(a[get_global_id(0)], 1000); }
"""

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
values = np.zeros(ITEMS, np.float32)

with nvtx.annotate("warm-up"):
    kernels = cl.Program(queue.context, SOURCE).build().all_kernels()
    data = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    for kernel in kernels:
        kernel(queue, (ITEMS,), (64,), data)
    queue.finish()

with nvtx.annotate("steady"):
    for _ in range(100):
        for kernel in kernels:
            with nvtx.annotate(kernel.function_name):
                kernel(queue, (ITEMS,), (64,), data)
        with nvtx.annotate("read"):
            cl.enqueue_copy(queue, values, data)
