"""Whatever becomes of its ring's file, a program goes on as it would have."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from glmon.trace.ring import reader as ring
from tests.support.tracing import run_traced
from tests.support.waiting import wait_for


def truncate_the_ring(size):
    (path,) = Path(os.environ["GLMON_RING_DIR"]).glob("*.ring")
    os.truncate(path, size)


def test_a_cancelled_thread_does_not_leave_the_layer_locked(program, fake):
    seen = run_traced([program, "cancel_while_the_ring_grows"], fake)
    assert (seen.launches["finish"], seen.kernels) == (1001, {"spin_0": 1})


def test_errno_is_left_as_it_was(program, fake, start_paused):
    process = start_paused([program, "keeps_errno"], fake)
    shutil.rmtree(os.environ["GLMON_RING_DIR"])  # So that the layer's calls fail.
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("size", [0, ring.TALLIES_AT, ring.EVENTS_AT])
def test_a_program_outlives_the_truncation_of_its_ring(program, driver, watch, start_paused, size):
    seen = watch()
    process = start_paused([program, "two_bursts", 10, 5000], driver)
    seen.poll()
    truncate_the_ring(size)
    process.communicate()
    assert process.returncode == 0
    assert "damaged" in seen.collector.poll().uncounted[0].cause


def test_so_it_does_when_the_layers_own_thread_finds_out(program, fake, start_paused):
    process = start_paused([program, "flush_and_idle", 1, 300_000_000], fake)
    truncate_the_ring(0)

    def has_one_thread():
        return len(os.listdir(f"/proc/{process.pid}/task")) == 1

    wait_for(has_one_thread)
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("by_a_fault", [0, 1])
@pytest.mark.parametrize(("handled", "status"), [(None, -signal.SIGBUS), (1, 42)])
def test_a_programs_own_bus_error_is_still_its_own(program, fake, by_a_fault, handled, status):
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", program, "bus_error", by_a_fault]
    seen = run_traced(command, fake | {"HANDLE_BUS_ERRORS": handled}, status=status)
    assert seen.launches["build program"] == 1
