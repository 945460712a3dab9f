"""Whether durations scatter enough to be worth a word, and in what shape."""

from __future__ import annotations

import numpy as np

from glmon.analysis.readings import Floats
from glmon.model.quantities import format_duration

#: The slowest tenth over the fastest tenth.
_IRREGULAR = 1.5
#: Timers tick and threads wake at about this scale, so smaller differences mean nothing.
_JITTER_NS = 20_000


def describe_spread(durations: Floats) -> str:
    """What can follow "Timings of the kernel"; empty if they are steady."""
    return _two_humps(durations) or _wide_spread(durations)


def _wide_spread(durations: Floats) -> str:
    fast, slow = np.quantile(durations, (0.1, 0.9))
    if slow < _IRREGULAR * fast or slow - fast < _JITTER_NS:
        return ""
    return f"are irregular: most lie between {format_duration(fast)} and {format_duration(slow)}"


def _two_humps(durations: Floats) -> str:
    """Splits where the two sides differ most, and asks whether the ground between is bare."""
    logs = np.sort(np.log(durations))
    counts = np.arange(1, len(logs))
    between = np.cumsum(logs - logs.mean())[:-1] ** 2 / (counts * counts[::-1])
    low, high = np.split(logs, [int(between.argmax()) + 1])
    fast, slow = np.median(low), np.median(high)
    distance = slow - fast
    near = [np.abs(logs - at) < distance / 6 for at in (fast, slow, (fast + slow) / 2)]
    at_fast, at_slow, in_between = (int(side.sum()) for side in near)
    if (
        distance < np.log(1.25)
        or np.exp(slow) - np.exp(fast) < _JITTER_NS
        or min(at_fast, at_slow) < max(0.1 * len(logs), 5, 5 * in_between)
        or at_fast + at_slow < 0.8 * len(logs)
    ):
        return ""
    return (
        f"fall into two groups: {len(low) / len(logs):.0%} near {format_duration(np.exp(fast))}"
        f" and {len(high) / len(logs):.0%} near {format_duration(np.exp(slow))}"
    )
