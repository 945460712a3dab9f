"""How much is used of what our control group may use, where that is less than the machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from glmon.model.clock import MILLISECOND
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.model.quantities import format_cpu_list, format_cpus
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.cgroups import CpuQuota, MemoryLimit, quota_in
from glmon.providers.cpu.load import LoadMeter
from glmon.providers.machine import Machine
from glmon.providers.rates import Rate, highest, percent
from glmon.providers.reasons import unreadable
from glmon.providers.sysroot import File

LOAD = Spec(
    "cpu.cgroup.load",
    Unit.PERCENT,
    "Cgroup load",
    "The cgroup's CPU time as a share of its quota. If a cpuset is the tighter limit, the load "
    "of those CPUs.",
)
THROTTLED = Spec(
    "cpu.cgroup.throttled",
    Unit.PERCENT,
    "Cgroup throttled",
    "Share of the time that the quota throttled the cgroup. Summed over CPUs, so it can pass 100.",
)
THROTTLED_PERIODS = Spec(
    "cpu.cgroup.throttled_periods",
    Unit.PERCENT,
    "Cgroup periods throttled",
    "Share of the quota's periods in which it ran out.",
)
USED = Spec(
    "memory.cgroup.used",
    Unit.BYTES,
    "Cgroup memory",
    "Memory charged to the cgroup, without reclaimable cache. Its maximum is the cgroup's limit.",
)
CACHE = Spec(
    "memory.cgroup.cache",
    Unit.BYTES,
    "Cgroup cache",
    "File cache charged to the cgroup, which Linux reclaims as needed.",
)

# Not "file" or "cache": those hold tmpfs and shared memory too, which cannot be taken back.
_RECLAIMABLE_V2 = (b"active_file", b"inactive_file", b"slab_reclaimable")
_RECLAIMABLE_V1 = (b"total_active_file", b"total_inactive_file")
_OVERDRAFT = 1.02
_COUNT = re.compile(rb"(?m)^(\w+) (\d{1,20})$")
_MICROSECOND_S, _NANOSECOND_S = 1e-6, 1e-9


class CgroupMemory(Provider):
    name = "cgroup-memory"
    source = "cgroup"
    specs = (USED, CACHE)
    checked = Checked.HARDWARE

    def discover(self) -> Iterator[Metric]:
        root, limit = self.machine.root, self.machine.cgroup.memory
        if limit is None:
            return
        self._limit: MemoryLimit = limit
        name = "memory.current" if limit.v2 else "memory.usage_in_bytes"
        self._charged = root.file(f"{limit.folder}/{name}")
        self._statistics = root.file(f"{limit.folder}/memory.stat")
        note = (
            "the limit is a parent group's, so others count against it" if limit.inherited else ""
        )
        yield USED.metric(maximum=limit.size, note=note, source=_source(limit.v2))
        if root.exists(self._statistics.path):
            yield CACHE.metric(source=_source(limit.v2))

    def sample(self) -> Readings:
        try:
            charged = self._charged.number()
        except OSError as error:
            return dict.fromkeys((USED.id, CACHE.id), unreadable(error))
        if charged is None:
            return {}
        try:
            counts = _counts(self._statistics)
        except OSError:
            counts = {}
        keys = _RECLAIMABLE_V2 if self._limit.v2 else _RECLAIMABLE_V1
        cache = min(charged, sum(counts.get(key, 0) for key in keys))
        used = charged - cache
        # Just before a kill, the kernel lets a group pass its limit a little.
        if self._limit.size < used <= self._limit.size * _OVERDRAFT:
            used = self._limit.size
        return {USED.id: used, CACHE.id: cache if counts else None}


class CgroupCpu(Provider):
    name = "cgroup-cpu"
    source = "cgroup"
    specs = (LOAD, THROTTLED, THROTTLED_PERIODS)
    checked = Checked.HARDWARE

    def discover(self) -> Iterator[Metric]:
        machine = self.machine
        limits, quotas = machine.limits, machine.cgroup.quotas
        self._read_load: Callable[[], Reading] = lambda: None
        self._throttles = [_QuotaThrottling(machine, quota) for quota in quotas]
        if limits and limits.cpu_quota:
            yield self._against_quota(quotas[0])
        elif limits and limits.cpuset:
            self._read_load = partial(LoadMeter(machine).mean_load, limits.cpuset)
            note = f"of the cpuset {format_cpu_list(limits.cpuset)}, whoever runs on it"
            yield LOAD.metric(note=note, source="cgroup and /proc/stat")
        if quotas:
            source = _source(quotas[0].v2)
            yield THROTTLED.metric(maximum=None, note="of one CPU", source=source)
            yield THROTTLED_PERIODS.metric(source=source)

    def sample(self) -> Readings:
        now_ns = self.machine.clock.now_ns()
        try:
            readings = {LOAD.id: self._read_load()}
        except OSError as error:
            readings = {LOAD.id: unreadable(error)}
        # Any group above ours can run out first, through its other members.
        throttles = [throttle.read(now_ns) for throttle in self._throttles]
        readings[THROTTLED.id] = highest(time for time, _ in throttles)
        readings[THROTTLED_PERIODS.id] = highest(periods for _, periods in throttles)
        return readings

    def _against_quota(self, quota: CpuQuota) -> Metric:
        note = f"of a quota of {format_cpus(quota.cpus)}"
        missing = None
        if quota.usage and self.machine.root.exists(quota.usage):
            self._read_load = _QuotaUse(self.machine, quota.usage, quota).read
        else:
            name = "cpu.stat" if quota.v2 else "cpuacct.usage"
            evidence = (f"the group that has the quota has no {name}",)
            missing = Unavailable(Reason.DRIVER, "its CPU time is not accounted", evidence)
        return LOAD.metric(note=note, source=_source(quota.v2), unavailable=missing)


class _QuotaUse:
    def __init__(self, machine: Machine, path: str, quota: CpuQuota) -> None:
        self._machine, self._file, self._quota = machine, machine.root.file(path), quota
        self._cpus_used = Rate(_MICROSECOND_S if quota.v2 else _NANOSECOND_S)
        self._read_ns = 0
        self._ahead_ns = 0.0

    def read(self) -> Reading:
        """Raises OSError."""
        now_ns = self._machine.clock.now_ns()
        count = _counts(self._file).get(b"usage_usec") if self._quota.v2 else self._file.number()
        cpus = self._cpus_used.update(count, now_ns)
        elapsed_ns, self._read_ns = now_ns - self._read_ns, now_ns
        has_changed = quota_in(self._machine.root, self._quota.folder) != self._quota[:2]
        if cpus is None or has_changed:
            return None
        # A period's quota can be spent at its start, so an interval can hold more than its share.
        # The excess belongs to the rest of that period, which is in the next interval.
        spent_ns = self._ahead_ns + elapsed_ns * cpus / self._quota.cpus
        period_ns = self._quota.period_us * MILLISECOND / 1000
        self._ahead_ns = min(period_ns, max(0.0, spent_ns - elapsed_ns))
        return percent(spent_ns, elapsed_ns)


class _QuotaThrottling:
    def __init__(self, machine: Machine, quota: CpuQuota) -> None:
        self._file = machine.root.file(f"{quota.folder}/cpu.stat")
        self._key = b"throttled_usec" if quota.v2 else b"throttled_time"
        self._time = Rate(100 * (_MICROSECOND_S if quota.v2 else _NANOSECOND_S))
        # By the clock, since the kernel counts no period in which the group is idle.
        self._periods = Rate(quota.period_us * _MICROSECOND_S)

    def read(self, now_ns: int) -> tuple[Reading, Reading]:
        try:
            counts = _counts(self._file)
        except OSError as error:
            return unreadable(error), unreadable(error)
        share = self._periods.update(counts.get(b"nr_throttled"), now_ns)
        return self._time.update(counts.get(self._key), now_ns), percent(share, 1)


def _counts(file: File) -> dict[bytes, int]:
    return {key: int(count) for key, count in _COUNT.findall(file.read())}


def _source(v2: bool) -> str:
    return "cgroup v2" if v2 else "cgroup v1"
