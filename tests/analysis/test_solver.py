import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.analysis.solver import Design, bounded_solution, fit_levels


def best_over_every_choice_of_bounds(matrix, target, ceilings):
    errors = []
    for held in map(np.array, itertools.product((-1, 0, 1), repeat=len(ceilings))):
        solution = np.where(held > 0, ceilings, 0)
        rest = target - matrix @ solution
        solution[held == 0] = np.linalg.lstsq(matrix[:, held == 0], rest, rcond=None)[0]
        if ((solution >= 0) & (solution <= ceilings)).all():
            errors.append(np.linalg.norm(matrix @ solution - target))
    return min(errors)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_it_finds_what_trying_every_choice_of_bounds_finds(seed, unknowns):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(0.5, size=(8, unknowns)), random.normal(0.5, size=8)
    ceilings = random.uniform(0.05, 1, unknowns)
    solution = bounded_solution(matrix.T @ matrix, matrix.T @ target, ceilings)
    assert ((solution >= 0) & (solution <= ceilings)).all()
    error = np.linalg.norm(matrix @ solution - target)
    assert error == pytest.approx(best_over_every_choice_of_bounds(matrix, target, ceilings))


@pytest.mark.parametrize("seed", range(10))
def test_it_ends_at_the_best_of_many_unknowns_that_are_much_alike(seed):
    random = np.random.default_rng(seed)
    matrix = np.cumsum(random.normal(size=(300, 120)), 1)
    gram, moments = matrix.T @ matrix, matrix.T @ (matrix @ random.normal(0.3, 0.6, 120))
    solution = bounded_solution(gram, moments, np.ones(120))
    slope = (gram @ solution - moments) / np.abs(moments).max()
    assert (slope[solution > 0] < 1e-8).all()
    assert (slope[solution < 1] > -1e-8).all()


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
