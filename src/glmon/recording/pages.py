"""The rows on an SQLite file's pages, found without its trees, which a cut leaves dangling.

The layout is that of https://www.sqlite.org/fileformat2.html, sections 1.6 and 2.1.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from glmon.recording.schema import PAGE_BYTES

_TABLE_LEAF = 0x0D
_LEAF_HEADER = struct.Struct(">B2xH3x")
# How much of a row lies on its own page before the rest goes to a chain of others.
_MOST_LOCAL = PAGE_BYTES - 35
_LEAST_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_MAX_ROW_BYTES = 8 << 20
_MAX_HEADER_BYTES = 128
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_REAL, _FIRST_STRING = 7, 12


class Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count = -(-os.fstat(file.fileno()).st_size // PAGE_BYTES)
        # Rows that all claim the same long chain must not take for ever.
        self._reads_left = 8 * self._count

    def leaves(self) -> Iterator[Iterator[tuple[Any, ...]]]:
        """The rows of each page that has any, ids first. Some may be stale or nonsense."""
        for number in range(2, self._count + 1):
            page = self._page(number)
            if len(page) == PAGE_BYTES and page[0] == _TABLE_LEAF:
                yield self._rows(page)

    def _rows(self, page: bytes) -> Iterator[tuple[Any, ...]]:
        _, cells = _LEAF_HEADER.unpack_from(page)
        cells = min(cells, (PAGE_BYTES - _LEAF_HEADER.size) // 2)
        for offset in set(struct.unpack_from(f">{cells}H", page, _LEAF_HEADER.size)):
            with suppress(ValueError, IndexError, struct.error):
                yield self._row(page, offset)

    def _page(self, number: int) -> bytes:
        self._file.seek((number - 1) * PAGE_BYTES)
        return self._file.read(PAGE_BYTES)

    def _row(self, page: bytes, offset: int) -> tuple[Any, ...]:
        size, offset = _varint(page, offset)
        row_id, offset = _varint(page, offset)
        if size > _MAX_ROW_BYTES:
            raise ValueError("too long")
        local = size
        if size > _MOST_LOCAL:
            local = _LEAST_LOCAL + (size - _LEAST_LOCAL) % (PAGE_BYTES - 4)
            local = local if local <= _MOST_LOCAL else _LEAST_LOCAL
        record = bytearray(page[offset : offset + local])
        link = page[offset + local : offset + local + 4]
        while len(record) < size:
            following = int.from_bytes(link, "big")
            self._reads_left -= 1
            if self._reads_left < 0 or not 2 <= following <= self._count:
                raise ValueError("its chain is broken")
            overflow = self._page(following)
            link = overflow[:4]
            record += overflow[4:]
        return (row_id, *_values(bytes(record[:size]))[1:])


def _values(record: bytes) -> list[Any]:
    body, offset = _varint(record, 0)
    if body > _MAX_HEADER_BYTES:
        raise ValueError("too many columns")
    values: list[Any] = []
    header_end = body
    while offset < header_end:
        kind, offset = _varint(record, offset)
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
            continue
        size = (kind - _FIRST_STRING) // 2 if kind >= _FIRST_STRING else _INTEGER_BYTES.get(kind, 8)
        data, body = record[body : body + size], body + size
        if kind >= _FIRST_STRING:
            values.append(data.decode() if kind % 2 else data)
        elif kind == _REAL:
            values += struct.unpack(">d", data)
        else:
            values.append(int.from_bytes(data, "big", signed=True))
    return values


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """The number, and the offset after it."""
    value = 0
    for at in range(offset, offset + 8):
        value = value << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return value, at + 1
    return value << 8 | data[offset + 8], offset + 9
