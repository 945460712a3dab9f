"""One field of many packed `EVENT` records, without numpy."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable

from glmon.model.events import EVENT, EVENT_CODES, Event


def _layout() -> dict[str, tuple[str, slice]]:
    """Each field's type code, and its place among records that are viewed as that type."""
    layout = {}
    for index, (field, code) in enumerate(zip(Event._fields, EVENT_CODES)):
        offset, size = struct.calcsize("<" + EVENT_CODES[:index]), struct.calcsize("<" + code)
        layout[field] = code, slice(offset // size, None, EVENT.size // size)
    return layout


_LAYOUT = _layout()


def column(events: bytes | bytearray, field: str) -> array[int]:
    code, place = _LAYOUT[field]
    return array(code, _view(events, code)[place].tobytes())


def set_column(events: bytearray, field: str, values: Iterable[int]) -> None:
    code, place = _LAYOUT[field]
    # An array fills faster from a list than from an iterator.
    packed = values if isinstance(values, array) else array(code, list(values))
    _view(events, code)[place] = packed


def _view(events: bytes | bytearray, code: str) -> memoryview:
    view: memoryview = memoryview(events).cast(code)  # type: ignore[call-overload]
    return view
