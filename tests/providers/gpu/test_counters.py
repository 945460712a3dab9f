"""--counters, from the sampler to a real helper process, which holds a stand-in library."""

import subprocess
import sys
import threading
import time

import pynvml
import pytest

from glmon.agent import counter_keeper, counting, sampler
from glmon.agent.workers import PacingClock
from glmon.model.clock import SECOND, Clock
from glmon.model.metrics import Reason
from glmon.providers.gpu.counters.providers import IntelCounters, NvidiaCounters
from glmon.providers.gpu.nvidia.library import CONTROL_NODE
from tests.providers.gpu.conftest import GPU_PROVIDERS, LiveTree
from tests.support import fake_counters, machines
from tests.support.fake_counters import BROKEN, BUSY, EU_PERCENT, WRITE_RATE, is_running
from tests.support.gpus import DEVICES, INTEGRATED, radeon
from tests.support.machines import Watch
from tests.support.nvml import FakeGpu, FakeNvml
from tests.support.tools import REPOSITORY
from tests.support.waiting import wait_for

READ, WRITE, BOTH, EU = (
    f"gpu.0.{name}" for name in ("memory_read", "memory_write", "memory_bandwidth", "eu_active")
)
GPM = {pynvml.NVML_GPM_METRIC_SM_UTIL: 80, pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL: 50}


class RealClock(Clock, PacingClock):
    def settle(self):
        pass


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setattr(counter_keeper, "FIRST_RETRY_S", 0.05)
    monkeypatch.setattr(counter_keeper, "LAST_RETRY_S", 0.2)
    # So that a loaded machine changes no result.
    monkeypatch.setattr(counting, "ANSWER_PATIENCE_S", 30)
    monkeypatch.setattr(sampler, "START_PATIENCE_NS", 30 * SECOND)
    return fake_counters.Controls(tmp_path / "controls", monkeypatch.setattr)


@pytest.fixture
def begin(tree, library, monkeypatch):
    monkeypatch.setattr(machines, "Sysroot", LiveTree)
    tree.write(CONTROL_NODE, "")

    def begin(*gpus, counters=True, **settings):
        clock = RealClock()
        FakeNvml(monkeypatch, *gpus).clock = clock
        return Watch(tree, providers=GPU_PROVIDERS, clock=clock, gpu_counters=counters, **settings)

    return begin


def step_until(watch, is_done):
    wait_for(lambda: is_done(watch.step(0.02)))


def summary(watch, metric_id=READ):
    return (why := watch.why(metric_id)) and why.summary


def test_while_off_the_reason_gives_the_remedy_and_its_price_and_nothing_runs(begin, library):
    watch = begin(FakeGpu(gpm=None, architecture=pynvml.NVML_DEVICE_ARCH_TURING), counters=False)
    watch.step(0)
    for metric_id in READ, WRITE, BOTH, EU:
        assert summary(watch, metric_id) == "needs --counters"
        assert all(word in watch.why(metric_id).remedy for word in ("press C", "Nsight", "300 MiB"))
    assert "gpu.0.tensor_active" not in watch.metrics
    assert not library.helpers


@pytest.mark.parametrize("counters", [False, True])
@pytest.mark.parametrize(
    ("gpu", "cause"),
    [
        ({"gpm": None, "architecture": pynvml.NVML_DEVICE_ARCH_VOLTA}, "only from Turing on"),
        ({"mig": [None]}, "split by MIG"),
    ],
)
def test_no_remedy_is_offered_or_tried_where_it_would_fail(begin, library, gpu, cause, counters):
    watch = begin(FakeGpu(**gpu), counters=counters)
    assert cause in summary(watch)
    assert watch.why(READ).remedy is None
    assert not library.helpers


def test_no_remedy_is_promised_by_a_driver_too_old_to_name_the_architecture(begin):
    why = begin(FakeGpu(gpm=None, architecture=None), counters=False).why(READ)
    assert (why.summary, why.remedy) == ("not offered by this driver", None)


@pytest.mark.parametrize(
    ("pci_id", "driver", "helps"),
    [
        ("8086:0166", "i915", False),
        ("8086:0412", "i915", False),
        ("8086:1616", "i915", False),
        ("8086:22b0", "i915", False),
        ("8086:1912", "i915", True),
        ("8086:9a49", "i915", True),
        ("8086:64a0", "xe", True),
        ("8086:9a49", None, False),
    ],
)
def test_intels_generations_that_level_zero_serves(tree, pci_id, driver, helps):
    watch = Watch(tree.pci(INTEGRATED, pci_id, driver=driver, card=0), providers=GPU_PROVIDERS)
    assert ("--counters" in (watch.why(READ).remedy or "")) == helps


def test_an_amd_card_keeps_its_reason(tree, begin, library):
    radeon(tree, 3, 0)
    assert "vendor's profiler" in begin().why(READ).explanation
    assert not library.helpers


def test_samples_add_up_to_the_bytes_counted_and_bursts_carry_every_reading(begin):
    watch = begin(FakeGpu(gpm=GPM))
    offset_ns, batches = watch.clock.offset_ns, []
    for seconds in 0.05, 0.3, 0.01, 0.1:
        values, sample = watch.step(seconds), watch.batch.sample
        truth = fake_counters.bytes_read(sample.start_ns - offset_ns, sample.end_ns - offset_ns)
        assert values[READ] * (sample.end_ns - sample.start_ns) / SECOND == pytest.approx(truth)
        assert (values[BOTH], values[EU]) == pytest.approx((values[READ] + WRITE_RATE, EU_PERCENT))
        batches.append(watch.batch)
    bursts = [burst for batch in batches for burst in batch.bursts if burst.metric == READ]
    periods = [(ns - offset_ns) / fake_counters.PERIOD_NS for b in bursts for ns in b.times_ns]
    assert periods == list(range(int(periods[0]), int(periods[-1]) + 1))
    assert bursts[0].times_ns[0] <= batches[0].sample.start_ns
    assert bursts[-1].times_ns[-1] >= batches[-1].sample.end_ns
    truths = [fake_counters.read_rate(int(period) - 1) for period in periods[1:]]
    assert [v for b in bursts for v in b.values][1:] == pytest.approx(truths, rel=2**-12)
    assert len({burst.metric for burst in batches[1].bursts}) == 10
    assert watch.metrics[BOTH].source == "CUPTI"


def test_fine_readings_can_go_ahead_of_a_sample_whose_mean_is_still_of_all_of_it(begin):
    watch = begin(FakeGpu())
    time.sleep(0.05)
    early = watch.sampler.take_fine_readings()
    values, sample, offset_ns = watch.step(0.2), watch.batch.sample, watch.clock.offset_ns
    truth = fake_counters.bytes_read(sample.start_ns - offset_ns, sample.end_ns - offset_ns)
    assert values[READ] * (sample.end_ns - sample.start_ns) / SECOND == pytest.approx(truth)
    first, second = (
        next(b for b in each.bursts if b.metric == READ) for each in (early, watch.batch)
    )
    assert second.times_ns[0] - first.times_ns[-1] == fake_counters.PERIOD_NS
    assert early.sample is None


def test_turning_them_off_ends_the_helper_between_samples_and_gpm_takes_over(begin, library):
    watch = begin(FakeGpu(gpm=GPM), counters=False)
    for _ in range(2):
        watch.sampler.switch_counters(True)
        wait_for(lambda: library.running)
        step_until(watch, lambda values: values.get(EU) == pytest.approx(EU_PERCENT))
        watch.sampler.switch_counters(False)
        wait_for(lambda: not library.running)
        assert watch.step(0.2)[EU] == 80
        assert summary(watch) == "needs --counters"
        assert summary(watch, "gpu.0.tensor_active") == "needs --counters"


@pytest.mark.parametrize(
    ("fault", "words", "evidence"),
    [("crash", "crashed", "killed by signal 6"), ("hang", "hung", "no answer")],
)
def test_a_lost_helper_costs_only_its_metrics_and_is_replaced(
    begin, library, monkeypatch, fault, words, evidence
):
    watch = begin(FakeGpu(gpm=GPM))
    (first,) = library.running
    with monkeypatch.context() as patch:
        patch.setattr(counter_keeper, "READ_PATIENCE_S", 0.3 if fault == "hang" else 30)
        patch.setattr(counter_keeper, "OPEN_PATIENCE_S", 2)
        library.set(fault)
        values = watch.step(0.2)
    assert words in summary(watch)
    assert evidence in watch.why(READ).evidence[0]
    assert (values[EU], READ in values, is_running(first["pid"])) == (80, False, False)
    library.clear(fault)
    step_until(watch, lambda values: READ in values)


def test_a_hung_helper_delays_one_sample_only(begin, library, monkeypatch):
    watch = begin(FakeGpu())
    monkeypatch.setattr(counter_keeper, "READ_PATIENCE_S", 600)
    monkeypatch.setattr(counting, "ANSWER_PATIENCE_S", 0.05)
    library.set("hang")
    assert READ not in watch.step(0.02)
    monkeypatch.setattr(counting, "ANSWER_PATIENCE_S", 600)
    assert READ not in watch.step(0.02)
    assert library.running
    watch.sampler.switch_counters(False)
    wait_for(lambda: not library.running)


def test_after_a_breakdown_a_new_process_starts_and_after_the_next_it_goes_on(begin, library):
    watch = begin(FakeGpu())
    for processes in 2, 2:
        library.set("slow-start")
        library.set("break")
        watch.step(0.02)
        assert summary(watch) == BROKEN.summary
        library.clear("slow-start")
        step_until(watch, lambda values: READ in values)
        assert (len(library.helpers), len(library.running)) == (processes, 1)


def test_another_profiler_is_waited_for_without_holding_memory(begin, library):
    library.set("busy0")
    watch = begin(FakeGpu())
    assert summary(watch) == BUSY.summary
    wait_for(lambda: len(library.helpers) > 1)
    assert not is_running(library.helpers[0]["pid"])
    library.clear("busy0")
    step_until(watch, lambda values: READ in values)


def test_one_helper_serves_all_gpus_and_one_that_is_busy_disturbs_no_other(begin, library):
    library.set("busy0")
    watch = begin(FakeGpu(), FakeGpu(bus=0x3C))
    assert ("gpu.1.memory_read" in watch.step(0.05), summary(watch)) == (True, BUSY.summary)
    library.clear("busy0")
    step_until(watch, lambda values: READ in values and "gpu.1.memory_read" in values)
    assert len(library.helpers) == 1


def test_a_sleeping_gpu_is_left_asleep(tree, begin, library):
    tree.pci("0000:3b:00.0", "10de:2335", driver="nvidia")
    status = f"{DEVICES}/0000:3b:00.0/power/runtime_status"
    tree.write(status, "suspended")
    watch = begin(FakeGpu())
    watch.step(0.02)
    assert (watch.why(READ).reason, library.helpers) == (Reason.ASLEEP, [])
    tree.write(status, "active")
    step_until(watch, lambda values: READ in values)
    assert "keeps the GPU awake" in watch.metrics[READ].note
    tree.write(status, "suspended")
    watch.step(0.02)
    wait_for(lambda: not library.running)


def test_a_gpu_that_is_named_late_keeps_its_helper(begin, library):
    watch = begin(FakeGpu())
    watch.machine.gpus.identify_nvidia("0000:3b:00.0", "10de:2335", "Another name", None)
    assert READ in watch.step(0.02)
    assert len(library.helpers) == 1


def test_an_intel_gpu_is_known_to_be_held_awake_while_its_stream_is_open(tree, begin, library):
    tree.pci(INTEGRATED, "8086:9a49", driver="i915", card=0)
    watch = begin()
    (card,) = watch.machine.gpus.cards
    assert (library.running[0]["vendor"], card.held_awake) == ("intel", True)
    watch.sampler.switch_counters(False)
    wait_for(lambda: not library.running)
    watch.step(0)
    assert not card.held_awake


def test_saved_files_start_no_helper(tree, library):
    watch = Watch(tree.pci(INTEGRATED, "8086:9a49", driver="i915", card=0))
    watch.sampler.switch_counters(True)
    watch.step()
    assert (summary(watch), library.helpers) == ("cannot be read from saved files", [])


def test_the_start_waits_for_the_counters_but_not_for_ever(begin, library, monkeypatch):
    library.set("slow-start")
    monkeypatch.setattr(sampler, "START_PATIENCE_NS", 0)
    monkeypatch.setattr(sampler, "COUNTERS_PATIENCE_NS", SECOND)
    watch = begin(FakeGpu(), run_tag="tag")
    assert summary(watch) == "still starting"
    assert "gpu.0.tensor_active" in watch.metrics
    watch.sampler.close()
    monkeypatch.setattr(sampler, "COUNTERS_PATIENCE_NS", 60 * SECOND)
    threading.Timer(0.3, library.clear, ["slow-start"]).start()
    assert READ in begin(FakeGpu(), run_tag="tag").step(0.02)


def test_the_helper_sees_every_gpu_and_loads_no_tracer(begin, library, monkeypatch):
    unwanted = {"CUDA_VISIBLE_DEVICES": "", "OPENCL_LAYERS": "/layer.so", "LD_PRELOAD": ""}
    for name, value in {**unwanted, "CUDA_HOME": "/cuda"}.items():
        monkeypatch.setenv(name, value)
    begin(FakeGpu())
    environment = library.running[0]["environment"]
    assert (environment.keys() & unwanted.keys(), environment["CUDA_HOME"]) == (set(), "/cuda")


HUNG_HELPERS_AGENT = f"""
import sys
sys.path.append({str(REPOSITORY)!r})
from glmon.agent.counter_keeper import HelperKeeper
from glmon.model.batch import Settings
from glmon.model.platform import Gpu
from tests.support.fake_counters import Controls
Controls(sys.argv[1], setattr).set("slow-start")
HelperKeeper("nvidia", Settings(0), None).want([Gpu(0, "GPU")])
sys.stdin.read()
"""


def test_even_a_helper_stuck_in_its_library_dies_with_a_killed_agent(library):
    command = [sys.executable, "-c", HUNG_HELPERS_AGENT, library.folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as agent:
        wait_for(lambda: library.running)
        agent.kill()
    wait_for(lambda: not library.running)


@pytest.mark.parametrize(("run_tag", "is_thrifty"), [(None, True), ("tag", False)])
def test_at_short_intervals_an_idle_gpu_is_not_read_for_each_sample(
    begin, library, run_tag, is_thrifty
):
    library.set("idle")
    watch = begin(FakeGpu(window_ns=0), interval_ns=SECOND // 20, run_tag=run_tag)
    rates = [watch.step(0.01)[READ] for _ in range(6)]
    assert rates == pytest.approx([fake_counters.IDLE_RATE] * 6)
    assert (len((library.folder / "idle").read_text()) < 6) == is_thrifty


@pytest.mark.parametrize(
    ("path", "content", "vendors"),
    [
        ("proc/version", "Linux", []),
        ("proc/driver/nvidia/params", "Mobile: 0\nRmProfilingAdminOnly: 1", ["nvidia"]),
        ("proc/driver/nvidia/params", "Mobile: 0\nRmProfilingAdminOnly: 0", []),
        ("proc/sys/dev/i915/perf_stream_paranoid", 1, ["intel"]),
        ("proc/sys/dev/xe/observation_paranoid", 1, ["intel"]),
        ("proc/sys/dev/xe/observation_paranoid", 0, []),
    ],
)
def test_root_is_kept_at_hand_only_for_a_driver_that_asks_for_it(tree, path, content, vendors):
    root = LiveTree(str(tree.write(path, content)))
    assert [k.vendor for k in (NvidiaCounters, IntelCounters) if k.may_need_root(root)] == vendors


def test_a_gpu_that_wakes_does_not_interrupt_the_others(tree, begin, library):
    status = f"{DEVICES}/0000:3c:00.0/power/runtime_status"
    for address in "0000:3b:00.0", "0000:3c:00.0":
        tree.pci(address, "10de:2335", driver="nvidia")
    tree.write(status, "suspended")
    watch = begin(FakeGpu(), FakeGpu(bus=0x3C))
    step_until(watch, lambda values: READ in values)
    tree.write(status, "active")
    seen = []
    step_until(watch, lambda values: seen.append(READ in values) or "gpu.1.memory_read" in values)
    assert seen[-1]
    assert len(library.helpers) == 1
