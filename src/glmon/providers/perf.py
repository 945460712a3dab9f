"""Hardware counters through perf_event_open, and why one may not open."""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Iterable, Mapping

from glmon.model.clock import SECOND
from glmon.model.metrics import Reason, Unavailable
from glmon.providers.perf_abi import PMU_FOLDER, PerfEvent, Pmu, open_event
from glmon.providers.sysroot import DescriptorOwner, Sysroot

#: What the kernel answers for an event that a PMU's driver does not have.
NOT_OFFERED = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP)

# What reading a counter gives: its value, and the nanoseconds that it was enabled and running.
_COUNT = struct.Struct("=QQQ")
# The kernel never gives this for perf_event_open.
_NOT_LIVE = errno.EROFS
_SECCOMP_FILTER = "2"
_CAP_SYS_ADMIN = 1 << 21
_CAP_PERFMON = 1 << 38
_PARANOID = "proc/sys/kernel/perf_event_paranoid"
# Above this level, Debian's kernels and those made from them heed CAP_SYS_ADMIN alone.
_LAST_PERFMON_LEVEL = 2
_SET_LEVEL = "sudo sysctl kernel.perf_event_paranoid="


class PerfCounter(DescriptorOwner):
    """One open event."""

    __slots__ = ("_last",)

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._last: tuple[int, ...] | None = None

    def read(self) -> tuple[int, ...] | None:
        """Its value and its enabled and running times, or None in an error state."""
        try:
            data = os.read(self._descriptor, _COUNT.size)
        except OSError:
            return None
        return _COUNT.unpack(data) if len(data) == _COUNT.size else None

    def advance(self) -> tuple[int, int, int] | None:
        """How far each of those three grew since the last call. None at first, or on a restart."""
        last, now = self._last, self.read()
        self._last = now
        if last is None or now is None or now[0] < last[0]:
            return None
        return now[0] - last[0], now[1] - last[1], now[2] - last[2]

    def rate(self, scale: float = 1.0) -> float | None:
        """Counts a second since the last call, times `scale`.

        Dividing by the time that it really ran makes up for multiplexing. One that never got the
        hardware has no measurement, which is not zero.
        """
        growth = self.advance()
        return scale * growth[0] * SECOND / growth[2] if growth and growth[2] > 0 else None


class Perf:
    """A machine's counters. Tests replace `open` to stand in for hardware."""

    def __init__(self, root: Sysroot, root_descriptors: Mapping[str, int] | None = None) -> None:
        self._root = root
        self._root_descriptors = root_descriptors or {}

    def pmu(self, name: str) -> Pmu | None:
        pmu = Pmu(self._root.text, name)
        return None if pmu.type is None else pmu

    def pmus(self, pattern: str) -> list[Pmu]:
        return [pmu for name in self._root.names(PMU_FOLDER, pattern) if (pmu := self.pmu(name))]

    def open(self, event: PerfEvent, cpu: int, pid: int = -1) -> PerfCounter:
        """Raises OSError, which `explain` puts into words."""
        if not self._root.live:
            denied = self._paranoid() > (0 if pid < 0 else 2) and not self._privileged()
            code = errno.EACCES if denied else _NOT_LIVE
            raise OSError(code, os.strerror(code))
        if pid < 0 and event.key(cpu) in self._root_descriptors:
            return PerfCounter(os.dup(self._root_descriptors[event.key(cpu)]))
        return PerfCounter(open_event(event, cpu, pid))

    def open_all(self, event: PerfEvent, cpus: Iterable[int]) -> list[PerfCounter]:
        return [self.open(event, cpu) for cpu in cpus]

    def explain(self, error: OSError, pmu: str) -> Unavailable:
        """Why an event of a PMU that exists did not open.

        Check that it exists first: the kernel denies a user before it looks for the hardware.
        """
        if error.errno == _NOT_LIVE:
            return saved_files_cannot_count(f"the {pmu} PMU is there")
        evidence = (f"perf_event_open on the {pmu} PMU: {error.strerror}",)
        if (
            error.errno in (errno.EPERM, errno.ENOSYS)
            and self._status("Seccomp") == _SECCOMP_FILTER
        ):
            return Unavailable(
                Reason.VIRTUAL,
                "blocked by this container or sandbox",
                (*evidence, "a seccomp filter is in force"),
                self._how_to_grant(),
            )
        if error.errno in (errno.EACCES, errno.EPERM):
            return self._denied(evidence, pmu)
        if error.errno == errno.ENOSYS:
            return Unavailable(Reason.DRIVER, "this kernel has no perf events", evidence)
        if error.errno in NOT_OFFERED:  # The chip may well have it.
            return Unavailable(Reason.DRIVER, "not offered by the kernel for this chip", evidence)
        return Unavailable(Reason.FAILED, "its counter would not open", evidence)

    def _denied(self, evidence: tuple[str, ...], pmu: str) -> Unavailable:
        level = self._paranoid()
        if self._root.exists(_PARANOID):
            evidence += (f"kernel.perf_event_paranoid is {level}",)
        if level <= 0 or self._privileged():
            return Unavailable(
                Reason.PERMISSION,
                "denied by a security policy",
                evidence,
                detail="This user has the rights that perf events need, so the refusal most likely "
                "comes from a security module such as SELinux, or from a user namespace.",
            )
        detail = "The counter exists, but this user may not count for the whole system."
        for_all = f"every user count: {_SET_LEVEL}0"
        # The privileged opener leaves xe's alone, and root has no more than the bounding set.
        confined = not self._holds("CapBnd", self._sufficient(), unknown=True)
        if not confined and not pmu.startswith("xe_"):
            remedy = f"Run glmon with --sudo, or let {for_all}"
            return Unavailable(
                Reason.PERMISSION, "needs --sudo", evidence, remedy, detail, needs_sudo=True
            )
        if self._holds("CapEff", _CAP_PERFMON):
            remedy = f"This level ignores CAP_PERFMON. On the host, lower it: {_SET_LEVEL}2"
        else:
            remedy = self._how_to_grant() if confined else f"Let {for_all}"
        return Unavailable(Reason.PERMISSION, "needs perf rights", evidence, remedy, detail)

    def _how_to_grant(self) -> str:
        remedy = "Give the container or service CAP_PERFMON (docker run --cap-add PERFMON)"
        if self._paranoid() > _LAST_PERFMON_LEVEL:
            return f"{remedy}, and have the host heed it: {_SET_LEVEL}2"
        return f"{remedy}."

    def _paranoid(self) -> int:
        level = self._root.number(_PARANOID)
        return 2 if level is None else level

    def _sufficient(self) -> int:
        """The capabilities of which any one lets a process count."""
        return _CAP_SYS_ADMIN | (_CAP_PERFMON if self._paranoid() <= _LAST_PERFMON_LEVEL else 0)

    def _privileged(self) -> bool:
        return self._holds("CapEff", self._sufficient())

    def _holds(self, which_set: str, any_of: int, *, unknown: bool = False) -> bool:
        try:
            return bool(int(self._status(which_set), 16) & any_of)
        except ValueError:
            return unknown

    def _status(self, key: str) -> str:
        return self._root.fields("proc/self/status", ":").get(key, "")


def saved_files_cannot_count(*evidence: str) -> Unavailable:
    return Unavailable(
        Reason.UNSUPPORTED,
        "cannot be counted from saved files",
        evidence,
        detail="The machine has this counter, but only its running kernel can read it.",
    )
