"""A `Timeline` over levels of rows, wherever they are stored.

Live history and recordings both derive from this, which is why their views match.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmon.history import columns, folding, levels, refining, rows, steps
from glmon.history.bursts import BurstBlock, Times, joined
from glmon.history.digest import widened
from glmon.history.levels import FOREVER, Level
from glmon.history.names import OVERFLOW
from glmon.history.plain_samples import PlainSamples, plain_samples
from glmon.history.rows import Rows
from glmon.model.clock import SECOND
from glmon.model.events import Queue
from glmon.model.metrics import LONGEST_STEP_NS, Sample
from glmon.model.timeline import (
    Activity,
    HostState,
    Losses,
    Readings,
    Series,
    Summary,
    Window,
    chosen,
)

_METRIC_LADDER = (levels.SAMPLES, *levels.ROLLUPS)
_ACTIVITY_LADDER = (levels.EVENTS, *levels.SPANS)
_DURATION_LADDER = (levels.EVENTS, *levels.DURATIONS)
_REFINEMENTS_OF = dict(zip(_METRIC_LADDER, levels.REFINEMENTS, strict=True))
_NEAR_BUCKETS = 100
_CHART_COLUMNS = 100
#: Up to this many are quicker to sum one by one than to find in wider levels.
_FEW_SAMPLES = 512
#: Of a step line with bursts in it, which have up to a thousand readings a second.
_LONGEST_LINE_NS = 600 * SECOND
#: For which counts are read as they came, and in the narrower buckets.
_LONGEST_COUNTS_NS = 3600 * SECOND, 36_000 * SECOND


class LeveledTimeline(ABC):
    @abstractmethod
    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterable[Rows]:
        """At least the rows that touch the range, merged or not. Callers do not change them."""

    @abstractmethod
    def holds(self, level: Level, start_ns: int, end_ns: int) -> bool:
        """Whether the level still has all that happened in the range."""

    @abstractmethod
    def burst_blocks(self, metric: int, start_ns: int, end_ns: int) -> Iterable[BurstBlock]:
        """At least that column's readings in the range, in blocks of that metric alone."""

    @abstractmethod
    def holds_bursts(self, metric: int, start_ns: int, end_ns: int) -> bool:
        """Whether it still has all of that column's readings in the range."""

    @property
    @abstractmethod
    def metric_columns(self) -> Mapping[str, int]: ...

    @property
    @abstractmethod
    def queues(self) -> Mapping[int, Queue]: ...

    @abstractmethod
    def span(self) -> tuple[int, int] | None: ...

    @abstractmethod
    def latest_state(self) -> HostState: ...

    @abstractmethod
    def remembered(self, at_ns: int) -> Mapping[str, Any]:
        """The value at an instant of each field in `REMEMBERED` that has ever had one."""

    def state(self, at_ns: int | None = None) -> HostState:
        span, latest = self.span(), self.latest_state()
        if at_ns is None or span is None or at_ns >= span[1]:
            return latest
        earlier = self.remembered(at_ns)
        if latest.sampled_ns is not None and at_ns >= latest.sampled_ns:
            return replace(latest, **earlier)
        values, sampled_ns = self.values_at(at_ns)
        return HostState(values=values, sampled_ns=sampled_ns, **earlier)

    def samples(self, start_ns: int | None = None, end_ns: int | None = None) -> Iterator[Sample]:
        """Those still kept as they were taken that overlap the range, oldest first."""
        for chunk in self._overlapping(levels.SAMPLES, *_limits(start_ns, end_ns)):
            yield from samples_in(chunk, list(self.metric_columns))

    def series(
        self, metric_ids: Sequence[str], window: Window, within: tuple[int, int] | None = None
    ) -> dict[str, Series]:
        level = self._level_for(_METRIC_LADDER, window)
        limits = within or (window.start_ns, window.end_ns)
        plain = None if within else self._plain(level, metric_ids, *limits)
        if plain and (as_taken := plain.series(window)):
            return dict(zip(metric_ids, as_taken, strict=True))
        rollups, refined = self._refined(level, metric_ids, *limits)
        if within:
            rollups = self._trimmed(level, metric_ids, rollups, refined, *within)
        series = dict(zip(metric_ids, columns.series_in(rollups, window), strict=True))
        if refined and window.column_ns < self.latest_state().interval_ns:
            edges = window.start_ns + window.column_ns * np.arange(window.columns + 1)
            for name, line in self._lines(refined, *limits, edges).items():
                (series[name],) = columns.series_in(line.rollups(), window)
        return series

    def summaries(
        self,
        start_ns: int | None = None,
        end_ns: int | None = None,
        metric_ids: Sequence[str] | None = None,
    ) -> dict[str, Summary]:
        names = list(self.metric_columns if metric_ids is None else metric_ids)
        first, last = _limits(start_ns, end_ns)
        if not names or first >= last:
            return {}
        if (first, last) == (0, FOREVER):
            level = levels.ROLLUPS[-1]
        elif last - first > _FEW_SAMPLES * self.latest_state().interval_ns:
            level = levels.ROLLUPS[-2]
        else:
            level = self._finest_holding(_METRIC_LADDER, first, last)
        plain = self._plain(level, names, first, last)
        found = plain.summaries(first, last) if plain else self._summed(level, names, first, last)
        return {name: each for name, each in zip(names, found, strict=False) if each.covered_ns}

    def step_line(
        self, metric_id: str, start_ns: int, end_ns: int, most: int | None = None
    ) -> Readings | None:
        if not self._holds_whole(levels.SAMPLES, start_ns, end_ns):
            return None
        rollups, refined = self._refined(levels.SAMPLES, [metric_id], start_ns, end_ns)
        found = self._steps(metric_id, start_ns, end_ns, most) if refined else steps.NO_STEPS
        if found is None:
            return None
        return refining.step_line(
            refined.get(metric_id, _taken(rollups, 0)), found, start_ns, end_ns
        ).readings

    def readings(
        self, metric_id: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Readings:
        first, last = _limits(start_ns, end_ns)
        level = self._finest_holding(_METRIC_LADDER, first, last)
        rollups = self._rollups(level, [metric_id], first, last)
        known = rollups.compress(rollups["samples"][:, 0] > 0)
        return Readings(known["start_ns"], known["end_ns"], folding.means_of(known)[:, 0])

    def bursts(
        self, metric_id: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> tuple[np.typing.NDArray[np.int64], np.typing.NDArray[np.float64]]:
        start_ns, end_ns = _limits(start_ns, end_ns)
        column = self.metric_columns.get(metric_id, -1)
        found = _within(list(self.burst_blocks(column, start_ns, end_ns)), start_ns, end_ns)
        if found is None:
            return np.zeros(0, np.int64), np.zeros(0)
        return found.times_ns.copy(), found.values[0].astype(np.float64)

    def fine_readings(
        self, metric_id: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Readings:
        """Those of `bursts`, each from the one before. One that follows none has no length."""
        start_ns, end_ns = _limits(start_ns, end_ns)
        ends, values = self.bursts(metric_id, start_ns - LONGEST_STEP_NS, end_ns)
        starts = np.concatenate((ends[:1], ends[:-1]))
        starts = np.where(ends - starts > LONGEST_STEP_NS, ends, starts)
        return chosen(Readings(starts, ends, values), ends >= start_ns)

    def burst_metrics(self) -> list[str]:
        totals = self.chunks(levels.REFINEMENTS[-1], 0, FOREVER)
        refined = set(rows.join(list(totals), rows.REFINEMENT)["metric"].tolist())
        return [name for name, column in self.metric_columns.items() if column in refined]

    def has_bursts(self, metric_id: str, start_ns: int, end_ns: int) -> bool:
        limits = _limits(start_ns, end_ns)
        blocks = self.burst_blocks(self.metric_columns.get(metric_id, -1), *limits)
        return any(_within([block], *limits) for block in blocks)

    def holds_all_bursts(self, start_ns: int | None = None, end_ns: int | None = None) -> bool:
        limits = _limits(start_ns, end_ns)
        return all(self.holds_bursts(column, *limits) for column in self.metric_columns.values())

    def values_at(self, at_ns: int) -> tuple[dict[str, float], int | None]:
        """The values of the sample that covers an instant, and when that sample ended."""
        names = list(self.metric_columns)
        # A sample is known at its end, so that instant is the sample's too.
        level = self._finest_holding(_METRIC_LADDER, at_ns - 1, at_ns)
        covering = self._rollups(level, names, at_ns - 1, at_ns + 1)[:1]
        if not len(covering):
            return {}, None
        values = zip(names, folding.means_of(covering)[0].tolist(), strict=True)
        return {n: value for n, value in values if value == value}, int(covering["end_ns"][0])

    def activity(self, window: Window, through: Callable[[Rows], Rows] | None = None) -> Activity:
        level = self._level_for(_ACTIVITY_LADDER, window)
        if level == levels.EVENTS:
            chunks = self.chunks(level, window.start_ns, window.end_ns)
            pieces = [part for chunk in chunks for part in folding.spans_by_column(chunk, window)]
        else:
            pieces = [self._merged(level, window.start_ns, window.end_ns, rows.SPAN)]
        spans = rows.join([*pieces, self._running_spans()])
        spans = rows.overlapping(spans, window.start_ns, window.end_ns)
        queues = self.queues
        if forgotten := [q for q in np.unique(spans["queue"]).tolist() if q not in queues]:
            spans = spans.copy()
            spans["queue"][np.isin(spans["queue"], forgotten)] = OVERFLOW
        return columns.activity_in(through(spans) if through else spans, window)

    def launches(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return rows.join(
            [p for _, p in self._parts(levels.LAUNCHES, start_ns, end_ns)], rows.LAUNCH
        )

    def counts(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return rows.join([p for _, p in self._parts(levels.COUNTS, start_ns, end_ns)], rows.COUNT)

    def counts_over_time(
        self, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Rows]:
        limits, span = _limits(start_ns, end_ns), self.span() or (0, 0)
        length_ns = min(limits[1], span[1]) - max(limits[0], span[0])
        ladder = levels.COUNTS[sum(length_ns > most_ns for most_ns in _LONGEST_COUNTS_NS) :]
        return self._overlapping(self._finest_holding(ladder, *limits), *limits)

    def durations(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        parts = [
            folding.durations_of(part, FOREVER) if level == levels.EVENTS else part
            for level, part in self._parts(_DURATION_LADDER, start_ns, end_ns)
        ]
        return rows.join(parts, rows.DURATION)

    def events(self, start_ns: int | None = None, end_ns: int | None = None) -> Iterator[Rows]:
        return self._overlapping(levels.EVENTS, *_limits(start_ns, end_ns))

    def has_events(self, start_ns: int, end_ns: int) -> bool:
        return self.holds(levels.EVENTS, start_ns, end_ns)

    def losses(self, start_ns: int | None = None, end_ns: int | None = None) -> Losses:
        found = rows.join([p for _, p in self._parts(levels.LOSSES, start_ns, end_ns)], rows.LOSS)
        return Losses(*(int(found[name].sum()) for name in ("lost", "shed", "dropped")))

    def _running_spans(self) -> Rows:
        _, now_ns = self.span() or (0, 0)
        spans = [
            (item.since_ns, now_ns, item.operation, 0, item.queue, now_ns - item.since_ns, 1)
            for item in self.state().running
        ]
        return np.array(spans, rows.SPAN)

    def _overlapping(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        for chunk in self.chunks(level, start_ns, end_ns):
            if len(part := rows.overlapping(chunk, start_ns, end_ns)):
                yield part

    def _merged(self, level: Level, start_ns: int, end_ns: int, layout: rows.Layout) -> Rows:
        return rows.merge(
            rows.join(list(self._whole_buckets(level, start_ns, end_ns)), layout), level.width_ns
        )

    def _whole_buckets(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        """The rows that overlap the range, and all that would merge with them.

        What is drawn then does not depend on how far the stored rows happen to be merged.
        """
        width = level.width_ns
        if not width:
            yield from self.chunks(level, start_ns, end_ns)
            return
        first, last = (start_ns // width - 1) * width, min(-(-end_ns // width) * width, FOREVER)
        reaching_in: set[int] = set()
        for chunk in self.chunks(level, first, last):
            part = rows.starting_in(chunk, first, last)
            if len(part) < len(chunk):
                early = (chunk["start_ns"] < first) & (chunk["end_ns"] > start_ns)
                reaching_in.update((chunk["start_ns"][early] // width * width).tolist())
            yield part
        if reaching_in:
            buckets = list(reaching_in)
            for stretch in _stretches(sorted(buckets), width):
                for chunk in self.chunks(level, *stretch):
                    part = rows.starting_in(chunk, *stretch)
                    yield part.compress(np.isin(part["start_ns"] // width * width, buckets))

    def _summed(
        self, level: Level, names: Sequence[str], first: int, last: int
    ) -> Iterable[Summary]:
        """One for each name, or none at all."""
        rollups, refined = self._refined(level, names, first, last)
        total = rows.merge(self._trimmed(level, names, rollups, refined, first, last), FOREVER)
        if not len(total):
            return ()
        figures = (
            total["minimum"][0].tolist(),
            total["maximum"][0].tolist(),
            folding.means_of(total)[0].tolist(),
            total["samples"][0].round().astype(np.int64).tolist(),
            total["covered_ns"][0].round().astype(np.int64).tolist(),
        )
        return map(Summary, *figures)

    def _plain(
        self, level: Level, metric_ids: Sequence[str], start_ns: int, end_ns: int
    ) -> PlainSamples | None:
        """None unless that level's samples are all that there is to know of the range."""
        known = self.metric_columns
        wanted = [known.get(name, -1) for name in metric_ids]
        if level.width_ns or min(wanted, default=-1) < 0 or self._is_refined(start_ns, end_ns):
            return None
        found = plain_samples(self.chunks(level, start_ns, end_ns), wanted, start_ns, end_ns)
        if found and not self._is_refined(int(found.starts_ns[0]), int(found.ends_ns.max())):
            return found
        return None

    def _is_refined(self, start_ns: int, end_ns: int) -> bool:
        return next(self._overlapping(levels.REFINEMENTS[0], start_ns, end_ns), None) is not None

    def _rollups(self, level: Level, metric_ids: Sequence[str], start_ns: int, end_ns: int) -> Rows:
        """Those that overlap the range, in time order, with a column for each id."""
        known = self.metric_columns
        wanted = [known.get(name, -1) for name in metric_ids]
        # Narrowed before anything else: a large server's rows are a thousand columns wide.
        chunks = self._whole_buckets(level, start_ns, end_ns)
        found = rows.join(
            [rows.with_metrics(chunk, wanted) for chunk in chunks], rows.rollup_layout(len(wanted))
        )
        if level.width_ns:
            return rows.overlapping(rows.merge(found, level.width_ns), start_ns, end_ns)
        found = rows.overlapping(found, start_ns, end_ns)
        return folding.rollups_of(found.take(np.argsort(found["start_ns"], kind="stable")))

    def _refined(
        self, level: Level, metric_ids: Sequence[str], start_ns: int, end_ns: int
    ) -> tuple[Rows, dict[str, Readings]]:
        """`_rollups` with bursts taken in; and as taken, the samples of the metrics with any."""
        # A bucket may reach into the range only by a lead-in, and then counts with all that it has.
        reach = _whole_widths(max(start_ns - level.width_ns, 0), end_ns, level.width_ns)
        rollups = self._rollups(level, metric_ids, *reach)
        if len(rollups):
            reach = widened(reach, _whole_widths(*rows.extent(rollups), level.width_ns))
        found = rows.join(list(self._overlapping(_REFINEMENTS_OF[level], *reach)), rows.REFINEMENT)
        rollups = rows.overlapping(
            refining.with_room(rollups, found, level.width_ns), start_ns, end_ns
        )
        if not (len(found) and len(rollups)):
            return rollups, {}
        known, present = self.metric_columns, set(found["metric"].tolist())
        places = {name: at for at, name in enumerate(metric_ids) if known.get(name) in present}
        taken = {} if level.width_ns else {name: _taken(rollups, at) for name, at in places.items()}
        refining.refine(rollups, found, {at: known[name] for name, at in places.items()})
        return rollups, taken

    def _trimmed(
        self,
        level: Level,
        metric_ids: Sequence[str],
        rollups: Rows,
        refined: Mapping[str, Readings],
        start_ns: int,
        end_ns: int,
    ) -> Rows:
        """What `_refined` gave, less all that is outside the range. It changes `rollups`.

        A row that the range cuts gives way to finer ones. Where none are kept, it keeps its
        extremes and its mean, and stands for less time.
        """
        cut = (rollups["start_ns"] < start_ns) | (rollups["end_ns"] > end_ns)
        kept, finer_parts = np.ones(len(rollups), bool), []
        finer = _METRIC_LADDER[_METRIC_LADDER.index(level) - 1]
        for index in cut.nonzero()[0].tolist():
            row = rollups[index]
            whole = int(row["start_ns"]), int(row["end_ns"])
            part = max(whole[0], start_ns), min(whole[1], end_ns)
            if level.width_ns and self._holds_whole(finer, *part):
                inner, inner_refined = self._refined(finer, metric_ids, *part)
                inner = inner.compress(
                    inner["start_ns"] // level.width_ns == whole[0] // level.width_ns
                )
                finer_parts.append(self._trimmed(finer, metric_ids, inner, inner_refined, *part))
                kept[index] = False
                continue
            lines = self._lines(refined, *part, np.array(part)).items()
            folding.cut_down(row, *part, {metric_ids.index(n): line.rollups() for n, line in lines})
        if not finer_parts:
            return rollups
        found = rows.join([rollups.compress(kept), *finer_parts])
        return found.take(np.argsort(found["start_ns"], kind="stable"))

    def _lines(
        self, samples: Mapping[str, Readings], start_ns: int, end_ns: int, edges_ns: Times
    ) -> dict[str, refining.StepLine]:
        """The step line of each that has one, in no more detail than tells these edges apart."""
        lines = {}
        for name, taken in samples.items():
            if (found := self._steps(name, start_ns, end_ns)) is not None:
                edges = np.concatenate((edges_ns, taken.start_ns, taken.end_ns, [start_ns, end_ns]))
                fewer = steps.merged(found, np.unique(edges))
                lines[name] = refining.step_line(taken, fewer, start_ns, end_ns)
        return lines

    def _steps(
        self, metric_id: str, start_ns: int, end_ns: int, most: int | None = None
    ) -> steps.Steps | None:
        """Those in and near the range, or None if they are forgotten or too many."""
        # Whether a reading holds into the range depends on the one before it.
        reach = start_ns - 2 * LONGEST_STEP_NS, end_ns + LONGEST_STEP_NS + 1
        column = self.metric_columns[metric_id]
        if end_ns - start_ns > _LONGEST_LINE_NS or not self.holds_bursts(column, *reach):
            return None
        blocks, count = [], 0
        for block in self.burst_blocks(column, *reach):
            blocks.append(block)
            if most is not None:
                count += int(np.ptp(block.times_ns.searchsorted([start_ns, end_ns])))
                if count > most:
                    return None
        found = _within(blocks, *reach)
        return next(steps.steps_of(found, {}), steps.NO_STEPS) if found else steps.NO_STEPS

    def _level_for(self, ladder: Sequence[Level], window: Window) -> Level:
        """The widest level whose buckets are narrow enough for these columns."""

        def fine_enough(level: Level) -> bool:
            width = level.width_ns
            return width <= _most_columns_in_bucket(width, window) * window.column_ns or not (
                window.column_ns % width or window.start_ns % width
            )

        widest = max(index for index, level in enumerate(ladder) if fine_enough(level))
        return self._finest_holding(ladder[widest:], window.start_ns, window.end_ns)

    def _finest_holding(self, ladder: Sequence[Level], start_ns: int, end_ns: int) -> Level:
        drawable = [level for level in ladder if level.width_ns != FOREVER]
        holding = (level for level in drawable if self._holds_whole(level, start_ns, end_ns))
        return next(holding, drawable[-1])

    def _holds_whole(self, level: Level, start_ns: int, end_ns: int) -> bool:
        """Samples and rollups are whole only with their refinements."""
        parts = {level, _REFINEMENTS_OF.get(level, level)}
        return all(self.holds(part, start_ns, end_ns) for part in parts)

    def _parts(
        self, ladder: Sequence[Level], start_ns: int | None, end_ns: int | None
    ) -> Iterator[tuple[Level, Rows]]:
        """Each row that starts in the range, once, from the widest levels that allow it."""
        first, last = _limits(start_ns, end_ns)
        if span := self.span():
            first, last = 0 if first <= span[0] else first, FOREVER if last >= span[1] else last
        for level, start, end in self._cover(ladder, first, last):
            for chunk in self.chunks(level, start, end):
                if len(part := rows.starting_in(chunk, start, end)):
                    yield level, part

    def _cover(
        self, ladder: Sequence[Level], start_ns: int, end_ns: int
    ) -> Iterator[tuple[Level, int, int]]:
        """Whole buckets of the widest level, and the ragged ends from finer ones."""
        *finer, level = ladder
        if not finer:
            yield level, start_ns, end_ns
            return
        inner_start = min(-(-start_ns // level.width_ns) * level.width_ns, end_ns)
        inner_end = max(end_ns // level.width_ns * level.width_ns, inner_start)
        if inner_start < inner_end:
            yield level, inner_start, inner_end
        for start, end in ((start_ns, inner_start), (inner_end, end_ns)):
            if start >= end:
                continue
            if level.width_ns == FOREVER or self.holds(finer[-1], start, end):
                yield from self._cover(finer, start, end)
            else:
                yield level, start, end


def _within(blocks: Sequence[BurstBlock], start_ns: int, end_ns: int) -> BurstBlock | None:
    if not blocks:
        return None
    whole = joined(blocks)
    first, last = whole.times_ns.searchsorted([start_ns, end_ns])
    return whole.part(slice(first, last)) if first < last else None


def _taken(rollups: Rows, column: int) -> Readings:
    """From the rollups of single samples, with NaN for no value."""
    figures = rollups["start_ns"], rollups["end_ns"], rollups["minimum"][:, column]
    return Readings(figures[0].copy(), figures[1].copy(), figures[2].copy())


def _whole_widths(start_ns: int, end_ns: int, width_ns: int) -> tuple[int, int]:
    width_ns = width_ns or 1
    return start_ns // width_ns * width_ns, min(-(-end_ns // width_ns) * width_ns, FOREVER)


def _most_columns_in_bucket(width_ns: int, window: Window) -> float:
    """Across a whole chart, nobody sees a row stray into the next column, and the finer level has
    ten times the rows to read. In a view of many minutes those are thousands, each stored by
    itself.
    """
    if window.columns < _CHART_COLUMNS or width_ns < SECOND:
        return 0.25
    return 1 if width_ns < 10 * SECOND else window.columns_per_cell


def _limits(start_ns: int | None, end_ns: int | None) -> tuple[int, int]:
    """As plain integers: SQLite would take one of numpy's for a blob, and find nothing."""
    return int(max(start_ns or 0, 0)), int(FOREVER if end_ns is None else min(end_ns, FOREVER))


def _stretches(buckets: Sequence[int], width_ns: int) -> list[tuple[int, int]]:
    """Ranges that take in these buckets, near ones sharing a range so that they are few."""
    stretches = [(buckets[0], buckets[0] + width_ns)]
    for start_ns in buckets[1:]:
        near = start_ns - stretches[-1][1] < _NEAR_BUCKETS * width_ns
        stretches.append((stretches.pop()[0] if near else start_ns, start_ns + width_ns))
    return stretches


def samples_in(chunk: Rows, metric_ids: Sequence[str]) -> Iterator[Sample]:
    for start_ns, end_ns, values in chunk.tolist():
        named = zip(metric_ids, values.tolist(), strict=False)
        yield Sample(start_ns, end_ns, {name: value for name, value in named if value == value})
