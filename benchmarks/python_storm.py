"""The test program's `launch` scenario in pyopencl, for tracing.py: COUNT, and launches a wait."""

import json
import sys
import time

import numpy as np
import pyopencl as cl

count, per_finish = map(int, sys.argv[2:4])
device = cl.get_platforms()[0].get_devices()[0]
context = cl.Context([device])
queue = cl.CommandQueue(context)
kernel = cl.Program(context, "kernel void spin_0(global float *x) { x[0] = x[1]; }").build().spin_0
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(2, np.float32))
kernel(queue, (1,), None, buffer).wait()

wall, cpu = time.perf_counter(), time.process_time()
for index in range(1, count):
    kernel(queue, (1,), None, buffer)
    if index % per_finish == 0:
        queue.finish()
queue.finish()
times = {"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}
print(json.dumps({"device": device.name, **times}))
