"""What one traced process has used, and how it ended."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from glmon.model.calls import Life, subject_id
from glmon.model.clock import SECOND, Clock
from glmon.trace.folder import RingName
from glmon.trace.ring.counters import CounterFollower
from glmon.trace.ring.ids import News
from glmon.trace.ring.reader import Fact, Ring, RingProgram

_LOOK_EVERY_NS = SECOND
#: Each telling is a row in a recording. Its device memory is told sooner than its CPU time.
_TELL_MEMORY_NS, _TELL_ALL_NS = 2 * SECOND, 10 * SECOND
_LIMITS = {
    Fact.FEW_DETAILS: "it has too many call sites, phases or builds for all to be told apart",
    Fact.UNCOUNTED_MEMORY: "it held too many allocations at once for all to be counted",
}
_PEAK_MEMORY = re.compile(rb"^VmHWM:\s*(\d+) kB", re.MULTILINE)


class LifeFollower:
    def __init__(
        self, name: RingName, program: str, ring: Ring, clock: Clock, counters: CounterFollower
    ) -> None:
        life_id = subject_id("life", name.pid, name.created_ns)
        self.latest = Life(life_id, name.pid, program, name.created_ns + clock.offset_ns)
        self._name, self._ring, self._clock, self._counters = name, ring, clock, counters
        self._told: Life | None = None
        self._told_ns = self._looked_ns = 0
        #: A pid in a container may be another process's out here. None until it has been looked at.
        self._pid_is_its_own: bool | None = None

    def read(self, news: News, alive: bool, last: bool, lacks_variants: bool) -> None:
        now_ns, program = self._clock.now_ns(), self._ring.program
        facts = self._ring.header.facts | (Fact.FEW_DETAILS if lacks_variants else 0)
        life = replace(
            self.latest,
            device_bytes=program.device_bytes,
            peak_device_bytes=max(program.peak_device_bytes, program.device_bytes),
            limits_passed=tuple(words for fact, words in _LIMITS.items() if facts & fact),
        )
        if not alive:
            life = self._ended(life, program, now_ns)
        elif last or now_ns - self._looked_ns >= _LOOK_EVERY_NS:
            self._looked_ns, life = now_ns, self._with_usage(life)
        self.latest, told = life, self._told
        is_much = told and life.device_bytes != told.device_bytes
        is_due = now_ns - self._told_ns >= (_TELL_MEMORY_NS if is_much else _TELL_ALL_NS)
        if life != told and (is_due or last or not alive):
            self._told, self._told_ns = life, now_ns
            news.subjects.append(life)

    def _ended(self, life: Life, program: RingProgram, now_ns: int) -> Life:
        oldest = self._ring.oldest_unfinished() if self._ring.header.pending else None
        # An exit handler may crash, and then the process never exits.
        exited = program.exit_status_plus_one and not program.signal
        return replace(
            life,
            end_ns=now_ns,
            cpu_ns=program.cpu_ns or life.cpu_ns,
            peak_memory_bytes=program.peak_memory_bytes or life.peak_memory_bytes,
            exit_status=program.exit_status_plus_one - 1 if exited else None,
            signal=program.signal or None,
            crash_site=self._counters.site_id(program.crash_site),
            unfinished=oldest.name if oldest else "",
            unfinished_site=self._counters.site_of(oldest) if oldest else 0,
        )

    def _with_usage(self, life: Life) -> Life:
        try:
            if self._pid_is_its_own is None:
                stem = self._name.file.rpartition(".")[0]
                self._pid_is_its_own = os.fsencode(stem) in _read(life.pid, "maps")
            if not self._pid_is_its_own:
                return life
            fields = _read(life.pid, "stat").rpartition(b")")[2].split()
            peak = _PEAK_MEMORY.search(_read(life.pid, "status"))
        except OSError:
            return life
        user_ticks, system_ticks = map(int, fields[11:13])
        return replace(
            life,
            cpu_ns=(user_ticks + system_ticks) * SECOND // os.sysconf("SC_CLK_TCK"),
            peak_memory_bytes=int(peak[1]) << 10 if peak else life.peak_memory_bytes,
        )


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
