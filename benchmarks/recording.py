"""What recording costs, and whether a day's recording is as quick to use as a minute's.

    python benchmarks/recording.py [--keep FOLDER] [flood] [size] [lag] [day] [night]

`day` and `night` first write simulated recordings through the real writer, which takes a few
minutes; with --keep they do so once. It exits with 1 if a target is missed. monitor.py has the cost
of an idle recorder.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from glmon.history import rows
from glmon.history.digest import Digester
from glmon.model.batch import Batch
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Kind, Operation, Tally, Trace
from glmon.model.metrics import ALWAYS_LISTED, Metric, Sample, Unit
from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from glmon.tui.appearance import appearance_for
from glmon.tui.frame import next_frame
from glmon.tui.options import ScreenOptions
from glmon.tui.state.screen import ScreenState
from tests.support import tracing
from tests.support.measuring import MIB, Measured, cpu_seconds
from tests.support.recordings import QUEUES, opening
from tests.support.rotations import Recorded
from tests.support.scenes import EPOCH
from tests.support.tools import GLMON

FLOOD_PER_SECOND = 500_000
DAY_S, DAY_EVENTS = 86_400, 50_000_000
#: The first frame is drawn from single samples for the shortest, and from outlines for the longest.
#: The worst are those of 5 s: the longest whose single samples are all read.
ROTATED_EVERY_S = (1, 5, 10, 30, 60)
NIGHT_EVENTS_A_SECOND = 100
KERNELS = tuple(Operation(number, Kind.KERNEL, f"stage_{number}") for number in range(8))
METRICS = (*ALWAYS_LISTED, *(Metric(f"cpu.{n}.load", Unit.PERCENT, f"CPU {n}") for n in range(16)))


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.missed = False

    def judge(self, what, figure, limit, unit="x"):
        self.missed |= not figure <= limit
        verdict = "ok" if figure <= limit else "MISSED"
        print(f"  {what:<54}{figure:9.2f} {unit:<6}at most {limit:<6g}{verdict}", flush=True)

    def traced(self, words, variables):
        """The program's own report, kernels timed, events lost or shed, and bytes an event."""
        path = self.folder / "traced.glmon"
        program = [tracing.build_program(self.folder, "-O2"), "launch", *map(str, words)]
        command = [*GLMON, "run", "--timing", "all", "--force", "--record", path, "--", *program]
        environment = tracing.environment_with(variables)
        before = os.times()
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
        own = json.loads(done.stdout)
        own["all_cpu_s"] = sum(os.times()[2:4]) - sum(before[2:4])
        with Recording(path) as recording:
            stored = sum(map(len, recording.timeline().events()))
            kernels = json.loads(subprocess.check_output([*GLMON, "report", "--json", path]))
            timed = sum(kernel["timed"] for kernel in kernels["kernels"])
            lost = sum(recording.timeline().losses())
        return own, timed, lost, path.stat().st_size / stored

    def flood(self):
        launches = FLOOD_PER_SECOND * 20
        driver = tracing.build_fake_driver(self.folder, "-O2")
        # Well under 2 us each, since the program also waits between rounds.
        own, timed, lost, size = self.traced([launches, 5000, 1500], driver)
        rate = launches / own["wall_s"]
        print(f"  {launches:,} launches on a fake driver, {rate:,.0f} a second")
        program_ns = own["cpu_s"] * 1e9 / launches
        glmon_ns = own["all_cpu_s"] * 1e9 / launches - program_ns
        print(f"  CPU for each: {program_ns:.0f} ns in the program, {glmon_ns:.0f} in glmon")
        self.judge("500,000 a second, to the rate reached", FLOOD_PER_SECOND / rate, 1)
        self.judge("events lost or shed", max(launches - timed, lost), 0, "")
        self.judge("the file's size for each event", size, 12, "B")

    def size(self):
        own, timed, _, size = self.traced([100_000, 100, 0, 200, 2000], {})
        print(f"  {timed:,} launches of three kernels on {own['device']}")
        self.judge("the file's size for each event", size, 12, "B")

    def lag(self):
        path, copy, lags = self.folder / "lag.glmon", self.folder / "copy.glmon", []
        with Measured([*GLMON, "record", "--force", path]) as recorder:
            recorder.seconds_until(b"2 samples")
            for _ in range(40):
                time.sleep(random.uniform(0, 1))
                now_ns = time.time_ns()
                shutil.copy(path, copy)
                with Recording(copy, warn=print) as recording:
                    lags.append((now_ns - recording.timeline().state().sampled_ns) / SECOND)
        self.judge("most that a copy of the file alone lacked, of 40", max(lags), 2, "s")

    def day(self):
        paths = _, day = self.folder / "minute.glmon", self.folder / "day.glmon"
        for path, seconds in zip(paths, (60, DAY_S), strict=True):
            if not path.exists():
                simulate(path, seconds)
        size = day.stat().st_size
        each = f"{size / DAY_EVENTS:.1f} B an event with its samples and summaries"
        print(f"  a day with {DAY_EVENTS:,} events: {size / MIB:.0f} MiB, {each}")
        self.compare("the first frame", paths, lambda path: first_frame(path)[0], 5)
        for name, width_ns in (("1 ms", MILLISECOND), ("1 s", SECOND), ("20 s", 20 * SECOND)):
            self.compare(f"a seek to {name}", paths, lambda p, w=width_ns: seek_s(p, w), 15)
        for name, width_s in (("5 min", 300), ("30 min", 1800), ("1 h", 3600), ("6 h", 21_600)):
            times = [seek_s(day, width_s * SECOND) for _ in range(5)]
            print(f"  a seek to {name} of the day: {median(times) * 1000:.0f} ms")
        self.judge("peak memory over a tour of the day", tour_mib(day), 200, "MiB")

    def night(self):
        for each_s in ROTATED_EVERY_S:
            few, many = (self.rotation(count, each_s) for count in (24, 240))
            times = [[first_frame(folder) for folder in (few, many)] for _ in range(7)]
            # Other work on the machine only ever adds to either.
            (few_s, few_cpu_s), (many_s, many_cpu_s) = np.min(times, axis=0)
            what = f"240 files of {each_s} s: {many_s * 1000:.0f} ms, to {few_s * 1000:.0f} for 24"
            self.judge(what, many_s / few_s, 2)
            what = f"  in CPU time: {many_cpu_s * 1000:.0f} ms, to {few_cpu_s * 1000:.0f}"
            self.judge(what, many_cpu_s / few_cpu_s, 2)
        with Measured([*GLMON, "replay", self.rotation(3000, 2)]) as screen:
            seconds = screen.seconds_until(b"stage_7")
            print(f"  3,000 files of 2 s: the first frame after {seconds:.1f} s")
            tour(screen, 6000, 6)
            self.judge("  open descriptors", screen.process.num_fds(), 300, "")
            self.judge("  peak memory over a tour", peak_mib(screen), 200, "MiB")

    def rotation(self, count, each_s):
        folder = self.folder / f"{count}-of-{each_s}s"
        if not folder.exists():
            (draft := folder.with_suffix(".draft")).mkdir()
            simulate_rotation(draft / "run.glmon", count, each_s)
            draft.rename(folder)
        return folder

    def compare(self, what, paths, measure, repeats):
        times = [[measure(path) for path in paths] for _ in range(repeats)]
        minute, day = (median(column) * 1000 for column in zip(*times, strict=True))
        self.judge(f"{what}: {day:.0f} ms, to a minute's {minute:.0f}", day / minute, 2)


def simulate(path, seconds):
    """With a commit each second, as a recorder makes."""
    digester, draft = Digester(), path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    writer = Writer(str(draft), ["box"], ["simulated"])
    for batch in seconds_of_work(seconds, -(-DAY_EVENTS // DAY_S)):
        writer.write([digester.digest(batch)])
    writer.close("closed")
    draft.rename(path)


def simulate_rotation(path, files, each_s):
    recorder, batches = Recorded(path), seconds_of_work(files * each_s, NIGHT_EVENTS_A_SECOND)
    recorder.write([next(batches)])
    for second, batch in enumerate(batches):
        if second and second % each_s == 0:
            recorder.rotate()
        recorder.write([batch])
    recorder.close()


def seconds_of_work(seconds, count):
    """Eight kernels, launched `count` times a second in all, with jitter on every time."""
    generator = np.random.default_rng(0)
    yield replace(opening(), host="box", catalogue=METRICS)
    step_ns = SECOND // count
    events = np.zeros(count, rows.EVENT)
    events["operation"], events["weight"] = np.arange(count) % len(KERNELS), 1
    events["global_x"], events["local_x"] = 1 << 20, 256
    tallies = tuple(Tally(n, 0, int(c)) for n, c in enumerate(np.bincount(events["operation"])))
    for second in range(seconds):
        # Off the second, as in life, so that each commit adds to two buckets.
        start_ns = EPOCH + second * SECOND + 370 * MILLISECOND
        end_ns = start_ns + SECOND
        due_ns = start_ns + np.arange(count) * step_ns
        events["queued_ns"] = due_ns + generator.integers(0, 20_000, count)
        events["start_ns"] = events["queued_ns"] + generator.integers(5000, 15_000, count)
        lengths = (events["operation"] + 1.0) * step_ns / 10 * generator.normal(1, 0.02, count)
        events["end_ns"] = events["start_ns"] + lengths.astype(np.int64)
        values = {metric.id: generator.uniform(0, 100) for metric in METRICS}
        trace = Trace(KERNELS, QUEUES, events.tobytes(), tallies)
        yield Batch(end_ns, "box", sample=Sample(start_ns, end_ns, values), trace=trace)


def first_frame(path):
    """The seconds until it, and the processor time used by then."""
    with Measured([*GLMON, "replay", path]) as screen:
        return screen.seconds_until(b"stage_7"), cpu_seconds(screen.process.pid)


def seek_s(path, width_ns):
    """The processor time of a frame at a random place, with none of the file decoded yet."""
    with Recording(path) as earlier, Recording(path, follow=True) as recording:
        screen = ScreenState(earlier.timelines, appearance_for(ScreenOptions()))
        next_frame(screen, 160, 48)
        screen.timelines = recording.timelines
        first, last = recording.timeline().span()
        start_ns = random.randrange(first, last - width_ns)
        began = time.thread_time()
        screen.viewport.show_range(start_ns, start_ns + width_ns)
        next_frame(screen, 160, 48)
        return time.thread_time() - began


def tour_mib(path):
    with Measured([*GLMON, "replay", path]) as screen:
        screen.seconds_until(b"stage_7")
        tour(screen, DAY_S, 24)
        return peak_mib(screen)


def tour(screen, length_s, steps):
    """Goes to many times, zooming in from the whole recording by so many steps, and out again."""
    for keys in (b"+", b"-") * 2:
        for _ in range(steps):
            screen.type(keys)
            time.sleep(0.2)
            screen.type(f"g{random.randrange(length_s)}\r".encode())
            time.sleep(0.3)


def peak_mib(screen):
    status = Path(f"/proc/{screen.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main():
    parts = ("flood", "size", "lag", "day", "night")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="work there, and leave the files"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.keep or Path(folder))
        for part in arguments.parts or parts:
            print(part, flush=True)
            getattr(bench, part)()
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
