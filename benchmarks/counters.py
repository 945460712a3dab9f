"""What --counters costs on an NVIDIA GPU: a program that the GPU bounds, and glmon itself.

    python benchmarks/counters.py [ROUNDS]

It exits with 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.analysis.counter_truth import ENVIRON
from tests.analysis.energy_counter import watts_over
from tests.support.measuring import MIB, Measured, cpu_seconds

GLMON = [sys.executable, "-m", "glmon"]
MOST_SLOWDOWN, MOST_WORKING, MOST_IDLE = 1.02, 0.05, 0.01
# A long kernel back to back, then a short one. It prints the seconds that a launch of each took,
# and the watts of the long one.
PROGRAM = """
import sys, time
import pyopencl as cl
from tests.analysis.energy_counter import watts_while

devices = (d for platform in cl.get_platforms() for d in platform.get_devices())
device = next(d for d in devices if d.type & cl.device_type.GPU)
queue = cl.CommandQueue(cl.Context([device]))
source = "kernel void scale(global float4 *a) { a[get_global_id(0)] *= 1.5f; }"
scale, items = cl.Program(queue.context, source).build().scale, 1 << 26
scale.set_args(buffer := cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 16 * items))

def seconds(share, launches):
    began = time.perf_counter()
    for _ in range(launches):
        cl.enqueue_nd_range_kernel(queue, scale, (items // share,), (256,))
    queue.finish()
    return (time.perf_counter() - began) / launches

while sys.argv[1:] == ["forever"]:
    seconds(1, 1000)
watts = watts_while(lambda: seconds(1, 100), 0.5)
print(seconds(1, 1000), seconds(16, 16000), watts, device.name)
"""
WAYS = {
    "untraced": [],
    "glmon run": [*GLMON, "run", "--no-tui", "--"],
    "glmon run --counters": [*GLMON, "run", "--no-tui", "--counters", "--"],
}


def slowdowns(rounds):
    """Prints interleaved medians. Returns whether they are within the target."""
    times = {way: [] for way in WAYS}
    for _ in range(rounds):
        for way, prefix in WAYS.items():
            command = [*prefix, sys.executable, "-c", PROGRAM]
            ended = subprocess.run(command, capture_output=True, text=True, check=True, env=ENVIRON)
            *figures, device = ended.stdout.strip().split(maxsplit=3)
            times[way].append(list(map(float, figures)))
    medians = {way: list(map(statistics.median, zip(*t, strict=True))) for way, t in times.items()}
    plain = medians["untraced"]
    print(f"{device}: kernels of {plain[0] * 1e6:.0f} and {plain[1] * 1e6:.0f} µs")
    for way, (*own, watts) in medians.items():
        ratios = [traced / untraced for traced, untraced in zip(own, plain[:2], strict=True)]
        print(f"  {way:22}{ratios[0]:7.3f}{ratios[1]:7.3f} times untraced, {watts:.0f} W")
    return max(ratios) <= MOST_SLOWDOWN


def shares_of_a_core(programs, seconds=10):
    """For each, of its processes from the first to the youngest: monitor, agent and helper."""
    families = [program.family() for program in programs]
    before = [[cpu_seconds(process.pid) for process in family] for family in families]
    time.sleep(seconds)
    return [
        [(cpu_seconds(p.pid) - then) / seconds for p, then in zip(family, earlier, strict=True)]
        for family, earlier in zip(families, before, strict=True)
    ]


def own_cost():
    """Prints it beside that of a glmon with no counters. Returns whether it is within target."""
    met = True
    print(f"With no counters, the idle GPU draws {watts_over(1, 1):.0f} W")
    with Measured([*GLMON, "stream"]) as plain, Measured([*GLMON, "stream", "--counters"]) as ours:
        for state, most in (("idle", MOST_IDLE), ("working", MOST_WORKING)):
            command = [sys.executable, "-c", PROGRAM, "forever"]
            load = Measured(command, ENVIRON) if state == "working" else nullcontext()
            with load:
                watts = watts_over(1, 4)
                (monitor, agent), (our_monitor, our_agent, helper) = shares_of_a_core([plain, ours])
            resident = ours.family()[-1].memory_info().rss / MIB
            print(
                f"GPU {state}, at {watts:.0f} W: the helper takes {helper:.2%} of a core and"
                f" {resident:.0f} MiB; the agent {our_agent:.2%} against {agent:.2%} with"
                f" no counters, and the monitor {our_monitor:.2%} against {monitor:.2%}"
            )
            met &= helper <= most
    return met


if __name__ == "__main__":
    sys.exit(not all([own_cost(), slowdowns(int(sys.argv[1]) if sys.argv[1:] else 5)]))
