"""Finding and reading theme files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from rich.color import Color, ColorParseError

from glmon.config.folders import config_folder
from glmon.config.toml_file import TomlFile
from glmon.model.errors import GlmonError, UsageError
from glmon.model.frozen import frozen
from glmon.tui.draw.ink import ROLES

DEFAULT, SIXTEEN_COLOURS, MONOCHROME = "dark", "16-colour", "monochrome"

_SHIPPED = os.path.join(os.path.dirname(os.path.dirname(__file__)), "themes")
_DEFAULT_FILE = os.path.join(_SHIPPED, f"{DEFAULT}.toml")
_COLOUR_KEYS = ("background", *ROLES)
_KEYS = (*_COLOUR_KEYS, "kernels", "gradient")
_SHORT_HEX = re.compile("#([0-9a-f])([0-9a-f])([0-9a-f])")


@frozen
class Theme:
    name: str
    #: By role, and "background".
    colours: Mapping[str, Color]
    kernels: tuple[Color, ...]
    #: Whether charts fade towards their feet.
    gradient: bool


def theme_files() -> dict[str, str]:
    """By name, the commonest first. A user's theme hides a shipped one of the same name."""
    files = {name: os.path.join(_SHIPPED, f"{name}.toml") for name in (DEFAULT, "light")}
    for folder in (_SHIPPED, os.path.join(config_folder(), "themes")):
        with suppress(OSError):
            for file in sorted(os.listdir(folder)):
                name, extension = os.path.splitext(file.lower())
                if extension == ".toml":
                    files[name] = os.path.join(folder, file)
    return files


def load_theme(name_or_path: str) -> Theme:
    """Raises GlmonError, naming the file and the cause."""
    files = theme_files()
    name = _british(name_or_path.lower())
    if path := files.get(name_or_path.lower()) or files.get(name):
        return _default() if path == _DEFAULT_FILE else _read(path, _default())
    if os.path.dirname(name_or_path) or name.endswith(".toml") or os.path.isfile(name_or_path):
        return _read(os.path.expanduser(name_or_path), _default())
    raise UsageError(f"there is no theme {name_or_path!r}\nThe themes are {', '.join(files)}.")


@cache
def _default() -> Theme:
    return _read(_DEFAULT_FILE, Theme(DEFAULT, {}, (), gradient=True))


def _shipped_text(path: str) -> str:
    """glmon's own files are UTF-8, so the first frame need not wait for an encoding to be found."""
    with open(path, encoding="utf-8") as file:
        return file.read()


def _read(path: str, base: Theme) -> Theme:
    file = TomlFile(path, _shipped_text(path) if os.path.dirname(path) == _SHIPPED else None)
    if not file.entries:
        raise GlmonError(f"{path}: this theme sets nothing")
    colours, kernels, gradient = dict(base.colours), base.kernels, base.gradient
    for key, value in file.entries.items():
        if (role := _british(key)) in _COLOUR_KEYS:
            colours[role] = _colour(value, file, key)
        elif key == "kernels":
            if not isinstance(value, list) or not value:
                raise file.error(key, "kernels must be a list of at least one colour")
            kernels = tuple(_colour(each, file, key) for each in value)
        elif key == "gradient":
            if not isinstance(value, bool):
                raise file.error(key, "gradient must be true or false")
            gradient = value
        else:
            raise file.unknown(key, "key", key, _KEYS)
    name = os.path.splitext(os.path.basename(path))[0].lower()
    return Theme(name, colours, kernels, gradient)


def _colour(value: object, file: TomlFile, key: str) -> Color:
    if isinstance(value, str):
        text = re.sub("[ -]", "_", value.strip().lower())
        if short := _SHORT_HEX.fullmatch(text):
            text = short.expand(r"#\1\1\2\2\3\3")
        with suppress(ColorParseError, ValueError):
            return Color.parse(text)
    advice = 'Write it like "#4fc3ff", "cyan", "bright_red" or "default".'
    raise file.error(key, f"{key}: {value!r} is not a colour\n{advice}")


def _british(name: str) -> str:
    return name.replace("color", "colour")
