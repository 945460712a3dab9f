import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.metrics import Reason
from glmon.providers.gpu.amd_table import parse_table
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
        table(2, 0, 120, {40: 4000, 44: 15000}),
        table(2, 4, 168, {28: 4000, 40: 15000}),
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
