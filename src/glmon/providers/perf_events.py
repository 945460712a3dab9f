"""Which perf events glmon counts for the whole system.

Providers and the privileged opener share this list, so that `--sudo` opens just what is read. The
opener runs this module's source as root, so it imports `perf_abi` alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from glmon.providers.perf_abi import TYPE_HARDWARE, Event, Pmu

CYCLES, INSTRUCTIONS, CACHE_MISSES = 0, 1, 3
CLOCK_EVENTS = ("tsc", "aperf", "mperf")
#: The `power` PMU's events, and the names that powercap gives to the same domains.
ENERGY_EVENTS = {
    "energy-pkg": "package",
    "energy-cores": "core",
    "energy-gpu": "uncore",
    "energy-ram": "dram",
    "energy-psys": "psys",
}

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


class Traffic(NamedTuple):
    """One memory controller's count of one kind of traffic."""

    #: "read", "write", "both", or "gpu" for the integrated GPU's part of both.
    kind: str
    pmu: Pmu
    event: Event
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


def core_event(pmu: Pmu, number: int, name_pmu: bool = False) -> Event:
    """A generic event such as `CYCLES`. Hybrid Intel CPUs must always be told whose it is."""
    named = name_pmu or pmu.name.startswith("cpu_")
    return Event(TYPE_HARDWARE, number | ((pmu.type or 0) << 32 if named else 0))


def memory_traffic(pmus: Sequence[Pmu]) -> list[Traffic]:
    """Reads and writes, from Intel's memory controllers or AMD's."""
    for pattern, kinds in _INTEL_FAMILIES:
        found = [
            Traffic(kind, pmu, event, _bytes_per_count(pmu, name))
            for pmu in pmus
            if fnmatchcase(pmu.name, pattern)
            for name, kind in kinds.items()
            if (event := pmu.event(name))
        ]
        if found:
            return found
    return [
        Traffic(kind, pmu, event)
        for pmu in pmus
        if pmu.name.startswith("amd_umc")
        for kind, mask in _UMC_MASKS.items()
        if (event := pmu.encode({"event": _UMC_COMMANDS, "rdwrmask": mask}))
    ]


def fabric_traffic(pmus: Sequence[Pmu]) -> list[Traffic]:
    """Each channel's reads and writes together. The codes are known to hold for Zen 2 only."""
    return [
        Traffic("both", pmu, event)
        for pmu in pmus
        if pmu.name == "amd_df"
        for code in _FABRIC_CHANNELS
        if (event := pmu.encode({"event": code, "umask": _FABRIC_MASK}))
    ]


def _bytes_per_count(pmu: Pmu, name: str) -> float:
    return pmu.scale(name) * 2**20 if pmu.unit(name) == "MiB" else _LINE_BYTES
