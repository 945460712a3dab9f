"""Running a module in a process of its own, where a driver can abort or hang without harm.

The child sends JSON objects, one a line. What it sent before it died is kept.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NoReturn

from glmon.model.errors import GlmonError, UsageError

Message = dict[str, Any]

#: How long a child may stay silent. Starting several idle GPUs can take ten seconds.
PATIENCE_S = 20.0
#: pyopencl cannot be imported with its cache on and a home folder that is not writable.
PYOPENCL_SETTINGS = {"PYOPENCL_NO_CACHE": "1"}
#: Ends a hung child whose parent was killed.
_ORPHAN_LIMIT_S = 300
# As `-m`, but a numpy.py in the user's working folder is not imported.
_BOOTSTRAP = """\
import sys
if not sys.path[0]: del sys.path[0]
import runpy
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


class ChildDiedError(GlmonError):
    """It crashed or hung. The text follows a subject: "was killed by SIGABRT"."""


def stream(
    module: str,
    arguments: Sequence[str],
    environ: Mapping[str, str],
    patience_s: float = PATIENCE_S,
) -> Iterator[Message]:
    """The messages of `glmon.probe.<module>`, as they come. Raises what the child raised."""
    command = [sys.executable, "-c", _BOOTSTRAP, f"{__package__}.{module}", *arguments]
    environ = {**environ, **PYOPENCL_SETTINGS}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        )
        assert process.stdout is not None
        try:
            for line in _lines(process.stdout.fileno(), patience_s):
                message = json.loads(line)
                if "end" not in message:
                    yield message
                elif message["end"] is None:
                    return
                else:
                    raise (UsageError if message["usage"] else GlmonError)(message["end"])
            raise ChildDiedError(_cause_of_death(process.wait(patience_s), log))
        except (TimeoutError, subprocess.TimeoutExpired):
            raise ChildDiedError(f"hung (no answer in {patience_s:g} s)") from None
        finally:
            process.stdout.close()
            process.kill()
            # A process that is stuck inside a kernel driver does not die even of SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)


def serve(work: Callable[..., Iterable[Message]]) -> NoReturn:
    """The child's side: calls `work` with the command's arguments and sends what it yields."""
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Drivers print to standard output.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(_ORPHAN_LIMIT_S)
    end: Message = {"end": None}
    try:
        for message in work(*sys.argv[1:]):
            print(json.dumps(message), file=channel, flush=True)
    except GlmonError as error:
        end = {"end": str(error), "usage": isinstance(error, UsageError)}
    print(json.dumps(end), file=channel, flush=True)
    sys.exit(0)


def _lines(descriptor: int, patience_s: float) -> Iterator[bytes]:
    unfinished = b""
    while select.select([descriptor], [], [], patience_s)[0]:
        if not (chunk := os.read(descriptor, 1 << 16)):
            return
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from lines
    raise TimeoutError


def _cause_of_death(status: int, log: IO[bytes]) -> str:
    cause = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    log.seek(max(0, log.seek(0, os.SEEK_END) - 1000))
    last_words = log.read().decode("utf-8", "replace").strip().splitlines()
    return f"{cause}: {last_words[-1]}" if last_words else cause
