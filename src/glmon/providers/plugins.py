"""Other packages' providers, registered under the `glmon.providers` entry point."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from glmon.providers.base import Provider, Spec

GROUP = "glmon.providers"


class Plugin(Provider):
    """A plugin's stand-in. The import can fail or hang, so it is left to the first run."""

    import_it: ClassVar[Callable[[], object]]

    @classmethod
    def load(cls) -> type[Provider]:
        loaded = cls.import_it()
        if not (isinstance(loaded, type) and issubclass(loaded, Provider)):
            raise TypeError(f"{loaded!r} is not a subclass of glmon.providers.base.Provider")
        # The sampler reads these outside the boundary that guards it from a plugin's calls.
        if not (
            all(isinstance(spec, Spec) for spec in loaded.specs)
            and all(isinstance(folder, str) for folder in loaded.watches)
        ):
            raise TypeError("`specs` must hold Specs, and `watches` paths")
        return loaded


def plugin_providers() -> list[type[Provider]]:
    loaders: dict[str, Callable[[], object]] = {}
    for folder in _declaring_folders():
        # Only now: it would add a fifth to the agent's memory and start-up time.
        from importlib.metadata import Distribution

        try:
            entries = [e for e in Distribution.at(folder).entry_points if e.group == GROUP]
        except (ValueError, TypeError) as error:
            loaders[os.path.basename(folder).partition("-")[0]] = partial(_refuse, error)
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


def _refuse(error: Exception) -> None:
    raise ValueError(f"its entry_points.txt cannot be parsed ({error})")


def _stand_in(name: str, load_plugin: Callable[[], object]) -> type[Provider]:
    members = {"name": name, "source": f"plugin {name}", "import_it": staticmethod(load_plugin)}
    return type(name, (Plugin,), members)
