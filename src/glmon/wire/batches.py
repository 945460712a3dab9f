"""A batch as a frame's payload.

After `_HEADER` come five parts:

1. the batch as JSON, less its sample, bursts and events, or nothing if only its time is left;
2. the ids of the sample's values as JSON, or nothing if they are those of the last sample;
3. the values, as doubles;
4. the bursts, as `bursts` packs them;
5. the packed events, to the end.

So the usual batch, a sample like the last, is the header and eight bytes a value.
"""

from __future__ import annotations

import math
import struct
from dataclasses import replace

from glmon.model.batch import Batch
from glmon.model.events import EVENT
from glmon.model.metrics import Sample
from glmon.wire import bursts, plain
from glmon.wire.frames import WireError

#: The batch's time, the sample's start and end (both 0 for none), the sizes of parts 1, 2, 4.
_HEADER = struct.Struct("<qqqIII")
_MAX_TIME_NS = 1 << 62


class BatchEncoder:
    """Serves one connection, as its decoder does: they remember the last sample's ids."""

    def __init__(self) -> None:
        self._ids: tuple[str, ...] = ()

    def encode(self, batch: Batch) -> bytes:
        sample, trace = batch.sample, batch.trace
        rest = replace(batch, sample=None, bursts=(), trace=trace and replace(trace, events=b""))
        details = b"" if rest == Batch(batch.time_ns) else plain.dumps(rest)
        times, ids, values = (0, 0), b"", b""
        if sample:
            times = sample.start_ns, sample.end_ns
            if (sampled := tuple(sample.values)) != self._ids:
                self._ids, ids = sampled, plain.dumps(sampled)
            values = struct.pack(f"<{len(sampled)}d", *sample.values.values())
        fine = bursts.pack(batch.bursts)
        header = _HEADER.pack(batch.time_ns, *times, len(details), len(ids), len(fine))
        return b"".join((header, details, ids, values, fine, trace.events if trace else b""))


class BatchDecoder:
    def __init__(self) -> None:
        self._ids: tuple[str, ...] = ()

    def decode(self, payload: bytes) -> Batch:
        try:
            return self._decode(payload)
        except struct.error:
            raise WireError("a batch is cut short") from None

    def _decode(self, payload: bytes) -> Batch:
        time_ns, start_ns, end_ns, details_size, ids_size, bursts_size = _HEADER.unpack_from(
            payload
        )
        if not (0 <= time_ns < _MAX_TIME_NS and 0 <= start_ns <= end_ns < _MAX_TIME_NS):
            raise WireError("a batch has impossible times")
        ids_at = _HEADER.size + details_size
        position = ids_at + ids_size
        details = payload[_HEADER.size : ids_at]
        batch = plain.loads(Batch, details) if details else Batch(time_ns)
        if ids_size:
            self._ids = plain.loads(tuple[str, ...], payload[ids_at:position])
        sample, trace = None, batch.trace
        if end_ns:
            values = zip(self._ids, struct.unpack_from(f"<{len(self._ids)}d", payload, position))
            sample = Sample(start_ns, end_ns, {n: v for n, v in values if math.isfinite(v)})
            position += 8 * len(self._ids)
        fine = bursts.unpack(payload[position : position + bursts_size])
        position += bursts_size
        events = payload[position:]
        if len(events) % EVENT.size or position > len(payload) or (events and not trace):
            raise WireError("a batch's parts do not add up to its size")
        trace = trace and replace(trace, events=events)
        return replace(batch, time_ns=time_ns, sample=sample, bursts=fine, trace=trace)
