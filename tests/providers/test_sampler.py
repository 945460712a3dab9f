"""A provider that raises, hangs or is slow costs only its own metrics."""

import gc
import os
import threading
import time
from dataclasses import replace

import pytest

from glmon.agent import runner as runner_module
from glmon.agent import sampler as sampler_module
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import MILLISECOND, SECOND, Clock
from glmon.model.metrics import Burst, Metric, Process, Quality, Reason, Unavailable, Unit
from glmon.providers.base import Provider
from glmon.providers.cpu.frequency import Cpufreq
from glmon.providers.memory.usage import USED
from glmon.providers.sysroot import File
from tests.support.machines import Watch
from tests.support.waiting import wait_for


def provider(
    name,
    read=lambda: 1.0,
    *,
    metric_id=None,
    on_discover=lambda: None,
    quality=Quality.MEASURED,
    **members,
):
    metric = Metric(metric_id or name, Unit.RATIO, name, quality, source=name)

    def discover(self):
        on_discover()
        return [metric]

    members = {"discover": discover, "sample": lambda self: {metric.id: read()}, **members}
    return type(name, (Provider,), {"name": name, **members})


def raiser(error):
    def fail(*_):
        raise error

    return fail


class Running:
    """A sampler with its real threads and pacing."""

    def __init__(self, tree, providers):
        self.settings = Settings(0, 50 * MILLISECOND, sysroot=str(tree))
        self.sampler = Sampler(self.settings, Clock(), providers=providers)
        self.metrics = {metric.id: metric for metric in self.sampler.describe().catalogue}

    def step(self):
        batch = self.sampler.sample(self.settings)
        self.metrics = {metric.id: metric for metric in batch.catalogue or self.metrics.values()}
        return batch.sample.values

    def summary(self, metric_id):
        self.step()
        return (reason := self.metrics[metric_id].unavailable) and reason.summary


@pytest.fixture
def run(tree):
    started = []
    yield lambda *providers: started.append(Running(tree, providers)) or started[-1]
    for running in started:
        running.sampler.close()


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.mark.parametrize("error", [RuntimeError("no\x1b"), SystemExit(3)])
def test_one_that_raises_in_discovery_fails_what_it_would_have_given(tree, error):
    broken = provider("broken", on_discover=raiser(error), specs=(USED,))
    watch = Watch(tree, providers=[broken, provider("good")])
    assert watch.step() == {"good": 1}
    for metric_id in ("provider.broken", "memory.used"):
        assert watch.why(metric_id).reason is Reason.FAILED
        assert type(error).__name__ in watch.why(metric_id).evidence[0]
        assert "\x1b" not in watch.why(metric_id).evidence[0]


def test_one_that_raises_later_is_closed_and_replaced(tree):
    readings, closed = iter([1, 2, None, 4, 5]), []
    flaky = provider("flaky", lambda: next(readings) + 0, close=lambda self: closed.append(self))
    watch = Watch(tree, providers=[flaky, provider("good")])
    assert watch.step() == {"flaky": 2, "good": 1}
    assert watch.step() == {"good": 1}
    assert (watch.why("flaky").reason, len(closed)) == (Reason.FAILED, 1)
    assert wait_for(lambda: watch.step().get("flaky")) == 5
    assert watch.why("flaky") is None


def test_one_that_keeps_failing_is_tried_less_and_less(run):
    tries = []
    running = run(provider("broken", on_discover=lambda: tries.append(1) or 1 / 0))
    began_s = time.monotonic()
    for _ in range(200):
        running.step()
    assert len(tries) <= 2 + time.monotonic() - began_s


@pytest.mark.parametrize(
    "members",
    [
        {"read": lambda: "fast"},
        {"read": lambda: Unavailable("no such reason", "")},
        {"metric_id": "no spaces\n"},
        {"discover": lambda self: [None]},
        {"sample": lambda self: None},
    ],
)
def test_nonsense_fails_its_provider_and_goes_no_further(tree, members):
    watch = Watch(tree, providers=[provider("odd", **members), provider("good")])
    assert watch.step() == {"good": 1}
    assert watch.why("provider.odd").reason is Reason.FAILED


@pytest.mark.parametrize("reading", [float("nan"), float("inf"), None])
def test_what_is_not_a_number_is_a_gap(tree, reading):
    watch = Watch(tree, providers=[provider("odd", lambda: reading)])
    assert (watch.step(), watch.why("odd")) == ({}, None)


def test_one_that_hangs_is_left_behind_with_one_thread_and_may_come_back(run, gate, monkeypatch):
    monkeypatch.setattr(runner_module, "HUNG_NS", 400 * MILLISECOND)
    calls = []
    stuck = provider("stuck", lambda: calls.append(1) or len(calls) == 1 or gate.wait())
    running = run(provider("before"), stuck, provider("after"))
    wait_for(lambda: running.step() == {"before": 1, "after": 1})
    wait_for(lambda: running.summary("stuck") == "not answering")
    assert len(calls) == 2
    gate.set()
    wait_for(lambda: "stuck" in running.step())
    assert running.metrics["stuck"].unavailable is None


def test_one_that_hangs_in_discovery_joins_when_it_is_done(run, gate, monkeypatch):
    monkeypatch.setattr(sampler_module, "START_PATIENCE_S", 0)
    monkeypatch.setattr(runner_module, "HUNG_NS", 600 * SECOND)
    running = run(provider("late", on_discover=gate.wait), provider("good"))
    wait_for(lambda: running.step() == {"good": 1})
    assert running.summary("provider.late") == runner_module.STARTING
    gate.set()
    wait_for(lambda: running.step() == {"late": 1, "good": 1})
    assert "provider.late" not in running.metrics


def test_slow_cpufreq_reads_move_off_the_sampling_path_and_are_made_less_often(
    run, tree, monkeypatch
):
    for cpu in range(4):
        tree.write(f"sys/devices/system/cpu/cpufreq/policy{cpu}/scaling_cur_freq", 2_000_000)
    threads, read = [], File.read

    def slow_read(file):
        if file.path.endswith("scaling_cur_freq"):
            threads.append(threading.current_thread().name)
            time.sleep(0.015)
        return read(file)

    monkeypatch.setattr(File, "read", slow_read)
    running = run(Cpufreq)
    wait_for(lambda: running.step() and threads[-1] == "cpufreq")
    threads.clear()
    began_s = time.monotonic()
    for _ in range(50):
        assert running.step()["cpu.frequency"] == 2e9
        time.sleep(0.01)
    assert set(threads) <= {"cpufreq"}
    assert len(threads) * 0.015 <= 0.12 + (time.monotonic() - began_s) / 5


def test_patience_is_for_each_provider_and_not_for_all_together(run):
    def names_read():
        # Two slow runs would move them to threads of their own, so each try starts afresh.
        return run(*(provider(name, lambda: time.sleep(0.1) or 1) for name in "abc")).step().keys()

    assert wait_for(lambda: names_read() == set("abc"))


def test_one_that_is_quick_again_rejoins_the_shared_thread(run):
    delay_s, threads = [0.025], []
    running = run(
        provider(
            "varied",
            lambda: threads.append(threading.current_thread().name) or time.sleep(delay_s[0]),
        )
    )
    wait_for(lambda: running.step() or threads[-1] == "varied")
    delay_s[0] = 0
    wait_for(lambda: running.step() or threads[-1] == "providers")


def test_no_rate_spans_a_suspend(tree, monkeypatch):
    energy = "sys/class/powercap/intel-rapl:0/energy_uj"
    watch = Watch(tree.write(energy, 0).write(energy.replace("energy_uj", "name"), "package-0"))
    slept_ns = runner_module._slept_ns() + 30 * SECOND
    monkeypatch.setattr(runner_module, "_slept_ns", lambda: slept_ns)
    tree.add(energy, 1_000_000)
    assert watch.step(31) == {}
    tree.add(energy, 1_000_000)
    assert watch.step() == {"power.package.0": pytest.approx(1)}


def test_setting_the_wall_clock_back_changes_nothing(run, monkeypatch):
    running = run(provider("good"))
    first = running.sampler.sample(running.settings).sample
    monkeypatch.setattr(time, "time_ns", lambda: first.end_ns - 60 * SECOND)
    monkeypatch.setattr(time, "time", lambda: first.end_ns / SECOND - 60)
    second = running.sampler.sample(running.settings).sample
    assert first.end_ns == second.start_ns < second.end_ns


def test_the_first_value_wins_and_the_loser_is_not_even_read(tree):
    reads = []
    denied = provider("denied", lambda: Unavailable(Reason.PERMISSION, "no"), metric_id="shared")
    spare = provider("spare", lambda: reads.append(1) or 3, metric_id="shared")
    watch = Watch(tree, providers=[denied, provider("best", lambda: 2, metric_id="shared"), spare])
    assert watch.step() == watch.step() == {"shared": 2}
    assert (watch.metrics["shared"].source, len(reads)) == ("best", 1)


def test_the_most_useful_reason_wins_whatever_the_order(tree):
    providers = [
        provider(reason.value, lambda reason=reason: Unavailable(reason, "why"), metric_id="shared")
        for reason in (Reason.HARDWARE, Reason.PERMISSION, Reason.DRIVER)
    ]
    assert Watch(tree, providers=providers).why("shared").reason is Reason.PERMISSION


def test_the_platform_and_catalogue_are_sent_first_and_then_only_as_news(tree):
    readings = iter([1, 1, 1, Unavailable(Reason.ASLEEP, "asleep"), 1])
    watch = Watch(tree, providers=[provider("gpu", lambda: next(readings))])
    news = []
    for _ in range(4):
        watch.step()
        news.append((watch.batch.platform is not None, watch.batch.catalogue is not None))
    assert news == [(True, True), (False, False), (False, True), (False, True)]


def test_a_disabled_provider_is_not_run_and_its_metrics_say_so(tree):
    tree.write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable: 8 kB")
    watch = Watch(tree.cpu(flags="hypervisor"), disabled_providers=("memory",))
    assert "memory.used" not in watch.step()
    assert "switched off" in watch.why("memory.used").summary


def test_each_burst_is_passed_on_once(tree):
    pending = []
    bursts = lambda self: [pending.pop()] if pending else []  # noqa: E731
    watch = Watch(tree, providers=[provider("power", bursts=bursts)])
    pending.append(Burst("power", (1, 2, 3), (5, float("nan"), 7)))
    watch.step()
    assert watch.batch.bursts == (Burst("power", (1, 3), (5, 7)),)
    watch.step()
    assert watch.batch.bursts == ()


def test_process_rows_are_merged_by_pid(tree):
    whole = Process(7, "job", "ann", "job -x", 50, 1000)
    lists = [[Process(7, "", gpu_percent=use, gpu_memory_bytes=10)] for use in (30, 80)] + [[whole]]
    providers = [
        provider(f"p{n}", processes=lambda self, rows=rows: rows) for n, rows in enumerate(lists)
    ]
    watch = Watch(tree, providers=providers, processes=True)
    watch.step()
    assert watch.batch.processes == (replace(whole, gpu_percent=80, gpu_memory_bytes=20),)


def test_rediscovery_leaves_no_descriptor_behind():
    def descriptors_after_rediscovery():
        for runner in sampler._runners:
            runner.outdated = True
            runner.run()
        return len(os.listdir("/proc/self/fd"))

    gc.collect()
    sampler = Sampler(Settings(0), Clock())
    wait_for(lambda: not any(runner.busy for runner in sampler._runners))
    before = descriptors_after_rediscovery()
    assert max(descriptors_after_rediscovery() for _ in range(10)) <= before
    sampler.close()
