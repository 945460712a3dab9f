"""Bounded least squares, and how far to trust it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.readings import Floats
from glmon.model.frozen import frozen

#: Standard errors in a 95% interval.
COVERAGE = 2.0
#: With few readings their scatter says little, so one more is imagined, this far off the fit.
_ASSUMED_SCATTER = 0.05
_LEAST_SCATTER = 0.005
_BLOCKS = 24
_COMPANY = 0.03
_NOTHING = 1e-9
_PATIENCE = 4
_MOST_STEPS = 10


@frozen
class Fit:
    #: What the sensor would read if each row had the device to itself.
    levels: Floats
    #: Scaled so that the square root of a variance is the half-width of a 95% interval.
    covariance: Floats

    def scaled(self, factor: float) -> Fit:
        return Fit(self.levels * factor, self.covariance * factor**2)

    def mean_over(self, times_ns: Floats) -> Estimate:
        """What the sensor would read during so much of each row's time."""
        weights = times_ns / times_ns.sum()
        variance = abs(float(weights @ self.covariance @ weights))
        return Estimate(float(weights @ self.levels), variance**0.5)


def bounded_solution(gram: Floats, moments: Floats, ceilings: Floats) -> Floats:
    """Minimises |Ax - b| for 0 <= x <= ceilings, given A'A (positive definite) and A'b.

    Júdice and Pires's block principal pivoting, which needs few steps however many unknowns end on
    a bound.
    """
    size = len(moments)
    #: -1 for one that is held at zero, and 1 for one at its ceiling.
    held = np.zeros(size, np.intp)
    tolerance = 1e-10 * np.abs(moments).max(initial=0)
    fewest, patience = size + 1, _PATIENCE
    for _ in range(_MOST_STEPS * size):
        free = held == 0
        solution = np.where(held > 0, ceilings, 0.0)
        solution[free] = np.linalg.solve(
            gram[np.ix_(free, free)], (moments - gram @ solution)[free]
        )
        outside = np.where(solution < 0, -1, solution > ceilings)
        pulled_inside = held * (gram @ solution - moments) > tolerance
        wrong = np.flatnonzero((outside != 0) | pulled_inside)
        if not len(wrong):
            break
        fewest, patience = (
            (len(wrong), _PATIENCE) if len(wrong) < fewest else (fewest, patience - 1)
        )
        # Changing all at once can go in circles. Changing only the last cannot.
        changed = wrong if patience > 0 else wrong[-1:]
        held[changed] = outside[changed]
    return np.clip(solution, 0, ceilings)


class Design(NamedTuple):
    """Rows by readings, which are in time order."""

    shares: Floats
    #: How the shares would change if the sensor's lag were as wrong as it well may be.
    slips: Floats
    #: Each row's sum of squared errors in its shares.
    share_noise: Floats
    #: The most that each row's level could be.
    ceilings: Floats


def fit_levels(design: Design, values: Floats, *, census: bool) -> Fit:
    """Explains the readings as a mix of one level for each row.

    Where they cannot place a level, its uncertainty is its ceiling. In a `census` they cover just
    the time that is asked about, and are not a sample of it.
    """
    shares, slips, share_noise, ceilings = design
    scale = float(values.max())
    if scale < _NOTHING:
        return Fit(np.zeros(len(shares)), np.zeros((len(shares), len(shares))))
    gram, moments = shares @ shares.T, shares @ values
    # No level is negative, so none can be more than it would take to explain the readings alone.
    alone = np.divide(moments, gram.diagonal(), out=ceilings.copy(), where=gram.diagonal() > 1e-12)
    ceilings = np.clip(np.minimum(ceilings, alone), 1e-3 * scale, 1e3 * scale)
    guess = np.minimum(ceilings, values.mean())

    # A faint pull towards the guess settles what the readings leave open, and nothing else.
    pull = (COVERAGE * _LEAST_SCATTER * scale / ceilings) ** 2 + 1e-12 * gram.trace()
    # Unbounded, a kernel of microseconds that runs beside long ones could be given kilowatts.
    levels = bounded_solution(gram + np.diag(pull), moments + pull * guess, design.ceilings)
    residuals = values - levels @ shares
    fitted = float(np.trace(np.linalg.solve(gram + np.diag(pull), gram)))
    carried = lingering(residuals)
    variance = _scatter(residuals, fitted, scale) * (1 + carried) / (1 - carried)

    # Errors in the shares look like variety, and would yield sure figures for kernels that in
    # truth always run together. They count here as the ignorance that they are.
    ignorance = share_noise + variance * (COVERAGE / ceilings) ** 2
    inverse = np.linalg.pinv(gram + np.diag(ignorance), hermitian=True).astype(np.float64)
    unseen = inverse * ignorance * ceilings
    # Kernels that alternate quickly and evenly can swap places under a slightly wrong lag. Squared,
    # this share of the variety is nothing for long phases, and rules out those.
    slip = slips @ slips.T
    fragile = np.linalg.pinv(gram + slip + np.diag(ignorance), hermitian=True) @ slip
    unseen = np.hstack((unseen, 2 * fragile @ fragile * ceilings))

    pulls = inverse @ shares
    # A kernel's draw wanders, but in a census its own readings have seen all of the wandering. That
    # is an error only in so far as the fit hands those readings to another row.
    owned_in_all = shares / np.maximum(shares.sum(1, keepdims=True), 1)
    owned = owned_in_all if census else 0
    jitter = min(_scatter(np.diff(residuals) / np.sqrt(2), fitted, scale), variance)
    strays = pulls - owned
    plain = jitter * pulls @ pulls.T + (variance - jitter) * strays @ strays.T
    by_block = _block_covariance(strays, residuals)
    # Each of the two can understate, in different cases: take the wider for each level.
    excess = np.maximum(by_block.diagonal() / np.maximum(plain.diagonal(), 1e-300), 1)
    widen = np.sqrt(np.minimum(excess, 100))
    # A kernel draws a little more in one company than in another. Where only a difference between
    # two mixes tells kernels apart, that little is magnified.
    company = _block_covariance(pulls - owned_in_all, _COMPANY * values)
    return Fit(levels, COVERAGE**2 * plain * np.outer(widen, widen) + unseen @ unseen.T + company)


def lingering(residuals: Floats) -> float:
    """The share of each error that carries over to the next reading."""
    energy = residuals @ residuals
    return float(np.clip(residuals[1:] @ residuals[:-1] / energy, 0, 0.95)) if energy else 0.0


def _scatter(residuals: Floats, fitted: float, scale: float) -> float:
    freedom = max(len(residuals) - fitted, 0) + 1
    variance = (float(residuals @ residuals) + (_ASSUMED_SCATTER * scale) ** 2) / freedom
    student = (1 + 1.2 / freedom) ** 2
    return max(variance * student, (_LEAST_SCATTER * scale) ** 2)


def _block_covariance(pulls: Floats, residuals: Floats) -> Floats:
    """From how far stretches of the run disagree, which allows for drift and uneven noise."""
    firsts = np.unique(np.linspace(0, len(residuals), _BLOCKS, endpoint=False).astype(np.intp))
    influence = np.add.reduceat(pulls * residuals, firsts, axis=1)
    return influence @ influence.T
