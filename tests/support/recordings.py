"""Recordings made from synthetic batches, and ways to compare what comes back."""

import sqlite3
from contextlib import closing
from dataclasses import astuple, replace
from random import Random

import numpy as np
import pytest

from glmon.analysis.kernels import operation_stats
from glmon.history.digest import Digester
from glmon.model.batch import Batch, Link, LinkState, Marker
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Device, Kind, Operation, Program, Queue
from glmon.model.metrics import Burst, Metric, Reason, Unavailable, Unit
from glmon.model.platform import Gpu, Platform
from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from tests.support.scenes import EPOCH, event, sample_batch, trace_batch

NO_COUNTER = Unavailable(
    Reason.PERMISSION, "only root may read it", ("energy_uj is mode 0400",), "Run with --sudo."
)
CATALOGUE = (
    Metric("cpu.load", Unit.PERCENT, "CPU load", source="/proc/stat", maximum=100),
    Metric("gpu.0.power", Unit.WATTS, "GPU 0 power", source="NVML", maximum=700.5),
    Metric("power.package.0", Unit.WATTS, "Package 0 power", unavailable=NO_COUNTER),
)
PLATFORM = Platform(
    "box", "Linux 6.12 x86_64", "Test CPU", 4, gpus=(Gpu(0, "Test GPU", uuid="ab"),)
)
OPERATIONS = (
    Operation(0, Kind.KERNEL, "saxpy", "opencl"),
    Operation(1, Kind.KERNEL, "reduce", "opencl"),
    Operation(2, Kind.TRANSFER, "read buffer", "opencl"),
    Operation(3, Kind.WAIT, "finish", "opencl"),
)
QUEUES = (
    Queue(0, 77, "demo", 1, Device("Test GPU", uuid="ab"), api="opencl"),
    Queue(1, 77, "demo", 0, api="opencl"),
)


def opening():
    link = Link(LinkState.LIVE)
    return Batch(EPOCH, platform=PLATFORM, interval_ns=SECOND, catalogue=CATALOGUE, link=link)


def traced(events, time_ns=None, **fields):
    return trace_batch(events, time_ns, **{"operations": OPERATIONS, "queues": QUEUES} | fields)


def second_of_work(second, events_a_second=20):
    """A sample and a trace, the same whenever asked for."""
    random = Random(second)
    start_ns, step_ns = second * SECOND, SECOND // events_a_second
    events = [
        event(
            start_ns + n * step_ns + random.randrange(step_ns // 4),
            random.randrange(1, step_ns // 2),
            queued_ns=EPOCH + start_ns + n * step_ns,
            operation=n % 4,
            queue=int(n % 4 == 3),
            **({"bytes": 4096}, {}, *[{"global_x": 1024, "local_x": 64}] * 2)[(n + 2) % 4],
        )
        for n in range(events_a_second)
    ]
    values = {"cpu.load": random.uniform(0, 100), "gpu.0.power": 100.0 + second % 2 * 100}
    burst = Burst("gpu.0.power", (EPOCH + start_ns + 20 * MILLISECOND,), (123.5,))
    markers = (Marker(EPOCH + start_ns, "warm"),) * (second == 2)
    return [
        sample_batch(EPOCH + start_ns, values, bursts=(burst,), markers=markers),
        traced(events, EPOCH + start_ns + SECOND, programs=(Program(77, "demo"),)),
    ]


def work(seconds, events_a_second=20):
    return [opening(), *(b for s in range(seconds) for b in second_of_work(s, events_a_second))]


def hosted(batches, host="box"):
    return [batch if batch.host else replace(batch, host=host) for batch in batches]


def digests_of(batches):
    digester = Digester()
    return [digester.digest(batch) for batch in hosted(batches)]


def record(path, batches, *, batches_a_commit=3, ending="closed"):
    """Batches with no host are of "box", as in `history_of`. Returns the path."""
    batches = hosted(batches)
    digesters = {batch.host: Digester() for batch in batches} or {"box": Digester()}
    writer = Writer(str(path), list(digesters), ["glmon", "record"])
    for at in range(0, len(batches), batches_a_commit):
        writer.write([digesters[b.host].digest(b) for b in batches[at : at + batches_a_commit]])
    writer.close(ending)
    return path


def whole(path, **options):
    """Opens a recording in which any damage fails the test."""
    return Recording(path, warn=pytest.fail, **options)


def rewrite(path, table, change):
    """Replaces each row by `change(row)`, with a good checksum, as a hostile author could."""
    with closing(sqlite3.connect(path)) as connection, connection:
        for stored in connection.execute(f"SELECT * FROM {table.name}").fetchall():
            connection.execute(table.insert, table.with_checksum(change(table.verified(stored))))


def all_events(timeline, *limits):
    return sorted(row for chunk in timeline.events(*limits) for row in chunk.tolist())


def assert_same_contents(expected, found):
    assert found.span() == expected.span()
    assert list(found.samples()) == list(expected.samples())
    assert all_events(found) == all_events(expected)
    assert found.state() == expected.state()
    assert list(found.markers()) == list(expected.markers())
    assert (found.operations, found.queues) == (expected.operations, expected.queues)
    assert_same_totals(expected, found)


def assert_same_totals(expected, found, *limits):
    assert found.losses(*limits) == expected.losses(*limits)
    summaries = expected.summaries(*limits)
    assert found.summaries(*limits) == {name: _close(s) for name, s in summaries.items()}
    assert _stats(found, limits) == {k: _close(v) for k, v in _stats(expected, limits).items()}
    for metric in expected.metric_columns:
        for query in ("readings", "bursts"):
            _assert_close(*(getattr(t, query)(metric, *limits) for t in (expected, found)))


def assert_same_view(expected, found, window):
    metrics = [*expected.metric_columns, "never.seen"]
    drawn = found.series(metrics, window)
    for name, series in expected.series(metrics, window).items():
        _assert_close(series, drawn[name])
    _assert_close(expected.activity(window), found.activity(window))


def _stats(timeline, limits):
    stats = operation_stats(timeline, *limits)
    return {item.operation: [-1 if f is None else f for f in astuple(item)[1:]] for item in stats}


def _close(figures):
    return pytest.approx(figures, rel=1e-9, abs=1e-6)


def _assert_close(expected, found):
    for wanted, got in zip(expected, found, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)
        else:
            np.testing.assert_array_equal(got, wanted)
