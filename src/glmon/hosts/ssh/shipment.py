"""The agent as it travels, and the command that receives it. `agent/bootstrap.py` unpacks it."""

from __future__ import annotations

import importlib.util
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from glmon.model.errors import UsageError

LEAST_PYTHON = "3.9"
#: On a line of its own: "ready", or "no python" and any older version that was found.
MARK = re.compile(rb"^glmon-bootstrap (ready|no python)([^\n]*)\n", re.MULTILINE)
#: The line that the command starts with, before it looks for a Python.
STARTED = re.compile(rb"^glmon-bootstrap started\n", re.MULTILINE)

_PACKAGE = Path(__file__).parents[2]
_TRAVELLING = (
    *(f"{package}/**/*.py" for package in ("model", "wire", "providers", "trace", "agent")),
    *("launch/__init__.py", "launch/program.py", "launch/system/*.py"),
)
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 8, -1)), "python")
_PLAIN_PATH = re.compile(r"(~/)?[\w./+][\w./+-]*", re.ASCII)
# The login shell reads this inside single quotes, where sh, fish and tcsh agree only so long as
# there is no backslash, "!" or line break. The echo ends a line that a start-up file left open.
_SCRIPT = (
    "echo; echo glmon-bootstrap started; old=; for python in {pythons}; do "
    'version=$("$python" -V 2>&1 </dev/null) || continue; '
    "case $version in "
    '*"Python 2."* | *"Python 3."[0-8].*) old=${{old:-$version}};; '
    "*) echo glmon-bootstrap ready; exec env PYTHONCOERCECLOCALE=0 "
    'GLMON_USERS_ARENAS="$MALLOC_ARENA_MAX" MALLOC_ARENA_MAX=1 '
    '"$python" -B -c "import sys; exec(sys.stdin.buffer.read({size}))" glmon-agent;; '
    "esac; done; echo glmon-bootstrap no python $old"
)


class Shipment:
    """`python` is the remote interpreter, if it is not to be looked for."""

    def __init__(self, python: str | None = None, layer: Mapping[str, str] | None = None) -> None:
        self.python = python
        bootstrap = (_PACKAGE / "agent/bootstrap.py").read_bytes()
        pythons = _checked(python) if python else " ".join(_PYTHONS)
        self.command = f"exec sh -c '{_SCRIPT.format(pythons=pythons, size=len(bootstrap))}'"
        files = {"glmon/__init__.py": b""} | {path: file.read_bytes() for path, file in _modules()}
        files |= {f"layer/{name}": text.encode() for name, text in (layer or {}).items()}
        packed = {path: zlib.compress(data) for path, data in files.items()}
        index = "".join(f"{path} {len(data)}\n" for path, data in packed.items()) + "\n"
        self.data = b"".join([bootstrap, index.encode(), *packed.values()])


def _checked(python: str) -> str:
    if not _PLAIN_PATH.fullmatch(python):
        raise UsageError(f"--ssh-python takes letters, digits and . / + - _ only, not {python!r}")
    return python


def _modules() -> Iterator[tuple[str, Path]]:
    for pattern in _TRAVELLING:
        for file in sorted(_PACKAGE.glob(pattern)):
            if file.stem.isidentifier():
                yield f"glmon/{file.relative_to(_PACKAGE).as_posix()}", file
    nvml = importlib.util.find_spec("pynvml")
    if nvml and nvml.origin and nvml.origin.endswith("pynvml.py"):
        yield "pynvml.py", Path(nvml.origin)
