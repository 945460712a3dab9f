"""A blocked matrix product, swept over block sizes.

    glmon run --record matmul.glmon -- python examples/matmul.py

Each work-group computes one square block of the result. Its work-items go along their rows and
columns in step, so that they share them through the cache. The block size is therefore the
work-group size, which glmon sees.
"""

import argparse
import sys

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void matmul(int n, global const float *a, global const float *b, global float *product)
{
    const int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++) {
        sum += a[row * n + k] * b[k * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    product[row * n + column] = sum;
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description="A blocked matrix product, swept over block sizes."
    )
    parser.add_argument(
        "--size", type=int, help="rows and columns (default: 256, or 1024 on a GPU)"
    )
    parser.add_argument("--blocks", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--rounds", type=int, default=4, help="sweeps over the block sizes")
    parser.add_argument("--launches", type=int, default=8, help="of each block size in each round")
    arguments = parser.parse_args()

    context = cl.create_some_context(interactive=False)
    device = context.devices[0]
    queue = cl.CommandQueue(context)
    n = arguments.size or (256 if device.type & cl.device_type.CPU else 1024)
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=matrix) for matrix in (a, b, np.zeros_like(a))]
    matmul = cl.Program(context, SOURCE).build().matmul

    largest = matmul.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    blocks = [block for block in arguments.blocks if 0 < block**2 <= largest and n % block == 0]
    if not blocks:
        sys.exit(f"no block size both divides {n} and fits a work-group of {largest}")
    print(f"{n}x{n} on {device.name}, in blocks of {', '.join(map(str, blocks))}")

    # Several rounds, so that a busy moment on the machine is not blamed on one block size.
    for block in blocks * arguments.rounds:
        for _ in range(arguments.launches):
            matmul(queue, (n, n), (block, block), np.int32(n), *buffers)
        queue.finish()

    product = np.empty_like(a)
    cl.enqueue_copy(queue, product, buffers[2])
    if not np.allclose(product, a @ b, rtol=1e-3):
        sys.exit("the product is wrong")


if __name__ == "__main__":
    main()
