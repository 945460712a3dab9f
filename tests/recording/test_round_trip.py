"""What is recorded reads back equal, and draws as it did live."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import glmon
from glmon.history import History, levels
from glmon.model.batch import Batch, Link, LinkState, Marker
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import UsageError
from glmon.model.events import Program, Running
from glmon.model.metrics import Burst, Reason, Unavailable
from glmon.model.timeline import Window
from glmon.recording.writer import Writer
from tests.support.recordings import (
    CATALOGUE,
    all_events,
    assert_same_contents,
    assert_same_totals,
    assert_same_view,
    hosted,
    opening,
    record,
    traced,
    whole,
    work,
)
from tests.support.scenes import EPOCH, event, history_of, sample_batch

ASLEEP = replace(CATALOGUE[1], unavailable=Unavailable(Reason.ASLEEP, "suspended"))
COLUMNS_NS = [
    1000,
    *(n * MILLISECOND for n in (7, 10, 100, 450)),
    *(n * SECOND for n in (1, 10, 100)),
]

numbers = st.floats(-1e12, 1e12)
words = st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=8)
events = st.builds(
    event,
    st.integers(-20 * SECOND, 0) | st.integers(-MILLISECOND, 0),
    st.integers(0, MILLISECOND) | st.integers(0, 40 * SECOND),
    queued_ns=st.sampled_from([0, EPOCH - SECOND, -(2**63), 2**63 - 1]),
    bytes=st.integers(0, 2**40),
    global_x=st.integers(0, 2**32 - 1),
    local_y=st.integers(0, 2**16 - 1),
    timing=st.integers(0, 2),
    flags=st.sampled_from([0, 0, 0, 1, 2]),
    operation=st.integers(0, 3),
    queue=st.integers(0, 1),
    weight=st.sampled_from([1, 1, 1, 50]),
)


@st.composite
def stories(draw):
    """Minutes of uneven samples, gaps, late and long events, and changes of state."""
    batches, now_ns = [opening()], EPOCH
    for _ in range(draw(st.integers(0, 12))):
        now_ns += draw(st.sampled_from([0, 0, 3 * SECOND, 150 * SECOND]))
        interval_ns = draw(st.sampled_from([50 * MILLISECOND, SECOND, 25 * SECOND]))
        values = draw(st.dictionaries(st.sampled_from(["cpu.load", "gpu.0.power", "x"]), numbers))
        news = draw(
            st.sampled_from(
                [
                    {},
                    {"catalogue": (CATALOGUE[0], ASLEEP)},
                    {"catalogue": CATALOGUE, "interval_ns": 2 * SECOND},
                    {"link": Link(LinkState.DOWN, draw(words)), "dropped_samples": 2},
                    {"markers": (Marker(now_ns, draw(words)),)},
                    {"bursts": (Burst("y", (now_ns, now_ns + 5), (1.5, draw(numbers))),)},
                ]
            )
        )
        batches.append(replace(sample_batch(now_ns, values, interval_ns), **news))
        now_ns += interval_ns
        if drawn := draw(st.lists(events, max_size=6)):
            # Many alike make a stretch dense, so that its fine spans are stored.
            drawn += [drawn[0]] * draw(st.sampled_from([0, 60]))
            shift = now_ns - EPOCH
            moved = [
                e._replace(start_ns=e.start_ns + shift, end_ns=e.end_ns + shift) for e in drawn
            ]
            details = {
                "lost": draw(st.integers(0, 3)),
                "notice": draw(words),
                "programs": (Program(77, "demo", draw(st.integers(1, 2))),),
                "running": (Running(0, 0, now_ns - SECOND),) * draw(st.booleans()),
            }
            batches.append(traced(moved, now_ns, **details))
    return batches


def assert_same_everywhere(live, replayed, random):
    first, last = live.span()
    starts = [row[0] for row in all_events(live)] or [first]
    for column_ns in COLUMNS_NS:
        at_ns = random.choice([random.randint(first, last), random.choice(starts)])
        window = Window((at_ns // column_ns - random.randrange(20)) * column_ns, column_ns, 20)
        assert_same_view(live, replayed, window)
        assert replayed.state(at_ns) == live.state(at_ns)
    limits = sorted(random.randint(first - SECOND, last + SECOND) for _ in range(2))
    assert_same_totals(live, replayed, *limits)
    assert all_events(replayed, *limits) == all_events(live, *limits)


@given(
    stories(),
    st.integers(1, 5),
    st.sampled_from(["closed", None]),
    st.randoms(use_true_random=True),
)
def test_a_recording_holds_and_shows_what_the_live_history_did(batches, step, ending, random):
    live = history_of(batches)
    with tempfile.TemporaryDirectory() as folder:
        path = record(Path(folder, "r"), batches, batches_a_commit=step, ending=ending)
        with whole(path) as recording:
            assert_same_contents(live, recording.timeline())
            assert_same_everywhere(live, recording.timeline(), random)


@settings(max_examples=25)
@given(stories(), st.integers(0, 20), st.randoms(use_true_random=True))
def test_a_recording_that_starts_late_is_as_if_it_had_always_run(batches, late, random):
    live = history_of(batches[:late])
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(f"{folder}/r", ["box"], [])
        writer.write_backlogs({"box": live.backlog()})
        for batch in hosted(batches[late:]):
            writer.write([live.add(batch)])
        writer.close("closed")
        with whole(writer.path) as recording:
            assert_same_contents(live, recording.timeline())
            assert_same_everywhere(live, recording.timeline(), random)


def test_what_a_history_kept_only_in_outline_is_recorded_in_outline(tmp_path):
    live = History("box", share=0.002)
    for batch in work(200, events_a_second=40):
        live.add(batch)
    assert not live.holds(levels.EVENTS, EPOCH, EPOCH + SECOND)
    writer = Writer(str(tmp_path / "r"), ["box"], [])
    writer.write_backlogs({"box": live.backlog()})
    writer.close("closed")
    with whole(writer.path) as recording:
        assert_same_contents(live, recording.timeline())
        for column_ns in COLUMNS_NS:
            assert_same_view(live, recording.timeline(), Window(EPOCH, column_ns, 30))


def test_a_series_is_of_samples_as_taken_even_where_older_ones_were_forgotten(tmp_path):
    values = {f"m{n}": 1.0 for n in range(200)}
    live = history_of((sample_batch(EPOCH + n * SECOND, values) for n in range(200)), share=0.002)
    writer = Writer(str(tmp_path / "r"), ["box"], [])
    writer.write_backlogs({"box": live.backlog()})
    writer.close("closed")
    with whole(writer.path) as recording:
        series = recording.series("m0")
    assert 0 < len(series.values) < 200
    assert set(series.end_ns - series.start_ns) == {SECOND}


def test_outlines_that_have_been_sealed_still_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr("glmon.recording.store._SEAL_BYTES", 2000)
    batches = work(450, events_a_second=8)
    with whole(record(tmp_path / "r", batches, batches_a_commit=20, ending=None)) as recording:
        live = history_of(batches)
        assert_same_contents(live, recording.timeline())
        assert_same_totals(live, recording.timeline(), EPOCH + 95 * SECOND, EPOCH + 433 * SECOND)
        assert_same_view(live, recording.timeline(), Window(EPOCH, 10 * SECOND, 50))


def test_a_flood_of_events_is_cut_into_chunks_and_comes_back_whole(tmp_path):
    batches = [traced([event(n * 10, 5) for n in range(70_000)])]
    with whole(record(tmp_path / "r", batches)) as recording:
        assert [len(chunk) for chunk in recording.timeline().events()] == [32768, 32768, 4464]
        assert_same_contents(history_of(batches), recording.timeline())


def test_hosts_are_kept_apart(tmp_path):
    stories = {"one": work(5), "two": [opening(), sample_batch(EPOCH, {"other": 1.0})]}
    mixed = [batch for host, story in stories.items() for batch in hosted(story, host)]
    with whole(record(tmp_path / "r", sorted(mixed, key=lambda b: b.time_ns))) as recording:
        assert recording.hosts == ["one", "two"]
        for host, story in stories.items():
            assert_same_contents(history_of(story), recording.timeline(host))
        with pytest.raises(UsageError, match="several hosts; choose from: one, two"):
            recording.timeline()
        with pytest.raises(UsageError, match="no host 'three'"):
            recording.timeline("three")


def test_a_recording_of_nothing_opens(tmp_path):
    with whole(record(tmp_path / "r", [])) as recording:
        assert_same_contents(History("box"), recording.timeline())


def test_the_python_api_gives_arrays(tmp_path):
    with glmon.open_recording(record(tmp_path / "r", [*work(4), Batch(EPOCH)])) as recording:
        watts = recording.series("gpu.0.power")
        np.testing.assert_array_equal(watts.values, [100, 200, 100, 200])
        np.testing.assert_array_equal(watts.end_ns, EPOCH + np.arange(1, 5) * SECOND)
        assert len(recording.series("power.package.0").values) == 0
        with pytest.raises(KeyError):
            recording.series("gpu.0.pwr")
        events = recording.events(EPOCH + SECOND, EPOCH + 2 * SECOND)
        assert len(events) == 20
        assert (np.diff(events["start_ns"]) > 0).all()
        assert recording.timeline().operations[events["operation"][0]].name == "saxpy"
        assert (recording.command, recording.ending) == (("glmon", "record"), "closed")
