"""Finding where the caches end in a curve of latency against working set."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

#: Growth from one size to the next that is more than noise, and over a climb that is a step.
_RISING = 1.12
_STEP = 1.5
#: Levels of cache differ in size by more than this, so closer climbs belong to one level.
_LEVELS_APART = 4


def find_steps(points: Sequence[tuple[int, float]]) -> list[int]:
    """For each climb in (size, latency), the last size before its steepest part."""
    sizes = [size for size, _ in points]
    # A larger set is never faster, so whatever is slower than a later point was disturbed.
    floor = list(itertools.accumulate((latency for _, latency in reversed(points)), min))[::-1]
    growth = [after / before for before, after in itertools.pairwise(floor)]
    steps = []
    for rising, run in itertools.groupby(range(len(growth)), lambda at: growth[at] >= _RISING):
        climb = list(run)
        if rising and floor[climb[-1] + 1] / floor[climb[0]] >= _STEP:
            steps.append(sizes[max(climb, key=growth.__getitem__)])
    followed = itertools.pairwise([*steps, math.inf])
    return [int(step) for step, later in followed if later > _LEVELS_APART * step]
