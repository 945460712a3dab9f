"""Works out, from the libraries that a run's processes have mapped, why none has made a ring."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from glmon.model.clock import SECOND, boot_ns
from glmon.model.text import printable
from glmon.trace.compiler import LAYER
from glmon.trace.folder import TAG_VARIABLE, file_tag
from glmon.trace.loaders import has_drivers, is_loader, mapped_files, takes_layers
from glmon.trace.process import program_name

#: A process that has been forked and not yet given its program still has its parent's variables.
_SETTLE_NS = 2 * SECOND
_NO_PLATFORM = "no OpenCL platform is installed; 'glmon doctor' says what to install"


class UntracedWatch:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._started_ns = boot_ns()
        self._next_look_ns = 0
        #: When each process on the machine was first seen.
        self._first_seen_ns: dict[str, int] = {}
        self._members: set[str] = set()
        self._environ: Mapping[str, str] = os.environ
        self._watched = False
        self._ignored = ""
        self._loaded = ""

    def look(self) -> None:
        now_ns = boot_ns()
        if now_ns < self._next_look_ns:
            return
        if now_ns - self._started_ns > 5 * SECOND:
            self._next_look_ns = now_ns + SECOND
        pids = filter(str.isdigit, os.listdir("/proc"))
        self._first_seen_ns = {pid: self._first_seen_ns.get(pid, now_ns) for pid in pids}
        self._members.intersection_update(self._first_seen_ns)
        for pid, first_seen_ns in self._first_seen_ns.items():
            if pid in self._members or now_ns - first_seen_ns < _SETTLE_NS:
                try:
                    self._examine(pid)
                except OSError:
                    continue  # It has ended, or it is another user's.

    def ignored_layer(self) -> str:
        """Says so if a process has gone past the layer."""
        return self._ignored

    def explain(self) -> str:
        if not has_drivers(self._environ):
            return _NO_PLATFORM
        if self._loaded:
            return self._loaded
        if self._watched:
            return "OpenCL was never loaded"
        return "OpenCL was never loaded, or the program went past the layer and ended at once"

    def _examine(self, pid: str) -> None:
        entries = _read(pid, "environ").split("\0")
        environ = dict(entry.partition("=")[::2] for entry in entries)
        if file_tag(environ.get(TAG_VARIABLE, "")) != self._tag:
            return
        self._members.add(pid)
        self._watched = True
        files = mapped_files(_read(pid, "maps"))
        loaders = list(filter(is_loader, files))
        if not loaders:
            return
        self._environ = environ
        who = f"{program_name(_read(pid, 'cmdline').split(chr(0)))} (pid {pid})"
        ignoring = [loader for loader in loaders if not takes_layers(loader)]
        if any(os.path.basename(file) == LAYER for file in files):
            self._loaded = f"{who} loaded the layer, but it made no ring"
        elif ignoring:
            self._ignored = (
                f"the OpenCL loader of {who} ignored the layer: {printable(ignoring[0])}. "
                "Put its folder in LD_LIBRARY_PATH before running glmon"
            )
        elif LAYER not in environ.get("OPENCL_LAYERS", ""):
            self._ignored = f"{who} was started without glmon's layer in OPENCL_LAYERS"
        else:
            self._loaded = f"{who} loaded OpenCL, but found no platform or never asked for one"


def _read(pid: str, file: str) -> str:
    return os.fsdecode(Path("/proc", pid, file).read_bytes())
