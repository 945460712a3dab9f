"""Findings that name a line and a phase: gaps, slow transfers and growing device memory."""

import math
from dataclasses import replace

import pytest

from glmon.analysis import launches
from glmon.analysis.study import Study
from glmon.model.batch import Batch
from glmon.model.calls import Allocation, Count, Subjects, subject_id
from glmon.model.clock import SECOND
from glmon.model.events import Trace
from tests.analysis.test_findings import findings, said
from tests.support import faults
from tests.support.faults import LEAK, MIB, PAUSE, SITES, WEIGHTS, Story
from tests.support.scenes import EPOCH, history_of
from tests.support.simulation import MS, PLATFORM, Run

HOST, DEVICE, RANGES, *_ = faults.QUEUES
UNSITED = Allocation(subject_id("buffer"), "buffer")


def history_from(story):
    last_ns = max(each.end_ns for each in (*story.events, *story.counts))
    traces = [story.trace(second, []) for second in range((last_ns - EPOCH) // SECOND + 1)]
    batches = (Batch(EPOCH + n * SECOND, trace=trace) for n, trace in enumerate(traces, 1))
    return history_of([Batch(EPOCH, "", PLATFORM, SECOND), *batches])


def work(story, from_ms, to_ms, site="forward", phases=(), name="gemm", each_ms=10):
    for at_ms in range(from_ms, to_ms, each_ms):
        story.run(name, at_ms, each_ms, DEVICE, site, phases, global_x=64)
    return story


def paused(story, from_ms, length_ms):
    story.count(PAUSE, from_ms, HOST, 1, length_ms * MS - 20_000, length_ms=length_ms - 0.02)
    return story


def test_the_planted_leak_is_found_with_its_line_and_the_held_weights_are_not():
    (leak,) = (f for f in Study(faults.history()).findings if f.id == "memory_growth")
    assert (leak.site, leak.phases) == (SITES["leak"], ("train", "step"))
    assert "train.py grew steadily, by 128 MiB in 15.5 s" in leak.message
    assert "32 buffers more than it released, of 4.00 MiB" in said(leak)


def test_a_kernel_with_one_site_has_it_and_one_with_two_names_both():
    def finding(*sites):
        story, now_ms = Story(), 0
        for number in range(60):
            size = 8 << number % 2
            site = sites[number // 40 % len(sites)]
            now_ms = story.run("gemm", now_ms, size, DEVICE, site, ("train",), local_x=size)
        return findings(history_from(story))["work_group_size"]

    assert (finding("forward").site, finding("forward").phases) == (SITES["forward"], ("train",))
    shared = finding("forward", "backward")
    assert shared.site is None
    assert shared.evidence[-1] == (
        "Such calls come from train.py:52 in forward (67%), train.py:61 in backward (33%)."
    )


def test_a_device_that_waited_names_the_calls_around_its_gaps():
    story = Story()
    story.run("train", 0, 2000, RANGES, global_y=1)
    for at_ms in range(0, 2000, 100):
        paused(work(story, at_ms, at_ms + 20), at_ms + 20, 80)
    (finding,) = findings(history_from(story)).values()
    assert (finding.id, finding.site, finding.phases) == (
        "device_waited",
        SITES["forward"],
        ("train",),
    )
    assert (
        "1.52 s of it was between finish at train.py:77 in step and gemm at train.py:52 in forward"
        " (19 times)." in finding.evidence
    )


@pytest.mark.parametrize("most_kept", [200_000, 128], ids=["whole", "in excerpts"])
def test_one_long_gap_is_named_by_the_calls_around_it(most_kept, monkeypatch):
    monkeypatch.setattr(launches, "_MOST_KEPT", most_kept)
    story = work(paused(work(Story(), 0, 2000), 2000, 800), 2800, 5000)
    story.run("warm-up", 0, 1000, RANGES, global_y=1)
    story.run("train", 1000, 4000, RANGES, global_y=1)
    (gap,) = findings(history_from(story)).values()
    assert (gap.id, gap.site, gap.phases) == ("long_gap", SITES["forward"], ("train",))
    assert gap.message.startswith("The device stood idle for 800 ms in one long gap, 1")
    assert gap.evidence == (
        "800 ms from 2.00s was between finish at train.py:77 in step and gemm at train.py:52 in"
        " forward.",
    )


def test_without_pauses_a_gap_is_named_by_events():
    run = Run().launch("a", 10 * MS, 200, delay_ns=0).launch("finish", MS).rest(SECOND)
    gap = findings(run.launch("b", 10 * MS, 200, delay_ns=0).history())["long_gap"]
    assert (gap.evidence, gap.site) == (("1.00 s from 2.00s was between finish and b.",), None)


def test_a_pause_in_which_the_device_works_is_no_gap():
    story = work(paused(work(Story(), 0, 2000), 2000, 800), 2800, 5000)
    story.run("relu", 2000, 800, DEVICE)
    assert findings(history_from(story)) == {}


def test_the_start_up_builds_and_the_end_are_no_gaps():
    def steady(run, count=200):
        return run.launch("a", 10 * MS, count, delay_ns=0)

    run = Run().launch("write buffer", 1000, delay_ns=0).rest(9 * SECOND)
    steady(run, 2).rest(5 * SECOND).launch("build program", MS)
    steady(run).rest(SECOND // 2).launch("build program", MS).rest(SECOND // 2)
    steady(run).rest(9 * SECOND).launch("read buffer", 1000, delay_ns=0)
    assert findings(run.history()) == {}


def test_many_gaps_of_one_length_are_no_long_gap():
    run = Run()
    for _ in range(12):
        run.launch("a", 10 * MS, 50, delay_ns=0).rest(150 * MS)
    assert findings(run.history()) == {}


def test_a_range_is_neither_work_nor_a_wait():
    story = Story()
    for at_ms in range(0, 2000, 100):
        work(story, at_ms, at_ms + 20).run("step", at_ms, 100, RANGES, global_y=1)
    finding = findings(history_from(story))["device_waited"]
    assert "79% of the time" in finding.message
    assert "stops to wait" not in said(finding)


def test_a_phase_does_not_wait_while_the_rest_of_its_program_works():
    story = Story()
    story.run("train", 0, 2000, RANGES, global_y=1)
    for at_ms in range(0, 2000, 100):
        work(story, at_ms, at_ms + 20, phases=("train",))
        work(story, at_ms + 20, at_ms + 100, name="relu")
    assert Study(history_from(story), phase="train").findings == []


def with_uploads(large_ms):
    """One line makes many small transfers, and another a single large one."""
    story = work(Story(), 0, 1000)
    for at_ms in range(1000, 1050):
        story.run("write buffer", at_ms, 0.01, DEVICE, "weights", bytes=64)
    done_ms = story.run("write buffer", 1055, large_ms, DEVICE, bytes=256 * MIB)
    # It blocks, so it is counted in the poll that sees it return.
    operation = faults.OPERATIONS["write buffer"].id
    story.count(SITES["upload"], done_ms - 30, DEVICE, 1, 256 * MIB, operation=operation)
    return findings(history_from(work(story, 1055 + large_ms, 2055 + large_ms)))


def test_a_slow_transfer_is_named_with_its_own_line_though_kernels_take_longer():
    (finding,) = with_uploads(500).values()
    assert (finding.id, finding.site) == ("slow_transfer", SITES["upload"])
    assert finding.message == (
        "One transfer of 256 MiB (write buffer) took 20% of the device's working time, at 537 MB/s."
    )
    assert with_uploads(100) == {}


def test_lines_that_take_turns_are_told_apart_by_what_they_move():
    story = Story()
    for at_ms in range(0, 900, 30):
        story.run("write buffer", at_ms, 1, DEVICE, bytes=MIB)
        work(story, at_ms + 10, at_ms + 30).run("write buffer", at_ms + 1, 9, DEVICE, bytes=9 * MIB)
    operation = faults.OPERATIONS["write buffer"].id
    for site, size in ("weights", MIB), ("upload", 9 * MIB):
        story.count(SITES[site], 0, DEVICE, 30, 30 * size, length_ms=871, operation=operation)
    assert findings(history_from(story))["slow_transfer"].site == SITES["upload"]


def test_a_failed_build_does_not_make_a_run_one_of_excerpts():
    assert Study(faults.history()).launches.complete


def test_a_kernel_that_is_nothing_beside_the_transfers_gets_no_finding():
    run = Run().launch("write buffer", 10 * MS, 100).launch("a", 50_000, 100, jitter=0.6)
    assert set(findings(run.history())) == {"transfers_dominate"}


def test_a_burst_is_no_part_of_the_growth_that_follows_it():
    finding = findings(history_from(holding(lambda step: 500 + step)))["memory_growth"]
    assert "went from 500 MiB to 599 MiB" in said(finding)


def test_a_transfer_that_dominates_is_said_once():
    (finding,) = with_uploads(3000).values()
    assert (finding.id, finding.site) == ("transfers_dominate", SITES["upload"])
    assert "small" not in finding.message


def test_the_rate_of_slow_transfers_is_not_that_of_one_outlier():
    run = Run().launch("write buffer", 900 * MS, bytes=10**8).launch("a", MS, 3000)
    run.launch("write buffer", 20 * MS, 20, bytes=10**8)
    assert findings(run.history())["slow_transfer"].message.endswith("usually at 5.00 GB/s.")


def test_one_stalled_transfer_among_many_like_it_is_no_slow_transfer():
    run = Run().launch("read buffer", 20_000, 100, bytes=MIB).launch("a", MS, 1000)
    assert findings(run.launch("read buffer", 500 * MS, bytes=MIB).history()) == {}


def holding(megabytes, steps=100, subject=LEAK):
    """At each of its steps of 40 ms, one site holds what that function gives."""
    story, held = work(Story(), 0, steps * 40), 0
    for step in range(steps):
        if change := round(megabytes(step) * MIB) - held:
            story.count(subject, step * 40 + 1, HOST, 1 if change > 0 else -1, change)
        held += change
    return story


@pytest.mark.parametrize(
    "megabytes",
    [
        pytest.param(lambda step: step, id="steady"),
        pytest.param(lambda step: 500 + step / 100, id="small, after a burst"),
        pytest.param(lambda step: step // 10, id="now and then"),
        pytest.param(lambda step: 9 + max(step - 60, 0), id="late"),
        pytest.param(lambda step: step + 20 * (step % 4), id="under a sawtooth"),
        pytest.param(lambda step: step * (step < 99), id="released at the end"),
    ],
)
def test_memory_that_keeps_growing(megabytes):
    (finding,) = findings(history_from(holding(megabytes))).values()
    assert (finding.id, finding.site) == ("memory_growth", SITES["leak"])


@pytest.mark.parametrize(
    "megabytes",
    [
        pytest.param(lambda step: 500, id="held until exit"),
        pytest.param(lambda step: min(step, 12), id="at the start"),
        pytest.param(lambda step: min(step, 60), id="a pool that fills"),
        pytest.param(lambda step: 99 * -math.expm1(-step / 25), id="a cache that levels off"),
        pytest.param(lambda step: step % 10, id="a sawtooth"),
        pytest.param(lambda step: step % 50 * (1 + step // 50 / 10), id="two long teeth"),
        pytest.param(lambda step: 100 * (1 + step // 45), id="three stages"),
        pytest.param(lambda step: step / 10_000, id="a trifle"),
    ],
)
def test_memory_that_does_not(megabytes):
    assert findings(history_from(holding(megabytes))) == {}


def test_a_full_pool_is_no_growth_where_each_count_overlaps_the_next():
    """As those of a long recording's buckets can, of one site in several phases."""
    story = work(Story(), 0, 4000)
    for step in range(99):
        change = 1 if step < 30 or step % 2 else -1
        story.count(LEAK, step * 40, HOST, change, change * MIB, length_ms=45)
    assert findings(history_from(story)) == {}


def test_a_burst_before_the_first_kernel_is_no_growth():
    story = work(Story(), 3000, 3500)
    for at_ms in range(0, 3000, 30):
        story.count(WEIGHTS, at_ms, HOST, 1, MIB)
    assert findings(history_from(story)) == {}


@pytest.mark.parametrize("later", [{"name": "relu"}, {"phases": ("train",)}])
def test_a_leak_in_a_short_loop_that_has_ended(later):
    story = work(work(Story(), 0, 200, phases=("warm-up",)), 200, 3000, **later)
    story.count(LEAK, 0, HOST, 20, 20 * MIB, ("warm-up",), length_ms=190)
    assert findings(history_from(story))["memory_growth"].phases == ("warm-up",)


def test_a_first_step_that_allocates_for_each_of_its_kernels_is_no_growth():
    """As tinygrad's, in which one kernel that fills the new buffers comes up again and again."""
    run, counts = Run(), []
    for step in range(40):
        for index in range(60):
            name = "fill" if step == 0 and index % 5 == 0 else f"k{index}"
            if step == 0:
                counts.append(Count(LEAK.id, *[EPOCH + run.now_ns] * 2, 1, MIB))
            run.launch(name, 2 * MS, delay_ns=1000)
    history = run.history()
    told = Trace(subjects=Subjects.of([LEAK, SITES["leak"]]), counts=tuple(counts))
    history.add(Batch(EPOCH + run.now_ns, trace=told))
    assert findings(history) == {}


def test_a_leak_without_kernels():
    story = Story()
    for at_ms in range(0, 3900, 100):
        story.count(LEAK, at_ms, HOST, 1, MIB)
    assert findings(history_from(story))["memory_growth"].site == SITES["leak"]


def test_growth_from_a_sample_of_stacks_is_called_an_estimate():
    story = holding(lambda step: step + 1, subject=replace(LEAK, estimated=True))
    for step in range(100):
        story.count(UNSITED, step * 40 + 1, HOST, 1, MIB // 10)
    (finding,) = Study(history_from(story)).findings
    assert finding.site == SITES["leak"]
    assert "by about 110 MiB" in finding.message


def test_growth_with_no_site_is_judged_by_the_exact_total():
    story = holding(lambda step: step + 1, subject=UNSITED)
    assert findings(history_from(story))["memory_growth"].site is None
    for step in range(100):
        story.count(replace(LEAK, estimated=True), step * 40 + 1, HOST, -1, -MIB)
    assert findings(history_from(story)) == {}


def test_growth_whose_last_count_also_holds_its_release():
    story = work(Story(), 0, 600)
    story.count(LEAK, 0, HOST, 30, 30 * MIB, length_ms=300)
    story.count(LEAK, 300, HOST, -30, -30 * MIB, length_ms=300)
    assert "released 30.0 MiB of them only" in said(findings(history_from(story))["memory_growth"])


def test_growth_is_judged_within_the_range():
    history = history_from(holding(lambda step: min(step, 50)))
    assert set(findings(history, None, EPOCH + 2 * SECOND)) == {"memory_growth"}
    assert findings(history, EPOCH + 2 * SECOND) == {}
