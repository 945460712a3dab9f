"""One field of many packed `EVENT` records, and arithmetic on all of it at once, without numpy."""

from __future__ import annotations

import functools
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count

from glmon.model.events import EVENT, EVENT_CODES, Event

_CODES = dict(zip(Event._fields, EVENT_CODES))
_OFFSETS = {field: struct.calcsize("<" + EVENT_CODES[:at]) for at, field in enumerate(_CODES)}
#: The operation and the variant as one field, which in a ring holds the tracer's own number.
WHO = "operation or variant"
_CODES[WHO], _OFFSETS[WHO] = "I", _OFFSETS["operation"]


def column(events: bytes | bytearray, field: str) -> array[int]:
    return array(_CODES[field], _view(events, field).tobytes())


def set_column(events: bytearray, field: str, values: Iterable[int]) -> None:
    _view(events, field)[:] = array(_CODES[field], values)


def byte_column(events: bytes | bytearray, field: str, byte: int = 0) -> bytes:
    """One byte of the field from each record; 0 is the lowest."""
    return bytes(events[_OFFSETS[field] + byte :: EVENT.size])


def look_up(indexes: bytes, values: Sequence[int], code: str) -> array[int]:
    """`values[index]` for each index, modulo the size of the type, and 0 past their end."""
    width = struct.calcsize(code)
    table = b"".join((value % 256**width).to_bytes(width, "little") for value in values[:256])
    found = bytearray(width * len(indexes))
    for byte in range(width):
        if any(table[byte::width]):
            found[byte::width] = indexes.translate(table[byte::width].ljust(256, b"\0"))
    return array(code, found)


def _view(events: bytes | bytearray, field: str) -> memoryview:
    view: memoryview = memoryview(events).cast(_CODES[field])  # type: ignore[call-overload]
    return view[_OFFSETS[field] // view.itemsize :: EVENT.size // view.itemsize]


class Vector:
    """64-bit integers side by side in one Python integer, so that one operation works on all.

    An operation takes about 3 ns an element, where `map` over lists takes 40. Each one keeps the
    elements' top bits out of the arithmetic, so that nothing carries from one into the next.
    """

    def __init__(self, bits: int, length: int) -> None:
        self._bits = bits
        self._length = length
        self._tops = _filled(1 << 63, length)

    @classmethod
    def of(cls, values: array[int]) -> Vector:
        return cls(int.from_bytes(values, "little"), len(values))

    def filled(self, value: int) -> Vector:
        """One as long as this, with `value` in every place."""
        return Vector(_filled(value % (1 << 64), self._length), self._length)

    def values(self) -> array[int]:
        return array("q", self._bits.to_bytes(8 * self._length, "little"))

    def __add__(self, other: Vector) -> Vector:
        """Wraps, as 64-bit integers do."""
        my_tops, their_tops = self._bits & self._tops, other._bits & self._tops
        if not (my_tops or their_tops):
            return Vector(self._bits + other._bits, self._length)
        lower = (self._bits ^ my_tops) + (other._bits ^ their_tops)
        return Vector(lower ^ my_tops ^ their_tops, self._length)

    def where_above(self, other: Vector) -> Iterator[int]:
        """The indexes at which this is greater than `other`, or either is negative."""
        negative = (self._bits | other._bits) & self._tops
        lower = self._bits & ~self._tops if negative else self._bits
        # A top bit that is set before the subtraction survives it unless it is borrowed.
        survivors = ((other._bits | self._tops) - lower) & self._tops
        if survivors == self._tops and not negative:
            return iter(())
        marks = (survivors ^ self._tops) | negative
        return compress(count(), marks.to_bytes(8 * self._length, "little")[7::8])

    def is_anywhere_above(self, other: Vector) -> bool:
        return next(self.where_above(other), None) is not None


@functools.lru_cache(maxsize=16)
def _filled(value: int, length: int) -> int:
    return int.from_bytes(value.to_bytes(8, "little") * length, "little")
