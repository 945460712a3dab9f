"""Panels' titles, which show the digit that toggles them and which has the focus."""

from __future__ import annotations

from glmon.tui.draw import ink as inks
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Span
from glmon.tui.options import PANELS
from glmon.tui.state.arrangement import Arrangement

DIGITS = dict(zip(PANELS, "1234567890", strict=True))


def panel_colour(panel: str) -> Ink:
    return inks.role(panel) if panel in inks.ROLES else inks.ACCENT


def panel_title(arrangement: Arrangement, panel: str, title: str, subtitle: str = "") -> list[Span]:
    colour = panel_colour(panel)
    line = [(DIGITS[panel] + " ", inks.MUTED)] if panel in DIGITS else []
    focused = inks.UNDERLINE if arrangement.focus == panel else 0
    line.append((title, colour | inks.BOLD | focused))
    return [*line, ("  " + subtitle, inks.MUTED)] if subtitle else line
