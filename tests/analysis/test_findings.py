"""Each finding has a run that raises it, and a similar one that does not."""

import re

import pytest

from glmon.analysis.study import Study
from glmon.history import History
from glmon.model.clock import SECOND
from glmon.model.events import Timing
from glmon.model.metrics import Metric, Quality, Unit
from tests.support.scenes import EPOCH
from tests.support.simulation import CPU, MS, PEAK_BANDWIDTH, Run, Sensor


def findings(history, *limits):
    found = Study(history, *limits).findings
    first_ns, last_ns = history.span() or (0, 0)
    for finding in found:
        assert finding.evidence
        assert first_ns <= finding.start_ns < finding.end_ns <= last_ns
    return {finding.id: finding for finding in found}


def said(finding):
    return " ".join((finding.message, *finding.evidence))


def test_an_empty_or_steady_run_has_none():
    assert findings(History("box")) == {}
    assert findings(Run().launch("a", MS, 5000, gap_ns=5000, jitter=0.05).history()) == {}


def test_the_device_waited_for_the_host():
    run = Run().launch("a", MS, 500, gap_ns=3 * MS, delay_ns=10_000)
    (finding,) = findings(run.history()).values()
    assert finding.id == "device_waited"
    assert finding.message.startswith("The device waited for the host 75% of the time: demo had")


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(Run().launch("a", 3 * MS, 500, gap_ns=MS, delay_ns=10_000), id="short gaps"),
        pytest.param(Run().launch("a", MS, 500, gap_ns=3 * MS), id="already enqueued"),
        pytest.param(Run().rest(9 * SECOND).launch("a", MS, 500).rest(9 * SECOND), id="around it"),
        pytest.param(
            Run().launch("a", MS, 500, gap_ns=3 * MS, delay_ns=0, timing=Timing.HOST), id="bounds"
        ),
    ],
)
def test_other_idle_time_is_not_blamed_on_the_host(run):
    assert findings(run.history()) == {}


def test_untimed_launches_are_not_taken_for_waiting():
    run = Run().launch("a", 100_000, 20_000, gap_ns=5000, delay_ns=2000)
    assert findings(run.history(timed_one_in=16)) == {}


@pytest.mark.parametrize(("build_s", "expected"), [(2, {"builds_dominate"}), (0.15, set())])
def test_builds_dominate_and_are_not_counted_as_waiting(build_s, expected):
    run = Run().launch("a", MS, 100).launch("build program", build_s * SECOND)
    assert set(findings(run.launch("a", MS, 100, delay_ns=0).history())) == expected


@pytest.mark.parametrize(("stall_ms", "expected"), [(400, {"builds_dominate"}), (0, set())])
def test_compiling_at_the_first_launch_counts_as_building(stall_ms, expected):
    run = Run().launch("build program", 50 * MS)
    for size in (4, 8):
        run.rest(stall_ms * MS).launch("a", MS, delay_ns=stall_ms * MS, local_x=size)
        run.launch("a", MS, 100, delay_ns=10_000, local_x=size)
    assert set(findings(run.history())) == expected


@pytest.mark.parametrize(("transfer_ms", "raised"), [(3, True), (0.5, False)])
def test_transfers_dominate(transfer_ms, raised):
    run = Run().launch("write buffer", transfer_ms * MS, 200, bytes=3 << 20).launch("a", MS, 200)
    found = findings(run.history())
    assert set(found) == ({"transfers_dominate"} if raised else set())
    if raised:
        assert "75% of" in said(found["transfers_dominate"])
        assert "3.00 MiB each at 1.05 GB/s" in said(found["transfers_dominate"])


@pytest.mark.parametrize("timed_one_in", [1, 32])
def test_launches_too_small(timed_one_in):
    def run(duration_ns):
        launched = Run().launch("tiny", duration_ns, 20_000, gap_ns=6000, jitter=0.05)
        return findings(launched.history(timed_one_in=timed_one_in))

    assert "each runs for 2.00 µs" in run(2000)["small_launches"].message
    assert run(60_000) == {}
    count = "20,000" if timed_one_in == 1 else "About 20,000"
    assert run(2000)["small_launches"].evidence[0].startswith(f"{count} such launches")


def test_small_launches_that_keep_the_device_busy_pay_their_way():
    assert findings(Run().launch("tiny", 1000, 100_000, gap_ns=200).history()) == {}


def test_a_few_small_launches_among_large_ones_do_not_matter():
    run = Run().launch("tiny", 2000, 2000, gap_ns=6000).launch("a", 10 * MS, 200, gap_ns=6000)
    assert findings(run.history()) == {}


@pytest.mark.parametrize(("share", "raised"), [(0.88, True), (0.5, False)])
def test_near_the_bandwidth_limit(share, raised):
    sensor = Sensor({"idle": 0, "copy": share * PEAK_BANDWIDTH}, noise=0.02)
    run = Run().phases({"sum": 5 * MS, "copy": 5 * MS}, 20, rests=0)
    found = findings(run.history({"gpu.0.memory_bandwidth": sensor}))
    assert [f.operation.name for f in found.values()] == ["copy"] * raised
    assert not raised or found["bandwidth_bound"].message.startswith("copy runs at 8")


def between(start_s, end_s, inside, outside):
    return lambda second: inside if start_s <= second < end_s else outside


@pytest.mark.parametrize(
    ("witness", "why"),
    [
        ({"gpu.0.throttle_thermal": between(12, 20, 100, 0)}, "It reported throttling by heat."),
        ({"gpu.0.power": between(12, 20, 695, 600)}, "It was at its power limit of 700 W."),
        ({"gpu.0.temperature": between(12, 20, 91, 70)}, "It had warmed to 91 °C"),
        ({"gpu.0.temperature": lambda _: 60}, "Nothing that was measured says why."),
    ],
)
def test_the_clock_dropped_and_why(witness, why):
    clock = {"gpu.0.frequency": between(12, 20, 1.4e9, 2e9)}
    (finding,) = findings(Run().launch("a", 10 * MS, 3000).history(clock | witness)).values()
    assert "dropped from 2.00 GHz to 1.40 GHz for 8.00 s" in finding.message
    assert why in finding.message
    assert (finding.start_ns - EPOCH, finding.end_ns - EPOCH) == (12 * SECOND, 20 * SECOND)


def test_a_clock_that_is_low_while_idle_or_waking_has_not_dropped():
    resting = Run().launch("a", 10 * MS, 1200).rest(8 * SECOND).launch("a", 10 * MS, 1000)
    assert findings(resting.history({"gpu.0.frequency": between(12, 20, 3e8, 2e9)})) == {}
    waking = Run().launch("a", 10 * MS, 3000)
    assert findings(waking.history({"gpu.0.frequency": between(0, 5, 1e9, 2e9)})) == {}


@pytest.mark.parametrize(("until_s", "expected"), [(30, {"throttled"}), (1, set())])
def test_throttled_with_no_drop_to_see(until_s, expected):
    metrics = {
        "gpu.0.frequency": lambda _: 1.7e9,
        "gpu.0.throttle_power": between(0, until_s, 100, 0),
    }
    assert set(findings(Run().launch("a", 10 * MS, 3000).history(metrics))) == expected


@pytest.mark.parametrize(("first_ms", "expected"), [(400, {"slow_first_launch"}), (12, set())])
def test_a_slow_first_launch(first_ms, expected):
    history = Run().launch("a", first_ms * MS).launch("a", 10 * MS, 100).history()
    assert set(findings(history)) == expected


def test_the_first_launch_in_a_range_is_not_the_first_launch():
    run = Run().launch("a", 10 * MS, 100).launch("a", 400 * MS).launch("a", 10 * MS, 100)
    assert findings(run.history(), EPOCH + SECOND) == {}


def slow_in_odd_seconds(device):
    run = Run(device)
    for second in range(20):
        run.launch("a", (20 if second % 2 else 10) * MS, 50 if second % 2 else 100, jitter=0.005)
    return run


@pytest.mark.parametrize(
    ("metric_id", "fast", "slow", "name"),
    [
        ("cpu.frequency", 3e9, 1.5e9, "the clock"),
        ("cpu.steal", 0, 45, "steal time"),
        ("pressure.cpu", 2, 90, "competition for the CPU"),
        ("cpu.cache_misses", 1e6, 9e6, "cache misses"),
    ],
)
def test_two_humps_and_what_moved_with_them(metric_id, fast, slow, name):
    def message(period_s):
        metric = {metric_id: lambda second: slow if int(second / period_s) % 2 else fast}
        return findings(slow_in_odd_seconds(CPU).history(metric))["irregular_timings"].message

    assert "two groups: 67% near 10.0 ms and 33% near 20.0 ms" in message(1)
    assert message(1).endswith(f"They move with {name}.")
    assert "They move with" not in message(10)


@pytest.mark.parametrize(
    ("pressure", "verdict"), [(80, "CPU was oversubscribed"), (5, "Nothing that")]
)
def test_a_machine_that_is_busy_all_through_is_named(pressure, verdict):
    history = slow_in_odd_seconds(CPU).history({"pressure.cpu": lambda _: pressure})
    assert verdict in findings(history)["irregular_timings"].message


def test_a_cpu_quota_is_named_and_taken_for_neither_heat_nor_a_busy_machine():
    steady = {"pressure.cpu": 80, "cpu.cgroup.throttled": 30, "cpu.cgroup.throttled_periods": 95}
    metrics = {metric_id: lambda _, value=value: value for metric_id, value in steady.items()}
    found = findings(slow_in_odd_seconds(CPU).history(metrics))
    assert found.keys() == {"irregular_timings", "quota_ran_out"}
    assert "CPU quota ran out" in found["irregular_timings"].message
    assert "95% of its periods" in found["quota_ran_out"].evidence[0]
    seldom = {"cpu.cgroup.throttled_periods": lambda _: 2}
    assert "quota_ran_out" not in findings(slow_in_odd_seconds(CPU).history(seldom))


def test_kernels_upset_by_one_busy_machine_share_a_finding():
    run = Run(CPU).launch("a", 9 * MS, 400, jitter=0.4).launch("b", 8 * MS, 400, jitter=0.4)
    (finding,) = Study(run.history({"pressure.cpu": lambda _: 90})).findings
    assert finding.message.startswith("Timings of a and b are irregular, most likely because")
    assert finding.evidence[0].startswith("Some task was waiting for a CPU 90% of the time")


def test_it_says_what_it_could_not_check():
    nominal = Metric("cpu.frequency", Unit.HERTZ, "CPU frequency", Quality.NOMINAL)
    history = slow_in_odd_seconds(CPU).history(
        {"cpu.frequency": lambda _: 2e9}, catalogue=[nominal]
    )
    assert findings(history)["irregular_timings"].evidence[-1] == (
        "Could not check the clock (only a nominal value);"
        " cache misses (not exposed in this virtual machine)."
    )


@pytest.mark.parametrize(("jitter", "raised"), [(0.4, True), (0.08, False)])
def test_irregular_with_one_hump(jitter, raised):
    found = findings(Run().launch("a", MS, 2000, jitter=jitter).history())
    assert ["are irregular" in finding.message for finding in found.values()] == [True] * raised


def test_larger_problems_taking_longer_is_no_finding():
    run = Run()
    for items, local in [(1000, 8), (4000, 16), (16000, 32)] * 5:
        run.launch("a", items * 1000, 20, global_x=items, local_x=local)
    assert findings(run.history()) == {}


def swept(milliseconds, jitter=0.02, launches=100):
    run = Run(CPU)
    for block, each_ms in zip((4, 8, 16, 32), milliseconds, strict=True):
        run.launch("matmul", each_ms * MS, launches, jitter=jitter, local_x=block, local_y=block)
    return run


def test_one_work_group_size_is_best_and_larger_ones_fall_off():
    found = findings(swept((30, 20, 10, 40)).history())
    assert list(found) == ["work_group_size", "irregular_timings"]
    assert found["irregular_timings"].message.endswith("They move with the work-group size.")
    text = said(found["work_group_size"])
    assert "fastest with work-groups of 16x16" in text
    assert "Past 16x16 it falls off: 32x32 takes 4.0 times as long." in text
    assert "32.0 MiB of cache and 512 KiB of local memory" in text
    assert "cache counters are not available (not exposed in this virtual machine)" in text


def test_a_tie_is_not_broken():
    message = findings(swept((10, 10.2, 10, 30)).history())["work_group_size"].message
    assert message.startswith("matmul is fastest with work-groups of 4x4, 8x8 or 16x16, with no")
    assert findings(swept((10, 10.2, 10, 11.5)).history()) == {}


@pytest.mark.parametrize("seed", range(5))
def test_noise_picks_no_work_group_size(seed):
    run = Run(CPU, seed)
    for block in (4, 8, 16, 32):
        run.launch("matmul", 10 * MS, 10, jitter=0.3, local_x=block)
    assert "work_group_size" not in findings(run.history())


@pytest.mark.parametrize(
    ("late_rate", "verdict"), [(8e6, "the likely cause"), (25e4, "not the cause")]
)
def test_cache_counters_confirm_or_clear_the_cache(late_rate, verdict):
    history = swept((30, 20, 10, 40)).history(
        {"cpu.cache_misses": between(6, 99, late_rate, 1e6)}, 250
    )
    assert f"The cache is {verdict}" in said(findings(history)["work_group_size"])


def test_irregular_kernels_with_no_known_cause_share_a_finding_that_comes_last():
    run = Run().launch("write buffer", 90 * MS, 20, bytes=1 << 28)
    for number in range(8):
        run.launch(f"k{number}", (8 + number) * MS, 100, jitter=0.4)
    transfer, irregular = Study(run.history()).findings
    assert (transfer.id, irregular.id) == ("slow_transfer", "irregular_timings")
    assert irregular.stake_ns > transfer.stake_ns
    assert "and 6 more are irregular" in irregular.message


def test_there_are_only_a_few_and_the_weightiest_come_first():
    run = Run()
    for number in range(8):
        for size in (1, 2):
            run.launch(f"k{number}", size * (8 + number) * MS, 9, local_x=size)
    found = Study(run.history()).findings
    assert [finding.operation.name for finding in found] == ["k7", "k6", "k5"]


@pytest.mark.parametrize(("pause_ms", "expected"), [(8, ["device_waited"]), (3, [])])
def test_a_sampled_training_step_is_judged_by_its_pause_and_not_its_small_launches(
    pause_ms, expected
):
    """As tinygrad on a GPU: a step is enqueued faster than it runs, and then the host prepares."""
    run = Run()
    for _ in range(400):
        enqueued_ns = EPOCH + run.rest(pause_ms * MS).now_ns
        for index in range(50):
            length_ns = 450_000 if index % 4 == 0 else 4000
            run.launch(f"k{index}", length_ns, gap_ns=2000, queued_ns=enqueued_ns + 1000 * index)
    findings = Study(run.history(timed_one_in=5)).findings
    assert [finding.id for finding in findings] == expected
    for finding in findings:
        share = int(re.search(r"(\d+)% of the time", finding.message)[1])
        assert share == pytest.approx(100 * pause_ms / (pause_ms + 6.1), abs=3)
