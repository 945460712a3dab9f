"""Other packages' providers, registered under the `glmon.providers` entry point."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from glmon.providers.base import Provider, Spec

GROUP = "glmon.providers"


def plugin_providers() -> list[type[Provider]]:
    """A stand-in for each. Importing one can fail or hang, so that is left to its first run."""
    loaders: dict[str, Callable[[], object]] = {}
    for folder in _declaring_folders():
        # Only now: it would add a fifth to the agent's memory and start-up time.
        from importlib.metadata import Distribution

        try:
            entries = [e for e in Distribution.at(folder).entry_points if e.group == GROUP]
        except (ValueError, TypeError) as error:
            loaders[os.path.basename(folder).partition("-")[0]] = _raiser(error)
            continue
        for entry in entries:
            loaders.setdefault(entry.name, entry.load)
    return [_stand_in(name, loaders[name]) for name in sorted(loaders)]


def _declaring_folders() -> list[str]:
    found: list[str] = []
    for path in dict.fromkeys(filter(os.path.isdir, sys.path)):
        with suppress(OSError):
            names = [
                name for name in os.listdir(path) if name.endswith((".dist-info", ".egg-info"))
            ]
            found += filter(_declares, (os.path.join(path, name) for name in sorted(names)))
    return found


def _declares(folder: str) -> bool:
    try:
        with open(os.path.join(folder, "entry_points.txt"), "rb") as file:
            return f"[{GROUP}]".encode() in file.read()
    except OSError:
        return False


def _raiser(error: Exception) -> Callable[[], object]:
    def load() -> object:
        raise ValueError(f"its entry_points.txt cannot be parsed ({error})")

    return load


def _stand_in(plugin_name: str, load_plugin: Callable[[], object]) -> type[Provider]:
    class Plugin(Provider):
        name = plugin_name
        source = f"plugin {plugin_name}"

        @classmethod
        def load(cls) -> type[Provider]:
            loaded = load_plugin()
            if not (isinstance(loaded, type) and issubclass(loaded, Provider)):
                raise TypeError(f"{loaded!r} is not a subclass of glmon.providers.base.Provider")
            # The sampler reads these outside the boundary that guards it from a plugin's calls.
            if not (
                all(isinstance(spec, Spec) for spec in loaded.specs)
                and all(isinstance(folder, str) for folder in loaded.watches)
            ):
                raise TypeError("`specs` must hold Specs, and `watches` paths")
            return loaded

    return Plugin
