"""What every frame shows of programs' calls: failures, crashes, and how phases nest.

There may be tens of thousands of subjects, so no frame goes through them itself.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from glmon.analysis.failures import FailedCalls, failed_calls, failure_times
from glmon.model.calls import Life, Subject
from glmon.model.clock import SECOND
from glmon.model.endings import has_crashed
from glmon.model.program_metrics import Owner
from glmon.model.timeline import Timeline
from glmon.tui.state.background import Background, Listener, Result
from glmon.tui.state.nesting import Nesting, OpenRange, open_ranges, places_of

if TYPE_CHECKING:
    from glmon.model.timeline import Integers

#: How long after the last sign of a program its counts are still looked at again.
_SETTLING_NS = 3 * SECOND


class CallFacts(NamedTuple):
    """Of all time."""

    failures: list[FailedCalls]
    #: Without those that were made only to probe.
    failed: int
    #: Both are in the order in which they began.
    lives: dict[Owner, Life]
    crashes: list[Life]


class FailureMarks(NamedTuple):
    """Instants at which a call is known to have failed, in order, and each one's `Failure`."""

    times_ns: Integers
    subjects: Integers


_NO_FACTS = CallFacts([], 0, {}, [])
NO_MARKS = FailureMarks(np.zeros(0, np.int64), np.zeros(0, np.int64))


class CallWatch:
    """For one host. Its last answer stands until the next is ready, so nothing blinks."""

    def __init__(self, timeline: Timeline, listener: Listener) -> None:
        self._timeline, self._listener = timeline, listener
        self._backgrounds: dict[str, Background[Any]] = {}
        self._answers: dict[str, Any] = {}
        self._subjects: Mapping[int, Subject] = {}
        self._active_ns = self._changes = 0
        self._places: dict[int, Nesting] = {}

    def version(self) -> Hashable:
        """Stops changing once all programs have ended, and then nothing is worked out again."""
        timeline = self._timeline
        _, last_ns = timeline.span() or (0, 0)
        if (subjects := timeline.subjects) is not self._subjects:
            self._subjects, self._changes, self._active_ns = subjects, self._changes + 1, last_ns
        elif timeline.state().programs:
            self._active_ns = last_ns
        return self._changes, timeline.state().outcome, min(last_ns, self._active_ns + _SETTLING_NS)

    def facts(self) -> CallFacts:
        if not self._timeline.subjects:
            return _NO_FACTS
        return self._ask("facts", None, lambda: _facts(self._timeline)) or _NO_FACTS

    def marks(self, purpose: str, start_ns: int, end_ns: int, facts: CallFacts) -> FailureMarks:
        """At least those in the range. Each `purpose` keeps its own answer."""
        counted = (each for each in facts.failures if not each.failure.probing)
        if not any(each.first_ns < end_ns and each.last_ns >= start_ns for each in counted):
            return NO_MARKS
        # A wider range, with round ends, serves for many frames of scrolling.
        step_ns = 1 << (end_ns - start_ns).bit_length() - 1
        limits = start_ns // step_ns * step_ns, -(-end_ns // step_ns) * step_ns
        return self._ask(purpose, limits, lambda: marks_in(self._timeline, *limits)) or NO_MARKS

    def places(self, seen: Mapping[int, tuple[int, int]]) -> Mapping[int, Nesting]:
        """By operation id, as far as is known yet. `seen` has a time in which each had a range."""
        if wanted := {phase: limits for phase, limits in seen.items() if phase not in self._places}:
            question = frozenset(wanted)
            found = self._ask("places", question, lambda: places_of(self._timeline, wanted))
            self._places |= found or {}
        return self._places

    def open_ranges(self) -> list[OpenRange]:
        return self._ask("open", None, lambda: open_ranges(self._timeline)) or []

    def _ask(self, name: str, question: Hashable, compute: Callable[[], Result]) -> Result | None:
        if name not in self._backgrounds:
            self._backgrounds[name] = Background(self._listener, rest=20, least_rest_s=0.3)
        found = self._backgrounds[name].ask(question, self.version(), compute)
        if found is not None:
            self._answers[name] = found
        return cast("Result | None", self._answers.get(name))


def marks_in(timeline: Timeline, start_ns: int | None, end_ns: int | None) -> FailureMarks:
    found = [rows for _, rows in failure_times(timeline, start_ns, end_ns)]
    if not found:
        return NO_MARKS
    rows = np.concatenate(found)
    times_ns, firsts = np.unique(np.append(rows["start_ns"], rows["end_ns"]), return_index=True)
    return FailureMarks(times_ns, rows["subject"][firsts % len(rows)])


def _facts(timeline: Timeline) -> CallFacts:
    failures = failed_calls(timeline, timeline.counts())
    lives = [each for each in timeline.subjects.values() if isinstance(each, Life)]
    lives.sort(key=lambda life: life.start_ns)
    outcome = timeline.state().outcome
    if outcome and (outcome.exit_status is not None or outcome.signal is not None):
        # Its parent saw how it ended. The tracer may have seen nothing, or a signal it survived.
        for at in [at for at, life in enumerate(lives) if life.pid == outcome.pid][-1:]:
            lives[at] = replace(lives[at], exit_status=outcome.exit_status, signal=outcome.signal)
    return CallFacts(
        failures,
        sum(each.calls for each in failures if not each.failure.probing),
        {Owner(life.name, life.pid): life for life in lives},
        [life for life in lives if life.end_ns and has_crashed(life)],
    )
