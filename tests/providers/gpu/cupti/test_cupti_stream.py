"""A stream over the real host half of CUPTI, replaying an H100's counters."""

import ctypes
import time
from itertools import pairwise

import pytest

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.metrics import Reason
from glmon.providers.gpu.counters.cupti import activity, api, sampling, selection, session
from glmon.providers.gpu.counters.stream import ObstacleError
from tests.support.cupti import recorded_image, wheel_folder
from tests.support.waiting import wait_for

RECORDED_NS = 1_500_000


def names_of(metrics):
    return [metric.id.removeprefix("gpu.0.") for metric in metrics if not metric.unavailable]


def gather(helper, count):
    readings = []
    wait_for(lambda: readings.extend(helper.read()) or len(readings) >= count)
    return readings


def gaps(readings):
    return sum(before.end_ns != after.start_ns for before, after in pairwise(readings))


def recorded_counts():
    """The counts of each recorded sample."""
    cupti = api.CuptiApi(str(wheel_folder(13) / "lib" / "libcupti.so.13"))
    names = selection.choose_counters(cupti, "GH100").names
    image = ctypes.create_string_buffer(recorded_image())
    rows = []
    with selection.host_object(cupti, "GH100") as host:
        for index in range(20):
            values = (ctypes.c_double * len(names))()
            cupti.call(
                "ProfilerHostEvaluateToGpuValues",
                pHostObject=host,
                pCounterDataImage=ctypes.addressof(image),
                counterDataImageSize=len(image) - 1,
                rangeIndex=index,
                ppMetricNames=api.c_strings(names),
                numMetrics=len(names),
                pMetricValues=ctypes.addressof(values),
            )
            rows.append(values[:])
    return rows


def test_the_recorded_counters_arrive_in_their_units(fake, helper):
    fake.gpu.device = 2
    before_ns = boot_ns()
    metrics = helper.open()
    assert names_of(metrics) == [
        *("memory_read", "memory_write", "l2_bandwidth", "eu_active", "issue_active"),
        *("tensor_active", "fp64_active", "integer_active", "l1_active"),
    ]
    assert [metric.maximum for metric in metrics] == [3.35232e12] * 2 + [None] + [100] * 6
    readings = gather(helper, 40)
    assert before_ns < readings[0].start_ns < readings[-1].end_ns < boot_ns() + MILLISECOND
    assert readings[0].end_ns - readings[0].start_ns == session.PERIOD_NS
    # The first sample is dropped. The 4th was of a kernel that reads, and one that computes.
    assert readings[2].values == pytest.approx(
        [1.3041e12, 170_667, 2.0656e12, 96.83, 43.72, 0, 0, 5.780, 12.205], rel=1e-3
    )
    rows = helper.run(recorded_counts)
    for reading, row in zip(readings, rows[1:], strict=False):
        rates = [count * SECOND / RECORDED_NS for count in (row[0], row[1], row[2] * 32)]
        peaks = (1, 4, 4, 4, 2, 1)
        shares = [100 * n / row[-1] / peak for n, peak in zip(row[3:-1], peaks, strict=True)]
        assert reading.values == pytest.approx(rates + shares, rel=1e-3)
    helper.close()
    assert not fake.gpu.enabled


def test_nothing_is_lost_or_repeated_however_the_reads_are_spaced(fake, helper):
    helper.open()
    readings = []
    for pause_s in (0, 0.6, 0, 0, 0.01, 0.3, 0.002, 0.1):
        time.sleep(pause_s)
        readings += helper.read()
        fake.gpu.stale = 5 if pause_s == 0.6 else fake.gpu.stale
    assert len(readings) > SECOND // session.PERIOD_NS
    assert (gaps(readings), fake.gpu.stale) == (0, 0)
    assert fake.gpu.cleared < 3 * len(readings)


def test_nothing_is_lost_while_the_image_is_slow_to_clear(fake, helper):
    helper.open()
    fake.gpu.clearing_ms = 100
    readings = []
    for _ in range(3):
        time.sleep(0.05)
        readings += helper.read()
    assert readings
    assert gaps(readings) == 0


def test_keeping_up_drains_between_reads_that_are_far_apart(fake, helper):
    helper.set_constant(sampling, "_DECODE_WITHIN_NS", 100 * MILLISECOND)
    helper.open()
    decodes = fake.gpu.decodes
    for _ in range(4):
        wait_ns = helper.keep_up()
        assert wait_ns <= 100 * MILLISECOND
        time.sleep(wait_ns / SECOND)
    assert fake.gpu.decodes >= decodes + 3
    assert len(helper.read()) >= 300 * MILLISECOND // session.PERIOD_NS


def test_a_gpu_without_a_timer_is_sampled_by_its_clock(fake, helper):
    fake.reset(chip=b"GA100", capability=80, most_counters=3)
    helper.open()
    first = gather(helper, 1)[0]
    assert first.end_ns - first.start_ns == pytest.approx(session.PERIOD_NS, rel=0.1)


def test_the_oldest_cupti_gets_the_shorter_structure_that_it_knows(fake, helper):
    fake.reset(cupti_version=24, driver_version=12060)
    helper.open()
    assert gather(helper, 1)


def fall_idle(fake, helper, **state):
    fake.reset(**{"load": 0, **state})
    helper.set_constant(activity, "_IDLE_AFTER_NS", 150 * MILLISECOND)
    helper.open()
    readings = []
    wait_for(lambda: readings.extend(helper.read()) or not fake.gpu.running, timeout_s=20)
    helper.set_constant(activity, "_IDLE_AFTER_NS", 60 * SECOND)
    return readings


def test_an_idle_gpu_is_stopped_and_its_totals_stay_whole(fake, helper):
    helper.set_constant(sampling, "_IDLE_READING_NS", 60 * SECOND)
    readings = fall_idle(fake, helper)
    decodes = fake.gpu.decodes
    time.sleep(0.2)
    assert (helper.read(), fake.gpu.decodes) == ([], decodes)
    idle = helper.read(last=True)
    assert idle[0].end_ns - idle[0].start_ns > 200 * MILLISECOND
    assert (gaps(readings + idle), any(idle[0].values), fake.gpu.running) == (0, False, False)
    assert helper.keep_up() <= 100 * MILLISECOND


@pytest.mark.parametrize("sign", ["busy", "used_bytes"])
def test_nvml_wakes_it(fake, helper, sign):
    fall_idle(fake, helper)
    setattr(fake.gpu, sign, 1)
    helper.keep_up()
    assert fake.gpu.running


def test_without_nvml_work_in_an_idle_reading_wakes_it(fake, helper):
    fall_idle(fake, helper, nvml_error=9)
    fake.gpu.load = 1
    assert any(helper.read(last=True)[0].values)
    assert fake.gpu.running


def test_a_desktop_is_not_work_until_a_compute_program_joins_it(fake, helper):
    fall_idle(fake, helper, display=1, load=1, busy=8)
    fake.gpu.used_bytes = 1 << 20
    helper.keep_up()
    assert not fake.gpu.running
    fake.gpu.compute_processes = 1
    helper.keep_up()
    assert fake.gpu.running


def test_one_overflow_is_a_gap_and_a_second_leads_to_fewer_metrics(fake, helper):
    helper.open()
    readings = gather(helper, 5)
    fake.gpu.overflows = 1
    readings += gather(helper, 5)
    assert (gaps(readings), fake.gpu.sessions) == (1, 2)
    fake.gpu.overflows = 1
    with pytest.raises(ObstacleError) as raised:
        helper.read()
    assert (raised.value.reason.reason, fake.gpu.enabled) == (Reason.FAILED, False)
    fewer = ["memory_read", "memory_write", "eu_active", "issue_active", "tensor_active"]
    assert names_of(helper.open()) == fewer
    assert len(gather(helper, 1)[0].values) == len(fewer)


def test_a_set_that_overflows_at_once_is_never_offered(fake, helper):
    fake.gpu.most_counters = 3
    metrics = helper.open()
    assert names_of(metrics) == ["memory_read", "memory_write"]
    assert {metric.unavailable.reason for metric in metrics[2:]} == {Reason.HARDWARE}
    helper.close()
    fake.gpu.most_counters = 0
    with pytest.raises(ObstacleError, match="broke down"):
        helper.open()


def set_wall_clock():
    time_ns = time.time_ns
    time.time_ns = lambda: time_ns() + 3600 * SECOND


def test_it_goes_on_after_the_wall_clock_is_set(fake, helper):
    helper.open()
    helper.read()
    before_ns = boot_ns()
    helper.run(set_wall_clock)
    readings = gather(helper, 5)
    assert before_ns < readings[0].start_ns < readings[-1].end_ns < boot_ns() + MILLISECOND
    assert fake.gpu.sessions == 2


def test_stamps_that_stay_stale_end_the_stream(fake, helper):
    helper.set_constant(sampling, "_MOST_EMPTY_NS", 50 * MILLISECOND)
    helper.open()
    fake.gpu.stale = 1 << 40
    with pytest.raises(ObstacleError, match="broke down"):
        gather(helper, 1 << 40)
