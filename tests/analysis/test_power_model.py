"""data/kernels_alone.csv has the power and counters of kernels that each ran alone on an H100 80GB
HBM3: those of kinds_of_kernel.py, the largest of a tinygrad training step, and cuBLAS's products.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

from glmon.analysis import power_model
from glmon.analysis.power_model import (
    AWAKE,
    CACHE_BYTES_A_CYCLE,
    TERMS,
    Board,
    modelled_power,
    term_levels,
)
from glmon.analysis.solver import Fit, bounded_solution

LIMIT_W = 700
H100 = Board("NVIDIA H100", LIMIT_W, 3352e9 / (CACHE_BYTES_A_CYCLE * 132 * 1.98e9))
with (Path(__file__).parent / "data/kernels_alone.csv").open() as file:
    KERNELS = list(csv.DictReader(file))
WATTS = np.array([float(kernel["watts"]) for kernel in KERNELS])
#: Each is alone in using its unit, so no term for that could be fitted without it.
UNIQUE = ("doubles", "hash")


def activity_of(kernels):
    """With idle time last."""
    levels = {name: [*(float(k[name]) for k in kernels), 0] for name in TERMS if name in kernels[0]}
    certain = np.zeros((len(kernels) + 1,) * 2)
    return {name: Fit(np.array(each), certain) for name, each in levels.items()}


LEVELS = np.column_stack(
    [
        np.ones(len(KERNELS)),
        *(fit.levels[:-1] for fit in term_levels(activity_of(KERNELS), H100).values()),
    ]
)


def fitted_to(kernels):
    """The draw of being awake, and of each term, with the least relative errors."""
    relative = LEVELS[kernels] * LIMIT_W / WATTS[kernels, None]
    size = relative.shape[1]
    return bounded_solution(
        relative.T @ relative + 1e-9 * np.eye(size), relative.sum(0), np.ones(size)
    )


def split(group, shares, device, truth):
    """Each kernel's watts from a sensor that knows only the group's mean, and idle time's."""
    rows = len(group) + 1
    weights = np.append(shares, 0)
    unseen = np.diag(weights > 0) - np.outer(weights, weights) / (weights @ weights)
    mean = truth @ shares
    levels = np.append(np.full(len(group), mean), 120)
    measured = Fit(levels, 1e8 * unseen + np.outer(levels, levels) * 0.02**2)
    activity = activity_of([KERNELS[index] for index in group])
    fit = modelled_power(activity, measured, H100._replace(name=device))
    return np.array([fit.mean_over(row) for row in np.eye(rows)[:-1]]).T


def test_the_terms_are_those_that_the_measurements_give():
    terms = [AWAKE, *(term.draw for term in TERMS.values())]
    assert terms == pytest.approx(fitted_to(slice(None)), abs=0.006)


@pytest.mark.parametrize(
    ("device", "scale", "offset_w"), [("H100", 1, 0), ("H100", 1, -15), ("Other", 0.8, 0)]
)
def test_the_interval_holds_for_kernels_that_the_terms_were_not_fitted_to(
    monkeypatch, device, scale, offset_w
):
    random, errors, widths, even = np.random.default_rng(0), [], [], []
    pool = [index for index, kernel in enumerate(KERNELS) if kernel["kernel"] not in UNIQUE]
    for _ in range(200):
        group = random.choice(pool, random.integers(2, 7), replace=False)
        awake, *draws = fitted_to(np.setdiff1d(range(len(KERNELS)), group))
        monkeypatch.setattr(power_model, "AWAKE", awake)
        terms = {n: t._replace(draw=d) for (n, t), d in zip(TERMS.items(), draws, strict=True)}
        monkeypatch.setattr(power_model, "TERMS", terms)
        shares = random.dirichlet(np.full(len(group), 3))
        truth = scale * WATTS[group] + offset_w
        values, uncertainties = split(group, shares, device, truth)
        assert values @ shares == pytest.approx(truth @ shares, rel=0.02)
        errors += list(abs(values / truth - 1))
        widths += list(uncertainties / truth)
        even += list(abs(truth @ shares / truth - 1))
    assert np.mean(np.less(errors, widths)) >= 0.93
    assert np.median(errors) < np.median(even) / 2, "an even split would do nearly as well"
    assert np.median(widths) < 0.3
