"""Whether analysis stays quick and small on a day's recording, and with 10,000 kernel names.

    python benchmarks/analysis.py [--keep FOLDER]

It first writes the simulated recordings, which takes a few minutes; with --keep it does so once,
and shares the day with recording.py. It exits with 1 if a target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.recording import DAY_S, Bench, simulate
from glmon import open_recording
from glmon.analysis.profile import profile_of
from glmon.model.clock import SECOND
from glmon.report.html import html_page
from glmon.report.summary import traced_lines
from glmon.report.view import RunView
from tests.support.recordings import record
from tests.support.simulation import MS, Run, Sensor

NAMES = 10_000
MOST_MIB = 250
TASKS = {
    "energy": lambda view: view.attribution,
    "energy and findings": traced_lines,
    "one kernel's detail": lambda view: view.detail(view.stats[0].operation.id),
    "one side of a diff": profile_of,
    "the page": lambda view: html_page([view]),
}


def many_names(path):
    """Five minutes in which each name comes round again and again, with power every 20 ms."""
    run = Run()
    while run.now_ns < 300 * SECOND:
        for number in range(NAMES):
            run.launch(f"kernel_{number}", MS // 2, 10, jitter=0.1)
    sensor = Sensor({"idle": 100} | dict.fromkeys(list(run.ids)[::2], 400), burst_ms=20, noise=0.02)
    record(path, list(run.batches({"gpu.0.power": sensor})), batches_a_commit=1)


def cost(path, task):
    """Seconds of processor time, and the process's peak MiB."""
    with open_recording(path) as recording:
        began = time.process_time()
        TASKS[task](RunView(recording.timeline()))
        seconds = time.process_time() - began
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="work there, and leave the files"
    )
    keep = parser.parse_args().keep
    # A fresh process for each task, so that its peak memory is its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        bench = Bench(keep or Path(folder))
        minute, day, names = (bench.folder / f"{name}.glmon" for name in ("minute", "day", "names"))
        makers = {minute: (simulate, 60), day: (simulate, DAY_S), names: (many_names,)}
        for path, (make, *arguments) in makers.items():
            if not path.exists():
                pool.apply(make, (path, *arguments))
        base_s, _ = pool.apply(cost, (minute, "the page"))
        print(f"Times are against the page of a minute's recording, which took {base_s:.2f} s.")
        for title, path in (("a day, 50 million events", day), (f"{NAMES:,} names", names)):
            print(title, flush=True)
            for task in TASKS:
                seconds, mib = pool.apply(cost, (path, task))
                bench.judge(f"{task}: {seconds:.2f} s", seconds / base_s, 15)
                bench.judge("  peak memory", mib, MOST_MIB, "MiB")
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
