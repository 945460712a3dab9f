import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.analysis.solver import Design, bounded_solution, fit_levels, nonnegative_solution


def best_over_every_active_set(matrix, target):
    errors = [np.linalg.norm(target)]
    for size in range(1, matrix.shape[1] + 1):
        for columns in itertools.combinations(matrix.T, size):
            solution = np.linalg.lstsq(np.transpose(columns), target, rcond=None)[0]
            if (solution >= 0).all():
                errors.append(np.linalg.norm(solution @ columns - target))
    return min(errors)


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_it_finds_what_trying_every_active_set_finds(seed, unknowns):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(0.5, size=(8, unknowns)), random.normal(size=8)
    solution = nonnegative_solution(matrix.T @ matrix, matrix.T @ target)
    assert (solution >= 0).all()
    error = np.linalg.norm(matrix @ solution - target)
    assert error == pytest.approx(best_over_every_active_set(matrix, target))


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_ceilings_hold_and_change_nothing_that_is_under_them(seed, unknowns):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(0.5, size=(8, unknowns)), random.normal(1, size=8)
    gram, moments = matrix.T @ matrix, matrix.T @ target
    unbounded, ceilings = nonnegative_solution(gram, moments), random.uniform(0.05, 1, unknowns)
    solution = bounded_solution(gram, moments, ceilings)
    assert ((solution >= 0) & (solution <= ceilings)).all()
    assert bounded_solution(gram, moments, unbounded + 1) == pytest.approx(unbounded)


def test_a_brief_kernel_is_not_given_more_than_the_device_can_draw():
    # Its launches coincide with a part of the long kernel's time that draws 60 W more.
    busy = np.tile([0.5, 0.5, 0.5, 0.5, 0, 0], 300)
    brief = np.tile([0.004, 0, 0, 0, 0, 0], 300)
    shares = np.array([busy, brief, 1 - busy - brief])
    watts = 120 + 160 * busy + 60 * (brief > 0)
    design = Design(shares, np.zeros_like(shares), np.zeros(3), np.array([700.0, 700, 260]))
    levels = fit_levels(design, watts, census=True).levels
    assert levels[1] <= 700
    assert levels[[0, 2]] == pytest.approx([310, 120], rel=0.02)
