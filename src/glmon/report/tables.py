"""Plain-text tables."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence


def table(
    heading: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
) -> list[str]:
    """The first `text_columns` are aligned left, and the figures after them right."""
    lines = [heading, *rows]
    widths = [max(map(_cells, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, text: str) -> str:
        padding = " " * (widths[index] - _cells(text))
        return text + padding if index < text_columns else padding + text

    return ["  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines]


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(bool(unicodedata.combining(character)) for character in text)
