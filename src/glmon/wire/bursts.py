"""Bursts, packed. Those that have the same times travel as one bundle, with the times sent once.

A bundle is `_HEADER`; its metrics' ids as JSON; each time's distance from the one before (from 0
for the first) in eight bytes; and then each metric's values, as floats where that changes none of
them and otherwise as doubles. Numbers are sent as planes, which compress far better.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress

from glmon.model.metrics import LATEST_READING_NS, Burst, bundles_of
from glmon.wire import plain
from glmon.wire.frames import WireError

#: In one batch.
MAX_READINGS = 65_536
MAX_BURSTS = 1024
_MAX_IDS_BYTES = 256 * MAX_BURSTS
#: How many times it has, the size of its ids, and the size of a value.
_HEADER = struct.Struct("<IIB")
_VALUE_CODES = {4: "f", 8: "d"}
_TIME_BYTES = 8


def pack(bursts: Iterable[Burst]) -> bytes:
    parts: list[bytes] = []
    for bundle in bundles_of(bursts):
        times = bundle[0].times_ns
        ids = plain.dumps([burst.metric for burst in bundle])
        steps = struct.pack(f"<{len(times)}q", *map(operator.sub, times, (0, *times)))
        size, values = _packed_values(tuple(chain.from_iterable(b.values for b in bundle)))
        header = _HEADER.pack(len(times), len(ids), size)
        parts += header, ids, to_planes(steps, _TIME_BYTES), to_planes(values, size)
    return b"".join(parts)


def unpack(data: bytes) -> tuple[Burst, ...]:
    """Raises WireError or struct.error. Readings that are not finite are left out."""
    bursts: list[Burst] = []
    at = readings = 0
    while at < len(data):
        count, ids_size, size = _HEADER.unpack_from(data, at)
        if ids_size > _MAX_IDS_BYTES or size not in _VALUE_CODES:
            raise WireError("a burst has a damaged header")
        times_at = at + _HEADER.size + ids_size
        ids = plain.loads(tuple[str, ...], data[at + _HEADER.size : times_at])
        readings += count * len(ids)
        if readings > MAX_READINGS or not 0 < len(ids) <= MAX_BURSTS - len(bursts):
            raise WireError(
                f"it sent too many readings at once: the limit is {MAX_READINGS}, "
                f"in {MAX_BURSTS} bursts"
            )
        values_at = times_at + count * _TIME_BYTES
        at = values_at + count * len(ids) * size
        if at > len(data):
            raise WireError("a burst is cut short")
        steps = struct.unpack(f"<{count}q", from_planes(data[times_at:values_at], _TIME_BYTES))
        times = tuple(accumulate(steps))
        if times and not 0 <= min(times) <= max(times) <= LATEST_READING_NS:
            raise WireError("a burst has impossible times")
        bursts += _bursts(ids, times, from_planes(data[values_at:at], size), size)
    return tuple(bursts)


def to_planes(records: bytes, size: int) -> bytes:
    """The first byte of every record, then the second of every record, and so on."""
    return b"".join(records[byte::size] for byte in range(size))


def from_planes(planes: bytes, size: int) -> bytes:
    records, count = bytearray(len(planes)), len(planes) // size
    for byte in range(size):
        records[byte::size] = planes[byte * count : (byte + 1) * count]
    return bytes(records)


def _packed_values(values: tuple[float, ...]) -> tuple[int, bytes]:
    floats = f"<{len(values)}f"
    try:
        if struct.unpack(floats, packed := struct.pack(floats, *values)) == values:
            return 4, packed
    except OverflowError:
        pass
    return 8, struct.pack(f"<{len(values)}d", *values)


def _bursts(ids: Sequence[str], times: tuple[int, ...], data: bytes, size: int) -> Iterator[Burst]:
    for index, metric in enumerate(ids):
        layout = f"<{len(times)}{_VALUE_CODES[size]}"
        values = struct.unpack_from(layout, data, index * len(times) * size)
        if math.isfinite(sum(values)):
            yield Burst(metric, times, values)
        else:
            finite = list(map(math.isfinite, values))
            yield Burst(metric, tuple(compress(times, finite)), tuple(compress(values, finite)))
