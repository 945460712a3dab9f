"""What tracing costs a program, beside Intel's cliloader.

    python benchmarks/tracing.py fake   --cliloader PATH
    python benchmarks/tracing.py device --cliloader PATH --driver libnvidia-opencl.so.1
    python benchmarks/tracing.py storms --driver libnvidia-opencl.so.1 --repeats 41

Variants run interleaved in shuffled order, with a collector reading glmon's rings, and medians
are compared. It exits with 1 if a target is missed. The targets for a device are for a GPU.
The variant "counters" is "auto" with the timed runs that --counters asks for, and no sampler.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import tracing

PYTHON_STORM = Path(__file__).with_name("python_storm.py")


class Bench:
    def __init__(self, arguments, folder):
        self.repeats = arguments.repeats
        self.cliloader = arguments.cliloader
        self.folder = folder
        self.program = tracing.build_program(folder, "-O2")
        self.missed = False
        self.variables = {}
        if arguments.where == "fake":
            self.variables = tracing.build_fake_driver(folder, "-O2")
        elif arguments.driver:
            self.variables = tracing.only_driver(folder / "vendors", arguments.driver)

    def run(self, variant, words, python=False, **variables):
        """The program's own report, and what glmon saw of it."""
        program = [sys.executable, PYTHON_STORM] if python else [self.program]
        command = [*program, "launch", *map(str, words)]
        variables |= self.variables
        if variant in ("auto", "counters", "all"):
            timing, timed_runs = variant.replace("counters", "auto"), variant == "counters"
            seen = tracing.run_traced(
                command, variables, timing=timing, timed_runs=timed_runs, live=True
            )
            assert seen.launches["spin_0"] == words[0], (seen.launches, seen.notice)
            return json.loads(seen.stdout), seen
        if variant != "untraced":
            command = [self.cliloader, "--dump-dir", self.folder, variant.split()[1], *command]
        environ = tracing.environment_with(variables)
        result = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)
        return json.loads(result.stdout), None

    def interleave(self, variants):
        for repeat in range(self.repeats):
            yield from random.Random(repeat).sample(variants, len(variants))

    def compare(self, title, words, variants, clock="wall_s", **variables):
        """Prints and returns each variant's median nanoseconds a launch."""
        variants = [name for name in variants if self.cliloader or "cliloader" not in name]
        times = defaultdict(list)
        for variant in self.interleave(variants):
            report, _ = self.run(variant, words, **variables)
            times[variant].append(report[clock] * 1e9 / (words[0] - 1))
        medians = {variant: median(times[variant]) for variant in variants}
        print(f"\n{title}, on {report['device']} ({clock[:-2]} time, {self.repeats} runs)")
        for variant, ns in medians.items():
            spread = f"{min(times[variant]):,.0f} to {max(times[variant]):,.0f}"
            print(f"  {variant:<15}{ns:>11,.0f} ns  x{ns / medians['untraced']:<7.3f}({spread})")
        return medians

    def judge(self, what, value, limit):
        self.missed |= value > limit
        print(f"  {'MISSED' if value > limit else 'met'}: {what} is {value:.3f}, limit {limit}")

    def accuracy(self, words):
        totals = defaultdict(list)
        for timing in self.interleave(["auto", "counters", "all"]):
            _, seen = self.run(timing, words)
            for name in seen.kernels:
                totals[name, timing].append((seen.total_ns(name), len(seen.events[name])))
        print(f"\nA mix of kernels, {words[0]:,} launches of each")
        for name, timing in product(seen.kernels, ("auto", "counters")):
            exact_ns = median(total for total, _ in totals[name, "all"])
            errors = [abs(total / exact_ns - 1) for total, _ in totals[name, timing]]
            timed = median(count for _, count in totals[name, timing])
            length = f"{exact_ns / words[0] / 1e3:.1f} us, {timed:,.0f} timed"
            what = f"the error of {name}'s total with {timing} ({length}; worst {max(errors):.3f})"
            self.judge(what, median(errors), 0.05)

    def loops_per_microsecond(self):
        _, seen = self.run("all", [20, 1, 200_000])
        return 200_000e3 / median(event.end_ns - event.start_ns for event in seen.events["spin_0"])


def on_fake_driver(bench):
    variants = ["untraced", "auto", "counters", "all", "cliloader -d", "cliloader -cdt"]
    # The first 262,144 events also pay for the ring's memory.
    for count in 200_000, 1_000_000:
        ns = bench.compare(f"{count:,} launches", [count + 1, 1000, 0], variants, clock="cpu_s")
        if bench.cliloader:
            share = (ns["all"] - ns["untraced"]) / (ns["cliloader -cdt"] - ns["untraced"])
            bench.judge("what all adds over what cliloader -cdt adds", share, 0.25)
    bench.accuracy([10_000, 100, 1000, 8000, 60_000])


def storms_alone(bench):
    """Quick enough to repeat until the noise is well under the limit's margin."""
    variants = ["untraced", "auto"]
    ns = bench.compare("100,000 tiny launches", [100_001, 1000, 0], variants)
    bench.judge("auto over untraced", ns["auto"] / ns["untraced"], 1.05)
    bench.compare("100,000 from pyopencl", [100_001, 1000], variants, python=True)


def on_device(bench):
    variants = ["untraced", "auto", "counters", "all", "cliloader -d"]
    ns = bench.compare("100,000 tiny launches", [100_001, 1000, 0], variants)
    bench.judge("auto over untraced", ns["auto"] / ns["untraced"], 1.05)
    if bench.cliloader:
        bench.judge("all over cliloader -d", ns["all"] / ns["cliloader -d"], 1.0)
    bench.compare("30,000, each with an event", [30_001, 1000, 0], variants, WANT_EVENTS=1)
    plain = ["untraced", "auto", "all"]
    bench.compare("100,000, ten to a phase", [100_001, 1000, 0], plain, WANT_RANGES=1)
    bench.compare("100,000 from pyopencl", [100_001, 1000], plain, python=True)

    loops = bench.loops_per_microsecond()
    ns = bench.compare("300 launches of 1 ms", [301, 1000, round(1000 * loops)], variants[:4])
    for timing in "auto", "counters", "all":
        bench.judge(f"{timing} over untraced", ns[timing] / ns["untraced"], 1.02)
    lengths = [round(length_us * loops) for length_us in (0, 0, 0, 900)]
    ns = bench.compare("2,000 rounds of 900 us and 3 tiny", [2001, 14, *lengths], variants[:4])
    bench.judge("counters over untraced", ns["counters"] / ns["untraced"], 1.02)
    bench.accuracy([10_000, 100, *(round(length_us * loops) for length_us in (0, 20, 200))])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("where", choices=("fake", "device", "storms"))
    parser.add_argument("--cliloader", help="its path; without it, it is not compared")
    parser.add_argument("--driver", help="the one driver library to offer the program")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        {"fake": on_fake_driver, "device": on_device, "storms": storms_alone}[arguments.where](
            bench
        )
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
