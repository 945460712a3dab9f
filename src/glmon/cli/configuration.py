"""Takes the defaults for flags from the configuration file."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import get_args

from glmon.cli import options
from glmon.config.folders import config_folder
from glmon.tui.options import PANELS, GlyphSet


def apply_configuration(arguments: argparse.Namespace) -> None:
    """Fills in what the command takes and its flags left unset."""
    path = arguments.config or os.path.join(config_folder(), "config.toml")
    if not arguments.config and not os.path.lexists(path):
        return
    from glmon.config.settings_file import SettingsFile

    file = SettingsFile(path)
    # For each key, the argument that it sets and how to read it.
    settings: dict[str, tuple[str, Callable[[], object]]] = {
        "interval": ("interval", lambda: options.interval(str(file.entries["interval"]))),
        "counters": ("counters", lambda: file.switch("counters")),
        "theme": ("theme", lambda: file.theme(_load_theme)),
        "glyphs": ("glyphs", lambda: file.glyphs(get_args(GlyphSet))),
        "panels": ("panels", lambda: file.panels(PANELS)),
        "providers": ("disabled_providers", lambda: file.disabled_providers(_provider_names())),
    }
    for key in file.entries:
        if key not in settings:
            raise file.unknown(key, "setting", key, settings)
        attribute, read = settings[key]
        if hasattr(arguments, attribute) and getattr(arguments, attribute) is None:
            try:
                setattr(arguments, attribute, read())
            except argparse.ArgumentTypeError as error:
                raise file.error(key, f"{key}: {error}") from None


def _load_theme(name: str) -> None:
    from glmon.tui.theme import load_theme

    load_theme(name)


def _provider_names() -> list[str]:
    from importlib.metadata import entry_points

    from glmon.providers.registry import every_provider

    # Of every system, since one file may serve them all, and remote hosts too.
    built_in = [kind.name for kind in every_provider()]
    return built_in + sorted(entry_points(group="glmon.providers").names)
