"""Works out, from the libraries that a run's processes have mapped, why none has made a ring."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from glmon.model.clock import SECOND, boot_ns
from glmon.model.program_names import program_name
from glmon.trace.apis import APIS, TracedApi, processes
from glmon.trace.apis.process_files import ProcessView
from glmon.trace.folder import TAG_VARIABLE, file_tag

#: A process that is met between its fork and its exec still has its parent's variables.
_MAX_MISSES = 2
#: After this, the program is in no hurry to use a device, and looks are a second apart.
_EAGER_NS = 5 * SECOND


class _Finding(NamedTuple):
    pid: int = 0
    sentence: str = ""
    #: Whether the process is using that API where its tracer cannot see it.
    bypassed: bool = False
    variables: Mapping[str, str] = os.environ


class UntracedWatch:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._started_ns = boot_ns()
        self._next_look_ns = 0
        #: For each process on the machine, how often it has been found not to be of this run.
        self._misses: dict[str, int] = {}
        self._watched = False
        self._with_rings: set[tuple[int, str]] = set()
        self._findings = dict.fromkeys(APIS, _Finding())

    def look(self) -> None:
        now_ns = boot_ns()
        if now_ns < self._next_look_ns:
            return
        if now_ns - self._started_ns > _EAGER_NS:
            self._next_look_ns = now_ns + SECOND
        self._misses = {pid: self._misses.get(pid, 0) for pid in processes.all_pids()}
        self._with_rings = {ring for ring in self._with_rings if str(ring[0]) in self._misses}
        for pid, misses in self._misses.items():
            if misses < _MAX_MISSES and not self._examine(pid):
                self._misses[pid] += 1

    def note_ring(self, pid: int, api: str) -> None:
        """The process has a ring after all: it was met as that API was starting."""
        self._with_rings.add((pid, api))
        if self._findings.get(api, _Finding()).pid == pid:
            self._findings[api] = _Finding()

    def bypass(self) -> str:
        """Says so, if a process has gone past a tracer."""
        return "; ".join(each.sentence for each in self._findings.values() if each.bypassed)

    def blind_spot(self) -> str:
        """Says so, if a brief process could have gone past a tracer and left no sign."""
        usable = (api for api in APIS.values() if not api.explain_no_driver(os.environ))
        return "; ".join(filter(None, (api.explain_left_out(os.environ) for api in usable)))

    def findings(self, but_for: str = "") -> str:
        """What became of each API that a process loaded and has no ring for.

        Of the API `but_for`, only a process that was denied the tracer is news.
        """
        return "; ".join(
            self._explain(APIS[name])
            for name, found in self._findings.items()
            if found.pid and not (name == but_for and APIS[name].asks_for_tracer(found.variables))
        )

    def explain(self) -> str:
        if findings := self.findings():
            return findings
        obstacles = {api.UNUSED: _obstacle(api) for api in APIS.values()}
        unused = " and ".join(said for said, obstacle in obstacles.items() if said and not obstacle)
        # Where a brief use never shows, the sentence itself claims less.
        overstates = unused and processes.BRIEF_USE_SHOWS and not self._watched
        caveat = ", as far as could be seen" if overstates else ""
        return "; ".join(filter(None, [unused + caveat, *obstacles.values()]))

    def _explain(self, api: TracedApi) -> str:
        finding = self._findings[api.NAME]
        return api.explain_no_driver(finding.variables) or finding.sentence

    def _examine(self, pid: str) -> bool:
        """Returns whether the process is of this run."""
        try:
            environ = processes.variables_of(pid)
            if file_tag(environ.get(TAG_VARIABLE, "")) != self._tag:
                return False
            process = ProcessView(int(pid), processes.libraries_of(pid), environ)
            name = program_name(processes.words_of(pid))
        except OSError:
            return False  # It has ended, or it is another user's.
        self._watched = True
        for api in APIS.values():
            if (process.pid, api.NAME) in self._with_rings:
                continue
            verdict, bypassed = api.explain_no_ring(process)
            earlier = self._findings[api.NAME]
            # A process that is ending has given its device back.
            is_update = earlier.pid == process.pid and verdict not in earlier.sentence
            if verdict and (bypassed or not earlier.bypassed or is_update):
                sentence = f"{name} (pid {pid}) {verdict}"
                self._findings[api.NAME] = _Finding(process.pid, sentence, bypassed, environ)
        return True


def _obstacle(api: TracedApi) -> str:
    """What keeps every program of the run from being seen to use it."""
    return api.explain_no_driver(os.environ) or api.explain_left_out(os.environ)
