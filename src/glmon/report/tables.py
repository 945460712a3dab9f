"""Plain-text layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_TITLE_WIDTH = 9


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


def titled(facts: Sequence[tuple[str, str]]) -> list[str]:
    """Each is a title and a text. The texts of separate lists line up."""
    return table(facts, 2, [_TITLE_WIDTH])


def spaced(blocks: Iterable[Sequence[str]]) -> list[str]:
    """The lines of the blocks that have any, with an empty one before each."""
    return [line for block in blocks if block for line in ("", *block)]
