"""The keys, and what the marks on the screen mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from glmon.tui.dialogs.dialog import Page, paragraph
from glmon.tui.draw import ink as inks
from glmon.tui.draw.text import Line, line_width
from glmon.tui.state.session import Session

_KEY_WIDTH = 11
_COLUMN_WIDTH = 56
_MARKS = (
    ("colour", "the kernel that ran there; the kernel table is the legend"),
    ("lanes", "a bar for each command; part height is the busy share of many"),
    ("····", "the host was waiting for the device"),
    ("▶", "still running"),
    ("≈12 W", "an estimate; its chart is hatched"),
    ("(12 W)", "stale: the host has not answered since"),
    ("-", "no value, and a gap in the chart; never zero"),
    ("aligned", "the queue's clock was fitted to the host's"),
    ("anchored", "each command was placed from its enqueue time"),
    ("host clock", "the driver's stamps were useless: bars are outer bounds"),
)
_MOUSE = (
    ("click", "put the cursor on a chart; choose a row; sort by a heading"),
    ("drag", "select a range"),
    ("wheel", "zoom the charts, or with Shift move in time; scroll a list"),
)


class Help(Page):
    title = "Help"
    widest = 2 * _COLUMN_WIDTH + 8
    closed_by = ("?", "f1")

    def __init__(self, session: Session, keys: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        super().__init__(session)
        self._groups = {**keys, "Mouse": _MOUSE, "Marks": _MARKS}

    def lines(self, width: int) -> Sequence[Line]:
        two = width >= 2 * _COLUMN_WIDTH + 4
        blocks = [
            _block(name, entries, _COLUMN_WIDTH if two else width)
            for name, entries in self._groups.items()
        ]
        if not two:
            return [line for block in blocks for line in block][:-1]
        total, left, right = sum(map(len, blocks)), list[Line](), list[Line]()
        for block in blocks:
            (left if not right and len(left) + len(block) // 2 <= total // 2 else right).extend(
                block
            )
        return [
            [*first, (" " * (_COLUMN_WIDTH + 4 - line_width(first)), inks.TEXT), *second]
            for first, second in zip_longest(left[:-1], right[:-1], fillvalue=())
        ]


def _block(name: str, entries: Sequence[tuple[str, str]], width: int) -> list[Line]:
    lines: list[Line] = [[(name, inks.TEXT | inks.BOLD)]]
    for key, meaning in entries:
        first, *rest = paragraph(meaning, width, lead=" " * _KEY_WIDTH)
        lines += [[(key.ljust(_KEY_WIDTH), inks.ACCENT | inks.BOLD), *first[1:]], *rest]
    return [*lines, []]
