"""The share of the machine that our control group may use, under cgroup v2 or v1.

Docker, Kubernetes, Slurm and systemd all set their limits this way. A limit may be on any group
from our own up to the top, and holds for all that is below it, so use is read where it is set.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from glmon.model.platform import Limits
from glmon.providers.perf_abi import parse_cpu_list
from glmon.providers.sysroot import Sysroot

MOUNTS = "sys/fs/cgroup"
#: What v1 calls no limit depends on the size of a page, but is always above this.
_UNLIMITED = 1 << 62


class MemoryLimit(NamedTuple):
    size: int
    folder: str
    v2: bool
    #: It is set on a group above those in sight, whose other members count against it too.
    inherited: bool = False


class CpuQuota(NamedTuple):
    #: CPU time in each period, in periods.
    cpus: float
    period_us: int
    folder: str
    v2: bool
    #: The file that counts that group's CPU time; None where nothing does.
    usage: str | None


class Cgroup(NamedTuple):
    memory: MemoryLimit | None = None
    #: Smallest first.
    quotas: tuple[CpuQuota, ...] = ()
    #: The CPUs of each group from the top down to ours.
    cpusets: tuple[tuple[int, ...], ...] = ()

    def limits(self, online: Sequence[int]) -> Limits | None:
        cpuset = self.cpusets[-1] if self.cpusets and set(online) - set(self.cpusets[-1]) else ()
        quota = self.quotas[0].cpus if self.quotas else None
        if quota and online and quota >= len(cpuset or online):
            quota = None
        limits = Limits(cpuset, quota, self.memory.size if self.memory else None)
        return None if limits == Limits() else limits


def find_cgroup(root: Sysroot) -> Cgroup:
    if not root.exists(MOUNTS):
        return Cgroup()
    # Each line is a number, controllers and a path, which may hold colons itself.
    rows = [line.split(":", 2) for line in (root.text("proc/self/cgroup") or "").splitlines()]
    memberships = [(row[1], row[2]) for row in rows if len(row) == 3]
    memory, cpu, accounts, cpuset = (
        _groups(root, memberships, name) for name in ("memory", "cpu", "cpuacct", "cpuset")
    )
    # Of two equal limits the upper one is met first, since more counts against it.
    tightest = min(_memory_limits(root, memory), key=lambda limit: limit.size, default=None)
    quotas = sorted(_quotas(root, cpu, accounts), key=lambda quota: quota.cpus)
    names = ("cpuset.cpus.effective", "cpuset.effective_cpus")
    lists = (root.text(f"{folder}/{name}") for folder in cpuset.values() for name in names)
    cpusets = tuple(tuple(parse_cpu_list(text)) for text in lists if text)
    return Cgroup(tightest, tuple(quotas), tuple(filter(None, cpusets)))


def _groups(
    root: Sysroot, memberships: Sequence[tuple[str, str]], controller: str
) -> dict[str, str]:
    """The folder of each group that is in sight, by its path, from the top down to ours."""
    v1 = [(names, path) for names, path in memberships if controller in names.split(",")]
    names, path = v1[0] if v1 else ("", dict(memberships).get("", "/"))
    mounts = (f"{MOUNTS}/{name}" for name in (names, controller) if name)
    mount = next(filter(root.exists, mounts), MOUNTS)
    parts = [part for part in path.split("/") if part]
    if ".." in parts:  # We are outside the part of the tree that this namespace shows.
        return {}
    # A container may have only its own group mounted, and still be told the whole path.
    hidden = next(n for n in range(len(parts) + 1) if root.exists("/".join([mount, *parts[n:]])))
    return {
        "/".join(parts[:depth]): "/".join([mount, *parts[hidden:depth]])
        for depth in range(hidden, len(parts) + 1)
    }


def _memory_limits(root: Sysroot, groups: dict[str, str]) -> list[MemoryLimit]:
    found = [
        MemoryLimit(size, folder, name == "memory.max")
        for folder in groups.values()
        for name in ("memory.max", "memory.limit_in_bytes")
        if (size := root.number(f"{folder}/{name}"))
    ]
    if found and found[0].folder == next(iter(groups.values())):
        found += _inherited_by(root, found[0])
    found = [limit for limit in found if 0 < limit.size <= _UNLIMITED]
    if found and (installed := re.search(r"MemTotal: *(\d+) kB", root.text("proc/meminfo") or "")):
        # Equal is a limit, since lxcfs gives the limit as the memory that is installed.
        return [limit for limit in found if limit.size // 1024 <= int(installed[1])]
    return found


def _inherited_by(root: Sysroot, top: MemoryLimit) -> list[MemoryLimit]:
    """The limit that v1 tells of, from above the highest group in sight."""
    # The machine's own top, which alone has a release agent, has nothing above it. And to give its
    # statistics, the kernel goes through every group there is.
    if top.v2 or root.exists(f"{top.folder}/release_agent"):
        return []
    above = root.fields(f"{top.folder}/memory.stat", " ").get("hierarchical_memory_limit", "")
    return [top._replace(size=int(above), inherited=True)] if above.isdecimal() else []


def _quotas(root: Sysroot, groups: dict[str, str], accounts: dict[str, str]) -> Iterator[CpuQuota]:
    for path, folder in groups.items():
        if found := quota_in(root, folder):
            v2 = root.exists(f"{folder}/cpu.max")
            v1_usage = f"{accounts[path]}/cpuacct.usage" if path in accounts else None
            yield CpuQuota(*found, folder, v2, f"{folder}/cpu.stat" if v2 else v1_usage)


def quota_in(root: Sysroot, folder: str) -> tuple[float, int] | None:
    """In CPUs, and its period in microseconds."""
    if (text := root.text(f"{folder}/cpu.max")) is None:
        text = " ".join(root.text(f"{folder}/cpu.cfs_{n}_us") or "" for n in ("quota", "period"))
    match = re.fullmatch(r"([1-9]\d{0,15}) ([1-9]\d{0,15})", text)
    return (int(match[1]) / int(match[2]), int(match[2])) if match else None
