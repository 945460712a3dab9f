"""Which CPU this is, and which of the kernel's CPUs the lines of /proc are about.

The generation is used in explanations; what works is found by trying it.

Under lxcfs, /proc/stat and /proc/cpuinfo list only a container's CPUs, often counted anew from 0,
while /sys and perf keep the kernel's numbers. Every metric goes by the kernel's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from glmon.model.frozen import frozen
from glmon.providers.cgroups import Cgroup
from glmon.providers.perf_abi import parse_cpu_list
from glmon.providers.perf_events import cpu_model
from glmon.providers.sysroot import Sysroot

CPUS = "sys/devices/system/cpu"

# Models of family 6: (clients, servers).
_INTEL = {
    "Core 2": ((0x0F, 0x16, 0x17), (0x1D,)),
    "Nehalem": ((0x1E, 0x1F), (0x1A, 0x2E)),
    "Westmere": ((0x25,), (0x2C, 0x2F)),
    "Sandy Bridge": ((0x2A,), (0x2D,)),
    "Ivy Bridge": ((0x3A,), (0x3E,)),
    "Haswell": ((0x3C, 0x45, 0x46), (0x3F,)),
    "Broadwell": ((0x3D, 0x47), (0x4F, 0x56)),
    "Skylake": ((0x4E, 0x5E), (0x55,)),
    "Kaby Lake": ((0x8E, 0x9E), ()),
    "Comet Lake": ((0xA5, 0xA6), ()),
    "Cannon Lake": ((0x66,), ()),
    "Ice Lake": ((0x7D, 0x7E), (0x6A, 0x6C)),
    "Tiger Lake": ((0x8C, 0x8D), ()),
    "Rocket Lake": ((0xA7,), ()),
    "Alder Lake": ((0x97, 0x9A, 0xBE), ()),
    "Raptor Lake": ((0xB7, 0xBA, 0xBF), ()),
    "Bartlett Lake": ((0xD7,), ()),
    "Meteor Lake": ((0xAA, 0xAC), ()),
    "Arrow Lake": ((0xB5, 0xC5, 0xC6), ()),
    "Lunar Lake": ((0xBD,), ()),
    "Panther Lake": ((0xCC,), ()),
    "Sapphire Rapids": ((), (0x8F,)),
    "Emerald Rapids": ((), (0xCF,)),
    "Granite Rapids": ((), (0xAD, 0xAE)),
    "Sierra Forest": ((), (0xAF,)),
    "Clearwater Forest": ((), (0xDD,)),
    "Silvermont": ((0x37,), (0x4D,)),
    "Airmont": ((0x4C,), ()),
    "Goldmont": ((0x5C, 0x7A), (0x5F,)),
    "Tremont": ((0x96, 0x9C), (0x86,)),
}
# Later generations that kept a model number: (first stepping, name), latest first.
_INTEL_STEPPINGS = {
    0x55: ((10, "Cooper Lake"), (5, "Cascade Lake")),
    0x8E: ((11, "Whiskey or Comet Lake"),),
    0x9E: ((10, "Coffee Lake"),),
}
_FIRST_ZEN_FAMILY = 0x17
# Family, first and last model.
_AMD = (
    (0x17, 0x00, 0x2F, "Zen"),
    (0x17, 0x50, 0x5F, "Zen"),
    (0x17, 0x30, 0xAF, "Zen 2"),
    (0x19, 0x00, 0x0F, "Zen 3"),
    (0x19, 0x20, 0x5F, "Zen 3"),
    (0x19, 0x10, 0xAF, "Zen 4"),
    (0x1A, 0x00, 0x2F, "Zen 5"),
    (0x1A, 0x40, 0x4F, "Zen 5"),
    (0x1A, 0x60, 0x7F, "Zen 5"),
)

_CPU = re.compile(r"cpu\d{1,9}")
_STAT_LINE = re.compile(r"(?m)^cpu(\d{1,9}) ")


@frozen
class Cpu:
    name: str = "unknown CPU"
    #: "GenuineIntel", "AuthenticAMD"; empty off x86 and where nothing is known.
    vendor: str = ""
    family: int | None = None
    model: int | None = None
    flags: frozenset[str] = frozenset()
    generation: str | None = None
    #: An Intel part with server memory controllers and no graphics.
    server: bool = False
    #: The kernel's numbers of the CPUs that are online.
    online: tuple[int, ...] = ()
    #: Whether its name or its vendor could be read.
    known: bool = False

    @property
    def intel(self) -> bool:
        return self.vendor == "GenuineIntel"

    @property
    def amd(self) -> bool:
        return self.vendor in ("AuthenticAMD", "HygonGenuine")

    @property
    def zen(self) -> bool:
        """Of any generation."""
        return self.amd and (self.family or 0) >= _FIRST_ZEN_FAMILY

    @property
    def evidence(self) -> str:
        if self.family is None or self.model is None:
            return f"the CPU is {self.name}" if self.known else "the CPU is unknown"
        generation = f", {self.generation}" if self.generation else ""
        return f"the CPU is {self.name} (family {self.family}, model {self.model}{generation})"


def identify_cpu(root: Sysroot) -> Cpu:
    text = root.text("proc/cpuinfo") or ""

    def field(*keys: str) -> str:
        matches = (re.search(rf"^{key}[ \t]*:[ \t]*(\S.*)", text, re.MULTILINE) for key in keys)
        return next((" ".join(match[1].split()) for match in matches if match), "")

    online = parse_cpu_list(root.text(f"{CPUS}/online"))
    online = online or [int(n) for n in re.findall(r"^processor\s*:\s*(\d+)", text, re.MULTILINE)]
    name = field("model name", "Processor", "cpu model", "cpu", "Hardware", "uarch")
    if not name and field("CPU part"):
        name = f"Arm CPU (implementer {field('CPU implementer')}, part {field('CPU part')})"
    vendor, family, model = cpu_model(text)
    stepping = int(field("stepping")) if field("stepping").isdecimal() else 0
    generation, server = cpu_generation(vendor, family, model or 0, stepping)
    flags = frozenset(field("flags", "Features").split())
    known, name = bool(name or vendor), name or Cpu.name
    return Cpu(name, vendor, family, model, flags, generation, server, tuple(online), known)


def package_of(root: Sysroot, cpu: int) -> int:
    return max(0, root.number(f"{CPUS}/cpu{cpu}/topology/physical_package_id") or 0)


def cpu_generation(
    vendor: str, family: int | None, model: int, stepping: int
) -> tuple[str | None, bool]:
    if vendor == "GenuineIntel" and family == 6:
        for name, (clients, servers) in _INTEL.items():
            if model in clients + servers:
                later = (n for first, n in _INTEL_STEPPINGS.get(model, ()) if stepping >= first)
                return next(later, name), model in servers
    if vendor == "AuthenticAMD":
        for listed_family, first, last, name in _AMD:
            if family == listed_family and first <= model <= last:
                return name, False
    return None, False


class CpuNumbering:
    def __init__(self, root: Sysroot, listed_online: Sequence[int], cgroup: Cgroup) -> None:
        """`listed_online` is from /sys/devices/system/cpu/online, which lxcfs makes up too."""
        listed_online = listed_online or online_now(root)
        widest = cgroup.cpusets[0] if cgroup.cpusets else ()
        #: The CPUs to give figures for.
        self.shown = tuple(listed_online if set(widest) <= set(listed_online) else widest)
        present = (int(name[3:]) for name in root.entries(CPUS) if _CPU.fullmatch(name))
        hidden = (n for n in set(present) - set(self.shown) if _is_online(root, n))
        #: Those of the whole machine, as far as can be told.
        self.online = tuple(sorted({*self.shown, *listed_online, *hidden}))
        self._cgroup = cgroup
        self._always_listed = set(widest or self.shown)

    def of(self, listed: Sequence[int]) -> dict[int, int]:
        """The kernel's number for each CPU that a file lists. Empty where they are made up."""
        counted_anew = list(listed) == list(range(len(listed)))
        if counted_anew and not self._always_listed <= set(listed):
            for cpus in (*self._cgroup.cpusets, self.shown):
                if len(cpus) == len(listed):
                    return dict(zip(listed, cpus))
            # lxcfs can show as many CPUs as a quota comes to, and deal the time out among them.
            if any(math.ceil(quota.cpus) == len(listed) for quota in self._cgroup.quotas):
                return {}
        return {number: number for number in listed}


def online_now(root: Sysroot) -> list[int]:
    listed = parse_cpu_list(root.text(f"{CPUS}/online"))
    return listed or list(map(int, _STAT_LINE.findall(root.text("proc/stat") or "")))


def _is_online(root: Sysroot, number: int) -> bool:
    folder = f"{CPUS}/cpu{number}"
    # The kernel removes an offline CPU's topology, and lxcfs calls every CPU online.
    return root.exists(f"{folder}/topology/core_id") and root.text(f"{folder}/online") != "0"
