"""Labelled rows of figures and of places in a program, as several dialogs show them."""

from __future__ import annotations

from collections.abc import Iterable

from glmon.model.calls import Frame, Site
from glmon.tui.dialogs.dialog import paragraph
from glmon.tui.draw import ink as inks
from glmon.tui.draw.text import Line, Span, line_width, width_of

#: The width of a row's label.
LEAD = 11
#: A name, which may be empty, and a value.
Figure = tuple[str, str]


def figure_row(label: str, figures: Iterable[Figure], width: int) -> list[list[Span]]:
    lines: list[list[Span]] = []
    for name, value in figures:
        spans = [(f"{name} " if name else "", inks.MUTED), (value, inks.TEXT | inks.BOLD)]
        if not lines or line_width([*lines[-1], *spans]) > width:
            lines.append([(("" if lines else label).ljust(LEAD), inks.ACCENT)])
        lines[-1] += [*spans, ("   ", inks.TEXT)]
    return [line[:-1] for line in lines]


def text_row(label: str, text: str, width: int, ink: inks.Ink = inks.TEXT) -> list[Line]:
    """No lines if there is no text."""
    return paragraph(text, width, ink, label.ljust(LEAD), inks.ACCENT) if text else []


def site_rows(label: str, site: Site | None, width: int) -> list[Line]:
    if site is None:
        return text_row(label, "no call site is known", width, inks.MUTED)
    return site_lines(site, width, label.ljust(LEAD))


def site_lines(site: Site, width: int, lead: str) -> list[Line]:
    """The site, the whole path of its file, and then its callers from the nearest."""
    indent = " " * len(lead)
    lines = paragraph(str(site), width, inks.TEXT | inks.BOLD, lead, inks.ACCENT)
    if path := _path(site.frame):
        if line_width(lines[-1]) + 3 + width_of(path) <= width:
            lines[-1] = [*lines[-1], ("   " + path, inks.MUTED)]
        else:
            lines += paragraph(path, width, inks.MUTED, indent)
    if site.callers:
        callers = ", from ".join(map(str, site.callers))
        lines += paragraph("called from " + callers, width, inks.MUTED, indent)
    return lines


def _path(frame: Frame) -> str:
    path = frame.file or frame.module
    return path if "/" in path else ""
