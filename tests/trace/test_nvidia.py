"""NVIDIA's driver, through whichever loader the machine gives a program."""

import ctypes
import subprocess
from itertools import pairwise

import pytest

from glmon.model.events import Timing
from tests.support.tracing import environment_with, only_driver, run_traced
from tests.support.waiting import wait_for

pytestmark = pytest.mark.gpu

DRIVER = "libnvidia-opencl.so.1"


@pytest.fixture
def nvidia(tmp_path):
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        pytest.skip("needs an NVIDIA GPU")
    return only_driver(tmp_path / "vendors", DRIVER)


@pytest.mark.parametrize("timing", ["auto", "all"])
def test_every_launch_is_counted_once(program, nvidia, timing):
    seen = run_traced([program, "launch", 20_000], nvidia, timing=timing)
    assert seen.kernels == {"spin_0": 20_000}
    assert (len(seen.events["spin_0"]) == 20_000) == (timing == "all")
    assert (seen.lost, seen.notice) == (0, "")


def test_sampling_works_for_a_program_that_asks_for_every_event(program, nvidia):
    seen = run_traced([program, "launch", 20_000], nvidia | {"WANT_EVENTS": 1}, timing="auto")
    assert seen.kernels == {"spin_0": 20_000}
    assert max(event.weight for event in seen.events["spin_0"]) > 1
    assert {event.timing for event in seen.events["spin_0"]} == {Timing.ALIGNED}


def test_dlopen_and_threads(program, dlopen_program, nvidia):
    assert run_traced([dlopen_program, "libOpenCL.so.1"], nvidia).kernels == {"loaded": 7}
    assert len(run_traced([program, "threads"], nvidia).events["spin_0"]) == 10_000


def test_kernels_are_aligned_and_lie_within_the_waits_for_them(program, nvidia):
    seen = run_traced([program, "launch", 100, 1, 200_000], nvidia)
    assert {event.timing for event in seen.events["spin_0"]} == {Timing.ALIGNED}
    assert all(one.end_ns <= other.start_ns for one, other in pairwise(seen.events["spin_0"]))
    for kernel, wait in zip(seen.events["spin_0"], seen.events["finish"], strict=True):
        assert kernel.queued_ns < kernel.start_ns < kernel.end_ns <= wait.end_ns


def test_the_device_is_the_one_that_nvml_names(program, nvidia):
    (queue,) = run_traced([program, "launch"], nvidia).device_queues
    query = ["nvidia-smi", "--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"]
    listing = subprocess.check_output(query, text=True).lower().replace("-", "")
    assert any(
        queue.device.uuid in line and line.endswith(queue.device.bus_address)
        for line in listing.splitlines()
    )


def test_a_long_kernel_shows_while_it_runs(program, nvidia, watch, start_paused):
    seen = watch()
    start_paused([program, "flush_and_idle", 1, 200_000_000], nvidia)
    assert wait_for(lambda: seen.poll().running, 20)[0][0] == "spin_0"
    wait_for(lambda: seen.poll().events["spin_0"], 20)


@pytest.mark.parametrize(
    "scenario", ["buffers", "images", "inspect_queues", "work_sizes", "turn_profiling_on"]
)
def test_a_program_prints_the_same_as_untraced(program, nvidia, scenario):
    plain = subprocess.check_output([program, scenario], env=environment_with(nvidia), text=True)
    seen = run_traced([program, scenario], nvidia)
    assert seen.stdout == plain
    assert {name: len(seen.events[name]) for name in seen.launches} == seen.launches
