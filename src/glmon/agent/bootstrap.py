"""The first code on a remote host. It reads the rest from its input, and imports it from memory.

After this file comes a line with a path and a size for each of the others, then an empty line, then
the files, each compressed by itself: most are never needed, and stay that way.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and sys.path[:1] == [""]:
    # No file in the home folder is to pass for a module.
    del sys.path[0]

import marshal
import os
import zlib
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

LAYER_FOLDER = "layer/"
_LARGE_SOURCE = 100_000
_COMPILE = (
    "import marshal, sys; "
    "marshal.dump(compile(sys.stdin.buffer.read(), sys.argv[1], 'exec'), sys.stdout.buffer)"
)


class MemoryImporter:
    """A finder and a loader."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if (path := self._path_of(name)) is None:
            return None
        is_package = path.endswith("/__init__.py")
        return ModuleSpec(name, self, origin=path, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source, label = self.get_source(module.__name__), f"<{self._path_of(module.__name__)}>"
        code = _compiled_apart(source, label) if len(source) > _LARGE_SOURCE else None
        exec(code or compile(source, label, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return self._text(str(self._path_of(name)))

    def layer_sources(self) -> dict[str, str]:
        paths = (path for path in self.files if path.startswith(LAYER_FOLDER))
        return {path.removeprefix(LAYER_FOLDER): self._text(path) for path in paths}

    def _path_of(self, name: str) -> str | None:
        stem = name.replace(".", "/")
        return next((p for p in (f"{stem}.py", f"{stem}/__init__.py") if p in self.files), None)

    def _text(self, path: str) -> str:
        return zlib.decompress(self.files[path]).decode()


def _compiled_apart(source: str, label: str) -> CodeType | None:
    """Compiling pynvml here would leave this process up to 12 MiB larger for good."""
    import subprocess

    command = [sys.executable, "-I", "-S", "-B", "-c", _COMPILE, label]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    code: CodeType = marshal.loads(done.stdout)
    return code


def _restore_environment() -> None:
    """A program that is run here must not inherit what was set for the agent's sake."""
    os.environ.pop("PYTHONCOERCECLOCALE", None)
    os.environ.pop("MALLOC_ARENA_MAX", None)
    if arenas := os.environ.pop("GLMON_USERS_ARENAS", ""):
        os.environ["MALLOC_ARENA_MAX"] = arenas


def main() -> None:
    _restore_environment()
    incoming = sys.stdin.buffer
    index, files = [], {}
    while entry := incoming.readline().decode().split():
        index.append(entry)
    for path, size in index:
        files[path] = incoming.read(int(size))
        # On a slow link, the monitor would otherwise take this wait for a dead host.
        os.write(sys.stdout.fileno(), b".")
    sys.meta_path.insert(0, MemoryImporter(files))
    from glmon.agent import loop

    loop.main()


if __name__ == "__main__":
    main()
