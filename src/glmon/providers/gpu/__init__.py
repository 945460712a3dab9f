"""GPUs: finding them, reading them, and saying why a figure is missing."""

from __future__ import annotations

from glmon.providers.base import Provider


def gpu_providers() -> list[type[Provider]]:
    """This package's part of the registry, in order of preference."""
    return []
