"""The process list. GPU providers add their own columns to it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Process
from glmon.providers.base import Checked
from glmon.providers.rates import Rate
from glmon.providers.system.psutil_base import PsutilProvider

# Names, owners and command lines seldom change, and reading them would treble the cost.
_SCANS_BETWEEN_NAMINGS = 10


@dataclass
class _FollowedProcess:
    handle: Any
    cpu: Rate = field(default_factory=lambda: Rate(100))
    naming: tuple[str, str, str] | None = None


class Processes(PsutilProvider):
    name = "processes"
    checked = Checked.HARDWARE
    # A thousand processes take a tenth of a second.
    slow = True
    period_ns = SECOND

    def offer(self) -> Iterator[Metric]:
        self._followed: dict[int, _FollowedProcess] = {}
        self._scans = 0
        return iter(())

    def processes(self) -> list[Process]:
        root = self.machine.root
        if self._psutil is None or not (
            root.live or (sys.platform == "linux" and root.exists("proc/stat"))
        ):
            return []
        self._scans += 1
        rows, followed = [], {}
        with self.psutil() as psutil:
            pids = (
                psutil.pids()
                if root.live
                else map(int, filter(str.isdecimal, root.entries("proc")))
            )
            for pid in pids:
                # It may end at any moment, and a saved tree may hold only a part of it.
                with suppress(psutil.Error, OSError, ValueError, IndexError, RuntimeError):
                    process = self._followed.get(pid) or _FollowedProcess(psutil.Process(pid))
                    with process.handle.oneshot():
                        row = self._row(pid, process)
                    followed[pid] = process
                    # Idle kernel threads would be most of a large machine's list.
                    if row.memory_bytes != 0 or row.cpu_percent:
                        rows.append(row)
        self._followed = followed
        return rows

    def _row(self, pid: int, process: _FollowedProcess) -> Process:
        handle = process.handle
        times, memory = self._allowed(handle.cpu_times), self._allowed(handle.memory_info)
        busy_s = times.user + times.system if times else None
        cpu_percent = process.cpu.update(busy_s, self.machine.clock.now_ns())
        # No rate means a new process, perhaps under a reused pid.
        if (
            process.naming is None
            or cpu_percent is None
            or (self._scans + pid) % _SCANS_BETWEEN_NAMINGS == 0
        ):
            command = " ".join(self._allowed(handle.cmdline) or ())
            process.naming = self._allowed(handle.name) or "", self._user(handle), command
        return Process(pid, *process.naming, cpu_percent, memory.rss if memory else None)

    def _user(self, handle: Any) -> str:
        if self.machine.root.live:
            return self._allowed(handle.username) or ""
        # This machine's accounts say nothing of a saved one's.
        return str(handle.uids().real)

    def _allowed(self, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except self._psutil.AccessDenied:
            return None
