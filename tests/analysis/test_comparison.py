import numpy as np
import pytest

from glmon.analysis.comparison import compare
from glmon.analysis.gate import WHOLE, judge
from glmon.analysis.profile import profile_of
from glmon.analysis.study import Study
from glmon.model.events import Device, Timing
from tests.support.simulation import GPU, MS, Run, Sensor

MANY_CORES = Device("Test CPU", is_cpu=True, compute_units=8)
LIMIT = 0.1


def profile(run, metrics=None):
    return profile_of(Study(run.history(metrics, 100)))


def noisy(seed, factor=1.0, device=MANY_CORES):
    """A run with a speed of its own, and spells in which other work takes half the machine."""
    run = Run(device, seed)
    factor *= run.random.normal(1, 0.015)
    spells = run.random.random(20) < run.random.uniform(0, 0.4)
    ends_s = []
    for busy in spells:
        run.launch("a", (1 + busy) * factor * MS, 50, jitter=0.03)
        run.launch("b", (1 + busy) * 3 * MS, 10, jitter=0.03)
        ends_s.append(run.now_ns / 1e9)
    return profile(run, {"pressure.cpu": lambda s: 3 + 30 * spells[np.searchsorted(ends_s, s)]})


def failing(a, b):
    return [failure.name for failure in judge(compare([a], [b]), LIMIT).failures]


def undecided(a, b):
    judgement = judge(compare([a], [b]), LIMIT)
    assert not judgement.failures
    return [doubt.name for doubt in judgement.doubts]


def verdicts(a, b):
    return {item.name: item.verdict for item in compare([a], [b]).operations}


def test_identical_runs_on_a_noisy_machine_are_never_slower():
    runs = [noisy(seed) for seed in range(11)]
    totals = [sum(o.stats.total_ns for o in run.operations.values()) for run in runs]
    assert max(totals) > 1.25 * min(totals), "the noise must be enough to fool a plain comparison"
    assert [failing(a, b) for a in runs for b in runs] == [[]] * 121


def test_a_quarter_slower_is_caught_on_that_machine():
    caught = [failing(noisy(seed), noisy(seed + 100, 1.25)) for seed in range(10)]
    assert caught == [["a"]] * 10


def test_a_machine_that_is_busy_all_through_is_not_a_slowdown():
    def run(each_ms, pressure):
        launched = Run(MANY_CORES).launch("a", each_ms * MS, 200, jitter=0.02)
        return profile(launched, {"pressure.cpu": lambda _: pressure})

    comparison = compare([run(5, 2)], [run(10, 95)])
    assert undecided(run(5, 2), run(10, 95)) == ["a"]
    assert "2% of the time in A and 95% in B" in comparison.notes[0]
    assert failing(run(5, 2), run(10, 2)) == ["a"]
    assert failing(run(5, 10), run(6.25, 10)) == ["a"]
    assert failing(run(5, 37), run(8, 37)) == []
    assert verdicts(run(5, 98), run(7, 98)) == {"a": "too noisy"}
    assert undecided(run(5, 60), run(15, 99)) == undecided(run(5, 2), run(150, 100)) == ["a"]
    assert failing(run(5, 2), run(15, 20)) == ["a"]


def steady(*kernels, device=GPU, seed=0):
    run = Run(device, seed)
    for _ in range(10):
        for name, each_ms, count, *sizes in kernels:
            run.launch(name, each_ms * MS, count // 10, jitter=0.01, local_x=sum(sizes))
    return profile(run)


def test_the_limit_and_the_direction_matter():
    base = steady(("a", 10, 100))
    assert verdicts(base, steady(("a", 10.1, 100))) == {"a": "no change"}
    assert verdicts(base, steady(("a", 10.7, 100))) == {"a": "slower"}
    assert verdicts(base, steady(("a", 5, 100))) == {"a": "faster"}
    assert failing(base, steady(("a", 10.7, 100))) == failing(base, steady(("a", 5, 100))) == []


def test_a_slowdown_of_only_some_launches_is_caught():
    assert failing(steady(("a", 10, 100)), steady(("a", 10, 50), ("a", 16, 50))) == ["a"]


def test_a_slowdown_at_one_work_group_size_is_caught():
    before, after = (
        steady(("a", 1, 100, 8), ("a", ms, 100, 16), device=MANY_CORES) for ms in (9, 12)
    )
    assert failing(before, after) == ["a"]


def test_more_work_fails():
    base = steady(("a", 10, 100))
    assert failing(base, steady(("a", 10, 150))) == [WHOLE]
    assert failing(base, steady(("a", 10, 100), ("new", 3, 100))) == [WHOLE]
    assert verdicts(base, steady(("z", 10, 100))) == {"a": "removed", "z": "added"}


def test_a_kernel_that_hardly_counts_cannot_fail_the_run():
    before, after = (steady(("a", 10, 100), ("b", ms, 10)) for ms in (0.1, 0.5))
    assert (verdicts(before, after)["b"], failing(before, after)) == ("slower", [])


def test_one_long_launch_can_be_judged_and_one_short_transfer_cannot():
    def run(kernel_ms, transfer_ms):
        return profile(Run().launch("a", kernel_ms * MS).launch("read buffer", transfer_ms * MS))

    assert verdicts(run(400, 0.5), run(500, 2)) == {"a": "slower", "read buffer": "too noisy"}


def test_bounds_from_the_host_are_not_compared_with_a_devices_times():
    timed = profile(Run().launch("a", MS, 100))
    bounded = profile(Run().launch("a", 2 * MS, 100, timing=Timing.HOST))
    comparison = compare([timed], [bounded])
    assert undecided(timed, bounded) == ["a"]
    assert comparison.notes[0].startswith("In B the driver's clock was useless")


def test_repeated_runs_show_how_much_runs_differ():
    def runs(*each_ms):
        return [steady(("a", ms, 100)) for ms in each_ms]

    assert judge(compare(runs(10), runs(12)), LIMIT).failures
    assert not judge(compare(runs(10, 13, 8, 11), runs(12, 10, 15, 11)), LIMIT).failures
    assert judge(compare(runs(10, 10.2, 9.9, 10), runs(12, 12.1, 11.8, 12)), LIMIT).failures


def test_energy_and_metrics_are_lined_up():
    def run(watts, used):
        sensor = Sensor({"idle": 100, "a": watts}, noise=0.01)
        metrics = {"gpu.0.power": sensor, "memory.used": lambda _: used, "cpu.load": lambda _: 50}
        return profile(Run().rest(500 * MS).launch("a", MS, 2000).rest(500 * MS), metrics)

    comparison = compare([run(300, 1e9)], [run(450, 2e9)])
    assert comparison.operations[0].energy_j.relative == pytest.approx(0.5, abs=0.03)
    assert comparison.energy_j["Test GPU"].real
    real = {name for name, (_, change) in comparison.metrics.items() if change.real}
    assert real == {"memory.used", "gpu.0.power"}
