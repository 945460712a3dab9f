"""CSV cells that a spreadsheet takes for what they are."""

from __future__ import annotations

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def text_cell(text: str) -> str:
    return "'" + text if text.lstrip().startswith(_STARTS_A_FORMULA) else text
