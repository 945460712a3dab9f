"""How a sensor blurs and delays what it measures, learnt from the readings themselves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmon.analysis.readings import Floats
from glmon.analysis.solver import lingering
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.frozen import frozen
from glmon.model.timeline import Readings, Window, chosen

#: Work that ended longer ago than this no longer shows in any reading.
MEMORY_NS = 4 * SECOND

_DELAYS_MS = (0, 2, 5, 10, 15, 20, 27, 35, 50, 75, 100, 140, 200, 300, 500)
_SETTLINGS_MS = (0, 4, 10, 25, 60, 150, 400, 1000)
#: A glance, and the averages that GPUs and their drivers keep.
_AVERAGES_NS = (1, 10 * MILLISECOND, 100 * MILLISECOND, SECOND)
_SEARCH_ROWS = 10
_SEARCH_READINGS = 1200
# In units of twice the log-likelihood: what each departure from a perfect sensor must gain, and
# how much worse than the best a response may fit and still be believed.
_PRICE = 5.0
_PLAUSIBLE = 4.0
#: No real device is as steady as the model, so more readings than this add no certainty.
_MOST_EVIDENCE = 300


class Response(NamedTuple):
    delay_ns: float = 0
    #: The time constant with which it approaches a new level.
    settling_ns: float = 0
    #: What a reading is the mean of; 0 for its own interval.
    average_ns: float = 0

    @property
    def lag_ns(self) -> float:
        return self.delay_ns + self.settling_ns

    def slipped(self, column_ns: int) -> Response:
        """Later by about as much as a search in such columns can miss."""
        missed_ns = min(column_ns, 10 * MILLISECOND) + self.lag_ns / 10
        return self._replace(delay_ns=self.delay_ns + missed_ns)


@frozen
class Excerpt:
    """Readings, and the device's shares from some time before the first until the last."""

    window: Window
    shares: Floats
    readings: Readings
    #: Of the device's own readings, where they are mixed with samples, which are plain means.
    period_ns: float | None = None

    def seen_through(self, response: Response) -> Floats:
        """Each row's share of each reading."""
        return self.sampled(self.running_totals(response.settling_ns), response)

    def running_totals(self, settling_ns: float) -> Floats:
        shares = self.shares
        if settling_ns:
            constant = settling_ns / self.window.column_ns
            reach = int(min(8 * constant, MEMORY_NS / self.window.column_ns)) + 2
            # A column's mean response to a column-long pulse, as second differences.
            after = np.maximum(np.arange(-1, reach + 1), 0)
            taps = np.diff(after + constant * np.expm1(-after / constant), 2)
            padded = np.pad(shares, ((0, 0), (reach, 0)), "edge")
            size = 1 << (padded.shape[1] - 1).bit_length()
            spectrum = np.fft.rfft(padded, size) * np.fft.rfft(taps / taps.sum(), size)
            shares = np.fft.irfft(spectrum, size)[:, reach : padded.shape[1]]
        return np.pad(np.cumsum(shares, 1), ((0, 0), (1, 0)))

    def sampled(self, totals: Floats, response: Response) -> Floats:
        window, readings = self.window, self.readings
        widths_ns = (readings.end_ns - readings.start_ns).astype(np.float64)
        if response.average_ns:
            widths_ns[widths_ns <= 5 * (self.period_ns or np.inf)] = response.average_ns
        ends = (readings.end_ns - window.start_ns - response.delay_ns) / window.column_ns
        ends = np.clip(ends, 0.01, window.columns)
        starts = np.maximum(ends - np.maximum(widths_ns / window.column_ns, 0.01), 0)

        def total_at(places: Floats) -> Floats:
            left = np.minimum(places.astype(np.intp), window.columns - 1)
            before = totals.take(left, 1)
            return before + (totals.take(left + 1, 1) - before) * (places - left)

        shares: Floats = (total_at(ends) - total_at(starts)) / (ends - starts)
        return shares


def plausible_responses(excerpts: Sequence[Excerpt]) -> list[Response]:
    """The one that fits best, then the least alike of those that fit about as well."""
    search = _Search(excerpts)
    search.run(_grid(excerpts[0].window.column_ns))
    for step in (1.4, 1.2, 1.1):
        search.run(_around(search.ranked()[0], step))
    best, *rivals = search.ranked()
    if not rivals:
        return [best]
    extremes = (
        max(rivals, key=lambda r: r.settling_ns + r.average_ns / 2),
        max(rivals, key=lambda r: r.delay_ns),
        max(rivals, key=lambda r: np.abs(search.levels[r] - search.levels[best]) @ search.weights),
    )
    return [best, *dict.fromkeys(extremes)]


def _grid(column_ns: int) -> Iterator[Response]:
    averages_ns = [0, *(a for a in _AVERAGES_NS if a == 1 or a > column_ns)]
    for settling_ns in (ms * MILLISECOND for ms in _SETTLINGS_MS):
        for delay_ns in (ms * MILLISECOND for ms in _DELAYS_MS):
            # Beside wide columns or slow settling, a short time is as good as none.
            if 0 < settling_ns < column_ns / 2 or 0 < delay_ns < max(column_ns, settling_ns / 8):
                continue
            yield from (Response(delay_ns, settling_ns, a) for a in averages_ns)


def _around(best: Response, step: float) -> Iterator[Response]:
    for settling in (1 / step, 1, step):
        for delay in (1 / step, 1, step):
            yield Response(best.delay_ns * delay, best.settling_ns * settling, best.average_ns)


class _Search:
    """Tries responses on a smaller problem: fewer rows, and some of the readings."""

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        count = sum(len(excerpt.readings.values) for excerpt in excerpts)
        some, alike = slice(0, None, -(-count // _SEARCH_READINGS)), _alike_rows(excerpts)
        self._excerpts = [
            replace(e, shares=alike @ e.shares, readings=chosen(e.readings, some)) for e in excerpts
        ]
        self._values = np.concatenate([e.readings.values for e in self._excerpts])
        self._errors: dict[Response, float] = {}
        self.levels: dict[Response, Floats] = {}
        self.weights = sum(excerpt.shares.sum(1) for excerpt in self._excerpts)

    def run(self, responses: Iterator[Response]) -> None:
        values = self._values
        centred = values - values.mean()
        floor = len(values) * (0.003 * values.max()) ** 2 + 1e-30
        settling_ns, totals = None, []
        for response in responses:
            if response in self._errors:
                continue
            if response.settling_ns != settling_ns:
                settling_ns = response.settling_ns
                totals = [excerpt.running_totals(settling_ns) for excerpt in self._excerpts]
            shares = np.hstack(
                [e.sampled(t, response) for e, t in zip(self._excerpts, totals, strict=True)]
            )
            self.levels[response] = _rough_levels(shares, centred)
            residuals = centred - self.levels[response] @ shares
            # A kernel whose draw wanders leaves long errors, which say nothing of the sensor.
            fresh = residuals[1:] - lingering(residuals) * residuals[:-1]
            # Not squares, where a few steps in idle power would outweigh all the rest.
            self._errors[response] = float(np.abs(fresh).sum() ** 2 / len(values) + floor)

    def ranked(self) -> list[Response]:
        """Those that are plausible, the best first."""
        freedom = max(len(self._values) - int(np.count_nonzero(self.weights)), 0)
        evidence = min(freedom, _MOST_EVIDENCE)
        misfit = {r: evidence * np.log(error) for r, error in self._errors.items()}
        best = min(misfit, key=lambda r: misfit[r] + _PRICE * np.count_nonzero(r))
        return [best, *(r for r in misfit if r != best and misfit[r] <= misfit[best] + _PLAUSIBLE)]


def _alike_rows(excerpts: Sequence[Excerpt]) -> Floats:
    """A matrix that adds up rows of about the same level, going by a perfect sensor."""
    shares = np.hstack([excerpt.seen_through(Response()) for excerpt in excerpts])
    if len(shares) <= _SEARCH_ROWS:
        return np.eye(len(shares))
    values = np.concatenate([excerpt.readings.values for excerpt in excerpts])
    levels = _rough_levels(shares, values - values.mean())
    groups = np.rint((levels - levels.min()) / (np.ptp(levels) or 1) * (_SEARCH_ROWS - 1))
    alike: Floats = (np.unique(groups)[:, None] == groups).astype(np.float64)
    return alike


def _rough_levels(shares: Floats, centred: Floats) -> Floats:
    gram = shares @ shares.T + 1e-3 * np.eye(len(shares))
    return np.linalg.solve(gram, shares @ centred).astype(np.float64)
