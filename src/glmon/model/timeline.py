"""What screens, reports and exports read. Live history and a recording both provide it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from glmon.model.batch import Link, LinkState, Marker, Outcome
from glmon.model.calls import Subject
from glmon.model.clock import SECOND
from glmon.model.events import Operation, Program, Queue, Running, Uncounted, Variant
from glmon.model.frozen import frozen
from glmon.model.metrics import Metric
from glmon.model.platform import Platform
from glmon.model.processes import ProcessReport

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]
    Integers = NDArray[np.int64]
    Rows = NDArray[np.void]


#: Of the histograms that `Timeline.durations` gives.
BINS_PER_OCTAVE = 8


class Window(NamedTuple):
    """A stretch of time cut into equal columns.

    Start it on a multiple of `column_ns`, and a chart scrolls without shimmering.
    """

    start_ns: int
    column_ns: int
    columns: int
    #: How many are drawn as one character, in one colour. A long view need be no finer than that.
    columns_per_cell: int = 1

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.column_ns * self.columns


class Series(NamedTuple):
    """One metric, a value for each column. NaN is a gap.

    A sample that is wider than a column fills each column that it covers.
    """

    minimum: Floats
    maximum: Floats
    mean: Floats


class Summary(NamedTuple):
    """One metric over a stretch of time in which it had values, from samples and bursts."""

    minimum: float
    maximum: float
    #: Weighted by time, so `mean` x `covered_ns` is the energy of a power metric.
    mean: float
    #: Those that start in it.
    samples: int
    covered_ns: int


class Readings(NamedTuple):
    """One metric at the finest detail still kept, in time order, without its gaps."""

    start_ns: Integers
    end_ns: Integers
    values: Floats


#: A reading past this comes from a broken sensor or file, and would overflow when squared.
MOST_BELIEVED = 1e18


def chosen(readings: Readings, which: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Readings:
    return Readings(readings.start_ns[which], readings.end_ns[which], readings.values[which])


class Activity(NamedTuple):
    """A row for each pair of queue and operation that ran in a window."""

    queues: Integers
    operations: Integers
    #: Rows by columns: the share of the column's time. Overlapping commands and sampled
    #: timing can take it past 1.
    busy: Floats
    #: Rows by columns: about how many launches started in the column.
    starts: Floats


class Losses(NamedTuple):
    lost_events: int = 0
    shed_events: int = 0
    dropped_samples: int = 0


@frozen
class HostState:
    """All that is known of a host at one instant, other than its charts."""

    platform: Platform | None = None
    interval_ns: int = SECOND
    catalogue: Mapping[str, Metric] = field(default_factory=dict)
    #: The last sample's values, and when it ended.
    values: Mapping[str, float] = field(default_factory=dict)
    sampled_ns: int | None = None
    link: Link = field(default_factory=lambda: Link(LinkState.CONNECTING))
    processes: ProcessReport | None = None
    programs: tuple[Program, ...] = ()
    running: tuple[Running, ...] = ()
    trace_notice: str = ""
    #: All that is known so far: one for each cause, from its first time to its last.
    uncounted: tuple[Uncounted, ...] = ()
    #: Commands that programs had not been seen to finish when they ended, so far.
    abandoned: int = 0
    #: None unless this is of a `glmon run`, and in recordings of format 1.
    outcome: Outcome | None = None
    #: In a recording's latest state: whether a recorder is still adding to it.
    growing: bool = field(default=False, compare=False)


class Timeline(Protocol):
    """One host over time. Safe to read while another thread adds to it.

    Ranges include their start and not their end; a limit left out means no limit. Operation and
    queue ids here are the timeline's own and never change meaning. Id 0 gathers what is past the
    limits on names and queues.
    """

    @property
    def host(self) -> str: ...

    @property
    def operations(self) -> Mapping[int, Operation]:
        """Numbered in order of first appearance, so an id can choose a lasting letter."""

    @property
    def queues(self) -> Mapping[int, Queue]: ...

    @property
    def variants(self) -> Mapping[int, Variant]:
        """Id 0 is always there. A row's id that is not means no more than 0 does."""

    @property
    def subjects(self) -> Mapping[int, Subject]:
        """Each as it was last told. Of a very long watch, only the latest few thousand."""

    def span(self) -> tuple[int, int] | None:
        """The first and last instants known, or None before any."""

    def state(self, at_ns: int | None = None) -> HostState:
        """The latest state, or as much of an earlier one as is kept."""

    def series(
        self, metric_ids: Sequence[str], window: Window, within: tuple[int, int] | None = None
    ) -> dict[str, Series]:
        """A series for each id; all gaps for one that is not known.

        `within` is a range in the window. The series then has just the extremes of its summary.
        """

    def summaries(
        self,
        start_ns: int | None = None,
        end_ns: int | None = None,
        metric_ids: Sequence[str] | None = None,
    ) -> dict[str, Summary]:
        """Each metric, or each of these, that had a value in the range.

        Every minimum, mean and maximum that is shown comes from here.
        """

    def step_line(
        self, metric_id: str, start_ns: int, end_ns: int, most: int | None = None
    ) -> Readings | None:
        """What the summary is of: bursts, and samples where there are none, cut to the range.

        None where they are not all kept, or are too many to draw one by one: more than `most`
        readings of bursts, or more than ten minutes of them.
        """

    def readings(
        self, metric_id: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Readings: ...

    def bursts(
        self, metric_id: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> tuple[Integers, Floats]:
        """Times and values that the device itself took between samples, in time order."""

    def burst_metrics(self) -> list[str]:
        """Those whose samples have had bursts at any time."""

    def activity(self, window: Window, through: Callable[[Rows], Rows] | None = None) -> Activity:
        """Ended commands and, up to the last instant known, those still running.

        `through` gives the rows to use instead, from rows that have an `operation`, a `variant` and
        a `queue`. It must leave those as they are.
        """

    def launches(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        """Exact counts. Fields: `operation`, `variant`, `queue`, `launches`, `bytes`.

        Keys may repeat.
        """

    def counts(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        """Those that start in the range, merged over any length of time. Fields: as `Count`."""

    def counts_over_time(
        self, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Rows]:
        """Those that overlap the range, in chunks, as finely as they are kept and can be read.

        That is as they came for up to an hour, and otherwise in buckets of 10 or 100 s.
        """

    def durations(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        """Histograms of the commands that started in the range; keys may repeat.

        Fields: the key `operation`, `variant`, `queue`, `local_x`, `local_y`, `local_z`, `bin` (an
        eighth of an octave); then `timed` (events), `weight` (launches they stand for), `bytes`,
        `total_ns`, `max_ns` and `delay_ns` (the weighted sum of start minus enqueue).
        """

    def events(self, start_ns: int | None = None, end_ns: int | None = None) -> Iterator[Rows]:
        """Raw events still kept that overlap the range: bounded chunks with `Event`'s fields."""

    def has_events(self, start_ns: int, end_ns: int) -> bool:
        """Whether none of the range's raw events has been forgotten."""

    def markers(self) -> Sequence[Marker]: ...

    def losses(self, start_ns: int | None = None, end_ns: int | None = None) -> Losses: ...
