"""Finds this user's processes that have loaded a driver and no tracer.

An idle monitor runs this all day, so it reads little. Linux's are listed only once a process or
thread has been started. A new process that lasts is looked at a few times, and then waits its turn
among the old ones. A look reads the size of its libraries, and their list only if that has changed.
"""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.frozen import frozen
from glmon.model.meeting_folder import folder_for
from glmon.model.program_names import program_name
from glmon.model.quantities import counted
from glmon.model.remedies import how_to_trace
from glmon.trace.apis import APIS, processes
from glmon.trace.apis.process_files import ProcessView
from glmon.trace.folder import TAG_VARIABLE, file_tag

#: A little under the time for which an idle collector sleeps.
_ROUND_NS = 1900 * MILLISECOND
#: A process is looked at this many rounds after its first look.
_EARLY_ROUNDS = frozenset((0, 1, 3, 7, 15))
_OLD_ONES_A_ROUND = 4
#: Of this thread's CPU time. It spreads out the first look at a desktop's hundreds of processes.
_MOST_WORK_NS = 30 * MILLISECOND
#: Some sandboxes do not tell the last pid.
_LIST_AT_LEAST_EVERY_NS = 10 * SECOND
_MOST_NAMED = 2
_MOST_KEPT_OF_A_RUN = 64
_OWN_HELPER = re.compile(r"glmon\.(agent|probe\.\w+)|glmon-(agent|\w+-counters)")
#: They load drivers only so that hwloc can list the devices, and launch no kernel.
_JOB_LAUNCHER = re.compile(
    r"(mpirun|mpiexec|oshrun)(\.\w+)*|orte(d|run)|prte(d|run)?|hydra_pmi_proxy|srun|slurmstepd:?"
)
#: Which of a process's sizes is meant.
_LIBRARY_SIZE, _WHOLE_SIZE = 0, 1


@dataclass
class _Watched:
    pid: int
    #: Since it was first looked at.
    rounds: int = 0
    #: As of the last time that its libraries were listed.
    size: str = ""
    #: That of its libraries; or all of it, if it can start on a device with those that it has.
    measure: int = _LIBRARY_SIZE


@frozen
class _Bystander:
    who: str
    api: str
    #: What it has done, if it was started with the tracer's variables and they were to no avail.
    verdict: str = ""


class BystanderWatch:
    """Without a tag it takes the processes whose rings would come to this monitor's folder."""

    def __init__(self, tag: str | None, now_ns: Callable[[], int] = boot_ns) -> None:
        self._tag, self._now_ns = tag, now_ns
        self._folder = processes.comparable(folder_for(os.environ))
        self._next_round_ns = self._next_listing_ns = 0
        self._last_pid = ""
        self._listed: set[str] = set()
        #: The newest first.
        self._young: list[_Watched] = []
        self._old: deque[_Watched] = deque()
        self._found: dict[int, _Bystander] = {}

    def look(self) -> None:
        """Does nothing if it was called a moment ago."""
        now_ns = self._now_ns()
        if now_ns < self._next_round_ns:
            return
        self._next_round_ns = now_ns + _ROUND_NS
        deadline_ns = time.thread_time_ns() + _MOST_WORK_NS
        is_first, new = not self._listed, self._new_processes(now_ns)
        young = [p for p in self._young if str(p.pid) in self._listed or p.pid in self._found]
        # Most processes end within a round, and so cost nothing.
        young, self._young = (new, []) if is_first else (young, new)
        for process in young:
            is_found = process.pid in self._found
            if is_found or time.thread_time_ns() < deadline_ns:
                if (is_found or process.rounds in _EARLY_ROUNDS) and not self._examine(process):
                    continue
                process.rounds += 1
            self._keep(process)
        for _ in range(min(len(self._old), _OLD_ONES_A_ROUND)):
            if self._examine(process := self._old.popleft()):
                self._keep(process)

    def note_ring(self, pid: int, api: str) -> None:
        """The process is traced after all: it was met as that API was starting."""
        if (found := self._found.get(pid)) and found.api == api:
            del self._found[pid]

    def sentences(self) -> list[str]:
        found = [bystander for _, bystander in sorted(self._found.items())]
        said = [f"{each.who} {each.verdict}" for each in found if each.verdict][:1]
        for api in APIS.values():
            if names := [each.who for each in found if each.api == api.NAME and not each.verdict]:
                verb, them = ("uses", "it") if len(names) == 1 else ("use", "each")
                remedy = f"restart {them} with {how_to_trace()}"
                said.append(f"{_listing(names)} {verb} {api.TITLE} untraced: {remedy}")
        return said

    def _new_processes(self, now_ns: int) -> list[_Watched]:
        last_pid = processes.last_started()
        if last_pid == self._last_pid and (last_pid or now_ns < self._next_listing_ns):
            return []
        self._last_pid, self._next_listing_ns = last_pid, now_ns + _LIST_AT_LEAST_EVERY_NS
        try:
            known, self._listed = self._listed, set(processes.all_pids())
        except OSError:
            return []
        new = sorted(map(int, self._listed - known), reverse=True)
        return list(map(_Watched, new))

    def _keep(self, process: _Watched) -> None:
        is_old = process.rounds > max(_EARLY_ROUNDS) and process.pid not in self._found
        (self._old if is_old else self._young).append(process)

    def _examine(self, process: _Watched) -> bool:
        """Returns whether it is worth another look."""
        pid = process.pid
        try:
            if process.rounds == 0 and not processes.is_own(pid):
                return False
            sizes = processes.sizes_of(pid)
            size = sizes[process.measure]
            if not size or size != process.size:
                environ, found = processes.variables_of(pid), None
                if is_in_view := self._is_in_view(environ):
                    view = ProcessView(pid, processes.libraries_of(pid), environ)
                    found = self._judge(view)
                    is_poised = any(api.may_start_unseen(view) for api in APIS.values())
                    process.measure = _WHOLE_SIZE if is_poised and not found else _LIBRARY_SIZE
                process.size = sizes[process.measure]
                self._found.pop(pid, None)
                if found:
                    self._found[pid] = found
                return is_in_view
        except OSError:
            # What a run has missed stays missed.
            if not self._tag or len(self._found) > _MOST_KEPT_OF_A_RUN:
                self._found.pop(pid, None)
            return False
        return True

    def _judge(self, process: ProcessView) -> _Bystander | None:
        pid, environ = process.pid, process.variables
        api = next((api for api in APIS.values() if api.runs_untraced(process)), None)
        if api is None or any(map(_OWN_HELPER.fullmatch, words := processes.words_of(pid))):
            return None
        if _JOB_LAUNCHER.fullmatch(name := program_name(words)):
            return None
        who = f"{name} (pid {pid})"
        if not (self._tag or api.asks_for_tracer(environ) or api.explain_left_out(environ)):
            return _Bystander(who, api.NAME)
        verdict, bypassed = api.explain_no_ring(process)
        return _Bystander(who, api.NAME, verdict) if bypassed else None

    def _is_in_view(self, environ: Mapping[str, str]) -> bool:
        if self._tag:
            return file_tag(environ.get(TAG_VARIABLE, "")) == self._tag
        return processes.comparable(folder_for(environ)) == self._folder


def _listing(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{names[0]} and {counted(len(names) - 1, 'other')}"
    return " and ".join(names)
