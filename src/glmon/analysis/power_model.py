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


#: By the last part of a metric's id. The full rate of both bandwidths is the memory's peak. They
#: were fitted to the kernels in tests/analysis/data/kernels_alone.csv, on an H100.
TERMS = {
    "memory_bandwidth": Term(0.21, 0.6),
    "l2_bandwidth": Term(0.24, 0.4),
    "l1_active": Term(0.14, 0.5),
    "issue_active": Term(0.42, 0.55),
    "integer_active": Term(0.10, 0.5),
    "fp64_active": Term(0.54, 0.4),
    "tensor_active": Term(0.29, 0.6),
}
#: What any kernel draws, however little it does.
AWAKE = 0.26
#: With these and no others, a model says too little.
NEEDED = ("memory_bandwidth", "issue_active")
#: Of a kernel's draw, for all that no counter shows.
_UNSEEN = 0.15
#: How far a device's terms may be from these, each one and all together. Two H100s differed by 8%.
_FITTED_ON = "H100"
_SAME_DESIGN, _OTHER_DESIGN = 0.1, 0.3
#: The level of a counter that a device lacks is taken to be this, give or take as much.
_UNKNOWN_LEVEL = 0.2
_IDLE, _IDLE_SPREAD = 0.17, 0.17


def modelled_power(activity: Mapping[str, Fit], measured: Fit, limit_w: float, device: str) -> Fit:
    """Each row's watts, by the model as far as `measured` leaves them open.

    `activity` has the levels of the `TERMS`, from 0 to 1. Idle time is the last row.
    """
    doubt = _SAME_DESIGN if _FITTED_ON in device else _OTHER_DESIGN
    expected = _expected(activity, len(measured.levels), doubt)
    levels, covariance = expected.levels * limit_w, expected.covariance * limit_w**2
    gain = covariance @ np.linalg.pinv(covariance + measured.covariance, hermitian=True)
    levels = levels + gain @ (measured.levels - levels)
    return Fit(np.maximum(levels, 0), covariance - gain @ covariance)


def _expected(activity: Mapping[str, Fit], rows: int, doubt: float) -> Fit:
    """Before any reading of power, and as shares of the limit."""
    unknown = Fit(np.full(rows, _UNKNOWN_LEVEL), np.eye(rows) * _UNKNOWN_LEVEL**2)
    levels = np.full(rows, AWAKE)
    covariance = _shared(doubt * levels)
    for name, term in TERMS.items():
        fit = activity.get(name, unknown)
        draws = term.draw * fit.levels
        levels = levels + draws
        covariance += term.draw**2 * fit.covariance + _shared(doubt * draws)
        covariance += np.diag((term.spread * draws) ** 2)
    # A device slows down rather than pass its limit.
    levels = np.minimum(levels, 1)
    covariance += np.diag((_UNSEEN * levels) ** 2) + _shared(doubt * levels)
    levels[-1], covariance[-1], covariance[:, -1] = _IDLE, 0, 0
    covariance[-1, -1] = _IDLE_SPREAD**2
    return Fit(levels, covariance)


def _shared(errors: Floats) -> Floats:
    """The covariance of errors that all go the same way."""
    return np.outer(errors, errors)
