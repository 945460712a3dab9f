"""What reading rings costs the agent: idle, at 500,000 events a second, and shedding.

The program runs on the tests' fake driver, with kernels of about 2 us.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from glmon.model.clock import Clock
from glmon.model.events import EVENT, Trace
from glmon.trace.collector import Collector
from glmon.trace.ring.shedding import shed
from tests.support import tracing


def idle(collector):
    polls = 2000
    started = time.process_time()
    for _ in range(polls):
        collector.poll()
    print(f"idle: {(time.process_time() - started) / polls * 1e6:.0f} us a poll")


def flood(collector, folder):
    """Returns the events of the largest poll."""
    command = [tracing.build_program(folder, "-O2"), "launch", 1_250_000, 5000, 1750, 1750]
    process = tracing.start_traced(command, tracing.build_fake_driver(folder, "-O2"))
    count = lost = 0
    largest = b""
    started, started_cpu = time.monotonic(), time.process_time()
    for running in iter(lambda: process.poll() is None, None):
        trace = collector.poll() or Trace()
        count, lost = count + len(trace.events) // EVENT.size, lost + trace.lost
        largest = max(largest, trace.events, key=len)
        if not running:
            break
        time.sleep(collector.poll_interval_s)
    wall_s, cpu_s = time.monotonic() - started, time.process_time() - started_cpu
    print(
        f"flood: {count / wall_s:,.0f} events a second, {lost} lost, "
        f"{cpu_s / count * 1e9:.0f} ns each, {cpu_s / wall_s:.0%} of a core"
    )
    return largest


def shedding(events):
    started = time.process_time()
    shed(Trace(events=events), 2000)
    count = len(events) // EVENT.size
    print(f"shedding {count:,} events: {(time.process_time() - started) / count * 1e9:.0f} ns each")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as rings,
        tempfile.TemporaryDirectory() as work,
    ):
        os.environ["GLMON_RING_DIR"] = rings
        with closing(Collector(Clock())) as reader:
            idle(reader)
            shedding(flood(reader, Path(work)))
