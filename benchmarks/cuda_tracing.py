"""What tracing costs a CUDA program under `glmon run`, beside Nsight Systems.

    python benchmarks/cuda_tracing.py
    python benchmarks/cuda_tracing.py --cases tiny graphs --ways auto --rounds 5

It needs nvcc, PyTorch, transformers, and a GPU that nothing else uses, with about 2.5 GiB for each
training process. A host-bound step differs from one process to the next, so each way has several.
They all stay alive, and take turns, in shuffled order and on the same core. A turn is timed in
slices, whose medians are compared. A shared core runs in a fast or a slow state, between which a
median can flip, so lower quartiles are shown too. It exits with 1 if a target is missed.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import mean, median, quantiles
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.cuda_gpu import toolkit
from tests.cuda_gpu.runs import Run, launches_in

HERE = Path(__file__).resolve().parent
#: "floor" is cuda_floor.cpp: what CUPTI costs with no tracer.
WAYS = ("untraced", "floor", "auto", "all", "nsys")
#: The tracer saves up its budget while a process waits, so a turn's first moments are not timed.
LEAD_S = 0.1
#: Longer than the time between two of the tracer's flushes.
SLICE_S, SLICES = 0.06, 4


class Case(NamedTuple):
    title: str
    program: str
    rounds: int
    #: The most that a way may take, over another.
    limits: dict[tuple[str, str], float]
    #: `auto` times all of a program's first 48 steps, and one in N / 32 at step N. So its cost is
    #: that of `all` at first, and is measured after this many.
    first_steps: int = 0


CASES = {
    "tiny": Case(
        "A tiny launch, with a wait every 1,000",
        "storm",
        10,
        {("auto", "untraced"): 1.15, ("all", "nsys"): 1.0},
    ),
    "graphs": Case("A tiny kernel, in graphs of 100", "storm", 1, {}),
    "host-bound": Case(
        "A training step that is bound by the host",
        "training",
        10,
        {("auto", "untraced"): 1.10},
        first_steps=1000,
    ),
    "gpu-bound": Case(
        "A training step that is bound by the GPU",
        "training",
        3,
        {("auto", "untraced"): 1.02},
        first_steps=120,
    ),
}


def set_a_core_aside():
    """For the timed threads. The monitors and the programs' other threads inherit the rest."""
    allowed = os.sched_getaffinity(0)
    core = max(allowed)
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    siblings = set(map(int, topology.read_text().replace("-", ",").split(",")))
    os.sched_setaffinity(0, allowed - siblings or allowed)
    return core


def resampled_median(processes, chance):
    drawn = chance.choices(processes, k=len(processes))
    return median(each for rounds in drawn for each in chance.choices(rounds, k=len(rounds)))


def pooled(processes):
    return [each for rounds in processes for each in rounds]


def ratio_of(these, those):
    """The ratio of the medians, and its 90% interval, by resampling processes and their rounds."""
    chance = random.Random(0)
    ratios = [
        resampled_median(these, chance) / resampled_median(those, chance) for _ in range(2000)
    ]
    low, *_, high = quantiles(ratios, n=20)
    return median(pooled(these)) / median(pooled(those)), f"{low:.3f} to {high:.3f}"


class Bench:
    def __init__(self, arguments, folder):
        self.arguments, self.folder = arguments, folder
        self.core = set_a_core_aside()
        self.missed = False
        self.began = time.monotonic()

    def start(self, folder, command, way):
        if way == "nsys":
            command = [*toolkit.nsys_command(folder / "trace"), "--wait", "primary", *command]
        options = ["--timing", way] if way in ("auto", "all") else None
        variables = {"CUDA_INJECTION64_PATH": self.floor} if way == "floor" else {}
        return Run(folder, command, options, {"OMP_NUM_THREADS": 1, **variables})

    @cached_property
    def floor(self):
        cuda = Path(toolkit.find_tool("nvcc")).resolve().parents[1]
        cupti = cuda / "extras" / "CUPTI"
        libraries = f"{cupti}/lib64", f"{cuda}/lib64"
        flags = "-shared", "-Xcompiler", "-fPIC", "-cudart", "none", f"-I{cupti}/include", "-lcupti"
        linking = f"-L{libraries[0]}", f"-Xlinker=-rpath={':'.join(libraries)}"
        return toolkit.nvcc(HERE / "cuda_floor.cpp", self.folder / "floor.so", *flags, *linking)

    def run_program(self, program, cases):
        if program == "storm":
            command = [toolkit.nvcc(HERE / "cuda_storm.cu", self.folder / "storm", "-O2")]
        else:
            command = [sys.executable, HERE / "cuda_training.py", "rounds", *cases]
        with ExitStack() as stack:
            runs = {
                (way, n): stack.enter_context(
                    self.start(self.folder / f"{program}-{way}-{n}", command, way)
                )
                for n in range(self.arguments.processes)
                for way in self.arguments.ways
            }
            device = self.ask_each(runs, list(runs), None)["untraced", 0]["device"]
            for case in cases:
                self.warm_up(runs, case)
                self.show(case, device, self.take_turns(runs, case))
            with ThreadPoolExecutor(len(runs)) as pool:
                print("\nWhat the tracers saw:")
                for key, told in zip(runs, pool.map(self.conclude, runs.items()), strict=True):
                    if told:
                        print(f"  {key[0]:<9}{told}")

    def ask_each(self, runs, keys, order):
        """Their answers. A way that fails is dropped, so that the others still get results."""
        answers = {}
        for key in keys:
            try:
                answers[key] = runs[key].order(*order).answer(30) if order else runs[key].answer()
            except AssertionError as error:
                if key[0] == "untraced":
                    raise
                print(f"FAILED: {error}")
                self.missed = True
                del runs[key]
        return answers

    def warm_up(self, runs, case):
        if steps := CASES[case].first_steps:
            self.ask_each(runs, list(runs), (case, 3))
            # One at a time: on a shared GPU each would see stalls, and time more for a while.
            self.ask_each(runs, [key for key in runs if key[0] == "auto"], (case, steps))

    def take_turns(self, runs, case):
        """By way, each process's answers."""
        answers = {way: {} for way in self.arguments.ways}
        order = case, self.core, LEAD_S, SLICE_S, SLICES
        for number in range(self.arguments.rounds or CASES[case].rounds):
            # Each stretch of turns has every way once, so that a drift is shared among them.
            chance = random.Random(f"{case} {number}")
            keys = sorted(runs, key=lambda key: (key[1], chance.random()))
            for (way, process), answer in self.ask_each(runs, keys, order).items():
                answers[way].setdefault(process, []).append(answer)
        return {way: list(each.values()) for way, each in answers.items() if each}

    def show(self, case, device, answers):
        times = {
            way: [pooled(answer["each_s"] for answer in rounds) for rounds in processes]
            for way, processes in answers.items()
        }
        plain = times["untraced"]
        scale, unit = (1e3, "ms") if median(pooled(plain)) > 1e-3 else (1e6, "us")
        print(f"\n{CASES[case].title}, on {device} ({time.monotonic() - self.began:.0f} s in)")
        print(
            f"  {'':<9}{'Median':>10}  Ratio (90% interval)    Of means  Of quartiles  By process"
        )
        for way, processes in times.items():
            ratio, interval = ratio_of(processes, plain)
            each = " ".join(f"{median(rounds) * scale:.3f}" for rounds in processes)
            print(
                f"  {way:<9}{median(pooled(processes)) * scale:7.3f} {unit}  {ratio:.3f}"
                f" ({interval})  {mean(pooled(processes)) / mean(pooled(plain)):8.3f}"
                f"  {quantiles(pooled(processes))[0] / quantiles(pooled(plain))[0]:12.3f}  {each}"
            )
        if shares := pooled(each.get("launching", []) for each in pooled(answers["untraced"])):
            print(f"  Untraced, the host was launching for {median(shares):.0%} of the time.")
        for (way, other), limit in CASES[case].limits.items():
            if way in times and other in times:
                ratio, interval = ratio_of(times[way], times[other])
                self.missed |= ratio > limit
                verdict = "MISSED" if ratio > limit else "met"
                print(f"  {verdict}: {way} over {other} is {ratio:.3f} ({interval}), limit {limit}")

    def conclude(self, item):
        """A tracer that had stayed out would seem to cost nothing."""
        (way, _), run = item
        try:
            status = run.wait(60)
            if way in ("untraced", "floor"):
                return ""
            if way == "nsys":
                size = toolkit.nsys_bytes(run.folder / "trace")
                assert size, str(run)
                return f"{size / 1e6:.1f} MB of trace"
            assert status == 0, str(run)
            report = run.report
            counted = sum(launches_in(report).values())
            own = run.answers[-1].get("launches", counted)
            assert counted == own > 0, f"{counted} launches of {own} by {run}"
            assert report["counts_complete"], report["uncounted"]
        except AssertionError as error:
            self.missed = True
            return f"FAILED: {error}"
        timed = sum(kernel["timed"] for kernel in report["kernels"]) / counted
        return f"{counted:,} launches, {timed:.1%} timed, {report['lost_events']:,} events lost"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS, help="besides untraced")
    parser.add_argument("--processes", type=int, default=3, help="for each way")
    parser.add_argument("--rounds", type=int, help="for each process (default: 1 to 10, by case)")
    parser.add_argument("--keep", type=Path, help="a new folder for the recordings and outputs")
    arguments = parser.parse_args()
    arguments.ways = [way for way in WAYS if way == "untraced" or way in arguments.ways]
    if "nsys" in arguments.ways and not toolkit.find_tool("nsys"):
        print("nsys is not installed, so it is not compared.")
        arguments.ways.remove("nsys")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(arguments, folder)
        for program in "storm", "training":
            if cases := [c for c in CASES if c in arguments.cases and CASES[c].program == program]:
                bench.run_program(program, cases)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
