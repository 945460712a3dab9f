"""NVIDIA's driver, through whichever loader the machine gives a program."""

import ctypes
import functools
import json
import subprocess
import sys
from itertools import pairwise

import pytest

from glmon.model.calls import Failure, Site
from glmon.model.events import Kind, Timing
from tests.support.marked_lines import marked_lines
from tests.support.stalls import Mix, device_time_ns, run_mix, seeded_mix, shown_ns
from tests.support.tracing import NATIVE, environment_with, only_driver, run_traced
from tests.support.waiting import wait_for

pytestmark = pytest.mark.gpu

DRIVER = "libnvidia-opencl.so.1"


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        pytest.skip("needs an NVIDIA GPU")
    return only_driver(tmp_path_factory.mktemp("vendors"), DRIVER)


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


@functools.cache
def untraced_ns(program, loops, vendors):
    """The time that a launch takes on a queue that is kept full, by the program's own clock."""
    count = 1 + min(5000, 100_000_000 // loops)
    command = [program, "launch", str(count), str(count), str(loops)]
    environ = environment_with({"OCL_ICD_VENDORS": vendors, "OCL_ICD_FILENAMES": None})
    return json.loads(subprocess.check_output(command, env=environ))["wall_s"] * 1e9 / (count - 1)


def check_mix(program, nvidia, mix):
    vendors = nvidia["OCL_ICD_VENDORS"]
    loop_ns = untraced_ns(program, 1_000_000, vendors) / 1_000_000
    in_loops = mix._replace(length=round(mix.length / loop_ns), stall=round(mix.stall / loop_ns))
    seen, stalls = run_mix(program, nvidia, in_loops)
    usual_ns = untraced_ns(program, in_loops.length, vendors)
    truth_ns = mix.count * usual_ns + len(stalls) * (mix.stall - usual_ns)
    print(f"total over truth: {device_time_ns(seen) / truth_ns:.3f}")
    assert len(seen.events["spin_0"]) < 0.95 * seen.launches["spin_0"]
    assert device_time_ns(seen) == pytest.approx(truth_ns, rel=0.05)
    assert stalls
    assert [stall for stall in stalls if shown_ns(seen, stall) < 0.75 * mix.stall] == []


def test_a_stalling_kernel_gets_its_true_total(program, nvidia):
    check_mix(program, nvidia, Mix(0, 100_000, 20_000, 200_000_000, every=10_000))


@pytest.mark.parametrize("seed", range(20))
def test_totals_add_up_and_every_stall_shows(program, nvidia, seed):
    # A timed launch reads 2 to 4 us longer than one takes untraced, which must fit in the 5%.
    check_mix(program, nvidia, seeded_mix(seed)._replace(length=90_000))


@pytest.mark.parametrize(("more", "ending"), [(0, 0), (0, 1), (300, 0)])
def test_a_long_launch_shows_though_it_was_not_timed(
    program, nvidia, watch, start_paused, more, ending
):
    seen = watch()
    start_paused([program, "hang", 1, 500_000_000, more, ending], nvidia, timing="auto")
    assert wait_for(lambda: seen.poll().running, 20)[0][0] == "spin_0"


@pytest.mark.parametrize("scenario", ["callback_takes_lock", "cancelled_thread"])
def test_a_program_with_callbacks_or_cancellation_ends(program, nvidia, scenario):
    plain = subprocess.run(["timeout", "20", program, scenario], env=environment_with(nvidia))
    traced = ["timeout", 20, program, scenario]
    assert run_traced(traced, nvidia, timing="auto", status=plain.returncode).kernels


def test_builds_have_their_facts_and_a_log_has_no_source(program, nvidia):
    # The driver's cache has no log of what it once built.
    variables = nvidia | {"OPTIONS": "-cl-nv-verbose", "CUDA_CACHE_DISABLE": 1}
    seen = run_traced([program, "builds"], variables)
    verbose, linked = (variant.build for variant in seen.variants.values() if variant.build)
    print(verbose, linked, *(failure for failure, _ in seen.counted(Failure)), sep="\n")
    assert (verbose.registers > 0, verbose.spill_bytes, linked.registers) == (True, 0, None)
    assert (verbose.work_group_multiple, linked.local_memory_bytes >= 2048) == (32, True)
    told = repr(seen.subjects)
    assert ("private_word_of_the_source" in told, "global int" in told) == (True, False)


def test_a_flood_has_its_call_sites_and_phases(program, nvidia):
    lines = marked_lines(NATIVE / "program_details.c")
    seen = run_traced([program, "two_sites", 100_000], nvidia, timing="auto", names=True)
    found = {site.frame.line for site, _ in seen.counted(Site)}
    assert {lines["one in four"], lines["the rest"]} <= found
    seen = run_traced([program, "threads_in_ranges", 3000], nvidia, timing="auto")
    assert (seen.kernels, seen.counts_of(Kind.PHASE)["a"]) == ({"spin_0": 12_000}, 3000)


def test_pytorchs_ranges_are_phases_and_its_results_stay(nvidia):
    pytest.importorskip("torch", reason="needs PyTorch for a GPU")
    script = (
        "import torch\n"
        "for _ in range(3):\n"
        "    with torch.cuda.nvtx.range('step'):\n"
        "        x = torch.ones(64, 64, device='cuda')\n"
        "        print((x @ x).sum().item())\n"
    )
    seen = run_traced([sys.executable, "-c", script], nvidia)
    assert (seen.stdout, seen.counts_of(Kind.PHASE)["step"]) == ("262144.0\n" * 3, 3)
