"""Uses pyopencl's own generated kernels, and prints the results."""

import numpy as np
import pyopencl as cl
import pyopencl.array

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
values = pyopencl.array.to_device(queue, np.arange(10_000, dtype=np.int32))
for _ in range(50):
    values = abs(values - 100) + 7
print(values.get()[::1000])
