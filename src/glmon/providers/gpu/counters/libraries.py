"""Each vendor's library, which only the helper process loads."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from glmon.providers.gpu.counters.stream import CounterLibrary


def search_path() -> list[str]:
    """Where a library may be, as the user's own process sees that: sudo drops these variables."""
    toolkits = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")))
    parts = ("extras/CUPTI/lib64", "lib64", "lib")
    folders = [*sys.path, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    folders += (os.path.join(toolkit, part) for toolkit in toolkits for part in parts)
    return list(filter(os.path.isabs, folders))


def load_library(vendor: str, search_path: Sequence[str]) -> CounterLibrary:
    """Raises `ObstacleError`."""
    if vendor == "nvidia":
        from glmon.providers.gpu.counters.cupti.library import CuptiLibrary

        return CuptiLibrary(search_path)
    from glmon.providers.gpu.counters.level_zero.library import LevelZeroLibrary

    return LevelZeroLibrary()
