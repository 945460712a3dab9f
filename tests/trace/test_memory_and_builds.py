"""Device memory, builds and failed calls, on real drivers and in floods."""

import re
from collections import Counter

import pytest

from glmon.model.calls import Allocation, Failure
from glmon.model.events import Kind
from glmon.trace.build_logs import lines_of
from tests.support.marked_lines import marked_lines
from tests.support.tracing import NATIVE, run_traced

LINES = marked_lines(NATIVE / "program_details.c")
EVERY_SCENARIOS = 1 << 16


def held(seen, key=lambda allocation: allocation.kind):
    found = Counter()
    for allocation, count in seen.counted(Allocation):
        found[key(allocation)] += count.amount
    return {name: size for name, size in found.items() if size}


def failures(seen):
    found = Counter()
    for failure, count in seen.counted(Failure):
        found[failure.call, failure.name, failure.kernel] += count.number
    return found


def line_of(seen):
    return lambda allocation: allocation.site and seen.subjects[allocation.site].frame.line


def test_each_kind_of_memory_counts_until_its_last_user_lets_go(program, pocl, watch, start_paused):
    early = watch()
    process = start_paused([program, "kinds_of_memory"], pocl)
    late = watch()
    expected = {"buffer": EVERY_SCENARIOS + 1000 + (1 << 20), "image": 64 * 32 * 4, "SVM": 3000}
    assert held(early.poll()) == held(late.poll()) == expected
    (life,) = early.collector.lives
    assert (life.pid, life.device_bytes) == (process.pid, sum(expected.values()))
    assert (life.cpu_ns > 0, life.peak_memory_bytes > 10 << 20, life.end_ns) == (True, True, None)
    assert failures(early) == {("clSVMAlloc", "NULL", ""): 1}
    process.communicate()
    peak = sum(expected.values()) + 500
    expected["buffer"] -= 1 << 20
    assert held(early.poll()) == held(late.poll()) == expected
    assert (early.life.device_bytes, early.life.peak_device_bytes) == (sum(expected.values()), peak)
    assert early.collector.lives == ()


def test_usm_and_intels_kernel_facts(program, intel):
    seen = run_traced([program, "usm_memory"], intel, names=True)
    assert held(seen) == {"buffer": EVERY_SCENARIOS, "USM": 7000}
    assert held(seen, line_of(seen))[LINES["USM"]] == 7000
    assert failures(seen) == {("clDeviceMemAllocINTEL", "CL_INVALID_BUFFER_SIZE", ""): 1}
    (build,) = (variant.build for variant in seen.variants.values() if variant.build)
    assert (build.spill_bytes, build.work_group_multiple in (8, 16, 32)) == (0, True)


@pytest.mark.parametrize("real", ["pocl", "intel"])
def test_builds_of_one_name_are_apart_and_no_source_is_kept(program, real, request):
    seen = run_traced([program, "builds"], request.getfixturevalue(real) | {"OPTIONS": "-DN=1"})
    builds = {v.build: n for (name, v), n in seen.variant_launches.items() if name == "k"}
    # The same source and options, built twice, are one build.
    facts = [(build.options, build.local_memory_bytes, count) for build, count in builds.items()]
    assert facts == [("-DN=1", 256, 3), ("", 2048, 3)]
    assert failures(seen) == {
        ("clSetKernelArg", "CL_INVALID_ARG_INDEX", "k"): 1,
        ("clBuildProgram", "CL_BUILD_PROGRAM_FAILURE", ""): 1,
    }
    told = repr([seen.subjects, seen.variants])
    assert "undeclared identifier 'private_word_of_the_source'" in told
    assert "global int" not in told


def test_each_build_that_fails_keeps_its_log_up_to_a_limit(program, pocl):
    seen = run_traced([program, "failed_builds", 35], pocl)
    counts = {
        int(re.search(r"number_(\d+)", f.log[0])[1]): c.number for f, c in seen.counted(Failure)
    }
    assert counts == dict.fromkeys(range(32), 2) | {32: 6}


def test_asking_for_a_binary_is_a_build_when_it_makes_the_driver_compile(program, pocl):
    seen = run_traced([program, "binary"], pocl)
    assert 1 <= seen.counts_of(Kind.BUILD)["get program binary"] < 10


@pytest.mark.parametrize(
    "quotation",
    [
        "  x[0] = secret * 2;\n         ^~~~~~\n",
        "    2 |   x[0] = secret * 2;\n      |          ^~~~~~\n      |          secrets\n",
        "  x[0] = secret * 2\n                   ^\n                   ; secret\n",
        "secret(x); // error: see below\n^\n",
    ],
)
def test_quoted_source_is_taken_out_of_a_log(quotation):
    first, second = "<kernel>:2:10: error: it is wrong", "1 error generated."
    assert lines_of(f"{first}\n{quotation}{second}\n".encode()) == (first, second)
    assert lines_of(f"{first}\n  x[0] = secr".encode()) == (first,)


def test_a_million_allocations_ranges_and_failed_calls_are_counted_in_little_room(program, fake):
    count = 1_000_000
    seen = run_traced([program, "flood_of_details", count], fake, timing="auto", names=True)
    assert failures(seen) == {("clEnqueueBarrier", "CL_INVALID_COMMAND_QUEUE", ""): count}
    ranges = seen.counts_of(Kind.PHASE)
    assert (ranges["step 7"], ranges["step #"], sum(ranges.values())) == (1, count - 255, count + 1)
    assert seen.kernels == {"spin_0": count}
    assert held(seen) == {"buffer": EVERY_SCENARIOS + 100 * count}
    by_line = held(seen, line_of(seen))
    assert by_line[LINES["leak in a flood"]] == pytest.approx(100 * count, rel=0.3)
    assert LINES["leak in a flood"] - 1 not in by_line
    assert seen.life.limits_passed == ()
    assert len(seen.subjects) + len(seen.variants) + len(seen.counts) < 3000


def test_past_the_limit_on_live_allocations_the_program_is_said_to_be(program, fake):
    seen = run_traced([program, "flood_of_details", (1 << 20) + 5], fake, timing="auto")
    assert seen.life.limits_passed == (
        "it held too many allocations at once for all to be counted",
    )
