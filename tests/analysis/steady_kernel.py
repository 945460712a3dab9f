"""Launches a kernel whose time follows its one argument. A chain of sums, to be steady."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void chain(global float *result, int steps)
{
    float x = *result;
    for (int step = 0; step < steps; step++)
        x = x * 0.5f + 1;
    *result = x;
}
"""

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
result = cl.Buffer(context, flags, hostbuf=np.ones(1, np.float32))
chain = cl.Program(context, SOURCE).build().chain
for _ in range(1500):
    chain(queue, (1,), (1,), result, np.int32(sys.argv[1]))
queue.finish()
