"""Loads no more of Textual than is needed. All of it takes 12 MiB, and a fifth of a second."""

from __future__ import annotations

import importlib.util
import os
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import ModuleType


@cache
def key_table() -> Mapping[str, str]:
    """By what a terminal sends, Textual's name for the key; or "" if it is no single key.

    The table's private module needs only `textual.keys`, but importing any module of the package
    would bring in most of Textual. So the two are run apart from it.
    """
    try:
        # It takes only `Final` from typing_extensions, which would cost half a MiB.
        with (
            _standing_in("typing_extensions", typing),
            _standing_in("textual.keys", _run_alone("keys")),
        ):
            table = _run_alone("_ansi_sequences").ANSI_SEQUENCES_KEYS
    except ImportError:
        # A later Textual may need more.
        table = importlib.import_module("textual._ansi_sequences").ANSI_SEQUENCES_KEYS
    return {sent: _name_of(keys) for sent, keys in table.items()}


def load_asyncio_without_ssl() -> None:
    """As on a Python that has no OpenSSL. Textual opens no connection, and that saves 4 MiB."""
    with _standing_in("ssl", None):
        import asyncio  # noqa: F401


def _name_of(keys: object) -> str:
    if isinstance(keys, tuple) and len(keys) == 1:
        return str(keys[0].value)
    return keys if isinstance(keys, str) else ""


def _run_alone(name: str) -> ModuleType:
    package = importlib.util.find_spec("textual")
    if not (package and package.origin):
        raise ModuleNotFoundError("No module named 'textual'")
    path = os.path.join(os.path.dirname(package.origin), f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"textual.{name}", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _standing_in(name: str, module: ModuleType | None) -> Iterator[None]:
    """For a module that is not loaded yet. With None, importing it fails."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = module  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
