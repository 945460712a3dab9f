"""Bytes, limits and modelled energy by kernel, on a simulated GPU whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest

from glmon.analysis.costs import IDLE, REST, Bound, Cause
from glmon.analysis.study import Study
from glmon.history import History, rows
from glmon.model.batch import Batch
from glmon.model.clock import SECOND
from glmon.model.events import Queue, Running, Trace
from glmon.model.metrics import Burst, Metric, Unit
from glmon.report.summary import summary_lines
from glmon.report.view import RunView
from tests.support.reports import json_of
from tests.support.scenes import EPOCH, history_of
from tests.support.simulation import CPU, GPU, MS, PEAK_BANDWIDTH, Run, Sensor

LENGTHS_NS = {"load": 430_000, "sum": 310_000, "store": 170_000, "wait": 490_000}
TINY = {f"tiny{n}": 4000 for n in range(6)}
READ = {"idle": 0, "load": 850e9, "sum": 20e9, "wait": 100e9, "long": 300e9}
WRITE = {"idle": 0, "store": 800e9, "wait": 50e9}
LEVELS = {
    "memory_read": READ,
    "memory_write": WRITE,
    "memory_bandwidth": {name: READ.get(name, 0) + WRITE.get(name, 0) for name in READ | WRITE},
    "eu_active": {"idle": 0, "load": 99, "sum": 99, "store": 99, "wait": 20},
    "issue_active": {"idle": 0, "load": 10, "sum": 3, "store": 10, "wait": 2},
    "fp64_active": {"idle": 0, "sum": 90},
}
WATTS = {"idle": 110, "load": 480, "sum": 540, "store": 470, "wait": 260} | dict.fromkeys(TINY, 200)
SENSORS = {f"gpu.0.{name}": Sensor(levels, burst_ms=2) for name, levels in LEVELS.items()}
SENSORS["gpu.0.power"] = Sensor(WATTS, burst_ms=20, settling_ms=10, noise=0.01)
CATALOGUE = [
    Metric(f"gpu.0.memory_{way}", Unit.BYTES_PER_SECOND, way, maximum=PEAK_BANDWIDTH)
    for way in ("read", "write")
]


def training(seconds, run=None):
    """The same kernels in the same order, with a pause of uneven length after each step."""
    run = run or Run().rest(SECOND)
    end_ns = run.now_ns + seconds * SECOND
    while run.now_ns < end_ns:
        for name, length_ns in (LENGTHS_NS | TINY).items():
            run.launch(name, length_ns, gap_ns=1000)
        run.rest(run.random.uniform(0.5, 3) * MS)
    return run


def counted(run, **options):
    return list(run.rest(1.1 * SECOND).batches(SENSORS, catalogue=CATALOGUE, **options))


def costs(history, *limits):
    study = Study(history, *limits)
    return {item.operation.name: study.attribution.of(item.operation) for item in study.stats}


def assert_rates(found, names=LENGTHS_NS):
    for name in names:
        cost = found[name]
        for amount, levels in ((cost.read_bytes, READ), (cost.written_bytes, WRITE)):
            rate, truth = amount.scaled(SECOND / cost.busy_ns), levels.get(name, 0)
            assert rate.value == pytest.approx(truth, abs=0.02 * PEAK_BANDWIDTH), name
            assert abs(rate.value - truth) <= rate.uncertainty, name


@pytest.fixture(scope="module")
def steps():
    return counted(training(4))


def test_kernels_in_a_fixed_order_each_get_their_bytes(steps):
    assert_rates(costs(history_of(steps)))


def test_each_is_bound_by_what_it_saturates(steps):
    found = costs(history_of(steps))
    assert {name: found[name].verdict.bound for name in LENGTHS_NS} == {
        "load": Bound.MEMORY,
        "store": Bound.MEMORY,
        "sum": Bound.COMPUTE,
        "wait": Bound.NEITHER,
    }
    assert found["sum"].compute_unit == "FP64 units"
    assert "too few work-groups" in found["wait"].verdict.evidence[-1]
    assert found["wait"].verdict.cause is Cause.UNFILLED


def test_their_energy_is_modelled_and_adds_up_to_what_was_measured():
    run = training(4)
    history = history_of(counted(run))
    found = costs(history)
    for name in LENGTHS_NS:
        assert found[name].modelled
        assert abs(found[name].watts.value - WATTS[name]) <= found[name].watts.uncertainty
    assert found["wait"].watts.value < 0.75 * found["sum"].watts.value
    (device,) = Study(history).attribution.devices
    joules = sum(row.energy_j.value for row in device.rows)
    assert joules == pytest.approx(device.whole.energy_j.value)
    assert joules == pytest.approx(run.truth(WATTS).sum() / 1000, rel=0.02)


def test_kernels_too_short_to_tell_apart_are_one_row(steps):
    study = Study(history_of(steps))
    named = {row.name: row for row in study.attribution.devices[0].rows}
    assert set(named) == {*LENGTHS_NS, REST, IDLE}
    assert {operation.name for operation in named[REST].operations} == set(TINY)
    tiny = study.attribution.of(named[REST].operations[0])
    assert (tiny.read_bytes, tiny.energy_j, tiny.counted_in) == (None, None, REST)
    assert tiny.why_no_bytes == "readings 2.00 ms apart cannot tell it from what ran beside it"


def test_any_set_of_kernels_has_figures_together(steps):
    study = Study(history_of(steps))
    parts = [item.operation for item in study.stats if item.operation.name in ("load", "wait")]
    both = study.attribution.together(parts, "both")
    each = sum(study.attribution.of(operation).read_bytes.value for operation in parts)
    assert (both.name, both.verdict) == ("both", None)
    assert both.read_bytes.value == pytest.approx(each)


def test_only_the_timed_runs_of_a_sampled_program_are_fitted():
    assert_rates(costs(history_of(counted(training(8), timed_one_in=4, runs_ms=250))))


def test_with_no_timed_runs_no_kernel_is_given_anothers_bytes():
    found = costs(history_of(counted(training(4), timed_one_in=8)))
    assert_rates(found, [name for name in LENGTHS_NS if found[name].read_bytes])
    assert found["store"].why_no_bytes


def test_counters_whose_clock_is_off_are_fitted_to_the_events(steps):
    def late(batch):
        moved = (replace(b, times_ns=tuple(t + 150_000 for t in b.times_ns)) for b in batch.bursts)
        return replace(batch, bursts=tuple(moved))

    assert_rates(costs(history_of(map(late, steps))))


def test_a_moment_learns_from_the_time_around_it(steps):
    assert_rates(costs(history_of(steps), EPOCH + 3000 * MS, EPOCH + 3020 * MS))


def test_a_moment_that_holds_only_part_of_a_step_has_figures_for_that_part():
    run = training(2)
    start_ns = EPOCH + run.now_ns
    history = history_of(counted(training(2, run)))
    found = costs(history, start_ns, start_ns + LENGTHS_NS["load"] + LENGTHS_NS["sum"])
    assert set(found) == {"load", "sum"}
    assert_rates(found, found)


def test_a_launchs_bytes_in_a_range_are_by_the_launches_that_ran_in_it():
    """Tallies say only to the nearest poll when launches were enqueued."""
    run = training(3).rest(800 * MS)
    history = history_of(counted(training(3, run), timed_one_in=4, runs_ms=250))
    view = RunView(history, EPOCH + 3500 * MS, EPOCH + 4600 * MS)
    (load,) = (kernel for kernel in json_of(view)["kernels"] if kernel["name"] == "load")
    each = READ["load"] * LENGTHS_NS["load"] / SECOND
    assert load["read_bytes"] / load["launches"] != pytest.approx(each, rel=0.1)
    assert load["read_bytes_per_launch"] == pytest.approx(each, rel=0.05)


def test_a_phase_between_the_excerpts_of_a_long_run_gets_its_own_bytes():
    run = Run().rest(SECOND).launch("sum", 5 * MS, 21_900).launch("load", 5 * MS, 800)
    assert_rates(costs(history_of(counted(run.launch("sum", 5 * MS, 37_000)))), ["load", "sum"])


def test_a_kernel_that_has_not_ended_has_its_bytes_so_far():
    run = Run().rest(SECOND).launch("sum", 5 * MS, 600).launch("load", 8 * SECOND)
    history = history_of(b for b in counted(run) if b.time_ns <= EPOCH + 10 * SECOND)
    running = (Running(run.ids["load"], 1, EPOCH + 4 * SECOND),)
    history.add(Batch(EPOCH + 10 * SECOND, trace=Trace(running=running)))
    (load,) = (operation for operation in history.operations.values() if operation.name == "load")
    assert Study(history).attribution.of(load).read_bytes.value == pytest.approx(
        6 * READ["load"], rel=0.02
    )


def test_one_name_on_other_data_has_in_each_range_what_it_moved_then():
    def renamed(batch):
        if not batch.trace:
            return batch
        events = np.frombuffer(batch.trace.events, rows.EVENT).copy()
        events["operation"] = 0
        return replace(batch, trace=replace(batch.trace, events=events.tobytes(), tallies=()))

    run = Run().rest(SECOND).launch("sum", MS, 3000).launch("load", MS, 3000)
    history = history_of(map(renamed, counted(run)))
    for second, name in (3, "sum"), (4, "load"):
        found = costs(history, EPOCH + second * SECOND, EPOCH + (second + 1) * SECOND)
        read = found["sum"].read_bytes
        assert abs(read.value - READ[name]) <= read.uncertainty <= 0.02 * PEAK_BANDWIDTH


def test_what_ran_before_the_counters_were_turned_on_has_no_bytes():
    def only_power(batch):
        if not batch.sample or batch.time_ns > EPOCH + 7 * SECOND:
            return batch
        values = {"gpu.0.power": batch.sample.values["gpu.0.power"]}
        return replace(batch, sample=replace(batch.sample, values=values), bursts=batch.bursts[-1:])

    run = Run().rest(SECOND).launch("load", 5 * MS, 1000).rest(SECOND).launch("sum", 5 * MS, 1000)
    found = costs(history_of(map(only_power, counted(run))))
    assert_rates(found, ["sum"])
    assert found["load"].read_bytes is None
    assert found["load"].why_no_bytes == "the counters were off for 100% of its time"
    assert found["load"].watts.value == pytest.approx(WATTS["load"], rel=0.03)


def test_a_large_kernel_is_told_apart_from_a_storm_of_tiny_ones():
    run = Run().rest(SECOND)
    for _ in range(150):
        run.launch("load", 10 * MS).launch("tiny0", 3000, 3000, gap_ns=1000)
    assert_rates(costs(history_of(counted(run))), ["load"])


def test_a_long_run_is_read_from_the_fine_readings_that_are_still_kept():
    history = History("box", share=0.01)
    run = training(2).launch("long", 50 * MS, 4000)
    for batch in counted(training(3, run)):
        history.add(batch)
    assert not len(history.bursts("gpu.0.memory_read", EPOCH, EPOCH + 190 * SECOND)[0])
    assert_rates(costs(history), [*LENGTHS_NS, "long"])


def test_commands_that_overlap_do_not_double_the_bytes():
    run = Run().rest(SECOND).launch("load", 5 * MS, 300, gap_ns=3 * MS)
    history = history_of(counted(run))
    beside = run.events.copy()
    beside["queue"] = 2
    trace = Trace(queues=(Queue(2, 77, "demo", 2, GPU),), events=beside.tobytes())
    history.add(Batch(EPOCH + run.now_ns, trace=trace))
    assert costs(history)["load"].read_bytes.value == pytest.approx(1.5 * READ["load"], rel=0.01)


@pytest.mark.parametrize("take_turns", [False, True])
def test_commands_on_two_queues_keep_their_own_bytes(take_turns):
    """A transfer works beside a kernel. Two programs' kernels take turns, each at half speed."""
    other = "sum" if take_turns else "write buffer"
    runs = [Run(seed=n, ids={"load": 0, other: 1}).rest(SECOND) for n in range(2)]
    for run, name in zip(runs, ("load", other), strict=True):
        while run.now_ns < 5 * SECOND:
            run.launch(name, 6 * MS).rest(run.random.uniform(1, 12) * MS)
        run.now_ns = 6 * SECOND
    shares = np.array([run.truth({"idle": 0, "load": 1, other: 1}) for run in runs])
    if take_turns:
        shares /= np.maximum(shares.sum(0), 1)
    rates = 800e9 * shares[0] + 30e9 * shares[1]

    def mean_rate(second):
        return rates[int(second) * 1000 :][:1000].mean()

    sources = {"read": mean_rate, "write": lambda second: 0, "bandwidth": mean_rate}
    opening, *batches = runs[0].batches(
        {f"gpu.0.memory_{way}": source for way, source in sources.items()}, catalogue=CATALOGUE
    )
    times = tuple((EPOCH + np.arange(1, 6001) * MS).tolist())
    bursts = [
        Burst(f"gpu.0.memory_{way}", times, tuple(rates[:6000] * (way != "write")))
        for way in ("read", "write", "bandwidth")
    ]
    beside = runs[1].events.copy()
    beside["queue"] = 2
    trace = Trace(queues=(Queue(2, 77, "demo", 2, GPU),), events=beside.tobytes())
    last = Batch(EPOCH + 6 * SECOND, bursts=tuple(bursts), trace=trace)
    found = costs(history_of([opening, *batches, last]))
    truth = shares.sum(1) / 1000 * (800e9, 30e9)
    assert [found[n].read_bytes.value for n in ("load", other)] == pytest.approx(
        truth, abs=0.02 * truth.sum()
    )
    assert found["load"].verdict.bound is Bound.MEMORY


def test_a_gpu_that_ran_nothing_traced_still_has_its_totals_in_the_summary():
    batches = counted(Run().rest(SECOND).launch("load", SECOND, 2))
    lines = summary_lines(history_of(replace(batch, trace=None) for batch in batches))
    assert "In 4.00 s, GPU 0 read 1.55 TiB and wrote 0 B, all untraced." in lines
    assert not any("untraced" in line for line in summary_lines(history_of(batches)))


def test_a_cpus_kernels_get_bytes_from_its_memory_controller():
    run = Run(CPU).phases({"load": MS, "store": MS}, 30)
    metrics = {"memory.read": Sensor(READ, noise=0.01), "memory.write": Sensor(WRITE, noise=0.01)}
    found = costs(run.history(metrics, interval_ms=250))
    assert_rates(found, ["load", "store"])
    assert found["load"].compute_share is None


def test_without_counters_no_kernel_is_said_to_be_bound_by_neither():
    run = Run().phases({"load": MS, "wait": MS}, 30)
    found = costs(run.history({"gpu.0.memory_bandwidth": Sensor(READ, noise=0.01)}))
    assert (found["load"].verdict.bound, found["wait"].verdict) == (Bound.MEMORY, None)
    assert found["wait"].why_no_verdict == "its share of the compute units' peak is not known"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, -5, 1e-300, 1e17, 1e200])
def test_absurd_counters_give_no_error(value):
    def absurd(batch):
        bursts = (replace(b, values=tuple(value * (np.array(b.values) > 0))) for b in batch.bursts)
        return replace(batch, bursts=tuple(bursts))

    history = history_of(map(absurd, counted(training(0.3))))
    assert json.loads(json.dumps(json_of(RunView(history)), allow_nan=False))["kernels"]
