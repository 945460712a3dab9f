"""A compute-bound and a memory-bound kernel, taking turns in uneven phases of 50 to 500 ms.

    glmon run --record alternate.glmon -- python examples/alternate.py

It prints a line as the phases begin, and its own count of the copy kernel's bandwidth at the end.
"""

import argparse
import itertools
import random
import time

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void compute(global float *results, int steps)
{
    float x = get_global_id(0), y = 1;
    for (int step = 0; step < steps; step++) {
        x = mad(x, 0.999f, y);
        y = mad(y, 0.999f, 0.001f);
    }
    results[get_global_id(0)] = x + y;
}

kernel void copy(global const uint4 *source, global uint4 *target)
{
    target[get_global_id(0)] = source[get_global_id(0)];
}
"""
#: Far more than any cache holds.
GPU_BYTES, CPU_BYTES = 2 << 30, 64 << 20
LAUNCH_S = 0.002


def main() -> None:
    parser = argparse.ArgumentParser(description="Two kernels that take turns.")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--only", choices=("compute", "copy"), help="run this kernel alone")
    arguments = parser.parse_args()

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    device = min(devices, key=lambda device: bool(device.type & cl.device_type.CPU))
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    size = CPU_BYTES if device.type & cl.device_type.CPU else GPU_BYTES
    size = min(size, device.max_mem_alloc_size) // 65536 * 65536
    source, target = (cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    # Moving zeros takes less power than moving data.
    noise = np.random.default_rng(0).integers(0, 256, min(size, CPU_BYTES), np.uint8)
    for offset in range(0, size - noise.nbytes + 1, noise.nbytes):
        cl.enqueue_copy(queue, source, noise, dst_offset=offset)

    program = cl.Program(context, SOURCE).build()
    compute, copy, steps = program.compute, program.copy, 1000
    launchers = {
        "compute": lambda: compute(
            queue, (2048 * device.max_compute_units,), None, target, np.int32(steps)
        ),
        "copy": lambda: copy(queue, (size // 16,), None, source, target),
    }

    def run(name: str, launches: int) -> float:
        """Returns the device's time."""
        events = [launchers[name]() for _ in range(launches)]
        queue.finish()
        return sum(event.profile.end - event.profile.start for event in events) / 1e9

    steps = max(int(steps * LAUNCH_S / min(run("compute", 1) for _ in range(3))), 1)
    launch_s = {name: min(run(name, 1) for _ in range(3)) for name in launchers}
    print(f"Running on {device.name}", flush=True)

    copies, copying_s = 0, 0.0
    deadline = time.monotonic() + arguments.seconds
    for name in itertools.cycle([arguments.only] if arguments.only else launchers):
        if time.monotonic() > deadline:
            break
        launches = max(round(random.uniform(0.05, 0.5) / launch_s[name]), 1)
        spent_s = run(name, launches)
        if name == "copy":
            copies, copying_s = copies + launches, copying_s + spent_s
    if copies:
        print(f"copy read and wrote {2 * size * copies / copying_s / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
