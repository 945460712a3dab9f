"""Which characters a terminal can be trusted to draw."""

from __future__ import annotations

import locale
import sys
from collections.abc import Mapping

from glmon.tui.options import GlyphSet


def suitable_glyphs(environment: Mapping[str, str]) -> GlyphSet:
    """Give it the user's own environment: Python turns a C or broken locale into a UTF-8 one."""
    if sys.platform == "win32":
        return "braille" if environment.get("WT_SESSION") else "block"
    terminal = environment.get("TERM", "")
    if terminal.startswith(("vt", "ansi")) or not _is_utf8(environment):
        return "ascii"
    # The console's font has blocks and lines, but no braille.
    return "block" if terminal.startswith(("linux", "screen.linux")) else "braille"


def _is_utf8(environment: Mapping[str, str]) -> bool:
    names = (environment.get(variable) for variable in ("LC_ALL", "LC_CTYPE", "LANG"))
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        locale.setlocale(locale.LC_CTYPE, next(filter(None, names), "C"))
        return locale.nl_langinfo(locale.CODESET).upper() == "UTF-8"
    except (locale.Error, ValueError):
        return False
    finally:
        locale.setlocale(locale.LC_CTYPE, before)
