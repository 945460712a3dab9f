"""Kernels that each lean on another part of a GPU. It prints, as JSON, what is true of the run.

    python -m tests.analysis.kinds_of_kernel turns SECONDS LEAST MOST [KERNEL ...]
    python -m tests.analysis.kinds_of_kernel rotation SECONDS [KERNEL ...]
    python -m tests.analysis.kinds_of_kernel alone [KERNEL ...]

Turns are of random kernels and lengths; a rotation is one launch of each, again and again; alone,
each kernel's power is measured. On an H100 a launch takes 0.4 to 1 ms.
"""

import json
import random
import sys
import time
from collections import Counter

import pyopencl as cl

ITEMS = 1 << 27
#: What a launch of reader reads, and one of writer writes.
BYTES = 16 * ITEMS
FOUR = ("reader", "writer", "cached", "burner")
#: Each one's share of the items, and its body. `KEEP` stops a result from being optimised away.
KERNELS = {
    "fill": (1, "a[I] = (float4)(I * 1.1f, I * .3f, I * 7.f, I);"),
    "reader": (1, "float4 v = a[I]; KEEP(v.x + v.y + v.z + v.w);"),
    "writer": (1, "b[I] = (float4)(I * 1.1f, I * .3f, I * 7.f, I);"),
    "cached": (1, "float4 v = a[I * 33 & 0x7ffff]; KEEP(v.x + v.y + v.z + v.w);"),
    # Its numbers soon overflow and then stay the same, so it draws far less than chaos.
    "burner": (
        1,
        "float x = I * 1e-3f, y = x + 1;"
        "LOOP(64) { x = mad(x, y, .3f); y = mad(y, x, -.7f); } KEEP(x);",
    ),
    "chaos": (
        1,
        "float x = (I & 1023) * 1e-3f, y = .1f;"
        "LOOP(64) { x = mad(x, x, -1.9f); y = mad(y, .37f, x); } KEEP(y);",
    ),
    "doubles": (
        2,
        "double x = (I & 1023) * 1e-3, y = .1;"
        "LOOP(64) { x = fma(x, x, -1.9); y = fma(y, .37, x); } KEEP((float)y);",
    ),
    "hash": (
        2,
        "uint x = I, y = x * 77 + 1;"
        "LOOP(64) { x = rotate(x, 7u) ^ y; y = rotate(y, 11u) ^ (x & 0x5bd1e995); }"
        "if (x == 7 && y == 9) b[0].x = 1;",
    ),
    "copy": (2, "b[I] = a[I];"),
    "zeros": (1, "b[I] = (float4)(0);"),
    "mixed": (2, "float4 v = a[I]; LOOP(24) v = mad(v, (float4)(.73f), v.yzwx * .1f); b[I] = v;"),
    "gather": (8, "uint h = I * 2654435761u; h ^= h >> 15; KEEP(a[h * 2246822519u & MASK].x);"),
    "chase": (
        8192,
        "uint h = I; LOOP(1000) h = (h * 2654435761u + as_uint(a[h & MASK].y)) >> 3;"
        "if (h == 7) b[0].x = 1;",
    ),
    "level1": (4, "float s = 0; LOOP(64) s += ((global float *)a)[(I + i * 37) & 4095]; KEEP(s);"),
    "scratch": (
        4,
        "local float t[256]; int l = get_local_id(0); float s = a[I & 1023].x;"
        "LOOP(32) { t[l] = s; SYNC; s = s * .5f + t[(l + i + 1) & 255]; SYNC; } KEEP(s);",
    ),
    "atomics": (4, "atomic_inc((global int *)b + (I * 33 & 0xffff));"),
    "sines": (1, "float x = I * 1e-3f; LOOP(16) x = native_sin(x * 3.7f + i); KEEP(x);"),
    "narrow": (65536, "float x = I * 1e-4f; LOOP(200000) x = mad(x, x, -1.9f); KEEP(x);"),
}
PRELUDE = f"""
#define I get_global_id(0)
#define MASK {ITEMS - 1}
#define LOOP(count) for (int i = 0; i < count; i++)
#define KEEP(result) if ((result) == -7.f) b[0].x = (result)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
"""


class Gpu:
    def __init__(self):
        devices = (d for platform in cl.get_platforms() for d in platform.get_devices())
        context = cl.Context([next(d for d in devices if d.type & cl.device_type.GPU)])
        self.launches = Counter()
        self._queue = cl.CommandQueue(context)
        self._buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, BYTES) for _ in "ab"]
        source = PRELUDE + "".join(
            f"kernel void {name}(global float4 *a, global float4 *b) {{ {body} }}\n"
            for name, (_, body) in KERNELS.items()
        )
        program = cl.Program(context, source).build()
        self._kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        for kernel in self._kernels.values():
            kernel.set_args(*self._buffers)
        # Power depends on the data, so every run starts from the same.
        self.run(["fill"])

    def run(self, names):
        for name in names:
            size = ITEMS // KERNELS[name][0]
            cl.enqueue_nd_range_kernel(self._queue, self._kernels[name], (size,), (256,))
        self.launches.update(names)
        self._queue.finish()


def main(mode, *arguments):
    gpu = Gpu()
    if mode == "alone":
        from tests.analysis.energy_counter import watts_while

        return {n: watts_while(lambda n=n: gpu.run([n] * 100)) for n in arguments or FOUR}
    seconds, *rest = arguments
    start, choices = time.time(), random.Random(4)
    while time.time() < start + float(seconds):
        if mode == "turns":
            least, most, *names = rest
            gpu.run([choices.choice(names or FOUR)] * choices.randint(int(least), int(most)))
        else:
            gpu.run((rest or FOUR) * 25)
    return {"launches": gpu.launches, "seconds": time.time() - start}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
