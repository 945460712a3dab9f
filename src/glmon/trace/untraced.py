"""Works out, from the libraries that a run's processes have mapped, why none has made a ring."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from glmon.model.clock import SECOND, boot_ns
from glmon.model.program_names import program_name
from glmon.model.text import printable
from glmon.trace.compiler import LAYER, SHIM
from glmon.trace.folder import TAG_VARIABLE, file_tag
from glmon.trace.loaders import has_drivers, is_driver, is_loader, mapped_files, takes_layers

#: A process that is met between its fork and its exec still has its parent's variables.
_LOOKS_AT_A_STRANGER = 2
#: After this, the program is in no hurry to use OpenCL, and looks are a second apart.
_EAGER_NS = 5 * SECOND


class _Finding(NamedTuple):
    pid: int = 0
    sentence: str = ""
    #: Whether the process is using OpenCL where the layer cannot see it.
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
            if misses < _LOOKS_AT_A_STRANGER and not self._examine(pid):
                self._misses[pid] += 1

    def acquit(self, pid: int) -> None:
        """The process has a ring after all: it was met as its loader was starting."""
        if self._finding.pid == pid:
            self._finding = _Finding()

    def bypass(self) -> str:
        """Says so, if a process has gone past the layer."""
        return self._finding.sentence if self._finding.bypassed else ""

    def explain(self) -> str:
        if not has_drivers(self._environ):
            return "no OpenCL platform is installed; 'glmon doctor' says what to install"
        if self._finding.sentence:
            return self._finding.sentence
        if self._watched:
            return "OpenCL was never loaded"
        return "OpenCL was never loaded, as far as could be seen"

    def _examine(self, pid: str) -> bool:
        """Returns whether the process is of this run."""
        try:
            environ = dict(entry.partition("=")[::2] for entry in _read(pid, "environ").split("\0"))
            if file_tag(environ.get(TAG_VARIABLE, "")) != self._tag:
                return False
            files = mapped_files(_read(pid, "maps"))
            name = program_name(_read(pid, "cmdline").split("\0"))
        except OSError:
            return False  # It has ended, or it is another user's.
        self._watched = True
        verdict, bypassed = _judge(files, environ)
        if verdict and (bypassed or not self._finding.bypassed or self._finding.pid == int(pid)):
            self._finding = _Finding(int(pid), f"{name} (pid {pid}) {verdict}", bypassed)
            self._environ = environ
        return True


def _judge(files: Sequence[str], environ: Mapping[str, str]) -> tuple[str, bool]:
    """What a process with these libraries has done, and whether that is to go past the layer."""
    loaders, drivers = list(filter(is_loader, files)), list(filter(is_driver, files))
    if any(os.path.basename(file) == LAYER for file in files):
        return "loaded OpenCL, but has no ring: it made no call, or may not write its folder", False
    has_shim = any(os.path.basename(file) == SHIM for file in files)
    for loader in loaders:
        if not (has_shim or takes_layers(loader)):
            remedy = "run glmon with that folder in LD_LIBRARY_PATH"
            return f"has a loader that ignored the layer: {printable(loader)}; {remedy}", True
    if loaders and LAYER not in environ.get("OPENCL_LAYERS", ""):
        return "was started without glmon's layer in OPENCL_LAYERS", True
    if loaders and not drivers:
        return "loaded OpenCL, but found no platform or never asked for one", False
    if loaders:  # Loaders take their layers after their drivers, which can need a second to start.
        return (
            f"is still starting OpenCL, or its loader skips the layer: {printable(loaders[0])}",
            False,
        )
    if drivers:
        return f"uses a driver with no loader to take the layer: {printable(drivers[0])}", True
    return "", False


def _read(pid: str, file: str) -> str:
    return os.fsdecode(Path("/proc", pid, file).read_bytes())
