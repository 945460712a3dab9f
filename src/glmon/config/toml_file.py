"""A TOML file whose errors name the line."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping

from glmon.config.text_file import read_text
from glmon.model.errors import GlmonError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")
BACKSLASH_ADVICE = "\nPut a path that has backslashes in single quotes."


class TomlFile:
    """Raises GlmonError if it cannot be read or parsed."""

    def __init__(self, path: str | os.PathLike[str], text: str | None = None) -> None:
        self.path = path
        text = read_text(path) if text is None else text
        self._lines = text.split("\n")
        try:
            table = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._syntax_error(str(error)) from None
        #: Keys are in lower case, with `_` for `-`, in inner tables too.
        self.entries = self._normalised(table)

    def error(self, key: str, cause: str) -> GlmonError:
        spellings = "[-_]".join(map(re.escape, key.split("_")))
        written = re.compile(rf"""(?i)^[^#]*?(?<![\w-]){spellings}["']?\s*[=.\]]""")
        numbers = (n for n, line in enumerate(self._lines, 1) if written.match(line))
        number = next(numbers, None)
        return GlmonError(f"{self.path}{f', line {number}' if number else ''}: {cause}")

    def unknown(self, key: str, what: str, word: str, known: Collection[str]) -> GlmonError:
        """For a `word`, at `key`, that is not among the `known` of its kind."""
        import difflib

        nearest = difflib.get_close_matches(word, known, 1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Use one of: {', '.join(known)}."
        return self.error(key, f"there is no {what} {word!r}\n{hint}")

    def _normalised(self, table: Mapping[str, object]) -> dict[str, object]:
        entries: dict[str, object] = {}
        for written, value in table.items():
            key = normal_key(written)
            if key in entries:
                raise self.error(key, f"{key} is set twice")
            entries[key] = self._normalised(value) if isinstance(value, dict) else value
        return entries

    def _syntax_error(self, message: str) -> GlmonError:
        place = _PLACE.search(message)
        if not place:
            return GlmonError(f"{self.path}: it is not TOML: {message}")
        number = int(place[1]) if place[1] else len("\n".join(self._lines).rstrip().split("\n"))
        line = self._lines[number - 1].strip()
        cause = message[0].lower() + message[1 : place.start()]
        return GlmonError(f"{self.path}, line {number}: {cause}: {line[:80]}{_advice(line)}")


def normal_key(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def _advice(line: str) -> str:
    if re.search("[“”‘’]", line):
        return "\nUse straight quotes."
    if re.search(r'=\s*"[^"]*\\', line):
        return BACKSLASH_ADVICE
    if line.startswith((";", "//")):
        return "\nA comment starts with #."
    if re.match(r"[\w-]+\s*:", line):
        return "\nWrite name = value."
    if re.search(r"=\s*(?!true|false)(?i:true|false)\b", line):
        return "\nWrite true and false in lower case."
    if bare := re.fullmatch(r"""([\w-]+)\s*=\s*([^"'\[{]+)""", line):
        quote = "'" if "\\" in bare[2] else '"'
        return f"\nText goes in quotes: {bare[1]} = {quote}{bare[2]}{quote}"
    return ""
