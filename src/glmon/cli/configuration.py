"""The configuration file, which gives defaults for flags."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from glmon.cli import options
from glmon.config.folders import config_folder
from glmon.model.errors import GlmonError
from glmon.tui.options import PANELS, GlyphSet

if TYPE_CHECKING:
    from glmon.config.toml_file import TomlFile


def apply_configuration(arguments: argparse.Namespace) -> None:
    """Fills in what the command takes and its flags left unset."""
    path = arguments.config or config_folder() / "config.toml"
    if not arguments.config and not os.path.lexists(path):
        return
    from glmon.config.toml_file import TomlFile

    file = TomlFile(path)
    for key, value in file.entries.items():
        if key not in _SETTINGS:
            raise file.unknown(key, "setting", key, _SETTINGS)
        attribute, read = _SETTINGS[key]
        if hasattr(arguments, attribute) and getattr(arguments, attribute) is None:
            setattr(arguments, attribute, read(file, value))


def _interval(file: TomlFile, value: object) -> int:
    try:
        return options.interval(str(value))
    except argparse.ArgumentTypeError as error:
        raise file.error("interval", f"interval: {error}") from None


def _theme(file: TomlFile, value: object) -> str:
    from glmon.tui.theme import load_theme

    name = _text(file, "theme", value)
    if os.sep in name or name.lower().endswith(".toml"):
        name = str(Path(file.path).parent / os.path.expanduser(name))
    try:
        load_theme(name)
    except GlmonError as error:
        raise file.error("theme", str(error)) from None
    return name


def _glyphs(file: TomlFile, value: object) -> str:
    return _one_of(file, "glyphs", "glyph set", value, get_args(GlyphSet))


def _panels(file: TomlFile, value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise file.error("panels", 'panels must be a list, such as ["cpu", "kernels"]')
    return tuple(_one_of(file, "panels", "panel", name, PANELS) for name in value)


def _disabled_providers(file: TomlFile, value: object) -> tuple[str, ...]:
    if not isinstance(value, dict):
        raise file.error("providers", "write [providers], then a line such as: nvidia = false")
    known = {name.lower().replace("-", "_"): name for name in _provider_names()}
    for name, enabled in value.items():
        if name not in known:
            raise file.unknown(name, "provider", name, known)
        if not isinstance(enabled, bool):
            raise file.error(name, f"{name} must be true or false, without quotes")
    return tuple(known[name] for name, enabled in value.items() if not enabled)


def _provider_names() -> list[str]:
    from importlib.metadata import entry_points

    from glmon.providers.registry import built_in_providers

    # Of every system, since one file may serve them all, and remote hosts too.
    built_in = (*built_in_providers(linux=True), *built_in_providers(linux=False))
    return [kind.name for kind in built_in] + sorted(entry_points(group="glmon.providers").names)


def _one_of(file: TomlFile, key: str, what: str, value: object, known: Collection[str]) -> str:
    word = _text(file, key, value).lower()
    if word not in known:
        raise file.unknown(key, what, word, known)
    return word


def _text(file: TomlFile, key: str, value: object) -> str:
    if not isinstance(value, str):
        raise file.error(key, f"{key}: {value!r} must be text, in quotes")
    return value.strip()


#: For each key, the argument that it sets and how to read it.
_SETTINGS: dict[str, tuple[str, Callable[[TomlFile, object], object]]] = {
    "interval": ("interval", _interval),
    "theme": ("theme", _theme),
    "glyphs": ("glyphs", _glyphs),
    "panels": ("panels", _panels),
    "providers": ("disabled_providers", _disabled_providers),
}
