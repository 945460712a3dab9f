import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.metrics import Quality, Reason
from glmon.providers.gpu.amd import parse_table
from tests.support.gpus import radeon
from tests.support.machines import Watch


def table(layout, revision, size, fields):
    """All ones, but for `fields`: values by offset, of two bytes unless given as bytes."""
    content = bytearray(struct.pack("<HBB", size, layout, revision).ljust(size, b"\xff"))
    for offset, value in fields.items():
        raw = value if isinstance(value, bytes) else struct.pack("<H", value)
        content[offset : offset + len(raw)] = raw
    return bytes(content)


@pytest.mark.parametrize(
    "content",
    [
        table(1, 0, 80, {28: 40, 34: 15}),
        table(1, 2, 104, {16: 40, 22: 15}),
        table(1, 5, 360, {12: 40, 10: 15}),
        table(1, 8, 3872, {12: 40, 10: 15}),
        table(2, 1, 120, {28: 4000, 40: 15000}),
        table(2, 4, 168, {28: 40, 40: 15000}),
        table(3, 0, 264, {42: 40, 112: struct.pack("<I", 15000)}),
    ],
    ids=lambda content: f"{content[2]}.{content[3]}",
)
def test_layouts_and_fields_that_are_not_available(content):
    assert parse_table(content).fields == pytest.approx({"busy": 40, "power": 15})


def test_an_unknown_or_cut_table_is_declined():
    assert parse_table(table(1, 9, 120, {16: 40})).fields == {}
    assert parse_table(table(1, 3, 120, {16: 40})[:60]).fields == {}


@given(st.integers(0, 300), st.integers(0, 4), st.integers(0, 6), st.binary(max_size=300))
def test_any_bytes_give_finite_figures(size, layout, revision, rest):
    parsed = parse_table(struct.pack("<HBB", size, layout, revision) + rest)
    assert all(math.isfinite(value) and value >= 0 for value in parsed.fields.values())


@pytest.mark.parametrize(("bit", "cause"), [(0, "power"), (16, "power"), (36, "thermal")])
def test_throttling(tree, bit, cause):
    radeon(tree, 3, 0, gpu_metrics=table(1, 3, 120, {6: 110, 112: struct.pack("<Q", 1 << bit)}))
    values = Watch(tree).step()
    assert [k for k in values if "throttle" in k and values[k]] == [f"gpu.0.throttle_{cause}"]


@pytest.mark.parametrize(
    ("levels", "hertz"),
    [
        ("0: 500Mhz\n1: 789Mhz *\n2: 2400Mhz", 789e6),
        ("S: 19Mhz *\n0: 500Mhz", 19e6),
        ("0: 500Mhz *\n1: 789Mhz *", None),
        ("", None),
    ],
)
def test_the_clock_from_the_list_of_levels(tree, levels, hertz):
    radeon(tree, 3, 0, pp_dpm_sclk=levels)
    assert Watch(tree).step().get("gpu.0.frequency") == hertz


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("EPERM", Reason.ASLEEP),
        ("EBUSY", Reason.ASLEEP),
        ("EACCES", Reason.PERMISSION),
        ("EINVAL", Reason.DRIVER),
        ("EIO", Reason.FAILED),
    ],
)
def test_a_refused_read_is_worded_by_its_cause_and_costs_only_itself(tree, error, reason):
    radeon(tree, 3, 0)
    radeon(tree, 4, 1, gpu_busy_percent=55)
    watch = Watch(tree.fail("sys/class/drm/card0/device/gpu_busy_percent", error))
    values = watch.step()
    assert watch.why("gpu.0.busy").reason is reason
    assert (values["gpu.0.power"], values["gpu.1.busy"]) == (30, 55)


def test_a_power_file_that_does_not_work_gives_way(tree):
    tree.write(f"{radeon(tree, 3, 0)}/hwmon/hwmon0/power1_input", 31_000_000)
    tree.fail("sys/class/drm/card0/device/hwmon/hwmon0/power1_average", "EINVAL")
    assert Watch(tree).step()["gpu.0.power"] == 31


def test_a_field_whose_unit_depends_on_the_firmware_is_left_out():
    assert parse_table(table(2, 2, 128, {28: 40, 40: 15})).fields == {}


STRIX_POINT, STRIX_HALO = "1002:150e", "1002:1586"


def strix(tree, pci_id, reads, *, writes=500, gpu=2, cores=(9, 4), npu=0, megahertz=1000):
    """Its firmware keeps the low 16 bits of the true MB/s."""
    fields = {42: gpu, 44: 0, 46: npu, 94: reads & 0xFFFF, 96: writes, 186: megahertz}
    fields |= {62 + 2 * core: busy for core, busy in enumerate(cores)}
    radeon(tree, 3, 0, pci_id, gpu_metrics=table(3, 0, 264, fields))
    return tree.cpu(0x70, vendor="AuthenticAMD", family=0x1A)


@pytest.mark.parametrize(
    ("pci_id", "reads", "state", "shown"),
    [
        (STRIX_HALO, 200_000, {"gpu": 100}, False),
        (STRIX_HALO, 100_000, {"cores": [100] * 16}, False),
        (STRIX_HALO, 70_000, {"npu": 90}, False),
        (STRIX_HALO, 70_000, {"gpu": 100, "megahertz": 400}, False),
        (STRIX_HALO, 3000, {"cores": ()}, False),
        (STRIX_HALO, 3000, {}, True),
        (STRIX_POINT, 80_000, {"gpu": 100}, False),
        # The memory is too slow for a wrap more: at 51 GB/s, and as DDR5 at 90.
        (STRIX_POINT, 9000, {"gpu": 100, "megahertz": 400}, True),
        (STRIX_POINT, 40_000, {"gpu": 100, "megahertz": 2800}, True),
        (STRIX_POINT, 75_000, {"gpu": 100, "megahertz": 2800}, False),
        ("1002:1234", 70_000, {"gpu": 100, "megahertz": 400}, False),
    ],
)
def test_traffic_is_shown_only_where_it_cannot_have_wrapped(tree, pci_id, reads, state, shown):
    watch = Watch(strix(tree, pci_id, reads, **state))
    values = watch.step()
    for name, megabytes in (("read", reads), ("write", 500), ("bandwidth", reads + 500)):
        assert values.get(f"memory.{name}") == (megabytes * 1e6 if shown else None)
    if shown:
        assert watch.metrics["memory.read"].quality is Quality.ESTIMATED
    else:
        assert "65.5 GB/s" in watch.why("memory.read").summary
        assert "modprobe amd-uncore" in watch.why("memory.read").remedy


@pytest.mark.parametrize(("reads", "gpu"), [(200_000, 100), (3200, 2)])
def test_the_memory_controllers_go_ahead_of_the_table(tree, counters, reads, gpu):
    formats = {"event": "config:0-7", "rdwrmask": "config:8-9"}
    strix(tree, STRIX_HALO, reads, gpu=gpu).pmu("amd_umc_0", 10, formats=formats, cpumask=0)
    watch = Watch(tree, counters=counters.rate(10, 0x10A, reads * 1e6 / 64).rate(10, 0x20A, 1))
    assert watch.step()["memory.read"] == reads * 1e6
    assert watch.metrics["memory.read"].source == "memory controller (perf)"
    without_rights = Watch(tree).why("memory.read")
    assert "--sudo" in without_rights.remedy if gpu == 100 else without_rights is None


@pytest.mark.parametrize(("watts", "shown"), [(60, 60), (85, None)])
def test_an_apus_power_that_its_parts_belie_has_wrapped(tree, watts, shown):
    milliwatts = watts * 1000 & 0xFFFF
    parts = {44: 4000, 46: watts * 500} | {48 + 2 * core: watts * 40 for core in range(8)}
    device = radeon(
        tree, 3, 0, "1002:15bf", gpu_metrics=table(2, 1, 120, {40: milliwatts, **parts})
    )
    watch = Watch(tree.write(f"{device}/hwmon/hwmon0/power1_average", milliwatts * 1000))
    assert watch.step().get("gpu.0.power") == shown
    assert shown or "65.5 W" in watch.why("gpu.0.power").summary


def test_a_desktop_cpus_16_bits_of_power_are_never_shown(tree):
    radeon(tree, 3, 0, "1002:164e", gpu_metrics=table(2, 1, 120, {4: 4100, 40: 30_000}))
    watch = Watch(tree)
    values = watch.step()
    assert ("gpu.0.power" in values, values["gpu.0.temperature"]) == (False, 41)
    assert "power.package.0" in watch.why("gpu.0.power").explanation


@pytest.mark.parametrize(
    ("on_ms", "period_ms"), [(300, 1000), (40, 100), (40 / 3, 100 / 3), (5, 20)]
)
def test_busy_is_a_mean_of_glances_that_no_steady_beat_fools(tree, on_ms, period_ms):
    busy = f"{radeon(tree, 3, 0)}/gpu_busy_percent"
    watch, seen = Watch(tree), []

    def work(_):
        tree.write(busy, 100 * (watch.clock.time_ns / 1e6 % period_ms < on_ms))

    for _ in range(20):
        watch.wait(1, work)
        seen.append(watch.step(0)["gpu.0.busy"])
    assert seen == pytest.approx([100 * on_ms / period_ms] * 20, abs=26)
    assert sum(seen) / 20 == pytest.approx(100 * on_ms / period_ms, abs=2)
    assert watch.metrics["gpu.0.busy"].quality is Quality.ESTIMATED


def test_glances_let_an_idle_card_sleep_between_samples_and_that_time_counts(tree):
    device = radeon(tree, 3, 0)
    watch, pauses = Watch(tree), []
    watch.wait(12, pauses.append)
    assert "left to fall asleep" in watch.machine.gpus.cards[0].sleep.reason().summary
    assert len(pauses) < 80
    tree.write(f"{device}/power/runtime_status", "suspended").write(
        f"{device}/gpu_busy_percent", 100
    )
    watch.wait(68, pauses.append)
    assert len(pauses) < 150
    tree.write(f"{device}/power/runtime_status", "active")
    watch.wait(20, pauses.append)
    assert watch.step(0)["gpu.0.busy"] == pytest.approx(20, abs=1.5)
