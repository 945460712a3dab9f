"""The configuration file. Its reader supplies the names that the screen and the agent know."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable

from glmon.config.toml_file import BACKSLASH_ADVICE, TomlFile, normal_key
from glmon.model.errors import GlmonError


class SettingsFile(TomlFile):
    """A method for each key, which must be in `entries`. Each raises GlmonError with the line."""

    def theme(self, load_theme: Callable[[str], object]) -> str:
        name = self._text("theme", self.entries["theme"])
        if re.search("[\b\t\n\f\r]", name):
            raise self.error("theme", f"theme: {name!r} has a control character{BACKSLASH_ADVICE}")
        if os.path.dirname(name) or name.lower().endswith(".toml"):
            name = os.path.join(os.path.dirname(self.path), os.path.expanduser(name))
        try:
            load_theme(name)
        except GlmonError as error:
            raise self.error("theme", str(error)) from None
        return name

    def glyphs(self, known: Collection[str]) -> str:
        return self._one_of("glyphs", "glyph set", self.entries["glyphs"], known)

    def panels(self, known: Collection[str]) -> tuple[str, ...]:
        if not isinstance(names := self.entries["panels"], list):
            raise self.error("panels", 'panels must be a list, such as ["cpu", "kernels"]')
        return tuple(self._one_of("panels", "panel", name, known) for name in names)

    def switch(self, key: str) -> bool:
        return self._boolean(key, self.entries[key])

    def disabled_providers(self, names: Iterable[str]) -> tuple[str, ...]:
        if not isinstance(switches := self.entries["providers"], dict):
            raise self.error("providers", "write [providers], then a line such as: nvidia = false")
        known = {normal_key(name): name for name in names}
        for name, enabled in switches.items():
            if name not in known:
                raise self.unknown(name, "provider", name, known)
            self._boolean(name, enabled)
        return tuple(known[name] for name, enabled in switches.items() if not enabled)

    def _one_of(self, key: str, what: str, value: object, known: Collection[str]) -> str:
        if (word := self._text(key, value).lower()) not in known:
            raise self.unknown(key, what, word, known)
        return word

    def _boolean(self, key: str, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error(key, f"{key} must be true or false, without quotes")
        return value

    def _text(self, key: str, value: object) -> str:
        if not isinstance(value, str):
            raise self.error(key, f"{key}: {value!r} must be text, in quotes")
        return value.strip()
