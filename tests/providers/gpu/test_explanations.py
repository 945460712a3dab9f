import json

import pytest

from glmon.model.metrics import Reason
from tests.support.gpus import INTEGRATED, client, old_intel_laptop, radeon
from tests.support.machines import Watch
from tests.support.tools import glmon

TRAFFIC = ("gpu.0.memory_read", "gpu.0.memory_write")
INTERNALS = (*TRAFFIC, "gpu.0.eu_active")


def doctor(tree):
    """The JSON's metrics by id, and the text on one line."""
    as_json, as_text = (glmon("doctor", *form, "--sysroot", tree) for form in (["--json"], []))
    assert (as_json.returncode, as_text.returncode) == (0, 0)
    metrics = {metric["id"]: metric for metric in json.loads(as_json.stdout)["metrics"]}
    return metrics, " ".join(as_text.stdout.split())


def test_ivy_bridge_names_the_bios_option_at_once_and_needs_no_window(tree):
    """Someone added a dummy window to get GPU metrics, then took six days to find the option."""
    metrics, text = doctor(old_intel_laptop(tree, 0x3A, "8086:0166", "8086:0154"))
    assert all(metrics[f"gpu.0.{name}"]["available"] for name in ("busy", "frequency", "power"))
    assert {(metrics[key]["reason"], metrics[key]["remedy"]) for key in TRAFFIC} == {
        ("firmware", None)
    }
    for words in (
        "Intel Graphics Performance Analyzers",
        "Advanced, System Agent (SA) Configuration, Graphics Configuration",
        "some boards lack",
        "state cannot be read",
        "only from Haswell",
        "Windows",
        "memory.gpu_share",
    ):
        assert words in text
        assert words in metrics["gpu.0.memory_read"]["explanation"]


def test_sandy_bridge_shows_what_it_has_and_says_what_ivy_bridge_added(tree):
    """Someone saw only GPU power, and took five posts to learn that the generation was why."""
    metrics, text = doctor(old_intel_laptop(tree, 0x2A, "8086:0116", "8086:0104"))
    assert metrics["gpu.0.frequency"]["value"] == 650e6
    assert metrics["gpu.0.busy"]["quality"] == "estimated"
    assert metrics["gpu.0.power"]["available"]
    assert {(metrics[key]["reason"], metrics[key]["remedy"]) for key in TRAFFIC} == {
        ("hardware", None)
    }
    assert "Ivy Bridge added those counters" in text
    assert "8086:0116, Sandy Bridge" in text
    assert "Performance Analyzers" not in text


@pytest.mark.parametrize("on_the_bus", [True, False])
@pytest.mark.parametrize(
    ("model", "gpu_id", "traffic"),
    [(0x2A, "8086:0116", Reason.HARDWARE), (0x3A, "8086:0166", Reason.FIRMWARE)],
)
def test_old_execution_units_have_a_counter_that_the_driver_withholds(
    tree, model, gpu_id, traffic, on_the_bus
):
    watch = Watch(
        old_intel_laptop(tree, model, gpu_id, "8086:0104") if on_the_bus else tree.cpu(model)
    )
    units = watch.why("gpu.0.eu_active")
    assert (units.reason, units.remedy) == (Reason.DRIVER, None)
    assert f"{watch.platform.generation} graphics have a counter" in units.explanation
    for why in map(watch.why, TRAFFIC):
        assert why.reason is traffic
        assert "execution" not in why.explanation


def test_a_virtual_machine_comes_ahead_of_the_generation(tree):
    old_intel_laptop(tree, 0x3A, "8086:0166", "8086:0154").cpu(flags="hypervisor")
    watch = Watch(tree)
    assert {watch.why(key).reason for key in INTERNALS} == {Reason.VIRTUAL}
    assert watch.step()["gpu.0.frequency"] == 650e6


def test_an_integrated_gpu_missing_from_the_bus(tree):
    tree.cpu(0x3C).pci("0000:00:00.0", "8086:0c00", 0x060000)
    why = Watch(tree).why("gpu.0.busy")
    assert why.reason is Reason.FIRMWARE
    assert "likely" in why.summary


@pytest.mark.parametrize(("model", "name"), [(0x97, "Core i5-12400F"), (0x3F, "Core i7-5820K")])
def test_a_cpu_sold_without_graphics_is_not_blamed_on_the_bios(tree, model, name):
    tree.cpu(model).pci("0000:00:00.0", "8086:4650", 0x060000)
    cpuinfo = (tree.path / "proc/cpuinfo").read_text()
    tree.write("proc/cpuinfo", cpuinfo.replace("Synthetic CPU", name))
    assert Watch(tree).why("gpu.0.busy").reason is Reason.UNSUPPORTED
    radeon(tree, 1, 0)
    assert "igpu.busy" not in Watch(tree).metrics


@pytest.mark.parametrize(
    ("pci_id", "options", "remedy"),
    [
        ("8086:e20b", "quiet", "modprobe xe"),
        ("8086:56a5", "quiet", "modprobe i915"),
        ("1002:73bf", "quiet", "modprobe amdgpu"),
        ("1002:73bf", "quiet nomodeset", "Take nomodeset off"),
        ("10de:2335", "nomodeset", "NVIDIA's driver"),
    ],
)
def test_a_gpu_with_no_driver(tree, pci_id, options, remedy):
    watch = Watch(tree.pci("0000:03:00.0", pci_id).write("proc/cmdline", options))
    reasons = {watch.why(key) for key in watch.metrics if key.startswith("gpu.0.")}
    assert {why.reason for why in reasons} == {Reason.DRIVER}
    assert all(remedy in why.remedy for why in reasons)


def test_a_gpu_given_to_a_guest(tree):
    watch = Watch(tree.pci("0000:03:00.0", "10de:2335", driver="vfio-pci"))
    assert watch.why("gpu.0.busy").reason is Reason.VIRTUAL


def test_counters_that_exist_are_not_called_absent(tree):
    tree.pci(INTEGRATED, "8086:1616", driver="i915", card=0)
    client(tree, 1, 3, 1, {})
    watch = Watch(tree)
    assert {(watch.why(key).reason, watch.why(key).remedy) for key in INTERNALS} == {
        (Reason.UNSUPPORTED, None)
    }
    assert watch.why("gpu.0.memory_used").reason is Reason.DRIVER
