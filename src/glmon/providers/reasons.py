"""Wordings of why a metric is missing that many providers share."""

from __future__ import annotations

import math
from collections.abc import Iterable

from glmon.model.metrics import Reason, Unavailable
from glmon.providers.base import Reading
from glmon.providers.sysroot import File


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def unreadable(error: OSError, remedy: str | None = None) -> Unavailable:
    """For a file that should have been readable. `remedy` is offered for a denial alone."""
    evidence = (describe_error(error),)
    if isinstance(error, PermissionError):
        return Unavailable(Reason.PERMISSION, "permission denied", evidence, remedy)
    if isinstance(error, FileNotFoundError):
        return Unavailable(Reason.FAILED, "its file is missing", evidence)
    return Unavailable(Reason.FAILED, "could not be read", evidence)


def read_scaled(file: File, scale: float = 1.0) -> Reading:
    """The number in a file times `scale`, or why it cannot be read."""
    try:
        number = file.number()
    except OSError as error:
        return unreadable(error)
    return None if number is None else number * scale


def read_product(files: Iterable[File], per_unit: float, remedy: str | None = None) -> Reading:
    """Of a current and a voltage, say, in files that each count `per_unit` to the unit."""
    try:
        factors = [file.number() for file in files]
    except OSError as error:
        return unreadable(error, remedy)
    known = [factor / per_unit for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def missing_library(package: str, error: ImportError) -> Unavailable:
    return Unavailable(
        Reason.DEPENDENCY,
        f"needs the Python package {package}",
        (describe_error(error),),
        f"Install it for the Python that samples this machine: python3 -m pip install {package}",
    )
