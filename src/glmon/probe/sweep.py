"""The time of one read as the working set grows, which steps up where each cache ends."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from glmon.probe.bench import MEBIBYTE, WORD, Bench
from glmon.probe.child import Message
from glmon.probe.steps import find_steps

_SMALLEST = 4096
_LARGEST = 512 * MEBIBYTE
#: A GPU's cache line, and the pair of lines that a CPU fetches together.
_SPACING = 128
#: The ring is shuffled within blocks of this size: 64 pages, whose addresses a CPU can keep
#: translated. Shuffled throughout, it would show where the TLBs end as well as the caches.
_BLOCK = 256 * 1024
_RUN_S = 0.015
_RUNS = 4


def sweep(bench: Bench) -> Message:
    points, verified = [], True
    latency_s = 50e-9
    for size in _sizes(min(bench.size, _LARGEST)):
        latency_s, right = _follow(bench, _shuffled(size), max(1000, int(_RUN_S / latency_s)))
        points.append((size, latency_s))
        verified &= right
    return {
        "points": [{"bytes": size, "latency_s": latency} for size, latency in points],
        "cache_ends_bytes": find_steps(points) if verified else [],
        "verified": verified,
    }


def _sizes(largest: int) -> list[int]:
    """Powers of two, and the sizes halfway between them."""
    powers = [_SMALLEST << shift for shift in range((largest // _SMALLEST).bit_length())]
    return sorted(powers + [power * 3 // 2 for power in powers[:-1]])


def _shuffled(size: int) -> NDArray[np.uint32]:
    """Positions in words, one in each line, in an order that no prefetcher can guess."""
    random = np.random.default_rng(size)
    block = size if size % _BLOCK else _BLOCK
    lines = np.arange(0, size // WORD, _SPACING // WORD, dtype=np.uint32)
    blocks = random.permutation(lines.reshape(size // block, -1))
    return random.permuted(blocks, axis=1).ravel()


def _follow(bench: Bench, order: NDArray[np.uint32], steps: int) -> tuple[float, bool]:
    steps = min(steps, 1 << 25)
    bench.time(
        bench.launch("chain_link", order.size, bench.target, bench.upload(order), order.size)
    )
    position = bench.upload(order[:1])
    follow = bench.launch("chain_follow", 1, position, bench.target, steps)
    seconds = min(bench.time(follow) for _ in range(_RUNS))
    arrived = bench.download(position, 1)[0] == order[_RUNS * steps % order.size]
    return seconds / steps, bool(arrived)
