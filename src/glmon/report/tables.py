"""Plain-text layout."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

#: Of sentences, and of tables.
WIDTH, TABLE_WIDTH = 96, 100

_TITLE_WIDTH = 9
_SHORTEST_NAME = 16
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=[^\W\d]{1,3}\b)")


def table(
    rows: Sequence[Sequence[str]], text_columns: int = 1, least_widths: Sequence[int] = ()
) -> list[str]:
    """A line for each row. The first `text_columns` are aligned left, and the others right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths[: len(least_widths)] = map(max, widths, least_widths)

    def padded(index: int, text: str) -> str:
        padding = " " * (widths[index] - cell_len(text))
        return text + padding if index < text_columns else padding + text

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def narrowed_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> list[str]:
    """With its first column cut short, if the table is otherwise too wide."""
    room = max(room_beside(table([row[1:] for row in rows])), _SHORTEST_NAME)
    return table([[clipped(name, room), *rest] for name, *rest in rows], text_columns)


def room_beside(lines: Sequence[str]) -> int:
    from rich.cells import cell_len

    return TABLE_WIDTH - 2 - max(map(cell_len, lines))


def beside(lines: Sequence[str], column: Sequence[Sequence[str]]) -> list[str]:
    """Adds a last column to a table's first lines. Each of its cells is any number of lines."""
    rows = [
        (left, right)
        for line, cell in zip_longest(lines, column, fillvalue="")
        for left, right in zip_longest([line], cell, fillvalue="")
    ]
    return table([(str(left), right) for left, right in rows], 2)


def clipped(text: str, room: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= room else set_cell_size(text, max(room - 1, 0)).rstrip() + "…"


def paragraphs(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in wrapped(text, "", "  ")]


def wrapped(text: str, first: str, later: str, most: int | None = None) -> list[str]:
    """`first` and `later` start the lines, of which there are at most `most`."""
    # Printable text has no NUL, so one can hold a number to its unit meanwhile.
    lines = textwrap.wrap(
        _BEFORE_A_UNIT.sub("\0", text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
        max_lines=most,
        placeholder=" …",
    )
    return [line.replace("\0", " ") for line in lines]


def titled(facts: Sequence[tuple[str, str]]) -> list[str]:
    """Each is a title and a text. The texts of separate lists line up."""
    return table(facts, 2, [_TITLE_WIDTH])


def spaced(blocks: Iterable[Sequence[str]]) -> list[str]:
    """The lines of the blocks that have any, with an empty one before each."""
    return [line for block in blocks if block for line in ("", *block)]
