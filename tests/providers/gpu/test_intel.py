import errno

import pytest

from glmon.model.metrics import Quality, Reason
from glmon.providers.gpu import pci_ids
from glmon.providers.gpu.inventory import Card
from glmon.providers.pci import PciDevice
from tests.support.gpus import DEVICES, old_intel_laptop
from tests.support.machines import Watch

POWER = "sys/class/drm/card0/power"
I915, XE = 11, 12
ARC = f"{DEVICES}/0000:03:00.0"
IDLE = f"{ARC}/tile0/gt0/gtidle/idle_residency_ms"


@pytest.fixture
def laptop(tree):
    return old_intel_laptop(tree, 0x3A, "8086:0166", "8086:0154")


@pytest.fixture
def arc(tree):
    tree.pci("0000:03:00.0", "8086:e20b", driver="xe", card=0).write(IDLE, 0)
    return tree.folder(f"{ARC}/tile0/gt0/freq0", act_freq=2850)


@pytest.fixture
def hold_awake(monkeypatch):
    """Says whether a stream of counters is open, over the word of the sampler, which has none."""

    def hold(held):
        monkeypatch.setattr(Card, "held_awake", property(lambda _: held, lambda *_: None))

    return hold


def with_i915_pmu(tree, name="i915"):
    events = {"rcs0-busy": "config=0x0", "rcs0-wait": "config=0x1", "rcs0-busy.unit": "ns"}
    events |= {"vcs0-busy": "config=0x2000", "vcs1-busy": "config=0x2010"}
    return tree.pmu(name, I915, cpumask=1, events=events)


def test_time_awake_counts_rc6p_and_the_measured_interval(laptop):
    watch = Watch(laptop)
    laptop.add(f"{POWER}/rc6_residency_ms", 400).add(f"{POWER}/rc6p_residency_ms", 2600)
    assert watch.step(4)["gpu.0.busy"] == pytest.approx(25)
    assert watch.metrics["gpu.0.busy"].quality is Quality.ESTIMATED


def test_a_residency_that_restarts_gives_a_gap(laptop):
    watch = Watch(laptop)
    laptop.write(f"{POWER}/rc6_residency_ms", 1)
    assert "gpu.0.busy" not in watch.step()
    laptop.add(f"{POWER}/rc6_residency_ms", 1003)
    assert watch.step()["gpu.0.busy"] == 0


def test_time_awake_gives_way_while_the_gpu_is_held_awake(laptop, hold_awake):
    watch = Watch(laptop)
    hold_awake(True)
    assert "gpu.0.busy" not in watch.step()
    assert "--counters" in watch.why("gpu.0.busy").summary
    hold_awake(False)
    laptop.add(f"{POWER}/rc6_residency_ms", 10)
    assert "gpu.0.busy" not in watch.step()
    laptop.add(f"{POWER}/rc6_residency_ms", 900)
    assert watch.step()["gpu.0.busy"] == pytest.approx(10)


def test_with_rc6_off_the_gpu_is_not_called_busy(laptop):
    laptop.write(f"{POWER}/rc6_enable", 0)
    watch = Watch(laptop)
    assert "gpu.0.busy" not in watch.step()
    assert watch.why("gpu.0.busy").reason is Reason.FIRMWARE
    assert "--sudo" in Watch(with_i915_pmu(laptop)).why("gpu.0.busy").remedy


def test_the_requested_clock_is_a_last_resort_and_an_estimate(laptop):
    watch = Watch(laptop.remove("sys/class/drm/card0/gt_act_freq_mhz"))
    assert watch.step()["gpu.0.frequency"] == 900e6
    assert watch.metrics["gpu.0.frequency"].quality is Quality.ESTIMATED


def test_i915_busy_is_the_busiest_engine_not_the_sum(laptop, counters):
    counters.rate(I915, 0, 0.6e9).rate(I915, 0x2000, 0.1e9).rate(I915, 0x2010, 0.7e9)
    watch = Watch(with_i915_pmu(laptop), counters=counters)
    values = watch.step(2)
    names = ("busy", "engine.render.busy", "engine.video.busy")
    assert [values[f"gpu.0.{name}"] for name in names] == pytest.approx([70, 60, 70])
    assert watch.metrics["gpu.0.busy"].quality is Quality.MEASURED
    assert {cpu for _, _, cpu, _ in counters.opened} == {1}
    counters.restart()
    assert "gpu.0.busy" not in watch.step()


def test_a_cards_pmu_is_named_by_its_address(laptop, counters):
    laptop.pci("0000:03:00.0", "8086:56a5", driver="i915", card=1)
    counters.rate(I915, 0, 0.3e9).rate(I915, 0x2000, 1).rate(I915, 0x2010, 1)
    watch = Watch(with_i915_pmu(laptop, "i915_0000_03_00.0"), counters=counters)
    assert watch.step()["gpu.1.busy"] == pytest.approx(30)
    assert watch.metrics["gpu.0.busy"].quality is Quality.ESTIMATED


def test_without_perf_rights_time_awake_stands_in(laptop, counters):
    counters.error = errno.EACCES
    watch = Watch(with_i915_pmu(laptop), counters=counters)
    laptop.add(f"{POWER}/rc6_residency_ms", 900)
    assert watch.step()["gpu.0.busy"] == pytest.approx(10)


def with_xe_pmu(arc):
    events = {"engine-active-ticks": "event=0x02", "engine-total-ticks": "event=0x03"}
    formats = {"event": "config:0-11", "engine_instance": "config:12-19"}
    formats |= {"engine_class": "config:20-27", "gt": "config:60-63"}
    return arc.pmu("xe_0000_03_00.0", XE, cpumask=0, events=events, formats=formats)


def test_xe_counters_stay_open_while_the_gpu_is_held_awake(arc, counters, hold_awake):
    counters.rate(XE, 2, 0).rate(XE, 3, 20e6)
    watch = Watch(with_xe_pmu(arc), counters=counters)
    hold_awake(True)
    assert [watch.step().get("gpu.0.busy") for _ in range(12)] == [None] + [0] * 11
    hold_awake(False)
    for _ in range(6):
        arc.add(IDLE, 1000)
        assert watch.step()["gpu.0.busy"] == 0
    assert counters.opened == []


def test_xe_counters_are_open_only_while_the_gpu_works(arc, counters):
    compute = 4 << 20
    counters.rate(XE, compute | 2, 8e6).rate(XE, compute | 3, 20e6)
    watch = Watch(with_xe_pmu(arc), counters=counters)

    def step(idle_ms):
        arc.add(IDLE, idle_ms)
        return watch.step()["gpu.0.busy"], watch.metrics["gpu.0.busy"].quality

    assert (step(1000), counters.opened) == ((0, Quality.ESTIMATED), [])
    assert step(500) == (50, Quality.ESTIMATED)
    assert step(0) == (40, Quality.MEASURED)
    assert watch.batch.sample.values["gpu.0.engine.compute.busy"] == 40
    counters.rate(XE, compute | 2, 0)
    assert [step(0) for _ in range(5)] == [(0, Quality.MEASURED)] * 5
    assert (step(1000), counters.opened) == ((0, Quality.ESTIMATED), [])


@pytest.mark.parametrize(
    ("reason", "cause"), [("pl2", "power"), ("vr_thermalert", "thermal"), ("new", "other")]
)
def test_throttle_flags(arc, reason, cause):
    flags = f"{ARC}/tile0/gt0/freq0/throttle"
    arc.folder(flags, status=1, reason_pl1=0, reason_thermal=0, **{f"reason_{reason}": 1})
    values = Watch(arc).step()
    assert [key for key in values if "throttle" in key and values[key]] == [
        f"gpu.0.throttle_{cause}"
    ]


def test_energy_gives_a_gap_after_a_restart_or_a_long_pause(arc):
    energy = f"{ARC}/hwmon/hwmon2/energy1_input"
    watch = Watch(arc.write(energy, 900_000_000))
    arc.write(energy, 5)
    assert "gpu.0.power" not in watch.step()
    arc.add(energy, 1_000_000)
    assert "gpu.0.power" not in watch.step(3600)
    arc.add(energy, 20_000_000)
    assert watch.step(0.5)["gpu.0.power"] == pytest.approx(40)


@pytest.mark.parametrize(
    ("device", "generation", "integrated"),
    [
        (0x0126, "Sandy Bridge", True),
        (0x016A, "Ivy Bridge", True),
        (0x0A26, "Haswell", True),
        (0x0A84, "Broxton", True),
        (0x5A84, "Broxton", True),
        (0x5A44, "Cannon Lake", True),
        (0x7D55, "Meteor Lake", True),
        (0x7D51, "Arrow Lake", True),
        (0x56A0, "Alchemist", False),
        (0xE20B, "Battlemage", False),
        (0x1234, None, False),
    ],
)
def test_generations(device, generation, integrated):
    found = PciDevice("0000:03:00.0", pci_ids.INTEL, device)
    assert (pci_ids.generation(found), pci_ids.is_integrated(found)) == (generation, integrated)
