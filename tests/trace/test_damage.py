"""Full rings, full folders and damaged files harm neither the program nor the monitor."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.model.clock import Clock
from glmon.model.events import EVENT, MAX_ID, Event, Flag
from glmon.trace import collector
from glmon.trace.claims import RingClaim
from glmon.trace.collector import Collector
from glmon.trace.ring import reader as ring
from glmon.trace.ring.columns import column
from tests.support.tools import require
from tests.support.tracing import environment_with, run_traced, start_traced

IN_A_SMALL_FOLDER = """
import json, os, subprocess, sys
from tests.support.tracing import run_traced
folder = os.environ["GLMON_RING_DIR"]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k,mode=700", "small", folder], check=True)
with open(folder + "/filler", "wb") as filler:
    filler.write(bytes(1024 * (128 - int(sys.argv[2]))))
seen = run_traced([sys.argv[1], "launch", 5000])
print(json.dumps([seen.launches["spin_0"], len(seen.events["spin_0"]), seen.lost, seen.notice]))
"""

AREAS = (0, ring.LANES_AT, ring.TALLIES_AT, ring.DEFINITIONS_AT, ring.BOUNDS_AT, ring.EVENTS_AT)


def the_ring():
    (path,) = Path(os.environ["GLMON_RING_DIR"]).glob("*.ring")
    return path


def event_count(trace):
    """Without those that stand in for lost ones."""
    return sum(not flags & Flag.SUMMARY for flags in column(trace.events, "flags"))


def test_a_full_ring_keeps_the_newest_and_counts_the_rest(program, fake, watch):
    seen = watch("tag")
    start_traced([program, "launch", 300_000, 10**6], fake, run_tag="tag").communicate()
    trace = seen.collector.poll()
    written = sum(tally.launches for tally in trace.tallies)
    assert max(tally.launches for tally in trace.tallies) == 300_000
    assert event_count(trace) + trace.lost == written
    assert event_count(trace) >= ring.MAX_EVENTS - 1
    assert f"{trace.lost:,} events were dropped" in trace.notice


def test_a_reader_that_the_writer_keeps_lapping_accounts_for_every_event(program, fake, watch):
    seen = watch()
    traces = []
    with start_traced([program, "launch", 1_500_000], fake) as process:
        while process.poll() is None or not traces or traces[-1]:
            trace = seen.collector.poll()
            traces.append(trace and (event_count(trace) + trace.lost, trace.tallies, trace.notice))
    trace = seen.collector.poll()
    assert trace is None
    counted, tallies, notices = zip(*filter(None, traces), strict=True)
    assert sum(counted) == sum(tally.launches for each in tallies for tally in each) > 1_500_000
    assert not any("cannot be read" in notice for notice in notices)


def test_a_poll_that_finds_too_much_sheds_it(program, fake, watch, monkeypatch):
    monkeypatch.setattr(collector, "_MAX_POLL_EVENTS", 1000)
    seen = watch()
    start_traced([program, "launch", 3000, 1000, 500], fake).communicate()
    assert seen.poll().total_ns("spin_0") == 3000 * 500
    assert len(seen.events["spin_0"]) <= 1000


@pytest.mark.parametrize("free_kib", [0, 4, 12, 64])
def test_a_full_folder(program, fake, free_kib):
    command = [require("unshare"), "--map-root-user", "--mount", sys.executable, "-c"]
    command += [IN_A_SMALL_FOLDER, program, str(free_kib)]
    output = subprocess.check_output(command, env=environment_with(fake))
    launches, timed, lost, notice = json.loads(output)
    assert "full" in notice
    if free_kib == 64:
        assert launches == 5000
        assert timed > 0
        assert timed + lost >= 5000


def test_a_program_does_not_mind_its_ring_being_overwritten(program, fake, watch, start_paused):
    seen = watch()
    process = start_paused([program, "two_bursts", 100, 5000], fake)
    seen.poll()
    with the_ring().open("r+b") as file:
        for area in AREAS:
            file.seek(area)
            file.write(b"\xff" * 4096)
    process.communicate()
    assert process.returncode == 0
    assert f"the ring of program (pid {process.pid}) cannot be read" in seen.poll().notice
    assert run_traced([program, "launch", 3], fake).kernels == seen.poll().kernels | {"spin_0": 3}


def test_whatever_bytes_change_the_reader_gives_only_sound_events(program, fake, monkeypatch):
    start_traced([program, "launch", 60, 20, 100], fake, run_tag="tag").communicate()
    monkeypatch.setattr(
        RingClaim, "remove_unwanted", lambda *_: None
    )  # It is read again and again.
    chance, outcomes = random.Random(4), set()
    with the_ring().open("r+b", buffering=0) as file:
        for _ in range(600):
            area = chance.randrange(len(AREAS))
            offset = AREAS[area] + chance.randrange(
                (ring.HEADER.size, 48, 72, 400, 1024, 4096)[area]
            )
            original = os.pread(file.fileno(), 8, offset)
            os.pwrite(file.fileno(), chance.randbytes(chance.choice([1, 1, 8])), offset)
            reader = Collector(Clock(), "tag")
            trace = reader.poll()
            assert_sound(trace)
            outcomes.add("cannot be read" in trace.notice)
            assert trace.uncounted or "cannot be read" not in trace.notice
            os.pwrite(file.fileno(), original, offset)
            reader.close()
    assert outcomes == {True, False}


def assert_sound(trace):
    operations = {operation.id for operation in trace.operations}
    queues = {queue.id for queue in trace.queues}
    assert all(0 <= each < MAX_ID for each in operations | queues)
    assert all(operation.name.isprintable() for operation in trace.operations)
    for event in map(Event._make, EVENT.iter_unpack(trace.events)):
        # One that stands in for lost events has no enqueue time.
        if trace.lost and event.flags == Flag.SUMMARY:
            event = event._replace(queued_ns=event.start_ns, flags=0)
        assert 0 < event.queued_ns <= event.start_ns <= event.end_ns <= Clock().now_ns() + 10**9
        assert (event.operation in operations, event.queue in queues) == (True, True)
        made_up = event.flags & ~(Flag.FAILED | Flag.AFTER_UNTIMED)
        assert (event.weight > 0, made_up, event.timing < 3) == (True, 0, True)
    for tally in trace.tallies:
        assert (tally.operation in operations, tally.queue in queues) == (True, True)


@pytest.mark.parametrize("size", [0, 20, ring.TALLIES_AT, ring.EVENTS_AT + 100])
def test_a_ring_that_was_cut_short(program, fake, watch, size):
    start_traced([program, "launch", 60], fake, run_tag="tag").communicate()
    os.truncate(the_ring(), size)
    trace = watch("tag").collector.poll()
    assert ("cut" in trace.notice, len(trace.uncounted)) == (True, 1)


def test_a_ring_from_another_version(program, fake, watch):
    start_traced([program, "launch"], fake, run_tag="tag").communicate()
    with the_ring().open("r+b") as file:
        file.write(ring.MAGIC[:-1] + b"\x63")
    assert "another glmon version's" in watch("tag").poll().notice


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("/dev/zero", path)])
def test_something_that_only_has_a_rings_name(watch, make):
    seen = watch()
    make(os.path.join(os.environ["GLMON_RING_DIR"], "12-34-.ring"))
    assert "the ring of pid 12 cannot be read" in seen.poll().notice
    assert seen.collector.poll() is None
