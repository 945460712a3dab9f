"""Splits the energy of kernels that a power sensor cannot tell apart, by what their counters show.

The sensor still gives the group's total. The model only says how that is likely to be shared.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glmon.analysis.readings import Floats
from glmon.analysis.solver import Fit


class Term(NamedTuple):
    #: What such work draws at its full rate, as a share of the device's power limit.
    draw: float
    #: By what share of that it may differ for one kernel, mostly by how often its data's bits flip.
    spread: float


#: But for "scattered", by the last part of a metric's id. They were fitted to the kernels in
#: tests/analysis/data/kernels_alone.csv, and so include what the counters themselves draw.
TERMS = {
    "memory_bandwidth": Term(0.15, 0.6),
    "l2_bandwidth": Term(0.32, 0.3),
    "scattered": Term(0.61, 0.5),
    "l1_active": Term(0.12, 0.7),
    "issue_active": Term(0.44, 0.7),
    "integer_active": Term(0.10, 0.7),
    "fp64_active": Term(0.53, 0.7),
    "tensor_active": Term(0.28, 0.7),
}
#: What any kernel draws, however little it does.
AWAKE = 0.25
#: With these and no others, a model says too little.
NEEDED = ("memory_bandwidth", "issue_active")
#: Of a kernel's draw, for all that no counter shows.
_UNSEEN = 0.12
#: The full rate of the L2 cache's term, for each compute unit and cycle.
CACHE_BYTES_A_CYCLE = 16
#: One card draws more than another whatever it runs: of four, by up to 25 W of 700.
_OTHER_CARD = 0.035
#: On a chip of another design, the terms may differ by this share, each one and all together.
_OTHER_DESIGN = 0.3
_FITTED_ON = ("H100", "H200")
#: The level of a counter that a device lacks is taken to be this, give or take as much.
_UNKNOWN_LEVEL = 0.2
_IDLE, _IDLE_SPREAD = 0.17, 0.17


class Board(NamedTuple):
    name: str
    limit_w: float
    #: The memory's peak bandwidth, as a share of the full rate of the cache's term.
    memory_to_cache: float


def modelled_power(activity: Mapping[str, Fit], measured: Fit, board: Board) -> Fit:
    """Each row's watts, by the model as far as `measured` leaves them open.

    `activity` has the levels of its counters, from 0 to 1; for both bandwidths, 1 is the
    memory's peak. Idle time is the last row.
    """
    doubt = 0 if any(name in board.name for name in _FITTED_ON) else _OTHER_DESIGN
    expected = _expected(term_levels(activity, board), doubt).scaled(board.limit_w)
    levels, covariance = expected.levels, expected.covariance
    gain = covariance @ np.linalg.pinv(covariance + measured.covariance, hermitian=True)
    levels = levels + gain @ (measured.levels - levels)
    return Fit(np.maximum(levels, 0), covariance - gain @ covariance)


def term_levels(activity: Mapping[str, Fit], board: Board) -> dict[str, Fit]:
    memory = activity["memory_bandwidth"]
    rows = len(memory.levels)
    unknown = Fit(np.full(rows, _UNKNOWN_LEVEL), np.eye(rows) * _UNKNOWN_LEVEL**2)
    fits = {name: activity.get(name, unknown) for name in TERMS}
    cache = fits["l2_bandwidth"]
    # Scattered reads fetch more from memory than they ask for, and open a new row for each. A copy
    # engine asks for nothing that is counted, yet its bytes pass through the cache all the same.
    scattered = np.clip(memory.levels - cache.levels, 0, cache.levels)
    fits["scattered"] = Fit(scattered, np.diag((scattered > 0) * cache.covariance.diagonal()))
    cache = Fit(np.maximum(cache.levels, memory.levels), cache.covariance)
    fits["l2_bandwidth"] = cache.scaled(board.memory_to_cache)
    return fits


def _expected(fits: Mapping[str, Fit], doubt: float) -> Fit:
    """Before any reading of power, and as shares of the limit."""
    rows = len(fits["scattered"].levels)
    levels = np.full(rows, AWAKE)
    covariance = _shared(doubt * levels)
    for name, term in TERMS.items():
        fit = fits[name]
        draws = term.draw * fit.levels
        levels = levels + draws
        covariance += term.draw**2 * fit.covariance + _shared(doubt * draws)
        covariance += np.diag((term.spread * draws) ** 2)
    # A device slows down rather than pass its limit.
    levels = np.minimum(levels, 1)
    covariance += np.diag((_UNSEEN * levels) ** 2) + _shared(doubt * levels) + _OTHER_CARD**2
    levels[-1], covariance[-1], covariance[:, -1] = _IDLE, 0, 0
    covariance[-1, -1] = _IDLE_SPREAD**2
    return Fit(levels, covariance)


def _shared(errors: Floats) -> Floats:
    """The covariance of errors that all go the same way."""
    return np.outer(errors, errors)
