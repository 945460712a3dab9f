"""What a GPU's counters cost to carry, keep, record and draw, from made-up readings.

    python benchmarks/fine_readings.py [--hours 2] [--keep FOLDER] [costs] [hours]

Every figure is CPU time. It exits with 1 if a target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from glmon.agent.outbox import SampleOutbox
from glmon.history.digest import Digester
from glmon.history.live import History
from glmon.hosts.ssh.guard import BatchGuard
from glmon.model.clock import MILLISECOND, SECOND
from glmon.providers.checks import checked_burst
from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from glmon.report.html import html_page
from glmon.report.text import report_lines
from glmon.report.view import RunView
from glmon.wire.frames import FrameReader
from glmon.wire.messages import Decoder, Encoder
from tests.support.fine_readings import SPECS, catalogue_of, counter_batches
from tests.support.scenes import EPOCH
from tests.tui.driving import View

SECONDS = 180
EXCERPTS = 64


class BatchClock:
    time_ns = EPOCH

    def now_ns(self):
        return self.time_ns


def show(what, figure, limit=None):
    """Returns whether it is within its limit."""
    met = limit is None or figure <= limit
    target = "" if limit is None else f"  at most {limit:g}{'' if met else ': MISSED'}"
    print(f"  {what:<56}{figure:9.2f}{target}", flush=True)
    return met


def cpu_ms(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return (time.process_time() - began) * 1000


def carry(path, interval_ns):
    """One GPU's readings, all the way. Returns each stage's seconds, a history, and two sizes."""
    spent, metrics = Counter(), {metric.id: metric for metric in catalogue_of()}

    @contextmanager
    def stage(name):
        began = time.process_time()
        yield
        spent[name] += time.process_time() - began

    box, encoder, reader, decoder = SampleOutbox(), Encoder(compress=True), FrameReader(), Decoder()
    guard, history = BatchGuard(clock := BatchClock()), History("box")
    writer, digests, readings = Writer(str(path), ["box"], ["glmon"]), [], 0
    for batch in counter_batches(SECONDS, interval_ns):
        clock.time_ns = batch.time_ns
        readings += sum(len(burst.values) for burst in batch.bursts)
        with stage("agent: checks"):
            bursts = tuple(checked_burst(b, metrics[b.metric]) for b in batch.bursts)
        with stage("agent: outbox and wire"):
            box.put(replace(batch, bursts=bursts))
            reader.feed(encoder.frame(box.take()))
        with stage("monitor: wire and guard"):
            received = guard.admit(decoder.decode(reader.next_payload()))
        with stage("monitor: history"):
            digests.append(history.add(replace(received, host="box")))
        if batch.time_ns % SECOND == 0:
            with stage("monitor: recorder"):
                writer.write(digests)
            digests = []
    writer.close("closed")
    return spent, history, reader.total_bytes / readings, path.stat().st_size / readings


def frame_ms(timeline, length_s):
    view = View(timeline, size=(160, 48), replay=True)
    end_ns = timeline.span()[1]
    view.viewport.show_range(end_ns - int(length_s * SECOND), end_ns)
    return median(cpu_ms(view.press, "left") for _ in range(9))


def read_excerpts(timeline):
    first_ns, last_ns = timeline.span()
    for spec in SPECS:
        for start_ns in range(first_ns, last_ns, (last_ns - first_ns) // EXCERPTS):
            timeline.bursts(spec.id_of(0), start_ns, start_ns + SECOND)


def costs(folder, _hours):
    results = []
    for interval_ms in 50, 1000:
        path = folder / f"every-{interval_ms}.glmon"
        path.unlink(missing_ok=True)
        spent, history, sent, stored = carry(path, interval_ms * MILLISECOND)
        print(f" one GPU, sampled every {interval_ms} ms")
        for name, seconds in spent.items():
            show(f"  {name}", seconds / SECONDS * 100)
        for side in "agent", "monitor":
            seconds = sum(each for name, each in spent.items() if name.startswith(side))
            limit = 1 if interval_ms == 1000 else None
            results.append(show(f"{side}: % of a core", seconds / SECONDS * 100, limit))
        show("bytes a reading over ssh", sent)
        results.append(show("bytes a reading in a recording", stored, 4))
    for length_s in 0.2, 60, 100:
        results.append(show(f"a frame of {length_s} s: ms", frame_ms(history, length_s), 50))
    results.append(show(f"{EXCERPTS} excerpts, live: ms", cpu_ms(read_excerpts, history), 50))
    return all(results)


def hours(folder, count):
    path = folder / f"{count}-hours.glmon"
    if not path.exists():
        writer, digester = Writer(str(path), ["box"], ["glmon"]), Digester()
        for batch in counter_batches(count * 3600):
            writer.write([digester.digest(replace(batch, host="box"))])
        writer.close("closed")
    show("MB an hour", path.stat().st_size / count / 1e6)
    with Recording(path) as recording:
        timeline = recording.timeline()
        results = [
            show("opening: ms", cpu_ms(lambda: Recording(path).close()), 100),
            show("the report: ms", cpu_ms(report_lines, recording, [RunView(timeline)]), 1000),
            show("the page: ms", cpu_ms(html_page, [RunView(timeline)]), 3000),
            show(f"{EXCERPTS} excerpts: ms", cpu_ms(read_excerpts, timeline), 300),
        ]
        for length_s in 0.2, 60, 100, 3600:
            results.append(show(f"a frame of {length_s} s: ms", frame_ms(timeline, length_s), 50))
    show("most resident MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return all(results)


def main():
    parts = {"costs": costs, "hours": hours}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--hours", type=int, default=2)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work there")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        results = []
        for name in arguments.parts or parts:
            print(name, flush=True)
            results.append(parts[name](arguments.keep or Path(folder), arguments.hours))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
