import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.analysis.solver import nonnegative_solution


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
