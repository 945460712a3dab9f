"""Works out, from the libraries that a run's processes have mapped, why none has made a ring."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from glmon.model.clock import SECOND, boot_ns
from glmon.model.program_names import program_name
from glmon.trace.apis import ANY_TITLE, APIS
from glmon.trace.apis.process_files import libraries_of, variables_of, words_of
from glmon.trace.folder import TAG_VARIABLE, file_tag

#: A process that is met between its fork and its exec still has its parent's variables.
_MAX_MISSES = 2
#: After this, the program is in no hurry to use a device, and looks are a second apart.
_EAGER_NS = 5 * SECOND


class _Finding(NamedTuple):
    pid: int = 0
    api: str = ""
    sentence: str = ""
    #: Whether the process is using that API where its tracer cannot see it.
    bypassed: bool = False


class UntracedWatch:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._started_ns = boot_ns()
        self._next_look_ns = 0
        #: For each process on the machine, how often it has been found not to be of this run.
        self._misses: dict[str, int] = {}
        self._watched = False
        self._environ: Mapping[str, str] = os.environ
        self._finding = _Finding()

    def look(self) -> None:
        now_ns = boot_ns()
        if now_ns < self._next_look_ns:
            return
        if now_ns - self._started_ns > _EAGER_NS:
            self._next_look_ns = now_ns + SECOND
        pids = filter(str.isdigit, os.listdir("/proc"))
        self._misses = {pid: self._misses.get(pid, 0) for pid in pids}
        for pid, misses in self._misses.items():
            if misses < _MAX_MISSES and not self._examine(pid):
                self._misses[pid] += 1

    def note_ring(self, pid: int, api: str) -> None:
        """The process has a ring after all: it was met as that API was starting."""
        if (self._finding.pid, self._finding.api) == (pid, api):
            self._finding = _Finding()

    def bypass(self) -> str:
        """Says so, if a process has gone past a tracer."""
        return self._finding.sentence if self._finding.bypassed else ""

    def explain(self) -> str:
        apis = [api for api in APIS.values() if self._finding.api in ("", api.NAME)]
        missing = [api.explain_no_driver(self._environ) for api in apis]
        if all(missing):
            return "; ".join(missing)
        caveat = "" if self._watched else ", as far as could be seen"
        return self._finding.sentence or f"{ANY_TITLE} was never loaded{caveat}"

    def _examine(self, pid: str) -> bool:
        """Returns whether the process is of this run."""
        try:
            environ = variables_of(pid)
            if file_tag(environ.get(TAG_VARIABLE, "")) != self._tag:
                return False
            files = libraries_of(pid)
            name = program_name(words_of(pid))
        except OSError:
            return False  # It has ended, or it is another user's.
        self._watched = True
        for api in APIS.values():
            verdict, bypassed = api.explain_no_ring(files, environ)
            is_update = (self._finding.pid, self._finding.api) == (int(pid), api.NAME)
            if verdict and (bypassed or not self._finding.bypassed or is_update):
                sentence = f"{name} (pid {pid}) {verdict}"
                self._finding = _Finding(int(pid), api.NAME, sentence, bypassed)
                self._environ = environ
        return True
