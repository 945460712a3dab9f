"""Finding and reading theme files."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rich.color import Color, ColorParseError

from glmon.model.errors import GlmonError, UsageError
from glmon.tui.draw.ink import ROLES

DEFAULT, SIXTEEN_COLOURS, MONOCHROME = "dark", "16-colour", "monochrome"

_SHIPPED = Path(__file__).parents[1] / "themes"
_COLOUR_KEYS = ("background", *ROLES)
_KEYS = (*_COLOUR_KEYS, "kernels", "gradient")
_SHORT_HEX = re.compile("#([0-9a-f])([0-9a-f])([0-9a-f])")


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "glmon"


def read_toml(path: Path) -> dict[str, object]:
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise GlmonError(f"{path}: {error}") from None


@dataclass(frozen=True)
class Theme:
    name: str
    #: By role, and "background".
    colours: Mapping[str, Color]
    kernels: tuple[Color, ...]
    #: Whether charts fade towards their feet.
    gradient: bool


def theme_files() -> dict[str, Path]:
    """By name, the commonest first. A user's theme hides a shipped one of the same name."""
    files = {name: _SHIPPED / f"{name}.toml" for name in (DEFAULT, "light")}
    for folder in (_SHIPPED, Path(config_folder()) / "themes"):
        try:
            paths = sorted(folder.iterdir())
        except OSError:
            continue
        files.update({path.stem.lower(): path for path in paths if path.suffix.lower() == ".toml"})
    return files


def load_theme(name_or_path: str) -> Theme:
    """Raises GlmonError, naming the file and the cause."""
    files = theme_files()
    name = name_or_path.lower().replace("color", "colour")
    if path := files.get(name_or_path.lower()) or files.get(name):
        return _read(path, _default())
    if os.sep in name_or_path or name.endswith(".toml") or os.path.isfile(name_or_path):
        return _read(Path(os.path.expanduser(name_or_path)), _default())
    raise UsageError(f"there is no theme {name_or_path!r}\nThe themes are {', '.join(files)}.")


@cache
def _default() -> Theme:
    return _read(_SHIPPED / f"{DEFAULT}.toml", Theme(DEFAULT, {}, (), gradient=True))


def _read(path: Path, base: Theme) -> Theme:
    colours, kernels, gradient = dict(base.colours), base.kernels, base.gradient
    for written, value in read_toml(path).items():
        key = written.lower().replace("-", "_").replace("color", "colour")
        if key in _COLOUR_KEYS:
            colours[key] = _colour(value, path, written)
        elif key == "kernels":
            if not isinstance(value, list) or not value:
                raise GlmonError(f"{path}: {written} must be a list of at least one colour")
            kernels = tuple(_colour(each, path, written) for each in value)
        elif key == "gradient":
            if not isinstance(value, bool):
                raise GlmonError(f"{path}: {written} must be true or false")
            gradient = value
        else:
            nearest = difflib.get_close_matches(key, _KEYS, 1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Use {', '.join(_KEYS)}."
            raise GlmonError(f"{path}: a theme has no key {written!r}\n{hint}")
    return Theme(path.stem.lower(), colours, kernels, gradient)


def _colour(value: object, path: Path, key: str) -> Color:
    if isinstance(value, str):
        text = re.sub("[ -]", "_", value.strip().lower())
        if short := _SHORT_HEX.fullmatch(text):
            text = short.expand(r"#\1\1\2\2\3\3")
        try:
            return Color.parse(text)
        except (ColorParseError, ValueError):
            pass
    raise GlmonError(
        f"{path}: {key}: {value!r} is not a colour\n"
        'Write it like "#4fc3ff", "cyan", "bright_red" or "default".'
    )
