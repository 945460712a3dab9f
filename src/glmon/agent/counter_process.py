"""Starts and ends one counters' helper process, as this user or through root's starter."""

from __future__ import annotations

import os
import select
import socket
import subprocess
import sys
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from glmon.providers.gpu.counters.libraries import search_path
from glmon.providers.gpu.counters.providers import IntelCounters, NvidiaCounters
from glmon.providers.sysroot import Sysroot

# The helper imports glmon from memory, as a remote agent does, and nothing from the user's folders.
_RUN_INPUT = "import sys; exec(sys.stdin.read())"
_IMPORTER = """\
import sys, zlib
files = {files!r}
bootstrap = dict(__name__="bootstrap")
exec(zlib.decompress(files["glmon/agent/bootstrap.py"]), bootstrap)
sys.meta_path.insert(0, bootstrap["MemoryImporter"](files))
"""
_HELPER = "from glmon.providers.gpu.counters.helper import serve\nserve(*{arguments!r})"
# The opener has made do with empty packages.
_STARTER = """\
del sys.modules["glmon"], sys.modules["glmon.providers"]
from glmon.providers.gpu.counters import starter, state
descriptors[state.STARTER_KEY] = starter.leave_behind(*{arguments!r})
"""
_PACKAGES = ("model", "providers")
# These load a tracer or a profiler, or hide or renumber GPUs.
_UNWANTED_VARIABLES = (
    "LD_PRELOAD",
    "OPENCL_LAYERS",
    "CUDA_INJECTION64_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ZE_AFFINITY_MASK",
)
# To close its streams before it is killed.
_FAREWELL_MS = 300


def starter_program(disabled: Sequence[str]) -> str | None:
    """For the opener to run as root, unless no GPU's counters are kept for root here."""
    kinds = [kind for kind in (NvidiaCounters, IntelCounters) if kind.name not in disabled]
    if not (vendors := [kind.vendor for kind in kinds if kind.may_need_root(Sysroot())]):
        return None
    return _program(_STARTER, vendors, search_path())


def _program(ending: str, *arguments: object) -> str:
    return _IMPORTER.format(files=_helper_files()) + ending.format(arguments=arguments)


def _helper_files() -> dict[str, bytes]:
    """The modules that a helper may import, as `bootstrap.MemoryImporter` takes them."""
    importer: Any = __spec__.loader
    if hasattr(importer, "files"):
        return dict(importer.files)
    package = Path(__file__).parents[1]
    paths = [path for name in _PACKAGES for path in (package / name).rglob("*.py")]
    paths.append(package / "agent/bootstrap.py")
    sources = {f"glmon/{path.relative_to(package)}": path.read_bytes() for path in paths}
    sources["glmon/__init__.py"] = b""
    return {path: zlib.compress(source, 1) for path, source in sources.items()}


class HelperProcess:
    def __init__(self, vendor: str, starter: int | None = None) -> None:
        """With the socket of root's `starter`, it runs as root. Raises OSError."""
        self._process: subprocess.Popen[bytes] | None = None
        with ExitStack() as theirs, ExitStack() as ours:
            self.channel, far = socket.socketpair()
            ours.enter_context(self.channel)
            theirs.enter_context(far)
            lifeline, held = os.pipe()
            ours.callback(os.close, held)
            theirs.callback(os.close, lifeline)
            if starter is None:
                self._start(vendor, far.fileno(), lifeline)
            else:
                with socket.socket(fileno=os.dup(starter)) as root:
                    socket.send_fds(root, [vendor.encode()], [far.fileno(), lifeline])
            self._ours = ours.pop_all()

    def end(self) -> str:
        """Returns how it ended, if it did so by itself and that is known."""
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)
        hang_up = select.poll()
        hang_up.register(self.channel, select.POLLHUP)
        by_itself = bool(hang_up.poll(_FAREWELL_MS))
        status = self._wait() if by_itself else None
        self._ours.close()
        if self._process:
            self._process.kill()
            self._wait()
        if not status:
            return ""
        return f"killed by signal {-status}" if status < 0 else f"exit status {status}"

    def _wait(self) -> int | None:
        # A process stuck inside a driver outlives even SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(1) if self._process else None
        return None

    def _start(self, vendor: str, *descriptors: int) -> None:
        environment = {k: v for k, v in os.environ.items() if k not in _UNWANTED_VARIABLES}
        # From a file, so that a process that never reads it cannot hold up this one.
        with open(os.memfd_create("glmon-counters"), "w+b") as program:
            program.write(_program(_HELPER, vendor, search_path(), *descriptors).encode())
            program.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", "-c", _RUN_INPUT, f"glmon-{vendor}-counters"],
                stdin=program,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**environment, "MALLOC_ARENA_MAX": "1"},
            )
