"""Which perf events glmon counts for the whole system.

Providers and the privileged opener share this list, so that `--sudo` opens just what is read. The
opener runs this module's source as root, so it imports `perf_abi` alone.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from glmon.providers.perf_abi import TYPE_HARDWARE, PerfEvent, Pmu, ReadText

CYCLES, INSTRUCTIONS, CACHE_MISSES = 0, 1, 3
#: The `power` PMU's events, and the names that powercap gives to the same domains.
ENERGY_EVENTS = {
    "energy-pkg": "package",
    "energy-cores": "core",
    "energy-gpu": "uncore",
    "energy-ram": "dram",
    "energy-psys": "psys",
}
#: Intel's names for a GPU's engines, in the order of xe's classes, and glmon's.
ENGINES = {
    "rcs": "render",
    "bcs": "copy",
    "vcs": "video",
    "vecs": "video_enhance",
    "ccs": "compute",
}

_MOST_INSTANCES = 16
_LINE_BYTES = 64
# Some parts list two of these families for the same traffic, so only the first found is used.
_INTEL_FAMILIES = (
    ("uncore_imc", {"data_reads": "read", "data_writes": "write", "gt_requests": "gpu"}),
    ("uncore_imc_free_running*", {"data_read": "read", "data_write": "write"}),
    ("uncore_imc*", {"cas_count_read": "read", "cas_count_write": "write"}),
    (
        "uncore_imc*",
        {f"cas_count_{way}_sch{half}": way for way in ("read", "write") for half in (0, 1)},
    ),
    ("uncore_imc_free_running*", {"read": "read", "write": "write"}),
)
_UMC_COMMANDS = 0x0A
_UMC_MASKS = {"read": 1, "write": 2}
_FABRIC_CHANNELS = range(0x07, 0x200, 0x40)
_FABRIC_MASK = 0x38
# Zen to Zen 3, by family. Later ones give those codes other meanings.
_FABRIC_MODELS = {0x17: range(0x100), 0x19: (*range(0x10), *range(0x20, 0x60))}

# The request and coherency trackers, whose sum is perf's own measure of DRAM traffic.
_TRACKERS = (("both", 0x81, 0x01), ("both", 0x84, 0x01))
_WITH_WRITES = (*_TRACKERS, ("write", 0x81, 0x20))
# Models of family 6: Sandy Bridge to Comet Lake, Ice Lake to Raptor Lake, and Meteor Lake.
_ARBITERS = (
    (
        (0x2A, 0x3A, 0x3C, 0x45, 0x46, 0x3D, 0x47, 0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6),
        "uncore_arb",
        _WITH_WRITES,
    ),
    ((0x7D, 0x7E, 0x8C, 0x8D, 0xA7, 0x97, 0x9A, 0xB7, 0xBA, 0xBF), "uncore_arb", _TRACKERS),
    ((0xAA, 0xAC), "uncore_hac_arb", _TRACKERS),
)


class TrafficProxy(NamedTuple):
    """A PMU on the way to memory, whose counts come close to the memory controller's."""

    pmu: str
    #: Each one's kind of traffic, code and mask.
    events: Sequence[tuple[str, int, int]]


class TrafficEvent(NamedTuple):
    """One memory controller's count of one kind of traffic."""

    #: "read", "write", "both", or "gpu" for the integrated GPU's part of both.
    kind: str
    pmu: Pmu
    event: PerfEvent
    bytes_per_count: float = _LINE_BYTES


def core_pmus(pmus: Sequence[Pmu]) -> list[Pmu]:
    """The CPU's own: one, or one for each kind of core."""
    patterns = (
        "cpu",
        "cpu_core",
        "cpu_atom",
        "cpu_lowpower",
        "cpum_cf",
        "armv[789]*",
        "apple_*_pmu",
    )
    return [pmu for pmu in pmus if any(fnmatchcase(pmu.name, pattern) for pattern in patterns)]


def core_event(pmu: Pmu, number: int, name_pmu: bool = False) -> PerfEvent:
    """A generic event such as `CYCLES`. Hybrid Intel CPUs must always be told whose it is."""
    named = name_pmu or pmu.name.startswith("cpu_")
    config = number | ((pmu.type or 0) << 32 if named else 0)
    # Apple's cannot count inside a guest, and opens nothing that would.
    return PerfEvent(TYPE_HARDWARE, config, exclude_guest=pmu.name.startswith("apple_"))


def clock_events(pmu: Pmu) -> tuple[PerfEvent, PerfEvent, PerfEvent] | None:
    """The `msr` PMU's TSC, APERF and MPERF. Each is of no use without the others."""
    tsc, aperf, mperf = map(pmu.event, ("tsc", "aperf", "mperf"))
    return (tsc, aperf, mperf) if tsc and aperf and mperf else None


def energy_cpus(pmu: Pmu, domain: str) -> list[int]:
    """Its CPUs are one for each package or die, and all of them read the one platform."""
    return pmu.cpus()[: 1 if domain == "psys" else None]


def engine_events(pmu: Pmu) -> list[tuple[str, PerfEvent]]:
    """The busy time of each of an i915 GPU's engines, with its kind.

    The PMU's other events, while open, make the driver look at the GPU 200 times a second.
    """
    return [
        (kind, event)
        for name, kind in ENGINES.items()
        for instance in range(_MOST_INSTANCES)
        if (event := pmu.event(f"{name}{instance}-busy"))
    ]


def memory_traffic(pmus: Sequence[Pmu]) -> list[TrafficEvent]:
    """Reads and writes, from Intel's memory controllers or AMD's."""
    for pattern, kinds in _INTEL_FAMILIES:
        found = [
            TrafficEvent(kind, pmu, event, _bytes_per_count(pmu, name))
            for pmu in pmus
            if fnmatchcase(pmu.name, pattern)
            for name, kind in kinds.items()
            if (event := pmu.event(name))
        ]
        if found:
            return found
    return [
        TrafficEvent(kind, pmu, event)
        for pmu in pmus
        if pmu.name.startswith("amd_umc")
        for kind, mask in _UMC_MASKS.items()
        if (event := pmu.encode({"event": _UMC_COMMANDS, "rdwrmask": mask}))
    ]


def cpu_model(cpuinfo: str) -> tuple[str, int | None, int | None]:
    """The vendor, family and model in the text of /proc/cpuinfo."""
    fields = (("vendor_id", r"\S.*?"), ("cpu family", r"\d{1,9}"), ("model", r"\d{1,9}"))
    vendor, *numbers = (re.search(rf"(?m)^{k}[ \t]*:[ \t]*({v})\s*$", cpuinfo) for k, v in fields)
    family, model = (int(number[1]) if number else None for number in numbers)
    return vendor[1] if vendor else "", family, model


def traffic_proxy(vendor: str, family: int | None, model: int | None) -> TrafficProxy | None:
    """The one that this CPU has, whether or not its driver is loaded."""
    if vendor == "AuthenticAMD" and model in _FABRIC_MODELS.get(family or 0, ()):
        return TrafficProxy("amd_df", [("both", code, _FABRIC_MASK) for code in _FABRIC_CHANNELS])
    for models, name, events in _ARBITERS:
        if vendor == "GenuineIntel" and family == 6 and model in models:
            return TrafficProxy(name, events)
    return None


def proxy_traffic(pmus: Sequence[Pmu], proxy: TrafficProxy | None) -> list[TrafficEvent]:
    """For where `memory_traffic` finds none. The "write" is a part of the "both"."""
    return [
        TrafficEvent(kind, pmu, event)
        for pmu in pmus
        if proxy and pmu.name.startswith(proxy.pmu)
        for kind, code, mask in proxy.events
        if (event := pmu.encode({"event": code, "umask": mask}))
    ]


def wanted_counters(
    pmus: Sequence[Pmu], read_text: ReadText, disabled: Collection[str] = ()
) -> Iterator[tuple[PerfEvent, int]]:
    """Each event and CPU that is read by a provider whose name is not in `disabled`.

    Not xe's: an open event would keep its GPU from ever sleeping.
    """
    for provider, event, cpus in _by_provider(pmus, read_text):
        if provider not in disabled:
            yield from ((event, cpu) for cpu in cpus)


def _by_provider(
    pmus: Sequence[Pmu], read_text: ReadText
) -> Iterator[tuple[str, PerfEvent, list[int]]]:
    for pmu in core_pmus(pmus):
        for number in (CYCLES, INSTRUCTIONS, CACHE_MISSES):
            yield "cpu-counters", core_event(pmu, number), pmu.cpus()
    proxy = traffic_proxy(*cpu_model(read_text("proc/cpuinfo") or ""))
    for traffic in memory_traffic(pmus) or proxy_traffic(pmus, proxy):
        yield "memory-controller", traffic.event, traffic.pmu.cpus()
    for pmu in pmus:
        if pmu.name == "msr" and (clocks := clock_events(pmu)):
            yield "aperf", clocks[0], pmu.cpus()[:1]
            yield from (("aperf", event, pmu.cpus()) for event in clocks[1:])
        elif pmu.name == "power":
            for name, domain in ENERGY_EVENTS.items():
                if event := pmu.event(name):
                    yield "rapl-pmu", event, energy_cpus(pmu, domain)
        elif pmu.name.startswith("i915"):
            yield from (("intel-gpu-pmu", event, pmu.cpus()[:1]) for _, event in engine_events(pmu))


def _bytes_per_count(pmu: Pmu, name: str) -> float:
    return pmu.scale(name) * 2**20 if pmu.unit(name) == "MiB" else _LINE_BYTES
