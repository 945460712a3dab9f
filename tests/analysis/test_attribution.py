import json
from dataclasses import replace

import numpy as np
import pytest

from glmon.analysis.costs import IDLE, REST
from glmon.analysis.study import Study
from glmon.model.batch import Batch
from glmon.model.clock import SECOND
from glmon.model.events import Device, Queue, Running, Trace
from glmon.model.metrics import Metric, Unit
from glmon.model.platform import Gpu
from glmon.report.view import RunView
from tests.support.reports import json_of
from tests.support.scenes import EPOCH, history_of, sample_batch
from tests.support.simulation import CPU, GPU, MS, PLATFORM, Run, Sensor

POWER = "gpu.0.power"
WATTS = {"idle": 100, "hot": 600, "cool": 350, "mild": 200}
NVML = Sensor(WATTS, burst_ms=20, delay_ms=30, settling_ms=25, noise=0.03)
EXACT = Sensor(WATTS, noise=0.01)


def taking_turns(seconds=30, **options):
    return Run(**options).rest(SECOND).phases({"hot": MS, "cool": 300_000}, seconds).rest(SECOND)


def in_lockstep(run, seconds, duration_ns=MS, names=("hot", "cool")):
    first = run.now_ns
    for index, name in enumerate(names):
        run.now_ns = first + index * duration_ns - (len(names) - 1) * duration_ns
        count = int(seconds * SECOND / (len(names) * duration_ns))
        run.launch(name, duration_ns, count, gap_ns=(len(names) - 1) * duration_ns)
    return run


def costs(history, *limits):
    study = Study(history, *limits)
    return {item.operation.name: study.attribution.of(item.operation) for item in study.stats}


def device_rows(history, *limits):
    (device,) = Study(history, *limits).attribution.devices
    assert sum(r.energy_j.value for r in device.rows) == pytest.approx(device.whole.energy_j.value)
    return {row.name: row for row in device.rows} | {"whole": device.whole}


def assert_watts(found, *names):
    for name in names:
        assert found[name].watts.value == pytest.approx(WATTS[name], rel=0.1)
        assert abs(found[name].watts.value - WATTS[name]) <= 1.5 * found[name].watts.uncertainty


@pytest.mark.parametrize(
    ("sensor", "interval_ms", "timed_one_in"),
    [
        pytest.param(NVML, 1000, 1, id="a buffer of late readings"),
        pytest.param(NVML, 1000, 8, id="the same with sampled timing"),
        pytest.param(Sensor(WATTS, noise=0.02), 1000, 1, id="an energy counter"),
        pytest.param(Sensor(WATTS, average_ms=1000, noise=0.02), 100, 1, id="a long average"),
        pytest.param(Sensor(WATTS, average_ms=1, noise=0.05), 250, 1, id="glances"),
        pytest.param(Sensor(WATTS, delay_ms=120, settling_ms=300, noise=0.02), 100, 1, id="slow"),
    ],
)
def test_kernels_far_shorter_than_a_sample_get_their_watts(sensor, interval_ms, timed_one_in):
    run = taking_turns()
    history = run.history({POWER: sensor}, interval_ms, timed_one_in)
    assert_watts(costs(history), "hot", "cool")
    rows = device_rows(history)
    assert list(rows) == ["hot", "cool", IDLE, "whole"]
    assert rows["whole"].energy_j.value == pytest.approx(run.truth(WATTS).sum() / 1000, rel=0.02)


def test_the_sensors_lag_is_found():
    (device,) = Study(taking_turns(10).history({POWER: NVML})).attribution.devices
    assert (device.period_ns, device.lag_ns) == (20 * MS, pytest.approx(55 * MS, rel=0.2))


def test_the_interval_holds_the_truth_about_as_often_as_it_claims():
    misses = []
    for seed in range(15):
        run = Run(seed=seed).phases({"hot": 5 * MS, "cool": 5 * MS, "mild": 5 * MS}, 40)
        found = costs(run.history({POWER: Sensor(WATTS, delay_ms=40, noise=0.03)}))
        misses += [
            abs(c.watts.value - WATTS[n]) / c.watts.uncertainty for n, c in found.items() if c.watts
        ]
    assert len(misses) >= 35
    assert np.mean(np.less(misses, 1)) >= 0.9
    assert np.median(misses) > 0.1, "the intervals are needlessly wide"


@pytest.mark.parametrize(
    ("sensor", "duration_ns", "timed_one_in"),
    [(EXACT, MS, 1), (NVML, MS, 1), (NVML, 200_000, 16), (replace(NVML, noise=0), 700_000, 1)],
)
def test_kernels_that_always_run_together_get_one_figure(sensor, duration_ns, timed_one_in):
    run = Run().rest(2 * SECOND)
    for _ in range(3):
        in_lockstep(run, 3.3, duration_ns).launch("mild", 5 * MS, 300).rest(1.53 * SECOND)
    history = run.history({POWER: sensor}, timed_one_in=timed_one_in)
    found = costs(history)
    assert (found["hot"].energy_j, found["cool"].watts) == (None, None)
    assert found["hot"].why_no_energy.endswith("cannot tell it from cool")
    assert_watts(found, "mild")
    (together,) = (row for row in device_rows(history).values() if len(row.operations) == 2)
    assert together.watts.value == pytest.approx(475, rel=0.05)


@pytest.mark.parametrize("delay_ms", [25, 90, 200])
def test_quick_and_even_turns_are_not_swapped_by_a_late_sensor(delay_ms):
    run = in_lockstep(Run().rest(50 * MS), 10, 30 * MS)
    sensor = Sensor(WATTS, burst_ms=20, delay_ms=delay_ms, noise=0.01)
    found = costs(run.history({POWER: sensor}))
    # Only the very first turn can settle it, and only for a sensor that is not very late.
    told_apart = [name for name, cost in found.items() if cost.watts]
    assert delay_ms < 30 or not told_apart
    assert_watts(found, *told_apart)


def test_a_steady_half_load_cannot_be_told_from_idle():
    history = Run().launch("hot", MS, 6000, gap_ns=MS).history({POWER: EXACT})
    assert costs(history)["hot"].why_no_energy.endswith("cannot tell it from idle")
    assert device_rows(history)["whole"].watts.value == pytest.approx(350, rel=0.02)


def test_a_kernel_that_fills_the_time_gets_the_mean():
    history = Run().launch("hot", MS, 5000, gap_ns=5000).history({POWER: EXACT})
    assert_watts(costs(history), "hot")


def test_a_kernel_whose_draw_wanders_is_still_known_from_its_own_readings():
    run = Run().rest(2 * SECOND)
    for name in ("hot", "mild", "cool", "hot"):
        run.launch(name, 10 * MS, 100)
    opening, *batches = run.rest(2 * SECOND).batches({POWER: NVML})
    one_name = tuple(replace(operation, name="all") for operation in batches[0].trace.operations)
    renamed = (replace(b, trace=replace(b.trace, operations=one_name)) for b in batches)
    watts = costs(history_of([opening, *renamed]))["all"].watts
    assert watts.value == pytest.approx(437.5, rel=0.02)
    assert watts.uncertainty < 0.08 * watts.value


def test_a_brief_kernel_gets_no_figure_and_spoils_none():
    history = taking_turns(10).launch("mild", 50_000).rest(SECOND).history({POWER: NVML})
    found = costs(history)
    assert (found["mild"].energy_j, found["mild"].why_no_energy) == (
        None,
        "it ran too briefly for readings 20.0 ms apart",
    )
    assert_watts(found, "hot", "cool")
    assert device_rows(history)[REST].energy_j.value < 0.1


def test_no_sensor_gives_the_hosts_reason():
    cost = costs(taking_turns(3).history())["hot"]
    assert (cost.energy_j, cost.watts, cost.bytes_per_second) == (None, None, None)
    assert cost.why_no_energy == "GPU 0 power: not exposed in this virtual machine"


def test_a_cpu_device_draws_from_every_package_and_no_gpu():
    half = Sensor({name: watts / 2 for name, watts in WATTS.items()})
    other = Sensor({"idle": 33})
    metrics = {"power.package.0": half, "power.package.1": half, POWER: other}
    assert_watts(costs(taking_turns(device=CPU).history(metrics)), "hot", "cool")


def test_a_device_that_matches_no_gpu_borrows_no_sensor():
    stranger = Device("Other", bus_address="0000:99:00.0")
    cost = costs(taking_turns(3, device=stranger).history({POWER: NVML}))["hot"]
    assert cost.why_no_energy == "the device matches none of this host's GPUs"


def test_a_kernel_on_two_gpus_adds_up():
    second = Device("Second", bus_address="0000:04:00.0")
    platform = replace(
        PLATFORM, gpus=(*PLATFORM.gpus, Gpu(1, "Second", bus_address="0000:04:00.0"))
    )
    run = Run().rest(2 * SECOND).launch("hot", 10 * MS, 400).rest(2 * SECOND)
    history = run.history({POWER: EXACT, "gpu.1.power": Sensor({"idle": 50, "hot": 200})})
    events = run.events.copy()
    events["queue"] = 2
    trace = Trace(queues=(Queue(2, 77, "demo", 2, second),), events=events.tobytes())
    history.add(Batch(EPOCH + run.now_ns, platform=platform, trace=trace))
    assert costs(history)["hot"].energy_j.value == pytest.approx(4 * (600 + 200), rel=0.02)


def test_bandwidth_is_divided_as_power_is():
    sensor = Sensor({"idle": 0, "hot": 0, "cool": 800e9}, noise=0.02)
    found = costs(taking_turns().history({"gpu.0.memory_bandwidth": sensor}))
    assert found["cool"].bytes_per_second.value == pytest.approx(800e9, rel=0.05)
    assert found["hot"].bytes_per_second.value < 20e9


@pytest.mark.parametrize("sensor", [NVML, EXACT])
def test_a_range_shorter_than_a_sample_learns_from_around_it(sensor):
    run = taking_turns(20)
    history = run.history({POWER: sensor})
    rows = device_rows(history, EPOCH + 10_100 * MS, EPOCH + 10_800 * MS)
    joules = run.truth(WATTS)[10_100:10_800].sum() / 1000
    assert rows["whole"].energy_j.value == pytest.approx(joules, rel=0.05)
    assert sum(row.busy_ns for row in rows.values()) == pytest.approx(2 * 700 * MS)


def test_a_range_inside_one_long_launch_is_that_kernels():
    history = (
        Run().rest(3 * SECOND).launch("hot", 9 * SECOND).rest(3 * SECOND).history({POWER: EXACT})
    )
    assert_watts(device_rows(history, EPOCH + 5 * SECOND, EPOCH + 7 * SECOND), "hot")


def test_a_kernel_that_is_still_running_has_a_cost():
    run = Run().rest(4 * SECOND).launch("hot", 8500 * MS)
    history = history_of(list(run.batches({POWER: EXACT}))[:-1])
    history.add(
        Batch(EPOCH + 12 * SECOND, trace=Trace(running=(Running(0, 1, EPOCH + 4 * SECOND),)))
    )
    assert_watts(device_rows(history), "hot")


def test_no_energy_is_made_up_for_a_suspend():
    run = taking_turns(10)
    history = run.history({POWER: EXACT})
    history.add(sample_batch(EPOCH + 100 * SECOND, {POWER: 100}))
    joules = run.truth(WATTS).sum() / 1000 + 100
    assert device_rows(history)["whole"].energy_j.value == pytest.approx(joules, rel=0.03)


def test_a_long_run_is_read_from_an_outline_and_excerpts():
    run = Run().phases({"hot": 25 * MS, "cool": 25 * MS}, 400, longest_ms=150)
    run.launch("mild", SECOND, 20).phases({"hot": 25 * MS, "cool": 25 * MS}, 900, longest_ms=150)
    history = run.history({POWER: replace(NVML, average_ms=20)})
    assert_watts(costs(history), "hot", "cool", "mild")
    joules = run.truth(WATTS).sum() / 1000
    assert device_rows(history)["whole"].energy_j.value == pytest.approx(joules, rel=0.01)


@pytest.mark.parametrize("seconds", [120, 1500])
def test_a_device_that_sleeps_when_left_alone_does_not_bend_the_kernels_watts(seconds):
    run = taking_turns(15)
    history = run.history({POWER: NVML})
    for second in range(run.now_ns // SECOND, seconds):
        history.add(sample_batch(EPOCH + second * SECOND, {POWER: 30}))
    assert_watts(costs(history), "hot", "cool")


def test_past_the_busiest_few_kernels_share_a_row():
    run = Run().phases({f"k{n}": 10 * MS for n in range(50)}, 20, rests=0.1)
    levels = {"idle": 100} | {f"k{n}": 200 + 8 * n for n in range(50)}
    history = run.history({POWER: replace(NVML, levels=levels)})
    found = costs(history)
    given = {name: cost.watts for name, cost in found.items() if cost.watts}
    assert len(given) >= 10
    assert all(abs(w.value - levels[name]) < 1.5 * w.uncertainty for name, w in given.items())
    assert sum("32 busiest" in cost.why_no_energy for cost in found.values()) == 18
    assert "other kernels" in device_rows(history)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("watts", [0, -5, 1e-300, 1e17, 1e200])
@pytest.mark.parametrize("maximum", [None, -1, 1e-300, 1e308])
def test_absurd_sensors_give_no_error(watts, maximum):
    power = Metric(POWER, Unit.WATTS, "Power", maximum=maximum)
    run = in_lockstep(Run(), 4, 50 * MS).rest(SECOND)
    history = run.history({POWER: lambda second: watts * int(second % 3)}, catalogue=[power])
    json.dumps(json_of(RunView(history)), allow_nan=False)


def test_commands_that_overlap_split_the_energy_and_do_not_double_it():
    run = Run().rest(2 * SECOND).launch("hot", 10 * MS, 300).rest(2 * SECOND)
    history = run.history({POWER: NVML})
    beside = run.events.copy()
    beside["queue"] = 2
    trace = Trace(queues=(Queue(2, 77, "demo", 2, GPU),), events=beside.tobytes())
    history.add(Batch(EPOCH + run.now_ns, trace=trace))
    assert device_rows(history)["hot"].energy_j.value == pytest.approx(3 * 600, rel=0.02)
