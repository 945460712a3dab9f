"""A library that a loader is told to load."""

from __future__ import annotations

import os
from collections.abc import Mapping

from glmon.model.frozen import frozen


@frozen
class LibraryEntry:
    #: The file, the registry's key or the environment variable that names the library.
    source: str
    library: str | None
    problem: str | None = None


def listed_in(environ: Mapping[str, str], variable: str) -> list[LibraryEntry]:
    names = environ.get(variable, "").split(os.pathsep)
    return [LibraryEntry(variable, name) for name in names if name]
