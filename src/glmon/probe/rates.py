"""Launch latency, bandwidth and arithmetic. Each measurement checks what its kernels produced."""

from __future__ import annotations

import functools
import math
import time
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from glmon.probe.bench import MEBIBYTE, PATTERN_STEP, WORD, Bench, Command, Real
from glmon.probe.child import Message

#: Long enough to hide the cost of starting and finishing a batch.
_BATCH_S = 0.02
_LONGEST_BATCH = 2000
#: How much of a buffer is compared at its start, middle and end.
_CHECKED_WORDS = 1 << 18


def best_time(bench: Bench, command: Command, budget_s: float) -> float:
    """Seconds a command in the fastest of several batches: other work only ever slows one."""
    bench.time(command)  # The first run compiles, and touches memory for the first time.
    deadline = time.monotonic() + budget_s
    best = bench.time(command)
    while True:
        best = min(best, bench.time(command, min(_LONGEST_BATCH, math.ceil(_BATCH_S / best))))
        if time.monotonic() > deadline:
            return best


def launch_latency(bench: Bench) -> Message:
    count = bench.upload(np.zeros(1, np.uint32))
    launch = bench.launch("launch_count", 1, count)
    bench.time(launch)
    round_trips = [bench.time(launch)]
    deadline = time.monotonic() + 0.3
    while time.monotonic() < deadline:
        round_trips.append(bench.time(launch))
    batch, batches = min(1000, len(round_trips)), 5
    queued = min(bench.time(launch, batch) for _ in range(batches))
    return {
        "round_trip_p50_s": float(np.percentile(round_trips, 50)),
        "round_trip_p95_s": float(np.percentile(round_trips, 95)),
        "queued_s": queued,
        "verified": int(bench.download(count, 1)[0]) == 1 + len(round_trips) + batch * batches,
    }


def transfer(bench: Bench) -> Message:
    """From ordinary memory, and from memory that the driver has pinned."""
    words = min(bench.size, 256 * MEBIBYTE) // WORD
    staging = cl.Buffer(bench.context, cl.mem_flags.ALLOC_HOST_PTR, words * WORD)
    access = cl.map_flags.READ | cl.map_flags.WRITE
    map_buffer: Any = cl.enqueue_map_buffer  # Its stub leaves out the event that it returns.
    pinned, _ = map_buffer(bench.queue, staging, access, 0, (words,), np.uint32)
    result: Message = {"verified": True}
    for first, (prefix, host) in enumerate((("", np.empty(words, np.uint32)), ("pinned_", pinned))):
        sent = np.arange(first, first + words, dtype=np.uint32)
        host[:] = sent
        result[f"{prefix}to_device_bytes_per_s"] = _transfer_rate(bench, host, to_device=True)
        host[:] = 0
        result[f"{prefix}from_device_bytes_per_s"] = _transfer_rate(bench, host, to_device=False)
        result["verified"] &= np.array_equal(host, sent)
    return result


def memory(bench: Bench) -> Message:
    first = 7
    bench.time(bench.filling(bench.target, first + 1))
    write_s = best_time(bench, bench.filling(bench.source, first), 0.3)
    verified = _holds_pattern(bench, bench.source, first)
    copy_s = best_time(bench, bench.copying(), 0.3)
    verified &= _holds_pattern(bench, bench.target, first)

    items = bench.words // (16 * bench.width)
    group = bench.launch("memory_read", items, bench.target, bench.source, 0, 0).group
    total = (PATTERN_STEP * bench.words * (bench.words - 1) // 2 + first * bench.words) % 2**32
    read_s = math.inf
    for strides in ((1, group), (16, 1)):
        reading = bench.launch("memory_read", items, bench.target, bench.source, *strides)
        read_s = min(read_s, best_time(bench, reading, 0.45))
        verified &= int(bench.download(bench.target, items).sum(dtype=np.uint32)) == total
    return {
        "bytes": bench.size,
        "read_bytes_per_s": bench.size / read_s,
        "write_bytes_per_s": bench.size / write_s,
        "copy_bytes_per_s": 2 * bench.size / copy_s,
        "verified": verified,
    }


def compute(bench: Bench) -> Message:
    single, verified = _arithmetic_rate(bench, np.float32)
    double = None
    if "cl_khr_fp64" in bench.device.extensions.split():
        double, right = _arithmetic_rate(bench, np.float64)
        verified &= right
    return {"fp32_flops": single, "fp64_flops": double, "verified": verified}


def _arithmetic_rate(bench: Bench, real: Real) -> tuple[float, bool]:
    launch, operations, expected = bench.arithmetic(real, _BATCH_S)
    seconds = best_time(bench, launch, 0.5)
    results = np.empty((launch.items // launch.group, expected.size), real)
    cl.enqueue_copy(bench.queue, results, bench.target)
    return operations / seconds, bool((results == expected).all())


def _transfer_rate(bench: Bench, host: NDArray[np.uint32], *, to_device: bool) -> float:
    """The better of two sizes: memcpy changes its method with size, and its speed up to twofold."""
    rates = []
    for part in (host[: host.size // 2], host):
        ends = (bench.target, part) if to_device else (part, bench.target)
        copy = functools.partial(cl.enqueue_copy, bench.queue, *ends)
        rates.append(part.nbytes / best_time(bench, copy, 0.08))
    return max(rates)


def _holds_pattern(bench: Bench, buffer: cl.Buffer, first: int) -> bool:
    words = min(bench.words // 2, _CHECKED_WORDS)
    return all(
        np.array_equal(
            bench.download(buffer, words, start),
            np.arange(start, start + words, dtype=np.uint32) * np.uint32(PATTERN_STEP) + first,
        )
        for start in (0, bench.words // 2, bench.words - words)
    )
