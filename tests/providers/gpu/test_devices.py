"""GPUs that sleep, come and go."""

from itertools import groupby, islice

import pytest

from glmon.model.metrics import Reason
from glmon.providers.gpu import pci_ids
from glmon.providers.gpu.amd import Amd
from glmon.providers.pci import PciDevice
from glmon.providers.sysroot import File
from tests.support.gpus import DEVICES, client, radeon
from tests.support.machines import Watch


@pytest.fixture
def reads(monkeypatch):
    """The path of every file that is read."""
    paths, read = [], File.read
    monkeypatch.setattr(File, "read", lambda file: paths.append(file.path) or read(file))
    return paths


def touching(paths):
    """Those that the GPU's driver answers, and not the kernel's core."""
    core = ("/uevent", "/runtime_status", "/name", "/driver")
    of_gpu = ("/card0/", "/0000:03:00.0/", "/fdinfo/")
    return [p for p in paths if any(part in p for part in of_gpu) and not p.endswith(core)]


@pytest.mark.parametrize(("driver", "pci_id"), [("amdgpu", "1002:73bf"), ("xe", "8086:e20b")])
def test_a_sleeping_gpu_is_never_touched(tree, reads, driver, pci_id):
    device = radeon(tree, 3, 0)
    tree.pci("0000:03:00.0", pci_id, driver=driver)
    tree.write(f"{device}/tile0/gt0/freq0/act_freq", 400)
    tree.write(f"{device}/power/runtime_status", "suspended")
    client(tree, 7, 3, 1, {}, driver=driver, address="0000:03:00.0")
    watch = Watch(tree, processes=True)
    assert [key for key in watch.step() if key.startswith("gpu.")] == []
    assert touching(reads) == []
    for name in ("busy", "frequency", "power", "memory_used"):
        assert watch.why(f"gpu.0.{name}").reason is Reason.ASLEEP

    tree.write(f"{device}/power/runtime_status", "active")
    watch.step()
    assert watch.step()["gpu.0.power"] == 30
    assert touching(reads)

    tree.write(f"{device}/power/runtime_status", "suspended")
    reads.clear()
    watch.step()
    watch.step()
    assert touching(reads) == []
    assert watch.why("gpu.0.power").reason is Reason.ASLEEP


def unread_seconds(watch, seconds):
    return [second for second in range(seconds) if "gpu.0.busy" not in watch.step()]


def test_an_idle_second_gpu_gets_its_chance_to_suspend_ever_less_often(tree):
    device = radeon(tree, 3, 0)
    tree.write(f"{device}/power/autosuspend_delay_ms", 2000)
    unread = unread_seconds(Watch(tree), 100)
    assert unread == [*range(10, 15), *range(55, 60)]


def seconds_read_before_rests(watch, count):
    """How long the GPU is read for, before each of the next times that it is left alone."""
    is_read = ("gpu.0.busy" in watch.step(2) for _ in range(1000))
    runs = (2 * len(list(run)) for read, run in groupby(is_read) if read)
    return list(islice(runs, count))


def test_one_that_stays_awake_waits_four_times_as_long_each_time_up_to_ten_minutes(tree):
    radeon(tree, 3, 0)
    watch = Watch(tree, providers=[Amd])
    assert seconds_read_before_rests(watch, 5) == pytest.approx([10, 40, 160, 600, 600], abs=2)


@pytest.mark.parametrize(
    ("file", "meanwhile", "afterwards"),
    [("gpu_busy_percent", 50, 0), ("power/runtime_status", "suspended", "active")],
)
def test_work_or_a_suspend_ends_the_long_waits(tree, file, meanwhile, afterwards):
    path = f"{radeon(tree, 3, 0)}/{file}"
    watch = Watch(tree, providers=[Amd])
    assert seconds_read_before_rests(watch, 2) == pytest.approx([10, 40], abs=2)
    tree.write(path, meanwhile)
    unread_seconds(watch, 20)
    tree.write(path, afterwards)
    assert seconds_read_before_rests(watch, 2) == pytest.approx([10, 40], abs=2)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("device/gpu_busy_percent", 3),
        ("device/boot_vga", 1),
        ("device/power/control", "on"),
        ("device/power/runtime_suspended_time", 0),
        ("card0-DP-1/enabled", "enabled"),
    ],
)
def test_a_gpu_that_would_not_suspend_is_read_without_a_break(tree, path, content):
    radeon(tree, 3, 0)
    tree.write(f"sys/class/drm/card0/{path}", content)
    assert unread_seconds(Watch(tree), 15) == []


def test_numbers_follow_the_bus_and_outlast_unplugging(tree):
    radeon(tree, 0x0A, 0, gpu_busy_percent=10)
    radeon(tree, 0x05, 1, gpu_busy_percent=5)
    watch = Watch(tree)

    def busy():
        watch.notice_changes()
        return {key[4]: value for key, value in watch.step().items() if key.endswith(".busy")}

    assert busy() == {"0": 5, "1": 10}
    tree.remove("sys/class/drm/card1").remove(f"{DEVICES}/0000:05:00.0")
    assert busy() == {"1": 10}
    assert watch.why("gpu.0.busy").summary == "no longer there"
    radeon(tree, 0x01, 1, gpu_busy_percent=1)
    radeon(tree, 0x05, 2, gpu_busy_percent=5)
    assert busy() == {"0": 5, "1": 10, "2": 1}
    tree.remove("sys/class/drm/card2").remove(f"{DEVICES}/0000:05:00.0")
    radeon(tree, 0x05, 3, "1002:7550", gpu_busy_percent=6)
    assert busy() == {"1": 10, "2": 1, "3": 6}


def test_only_gpus_are_listed(tree):
    tree.pci("0000:02:00.0", "1a03:2000", driver="ast", card=0)
    tree.pci("0000:03:00.1", "1002:ab28", 0x040300, driver="snd_hda_intel")
    tree.write("sys/class/drm/card1/device/uevent", "DRIVER=vc4-drm")
    tree.write("sys/class/drm/card2/device/uevent", "DRIVER=panfrost")
    tree.folder("sys/class/drm/card2/device/devfreq/gpu", cur_freq=600_000_000)
    tree.write("sys/class/drm/card2/device/power/runtime_status", "suspended")
    tree.folder("sys/class/drm/card2-HDMI-A-1")
    watch = Watch(tree)
    assert [gpu.driver for gpu in watch.platform.gpus] == ["panfrost"]
    assert watch.step()["gpu.0.frequency"] == 600e6


def test_product_names_come_from_the_systems_lists(tmp_path, monkeypatch):
    (tmp_path / "pci").write_text(
        "1002  AMD\n\t67df  Ellesmere [Radeon RX 470/580]\n# remark\n\t73bf  Navi 21\n"
        "10de  NVIDIA\n\t1234  Not AMD's\n"
    )
    (tmp_path / "amd").write_text("67DF,\tE7,\tAMD Radeon RX 580 Series\n")
    monkeypatch.setattr(pci_ids, "_PCI_NAMES", (tmp_path / "absent", tmp_path / "pci"))
    monkeypatch.setattr(pci_ids, "_AMD_NAMES", tmp_path / "amd")
    names = [
        pci_ids.product_name(PciDevice("", pci_ids.AMD, device), revision)
        for device, revision in ((0x67DF, 0xE7), (0x67DF, 1), (0x73BF, None), (0x1234, 0))
    ]
    assert names == ["AMD Radeon RX 580 Series", "AMD Radeon RX 470/580", "AMD Navi 21", None]
