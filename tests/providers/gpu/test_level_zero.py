"""Intel's counters, through the real loader, from the fake driver in native/."""

import ctypes
import os
import re
import subprocess
import time
from contextlib import closing
from functools import partial
from itertools import pairwise
from statistics import median

import pytest

from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import MILLISECOND, SECOND, Clock
from glmon.model.metrics import Reason
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters.level_zero import api, obstacles
from glmon.providers.gpu.counters.providers import IntelCounters
from glmon.providers.gpu.intel import IntelSysfs
from glmon.providers.machine import Machine
from glmon.providers.sysroot import Sysroot
from tests.providers.gpu.conftest import LiveTree
from tests.support import level_zero
from tests.support.level_zero import ADDRESS, START_NS
from tests.support.tools import REPOSITORY
from tests.trace.conftest import INTEL_DRIVER, INTEL_WITHOUT_A_GPU

TENTH = SECOND // 10
#: The fake's reads, writes, both, execution units and busy while it works.
AT_WORK = (100e9, 25e9, 125e9, 40, 80)
IDS = [
    f"gpu.1.{n}" for n in ("memory_read", "memory_write", "memory_bandwidth", "eu_active", "busy")
]
I915_SWITCH = "proc/sys/dev/i915/perf_stream_paranoid"
NO_STREAM = {"FAKE_FAIL": "open_streamer"}
EVERY_CAPABILITY, PERFMON = (1 << 41) - 1, 1 << 38


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return level_zero.build(tmp_path_factory.mktemp("level-zero"))


@pytest.fixture
def host(tree):
    tree.write(I915_SWITCH, 0).write("dev/dri/renderD129", "")
    tree.write(f"sys/bus/pci/devices/{ADDRESS}/drm/renderD129/dev", "226:129")
    return with_capabilities(tree, 0, EVERY_CAPABILITY)


@pytest.fixture
def watch(built, host):
    return partial(level_zero.watch, built, host.path)


def with_capabilities(tree, effective, bounding):
    return tree.write("proc/self/status", f"CapEff:\t{effective:016x}\nCapBnd:\t{bounding:016x}")


def worked_ns(time_ns):
    return time_ns // (2 * TENTH) * TENTH + min(time_ns % (2 * TENTH), TENTH)


def assert_true(readings, at_work=AT_WORK):
    """Each is what the GPU did in just that time, so its times are right to 1 us as well."""
    assert readings
    for start_ns, end_ns, values in readings:
        share = (worked_ns(end_ns) - worked_ns(start_ns)) / (end_ns - start_ns)
        shares = [value / full for value, full in zip(values, at_work, strict=True)]
        assert shares == pytest.approx([share] * len(at_work), abs=1000 / (end_ns - start_ns))


def gaps_ms(readings):
    gaps = (later.start_ns - earlier.end_ns for earlier, later in pairwise(readings))
    return [round(gap / MILLISECOND) for gap in gaps if gap]


def seconds_covered(readings):
    return sum(end_ns - start_ns for start_ns, end_ns, _ in readings) / SECOND


def test_structures_and_constants_are_those_of_the_headers():
    facts = [f"{name} == {value}" for name, value in vars(api).items() if re.match("ZET?_", name)]
    kinds = {name: kind for name, kind in vars(api).items() if hasattr(kind, "_fields_")}
    del kinds["Tagged"]
    for name, kind in kinds.items():
        words = [word.lower() for word in re.findall("[A-Z][a-z]*", name)]
        c_type = "_".join(words) + "_t"
        facts.append(f"sizeof({c_type}) == {ctypes.sizeof(kind)}")
        for field, _ in (f for base in kind.__mro__ for f in vars(base).get("_fields_", ())):
            facts.append(f"offsetof({c_type}, {field}) == {getattr(kind, field).offset}")
            facts.append(f"sizeof((({c_type} *)0)->{field}) == {getattr(kind, field).size}")
        if issubclass(kind, api.Tagged):
            tag = "_".join([words[0], "structure_type", *words[1:]]).upper()
            facts.append(f"{tag}{'_1_2' * (kind is api.ZeDeviceProperties)} == {kind().stype}")
    for c_type in ("ze_pci_address_ext_t", "zes_pci_address_t"):
        parts = enumerate(("domain", "bus", "device", "function"))
        facts += [f"offsetof({c_type}, {part}) == {4 * place}" for place, part in parts]
    assert len(facts) > 140
    source = "".join(f"#include <level_zero/{part}_api.h>\n" for part in ("ze", "zes", "zet"))
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)


@pytest.mark.parametrize(
    "generation",
    [
        pytest.param({}, id="Tiger Lake"),
        pytest.param({"FAKE_ACTIVE": "XveActive", "FAKE_STAMP_HERTZ": 38_400_000}, id="Alchemist"),
        pytest.param(
            {"FAKE_READ": "GPU_MEMORY_BYTE_READ", "FAKE_WRITE": "GPU_MEMORY_BYTE_WRITE"}
            | {"FAKE_ACTIVE": "XVE_ACTIVE", "FAKE_BUSY": "GPU_BUSY"}
            | {"FAKE_STAMP_BITS": 56, "FAKE_EPOCH_NS": 90 * 86400 * SECOND},
            id="Battlemage, up for 90 days",
        ),
        pytest.param({"ZE_ENABLE_LOADER_INTERCEPT": 1}, id="beside another driver"),
        pytest.param({"ZE_AFFINITY_MASK": 7}, id="hidden from the user's programs"),
    ],
)
def test_readings_are_true_and_follow_one_another(watch, generation):
    seen = watch([1000, 1000], environment=generation)
    assert (seen.obstacle, list(seen.metrics), seen.held) == (None, IDS, 0)
    assert_true(seen.readings)
    assert gaps_ms(seen.readings) == []
    assert seconds_covered(seen.readings) == pytest.approx(2, abs=0.005)
    assert all(end - start < 1.5 * MILLISECOND for start, end, v in seen.readings if any(v))
    assert sum(not any(values) for _, _, values in seen.readings) == 10


def test_it_runs_on_a_bare_python_39(watch):
    python = subprocess.check_output([REPOSITORY / "scripts/find-python39"], text=True).strip()
    assert_true(watch([300], python=python).readings)


@pytest.mark.parametrize("bits", [32, 36])
def test_times_stay_true_as_the_gpus_clocks_wrap(watch, bits):
    wrap_ns = (1 << bits) * SECOND // 19_200_000
    epoch_ns = 10 * wrap_ns - START_NS - 420 * MILLISECOND
    readings = watch([1000], environment={"FAKE_EPOCH_NS": epoch_ns}).readings
    assert_true(readings)
    assert seconds_covered(readings) == pytest.approx(1, abs=0.005)


def test_reports_at_each_switch_of_context_are_joined(watch):
    readings = watch([500], environment={"FAKE_PERIOD_NS": 20_000}).readings
    assert_true(readings)
    assert seconds_covered(readings) == pytest.approx(0.5, abs=0.001)
    assert min(end - start for start, end, _ in readings[:-1]) >= 0.6 * MILLISECOND


@pytest.mark.parametrize(
    ("pause_ms", "capacity"), [(2000, 1024), (30_000, 32768)], ids=["overflow", "a whole cycle"]
)
def test_what_was_lost_is_a_gap(watch, pause_ms, capacity):
    seen = watch([500, -pause_ms, 500], environment={"FAKE_CAPACITY": capacity})
    assert_true(seen.readings)
    assert (seen.obstacle, gaps_ms(seen.readings)) == (None, [pytest.approx(pause_ms, abs=3)])


def test_a_new_stream_takes_nothing_from_the_last(watch):
    readings = watch([50, "reopen", 50]).readings
    assert gaps_ms(readings) == [1]


def test_notes_say_what_is_counted_and_at_what_price(watch):
    card, integrated = (watch(gpu={"integrated": flag}).metrics for flag in (False, True))
    for metric in (*card.values(), *integrated.values()):
        assert "keeps the GPU awake" in metric.note
        assert "not checked on hardware" in metric.note
    assert ["shares with the CPU" in m[IDS[0]].note for m in (card, integrated)] == [False, True]


def test_busy_is_left_to_others_where_the_group_lacks_it(watch):
    seen = watch([300], environment={"FAKE_BUSY": "XVE_STALL"})
    assert list(seen.metrics) == IDS[:4]
    assert_true(seen.readings, AT_WORK[:4])


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ({"FAKE_FAIL": "read_data", "FAKE_CODE": 0x70000001}, "ReadData gave 0x70000001"),
        ({"FAKE_SKEW_NS": 3 * SECOND}, "times do not fit"),
    ],
)
def test_a_stream_that_goes_wrong_says_so_and_gives_nothing_false(watch, fault, evidence):
    seen = watch([500, fault, 6000])
    assert (seen.obstacle.reason, seen.held) == (Reason.FAILED, 0)
    assert evidence in seen.obstacle.evidence[0]
    assert seconds_covered(seen.readings) == pytest.approx(0.5, abs=0.005)


def test_a_silent_stream_is_not_taken_for_an_idle_gpu(watch):
    seen = watch([6000], environment={"FAKE_PERIOD_NS": 3600 * SECOND})
    assert (seen.readings, seen.obstacle.evidence) == ([], ("it sends no reports",))


@pytest.mark.parametrize("newer", [False, True], ids=["started by zeInit", "by zesInit"])
def test_sysman_gives_a_cards_traffic_where_the_streamer_cannot(watch, built, newer):
    scene = {"loader": str(built / "newer-loader.so")} if newer else {}
    environment = {"FAKE_LACKS": 1, "FAKE_MODULES": 1, "ZES_ENABLE_SYSMAN": int(newer)}
    seen = watch([1040, 10, 950], environment=environment, libraries=["libigdmd.so.1"], **scene)
    assert [metric.id for metric in seen.metrics.values() if not metric.unavailable] == IDS[:3]
    assert seen.metrics[IDS[3]].unavailable.summary == "needs Intel's Metrics Library"
    assert "not checked on hardware" in seen.metrics[IDS[0]].note
    assert_true(seen.readings, AT_WORK[:3])
    assert (seconds_covered(seen.readings), len(seen.readings)) == (2, 21)


def test_a_card_of_two_tiles_gives_the_traffic_of_both(watch):
    seen = watch([1000], environment={"FAKE_TILES": 2, "FAKE_MODULES": 2})
    assert_true(seen.readings, [2 * rate for rate in AT_WORK[:3]])
    assert "several tiles" in seen.metrics[IDS[3]].unavailable.summary


def test_a_total_that_wraps_or_may_have_leaves_a_gap(watch):
    wrap = 100 * worked_ns(START_NS + 450 * MILLISECOND)
    environment = NO_STREAM | {"FAKE_MODULES": 1, "FAKE_WRAP": wrap}
    readings = watch([1000, -3000, 200], environment=environment).readings
    assert_true(readings, AT_WORK[:3])
    assert gaps_ms(readings) == [100, 3000]


def test_sysman_for_root_alone_asks_for_sudo(watch):
    denied = {"FAKE_FAIL": "read_totals", "FAKE_CODE": 0x70010000}
    assert watch(environment=denied | {"FAKE_TILES": 2, "FAKE_MODULES": 2}).obstacle.needs_sudo


def test_an_integrated_gpu_does_not_take_sysmans_memory_for_its_own(watch):
    seen = watch(environment=NO_STREAM | {"FAKE_MODULES": 1}, gpu={"integrated": True})
    assert (seen.metrics, seen.obstacle.reason) == ({}, Reason.FAILED)


@pytest.mark.parametrize(
    ("scene", "reason", "words"),
    [
        ({"loader": "libze_absent.so.1"}, Reason.DEPENDENCY, "libze1"),
        (
            {"environment": {"ZE_ENABLE_ALT_DRIVERS": "absent"}},
            Reason.DEPENDENCY,
            "compute-runtime",
        ),
        (
            {"gpu": {"bus_address": "0000:00:02.0", "generation": "Kaby Lake"}},
            Reason.DEPENDENCY,
            "24.35, the last for Kaby Lake",
        ),
        (
            {"libraries": [], "environment": {"FAKE_LACKS": 1}},
            Reason.DEPENDENCY,
            "needs Intel's Metrics Discovery and Metrics Library",
        ),
        ({"environment": {"FAKE_LACKS": 1}}, Reason.DEPENDENCY, "cannot use its libraries"),
        (
            {"environment": {"FAKE_GROUPS": 0}, "gpu": {"generation": "Ice Lake"}},
            Reason.DEPENDENCY,
            "1.14.180, the last for Ice Lake",
        ),
        ({"environment": {"FAKE_FAIL": "get_groups"}}, Reason.DEPENDENCY, "as new as the GPU"),
        ({"environment": {"FAKE_GROUPS": 2}}, Reason.UNSUPPORTED, "no group ComputeBasic"),
        ({"environment": {"FAKE_UNIT": "GB/s"}}, Reason.UNSUPPORTED, "GtiReadThroughput in bytes"),
        ({"environment": NO_STREAM}, Reason.FAILED, "another profiler"),
        ({"environment": NO_STREAM, "gpu": {"driver": "xe"}}, Reason.DRIVER, "newer kernel"),
    ],
)
def test_each_obstacle_has_its_reason(watch, scene, reason, words):
    seen = watch(**scene)
    assert (seen.obstacle.reason, seen.obstacle.needs_sudo, seen.held) == (reason, False, 0)
    assert words in repr(seen.obstacle)


@pytest.mark.parametrize(
    ("driver", "switch"), [("i915", "perf_stream_paranoid"), ("xe", "observation_paranoid")]
)
def test_a_paranoid_kernel_is_told_from_another_profiler(watch, host, driver, switch):
    def obstacle(effective, bounding):
        with_capabilities(host, effective, bounding).write(f"proc/sys/dev/{driver}/{switch}", 1)
        return watch(environment=NO_STREAM, gpu={"driver": driver}).obstacle

    user, container = obstacle(0, EVERY_CAPABILITY), obstacle(0xFF, 0xFF)
    assert (user.needs_sudo, container.needs_sudo) == (True, False)
    assert f"sysctl dev.{driver}.{switch}=0" in user.remedy
    assert "--cap-add PERFMON" in container.remedy
    assert "another profiler" in obstacle(PERFMON, PERFMON).summary


def test_a_device_that_is_closed_or_absent_is_not_blamed_on_the_driver(host, monkeypatch):
    gpu = Gpu(1, "Arc", "i915", ADDRESS)
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith("dev/dri/renderD129"))
    closed = obstacles.not_listed(Sysroot(str(host.path)), gpu, None)
    assert (closed.needs_sudo, "group that owns /dev/dri/renderD129" in closed.remedy) == (
        True,
        True,
    )
    (host.path / "dev/dri/renderD129").unlink()
    absent = obstacles.not_listed(Sysroot(str(host.path)), gpu, None)
    assert absent.remedy == "Pass it in: docker run --device /dev/dri/renderD129"


@pytest.mark.parametrize(
    ("settings", "libraries", "summary", "evidence"),
    [
        ({}, [], "no Level Zero driver here serves this GPU", "zeInit gave 0x78000001"),
        # Its make-believe GPU is on no bus. The point is that it starts without those libraries.
        (INTEL_WITHOUT_A_GPU, [], "no Level Zero driver here serves this GPU", "lists no device"),
        (INTEL_WITHOUT_A_GPU, level_zero.METRICS_LIBRARIES, "cannot use its libraries", "zeInit"),
    ],
    ids=["no GPU", "no libraries for metrics", "useless libraries"],
)
def test_intels_own_driver(watch, settings, libraries, summary, evidence):
    driver = next(INTEL_DRIVER.glob("usr/lib/*/libze_intel_gpu.so.1"), None)
    assert driver, "Intel's GPU driver is missing; scripts/test installs what the tests need"
    environment = {"ZE_ENABLE_ALT_DRIVERS": driver, "LD_LIBRARY_PATH": driver.parent}
    obstacle = watch(environment=environment | settings, libraries=libraries).obstacle
    assert summary in obstacle.summary
    assert evidence in obstacle.evidence[0]


@pytest.mark.parametrize("has_busy", [True, False])
def test_from_the_driver_to_a_sample(built, tree, monkeypatch, has_busy):
    """Through the real helper, on a GPU whose idle time stands still as it does under a stream."""
    tree.pci(ADDRESS, "8086:56a0", driver="i915", card=0)
    tree.folder("sys/class/drm/card0", gt_act_freq_mhz=650, **{"power/rc6_residency_ms": 9})
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", str(built / "driver.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built))
    monkeypatch.setenv("FAKE_BUSY", "GpuBusy" if has_busy else "XVE_STALL")
    settings, clock = Settings(SECOND, counters=True), Clock()
    machine = Machine(LiveTree(str(tree)), clock)
    providers = [IntelCounters, IntelSysfs]
    busy, fine = [], []
    with closing(Sampler(settings, clock, machine=machine, providers=providers)) as sampler:
        deadline_s = time.monotonic() + 60
        while len(fine) < 300 and time.monotonic() < deadline_s:
            time.sleep(0.3)
            batch = sampler.sample(settings)
            busy.append(batch.sample.values.get("gpu.0.busy"))
            bursts = (burst for burst in batch.bursts if burst.metric == "gpu.0.memory_read")
            fine += [value for burst in bursts for value in burst.values if value]
    assert median(fine) == pytest.approx(AT_WORK[0], rel=0.01)
    given = [percent for percent in busy if percent is not None]
    assert bool(given) == has_busy
    assert all(percent < 81 for percent in given)
