"""A GPU's counters at their real rate, in live history and in recordings."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from glmon.history import refining, steps
from glmon.model.batch import Batch
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.timeline import Window
from glmon.recording import burst_chunks, recorder, schema
from glmon.recording.files import Plan
from glmon.recording.reader import Recording
from glmon.recording.recorder import Recorder
from glmon.recording.writer import Writer
from tests.support.fine_readings import (
    POWER,
    READ,
    SPECS,
    counter_batches,
    figures_of,
    readings_in,
    true_figures,
)
from tests.support.recordings import (
    assert_same_totals,
    assert_same_view,
    digests_of,
    record,
    rewrite,
    whole,
)
from tests.support.scenes import EPOCH, history_of

BATCHES = list(counter_batches(30))
TRUTH = pytest.approx(true_figures(BATCHES), rel=1e-4)


def assert_all_there(timeline, batches=BATCHES, metric=READ):
    for found, sent in zip(timeline.bursts(metric), readings_in(batches, metric), strict=True):
        np.testing.assert_array_equal(found, sent)


@pytest.mark.parametrize("column_ms", [0.2, 1, 7, 50, 400])
def test_merging_readings_for_a_chart_changes_no_column(column_ms):
    gapped = [replace(b, bursts=()) if n in (3, 9) else b for n, b in enumerate(BATCHES)]
    history = history_of(gapped)
    window = Window(EPOCH + 1_987_654_321, int(column_ms * MILLISECOND), 80)
    drawn = history.series([READ], window)[READ]
    with mock.patch.object(steps, "merged", lambda all_steps, _: all_steps):
        np.testing.assert_allclose(drawn, history.series([READ], window)[READ], rtol=1e-9)
    assert np.nanmax(drawn.maximum) > 1.1 * np.nanmin(drawn.minimum)


def test_counters_do_not_push_out_power_and_their_figures_outlive_them():
    history = history_of(BATCHES, share=0.02)
    assert history.nbytes < 1.2e6
    assert 1000 < len(history.bursts(READ)[0]) < 10_000
    assert_all_there(history, metric=POWER)
    assert history.step_line(POWER, EPOCH, EPOCH + SECOND) is not None
    assert history.step_line(READ, EPOCH, EPOCH + SECOND) is None
    assert figures_of(history) == TRUTH


def test_readings_that_wait_long_for_their_sample_all_count_in_it(monkeypatch):
    monkeypatch.setattr(refining, "_MOST_WAITING", 20_000)
    sample = replace(BATCHES[1].sample, end_ns=BATCHES[-1].time_ns, values={READ: 1e12})
    early = [replace(batch, sample=None) for batch in BATCHES]
    history = history_of([*early, Batch(sample.end_ns, sample=sample)])
    assert figures_of(history) == TRUTH


@pytest.mark.parametrize("interval_ms", [50, 1000, 10_000])
def test_a_recording_has_them_exactly_in_a_few_bytes_each(tmp_path, interval_ms):
    batches = list(counter_batches(10, interval_ms * MILLISECOND, gpus=2))
    path = record(tmp_path / "a.glmon", batches, batches_a_commit=max(1000 // interval_ms, 1))
    readings = sum(len(burst.values) for batch in batches for burst in batch.bursts)
    assert path.stat().st_size < (4 if interval_ms == 50 else 3) * readings + 50_000
    history = history_of(batches)
    with whole(path) as recording:
        assert_all_there(recording.timeline(), batches, "gpu.1.l2_bandwidth")
        assert_same_totals(
            history, recording.timeline(), EPOCH + 12_345_678, EPOCH + 7 * SECOND + 9
        )
        assert_same_view(history, recording.timeline(), Window(EPOCH, 9 * MILLISECOND, 300))


def test_a_recording_that_starts_late_has_what_the_screen_had(tmp_path):
    writer = Writer(str(tmp_path / "a.glmon"), ["box"], ["glmon"])
    writer.write_backlogs({"box": history_of(BATCHES).backlog()})
    writer.close("closed")
    assert (tmp_path / "a.glmon").stat().st_size < 3 * 30 * 6700
    with whole(tmp_path / "a.glmon") as recording:
        assert_all_there(recording.timeline())


def test_a_chunk_is_decoded_once_for_all_its_metrics_and_not_for_another_gpus(tmp_path):
    path = record(tmp_path / "a.glmon", counter_batches(5, gpus=2), batches_a_commit=1)
    spy = mock.patch.object(burst_chunks, "unpack", wraps=burst_chunks.unpack)
    with whole(path) as recording, spy as unpack:
        for spec in SPECS:
            assert len(recording.timeline().bursts(spec.id_of(1))[0]) > 3000
    assert unpack.call_count == 5


@pytest.mark.parametrize("limit", ["size", "slow disk"])
def test_past_a_limit_they_stop_and_the_figures_stay_right(tmp_path, monkeypatch, limit):
    path, notices = tmp_path / "a.glmon", []
    if limit == "slow disk":
        monkeypatch.setattr(recorder, "_MAX_WAITING_EVENT_BYTES", 100_000)
    else:
        monkeypatch.setattr(recorder, "_COMMIT_EVERY_S", 0)
    plan = Plan(str(path), max_bytes=200_000 if limit == "size" else None)
    writing = Recorder(plan, ["box"], notices.append)
    for digest in digests_of(BATCHES):
        writing.add(digest)
    writing.close()
    assert len(notices) == (limit == "size")
    assert path.stat().st_size < 220_000
    with whole(path) as recording:
        timeline = recording.timeline()
        assert len(timeline.bursts(READ)[0]) < 10_000
        assert timeline.step_line(READ, EPOCH, EPOCH + 30 * SECOND) is None
        assert figures_of(timeline) == TRUTH


@pytest.mark.parametrize(
    "change",
    [
        lambda row: {"count": row.count + 1},
        lambda row: {"count": 1 << 40},
        lambda row: {"record_bytes": 9},
        lambda row: {"codec": "later"},
        lambda row: {"end_ns": row.start_ns},
        lambda row: {"data": b"\xff\xff"},
        lambda row: {"data": row.data[:-9]},
        lambda row: {"data": row.data[:2] + b"\x05" + row.data[3:]},
    ],
)
def test_a_chunk_that_is_not_what_it_claims_is_damage(tmp_path, change):
    path, warnings = record(tmp_path / "a.glmon", BATCHES[:3]), []
    rewrite(path, schema.CHUNKS, lambda r: r._replace(**change(r)) if r.shape == "bursts" else r)
    with Recording(path, warn=warnings.append) as recording:
        assert len(recording.timeline().bursts(READ)[0]) == 0
        assert len(recording.series(READ).values) == 2
    assert warnings
