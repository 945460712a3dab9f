"""Rows of numbers as compressed blobs. The layouts here are the file's, whatever memory's are."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.history import rows
from glmon.history.levels import FOREVER, Shape
from glmon.history.names import MAX_METRICS
from glmon.history.rows import Layout, Rows
from glmon.model.events import Timing
from glmon.recording.tables import DamageError, Row

CODEC = "planes-zlib"
#: What a chunk may expand to, outright and for each byte stored. The writer pads to keep to it.
MAX_BYTES = 2 << 20
MAX_RATIO = 128

_HEADER = struct.Struct("<I")
# Up to this size, numpy's cost for each call outweighs its cost for each byte.
_SMALL_BYTES = 2048
_FIELDS = {
    Shape.EVENTS: "queued_ns:i8 bytes:u8 global_x:u4 global_y:u4 global_z:u4 local_x:u2 local_y:u2"
    " local_z:u2 timing:u1 flags:u1 operation:u2 variant:u2 queue:u4 weight:u4",
    Shape.SPANS: "operation:u2 variant:u2 queue:u4 busy_ns:f8 starts:f8",
    Shape.LAUNCHES: "operation:u2 variant:u2 queue:u4 launches:i8 bytes:i8",
    Shape.DURATIONS: "operation:u2 variant:u2 queue:u4 local_x:u2 local_y:u2 local_z:u2 bin:u2"
    " timed:i8 weight:i8 bytes:i8 max_ns:i8 total_ns:f8 delay_ns:f8",
    Shape.COUNTS: "operation:u2 variant:u2 queue:u4 subject:i8 number:i8 amount:i8",
    Shape.BURSTS: "metric:u4 value:f8",
    Shape.REFINEMENTS: "metric:u4 minimum:f8 maximum:f8 integral:f8 covered_ns:f8",
    Shape.LOSSES: "lost:i8 shed:i8 dropped:i8",
    Shape.ROLLUPS: "minimum:f8 maximum:f8 integral:f8 covered_ns:f8 samples:f8",
}
IN_MEMORY = {
    Shape.EVENTS: rows.EVENT,
    Shape.SPANS: rows.SPAN,
    Shape.LAUNCHES: rows.LAUNCH,
    Shape.DURATIONS: rows.DURATION,
    Shape.REFINEMENTS: rows.REFINEMENT,
    Shape.LOSSES: rows.LOSS,
    Shape.COUNTS: rows.COUNT,
}
# The least and greatest values that the code which reads rows can take. NaN is outside any range.
_BOUNDS = {
    "timing": (0, Timing.HOST.value),
    "weight": (1, FOREVER),
    "subject": (0, FOREVER),
    "value": (-1e300, 1e300),
    **dict.fromkeys(("busy_ns", "starts", "total_ns", "delay_ns"), (0, 1e300)),
    **dict.fromkeys(("timed", "max_ns", "covered_ns", "samples"), (0, FOREVER)),
}


class Packed(NamedTuple):
    """The last columns of a row of `chunks` or `outlines`."""

    length: int
    record_bytes: int
    codec: str
    data: bytes


@lru_cache(maxsize=64)
def layout(shape: Shape, metrics: int = 0) -> Layout:
    each = (metrics,) if shape is Shape.ROLLUPS else ()
    named = (field.split(":") for field in _FIELDS[shape].split())
    columns: list[Any] = [(name, "<" + code, each) for name, code in named]
    return np.dtype([("start_ns", "<i8"), ("end_ns", "<i8"), *columns])


def pieces(all_rows: Rows) -> Iterator[Rows]:
    """In order of their starts, each small enough for a chunk."""
    starts = all_rows["start_ns"]
    if (starts[1:] < starts[:-1]).any():
        all_rows = all_rows.take(np.argsort(starts, kind="stable"))
    step = MAX_BYTES // all_rows.itemsize
    for at in range(0, len(all_rows), step):
        yield all_rows[at : at + step]


def pack(shape: Shape, piece: Rows) -> Packed:
    metrics = rows.metric_count(piece) if shape is Shape.ROLLUPS else 0
    stored = _converted(piece, layout(shape, metrics))
    table = np.ascontiguousarray(stored).view(np.uint8).reshape(len(piece), -1).copy()
    _subtract_times(table.view(stored.dtype)[:, 0])
    # Byte n of every row, side by side, is mostly constant or has few values.
    planes = np.ascontiguousarray(table.T)
    varies = planes[:, 1:].min(1, initial=255) < planes[:, 1:].max(1, initial=0)
    first, last = table[0], table[-1]
    body = b"".join(part.tobytes() for part in (first, last, varies, planes[varies, 1:]))
    data = _HEADER.pack(metrics) + zlib.compress(body, 1)
    return Packed(
        len(piece), stored.itemsize, CODEC, data.ljust(-(-stored.nbytes // MAX_RATIO), b"\0")
    )


def unpack(stored: Sequence[Row]) -> Rows:
    """The rows of some chunks of one shape, from any source. Raises DamageError.

    Small chunks are cheaper together, since only inflating is done to each by itself.
    """
    try:
        shape = Shape(stored[0].shape)
        (metrics,) = _HEADER.unpack_from(stored[0].data)
        found = np.concatenate(list(_expand(stored, shape, metrics)))
        found = found.reshape(-1).view(layout(shape, metrics))
        _add_times(found, np.array([chunk.count for chunk in stored]))
        _check(found, min(c.start_ns for c in stored), max(c.end_ns for c in stored))
    except (ValueError, KeyError, struct.error, zlib.error) as error:
        raise DamageError(f"chunk {stored[0].id} cannot be read: {error}") from None
    if shape is Shape.ROLLUPS:
        return _converted(found, rows.rollup_layout(metrics))
    return _converted(found, IN_MEMORY.get(shape, found.dtype))


def _inflated(chunk: Row, shape: Shape, metrics: int, wanted: int) -> bytes:
    heading = (chunk.codec, chunk.shape, *_HEADER.unpack_from(chunk.data))
    if heading != (CODEC, shape.value, metrics) or metrics > MAX_METRICS:
        raise ValueError("its codec or layout is unknown")
    count, width = chunk.count, chunk.record_bytes
    most = min(MAX_BYTES, MAX_RATIO * len(chunk.data))
    if min(count, width) <= 0 or count * max(width, wanted // 2) > most:
        raise ValueError("it would expand past the limit")
    stream = zlib.decompressobj()
    body = stream.decompress(chunk.data[_HEADER.size :], (count + 3) * width)
    varying = width - body.count(0, 2 * width, 3 * width)
    if not stream.eof or len(body) != 3 * width + varying * (count - 1):
        raise ValueError("its size is wrong")
    return body


def _expand(stored: Sequence[Row], shape: Shape, metrics: int) -> Iterator[NDArray[np.uint8]]:
    """A row of bytes for each record, in today's layout.

    Fields are only ever added at the end. Those that the file lacks are 0, and those that only it
    has are left out.
    """
    wanted = layout(shape, metrics).itemsize

    def kind_of(chunk: Row) -> tuple[int, bool]:
        return chunk.record_bytes, chunk.count * chunk.record_bytes <= _SMALL_BYTES

    for (width, are_small), group in groupby(stored, kind_of):
        alike = [(_inflated(chunk, shape, metrics, wanted), chunk.count) for chunk in group]
        together = are_small and len(alike) > 2
        for table in [_tables(alike, width)] if together else (_table(*c, width) for c in alike):
            yield (
                np.pad(table, ((0, 0), (0, wanted - width)))
                if width < wanted
                else table[:, :wanted]
            )


def _table(inflated: bytes, count: int, width: int) -> NDArray[np.uint8]:
    body = np.frombuffer(inflated, np.uint8)
    (varying,) = body[2 * width : 3 * width].nonzero()
    table = np.empty((count, width), np.uint8)
    table[0], table[1:] = body[:width], body[width : 2 * width]
    table[1:, varying] = body[3 * width :].reshape(len(varying), count - 1).T
    return table


def _tables(alike: Sequence[tuple[bytes, int]], width: int) -> NDArray[np.uint8]:
    """What `_table` gives for each, end to end, by placing all of the varying bytes at once."""
    heads = np.frombuffer(b"".join([body[: 3 * width] for body, _ in alike]), np.uint8)
    firsts, lasts, varies = heads.reshape(-1, 3, width).swapaxes(0, 1)
    counts = np.array([count for _, count in alike])
    starts = counts.cumsum() - counts
    table = lasts.repeat(counts, 0)
    table[starts] = firsts
    planes = np.frombuffer(b"".join([body[3 * width :] for body, _ in alike]), np.uint8)
    # Each plane goes down one column of its chunk, from the second row.
    chunk, column = varies.nonzero()
    lengths = counts[chunk] - 1
    places = ((starts[chunk] + 1 + lengths - lengths.cumsum()) * width + column).repeat(lengths)
    places += np.arange(0, len(planes) * width, width)
    table.reshape(-1)[places] = planes
    return table


def _subtract_times(stored: Rows) -> None:
    """Times become small differences. They wrap, so any value comes back as it was."""
    stored["end_ns"] -= stored["start_ns"]
    stored["start_ns"][1:] = np.diff(stored["start_ns"])
    if "queued_ns" in rows.fields(stored):
        steps = np.diff(stored["queued_ns"], prepend=0)
        stored["queued_ns"] = (steps << 1) ^ (steps >> 63)


def _add_times(stored: Rows, counts: NDArray[np.int64]) -> None:
    def sums_within_chunks(steps: NDArray[np.int64]) -> NDArray[np.int64]:
        sums, firsts = steps.cumsum(), counts.cumsum() - counts
        sums -= (sums[firsts] - steps[firsts]).repeat(counts)
        return sums

    stored["start_ns"] = sums_within_chunks(stored["start_ns"])
    stored["end_ns"] += stored["start_ns"]
    if "queued_ns" in rows.fields(stored):
        folded = stored["queued_ns"]
        halves = (folded.view(np.uint64) >> 1).view(np.int64)
        stored["queued_ns"] = sums_within_chunks(halves ^ -(folded & 1))


def _check(stored: Rows, start_ns: int, end_ns: int) -> None:
    first, last = rows.extent(stored)
    if (
        not 0 <= start_ns <= first <= last <= end_ns
        or (stored["end_ns"] < stored["start_ns"]).any()
    ):
        raise ValueError("its times are impossible")
    for name in rows.fields(stored):
        if name in _BOUNDS and stored[name].size:
            least, greatest = _BOUNDS[name]
            if not least <= stored[name].min() <= stored[name].max() <= greatest:
                raise ValueError(f"its {name} is impossible")


def _converted(source: Rows, wanted: Layout) -> Rows:
    """Field by field name; one that the source lacks is 0."""
    if source.dtype == wanted:
        return source.view(wanted)
    result = np.zeros(len(source), wanted)
    for name in set(rows.fields(source)) & set(rows.fields(result)):
        result[name] = source[name]
    return result
