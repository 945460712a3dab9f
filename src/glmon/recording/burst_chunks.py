"""Bursts as compressed blobs, with the times that several metrics share stored once."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmon.history.bursts import BurstBlock
from glmon.history.names import MAX_METRICS
from glmon.recording import chunks
from glmon.recording.chunks import MAX_BYTES, MAX_RATIO, Packed
from glmon.recording.tables import DamageError, Row

CODEC = "shared-times-zlib"
#: Short enough that reading a moment decodes little else.
_TIMES_A_CHUNK = 4096
#: How many metrics it has, and the size of a value. Their positions follow.
_HEADER = struct.Struct("<HB")
_POSITION, _TIME = np.dtype("<u2"), np.dtype("<i8")
_VALUES: dict[int, np.dtype[np.floating]] = {4: np.dtype("<f4"), 8: np.dtype("<f8")}


def pieces(block: BurstBlock) -> Iterator[BurstBlock]:
    """Each small enough for a chunk."""
    count = len(block.times_ns)
    step = min(_TIMES_A_CHUNK, MAX_BYTES // (block.nbytes // count))
    return (block.part(slice(at, at + step)) for at in range(0, count, step))


def pack(block: BurstBlock) -> Packed:
    count, size = len(block.times_ns), block.values.itemsize
    steps = np.diff(block.times_ns, prepend=0).astype(_TIME)
    body = _planes(steps) + _planes(block.values.astype(_VALUES[size], order="C"))
    header = _HEADER.pack(len(block.metrics), size) + np.array(block.metrics, _POSITION).tobytes()
    data = header + zlib.compress(body, 1)
    return Packed(count, len(body) // count, CODEC, data.ljust(-(-len(body) // MAX_RATIO), b"\0"))


def metrics_in(chunk: Row) -> tuple[int, ...] | None:
    """Their positions, without decoding it. None where only decoding it can tell."""
    if chunk.codec != CODEC:
        return None
    try:
        count, _ = _HEADER.unpack_from(chunk.data)
        return struct.unpack_from(f"<{count}H", chunk.data, _HEADER.size)
    except struct.error:
        return None


def unpack(chunk: Row) -> list[BurstBlock]:
    """From any source. Raises DamageError."""
    if chunk.codec == chunks.CODEC:
        return list(_blocks_of_records(chunk))
    try:
        return [_expand(chunk)]
    except (ValueError, zlib.error) as error:
        raise DamageError(f"chunk {chunk.id} cannot be read: {error}") from None


def _expand(chunk: Row) -> BurstBlock:
    if not (metrics := metrics_in(chunk)) or max(metrics) >= MAX_METRICS:
        raise ValueError("its codec or layout is unknown")
    _, size = _HEADER.unpack_from(chunk.data)
    count, width = chunk.count, _TIME.itemsize + size * len(metrics)
    if size not in _VALUES or width != chunk.record_bytes:
        raise ValueError("its codec or layout is unknown")
    packed = chunk.data[_HEADER.size + len(metrics) * _POSITION.itemsize :]
    if not 0 < count * width <= min(MAX_BYTES, MAX_RATIO * len(chunk.data)):
        raise ValueError("it would expand past the limit")
    stream = zlib.decompressobj()
    body = np.frombuffer(stream.decompress(packed, count * width + 1), np.uint8)
    if not stream.eof or len(body) != count * width:
        raise ValueError("its size is wrong")
    times = _from_planes(body[: count * _TIME.itemsize], _TIME).cumsum()
    values = _from_planes(body[count * _TIME.itemsize :], _VALUES[size]).reshape(-1, count)
    in_range = 0 <= chunk.start_ns <= times[0] and times[-1] <= chunk.end_ns
    if not in_range or (times[1:] < times[:-1]).any():
        raise ValueError("its times are impossible")
    if not np.isfinite(values).all():
        raise ValueError("its value is impossible")
    return BurstBlock(metrics, times, values)


def _blocks_of_records(chunk: Row) -> Iterator[BurstBlock]:
    """Format 1 has a record for each reading."""
    found = chunks.unpack([chunk])
    found = found.take(np.lexsort((found["end_ns"], found["metric"])))
    for own in np.split(found, np.diff(found["metric"]).nonzero()[0] + 1):
        yield BurstBlock((int(own["metric"][0]),), own["end_ns"].copy(), own["value"][None].copy())


def _planes(numbers: NDArray[np.generic]) -> bytes:
    return numbers.reshape(-1, 1).view(np.uint8).T.tobytes()


def _from_planes(planes: NDArray[np.uint8], kind: np.dtype[np.generic]) -> NDArray[Any]:
    records = np.empty((len(planes) // kind.itemsize, kind.itemsize), np.uint8)
    # A plane at a time is several times quicker than a transposed copy.
    for byte, plane in enumerate(planes.reshape(kind.itemsize, -1)):
        records[:, byte] = plane
    return records.view(kind).reshape(-1)
