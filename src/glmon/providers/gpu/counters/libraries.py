"""Each vendor's library, which only the helper process loads."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from glmon.providers.gpu.counters.stream import CounterLibrary


def search_path() -> list[str]:
    """Where a library may have been installed, as the user's own process sees that."""
    return [folder for folder in sys.path if folder]


def load_library(vendor: str, search_path: Sequence[str]) -> CounterLibrary:
    """Raises `ObstacleError`."""
    if vendor == "nvidia":
        from glmon.providers.gpu.counters.cupti.library import CuptiLibrary

        return CuptiLibrary(search_path)
    from glmon.providers.gpu.counters.level_zero.library import LevelZeroLibrary

    return LevelZeroLibrary()
