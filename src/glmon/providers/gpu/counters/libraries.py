"""Each vendor's library, which only the helper process loads."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

from glmon.providers.gpu.counters.stream import CounterLibrary


def search_path() -> list[str]:
    """Where a library may be, as the user's own process sees that: sudo drops these variables."""
    toolkits = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")))
    parts = ("extras/CUPTI/lib64", "lib64", "lib")
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *sys.path]
    folders += (os.path.join(toolkit, part) for toolkit in toolkits for part in parts)
    return list(filter(os.path.isabs, folders))


def prepare(vendor: str, search_path: Sequence[str]) -> list[str]:
    """Imports what `load_library` will. Returns the libraries that it may take from that path."""
    if vendor != "nvidia":
        importlib.import_module(f"{__package__}.level_zero.library")
        return []
    importlib.import_module(f"{__package__}.cupti.library")
    from glmon.providers.gpu.counters.cupti.installations import candidate_files

    anyway = set(map(os.path.realpath, candidate_files(())))
    found = dict.fromkeys(map(os.path.realpath, candidate_files(search_path)))
    return [path for path in found if path not in anyway]


def load_library(vendor: str, search_path: Sequence[str]) -> CounterLibrary:
    """Raises `ObstacleError`."""
    if vendor == "nvidia":
        from glmon.providers.gpu.counters.cupti.library import CuptiLibrary

        return CuptiLibrary(search_path)
    from glmon.providers.gpu.counters.level_zero.library import LevelZeroLibrary

    return LevelZeroLibrary()
