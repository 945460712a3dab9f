"""The view of a run: all that the text, the JSON, the page and the screen show of it."""

from __future__ import annotations

import re
import time
from dataclasses import KW_ONLY
from datetime import timedelta, timezone
from functools import cached_property
from typing import NamedTuple

from glmon.analysis.costs import Cost
from glmon.analysis.detail import WorkSize
from glmon.analysis.failures import FailedCalls
from glmon.analysis.findings import Finding
from glmon.analysis.kernels import OperationStats, is_part
from glmon.analysis.launches import Stall, longest_stalls
from glmon.analysis.phase_metrics import metric_energy_j
from glmon.analysis.program_slots import with_true_owners
from glmon.analysis.scope import DEVICE_WORK, HOST_CALLS, Scope
from glmon.analysis.study import Origin, Study
from glmon.model.batch import Outcome
from glmon.model.clock import SECOND
from glmon.model.endings import describe_outcome
from glmon.model.events import Kind, Queue, Timing
from glmon.model.frozen import frozen
from glmon.model.labels import cut_labels
from glmon.model.metrics import Metric, Quality, Unit
from glmon.model.program_metrics import PROGRAM_METRIC
from glmon.model.quantities import counted, counted_were, format_duration, format_value
from glmon.model.timeline import Summary, Timeline
from glmon.report.breakdown import Breakdown
from glmon.report.builds import BuildRow, build_rows
from glmon.report.phases import describe_phase, narrowing_notes
from glmon.report.programs import ProgramRow, program_rows

_TIMING_WORDS = {
    Timing.ANCHORED: "each event is placed from its own enqueue time",
    Timing.HOST: "times are bounds seen from the host",
}

#: Of a CUDA kernel in a text table: the first that leaves room for the figures.
NAME_WIDTHS = 42, 36, 30


class MetricRow(NamedTuple):
    metric: Metric
    #: False if no catalogue lists it. `metric` then has its id for a label, and no true unit.
    listed: bool
    #: None if it had no value in the range.
    summary: Summary | None
    #: Of a power metric, over the time for which it has values.
    energy_j: float | None

    @property
    def qualifier(self) -> str:
        """What follows its name if it is not measured."""
        return "" if self.metric.quality is Quality.MEASURED else f" ({self.metric.quality.value})"

    @property
    def figures(self) -> list[str]:
        """The minimum, mean and maximum."""
        summary = self.summary
        values = (summary.minimum, summary.mean, summary.maximum) if summary else ()
        return [format_value(value, self.metric.unit) for value in values]


@frozen
class KernelRow(OperationStats):
    _: KW_ONLY
    cost: Cost
    work_sizes: list[WorkSize]


class RunView(Study):
    """One host over one range. Parts are worked out when first read, and kept."""

    def __init__(
        self,
        timeline: Timeline,
        start_ns: int | None = None,
        end_ns: int | None = None,
        origin: Origin | None = None,
        phase: str | None = None,
    ) -> None:
        """`origin` is the recording that the timeline comes from, if any."""
        super().__init__(timeline, start_ns, end_ns, phase=phase)
        self.host, self._origin = timeline.host, origin

    @cached_property
    def outcome(self) -> Outcome | None:
        """How the program under `glmon run` ended, even if that was after the range."""
        return self.timeline.state().outcome

    @property
    def is_part(self) -> bool:
        return self.phase is not None or is_part(self.timeline, *self.limits)

    @property
    def knows_calls(self) -> bool:
        """If not, failed calls, call sites and builds are unknown, rather than absent."""
        return bool(self.timeline.subjects)

    @property
    def predates_calls(self) -> bool:
        """Whether a recording has programs' work, and nothing of their calls."""
        return (
            bool(self._origin and not self._origin.damaged and self.stats) and not self.knows_calls
        )

    @cached_property
    def programs(self) -> list[ProgramRow]:
        """That under `glmon run` first, and then the traced ones as they started."""
        return program_rows(self, self.outcome)

    @cached_property
    def traced_programs(self) -> list[ProgramRow]:
        return [row for row in self.programs if row.life]

    @cached_property
    def programs_by_pid(self) -> dict[int | None, ProgramRow]:
        return {row.pid: row for row in self.traced_programs}

    @property
    def real_failures(self) -> list[FailedCalls]:
        return [each for each in self.failures if not each.failure.probing]

    @property
    def probes(self) -> list[FailedCalls]:
        """The calls that failed only to learn what a driver has."""
        return [each for each in self.failures if each.failure.probing]

    @cached_property
    def build_rows(self) -> dict[int, list[BuildRow]]:
        """By operation id, the largest total first."""
        return build_rows(self)

    @cached_property
    def sampled_ns(self) -> int:
        return _sampled_ns(self)

    @cached_property
    def heading(self) -> list[tuple[str, str]]:
        """Facts of the host and the run. Each is a title and a text."""
        state, platform = self.state, self.state.platform
        system = f", {platform.system}" if platform and platform.system else ""
        facts = [("Host", self.host + system)]
        if platform:
            count = f", {counted(platform.cpu_count, 'CPU')}" if platform.cpu_count else ""
            facts.append(("CPU", platform.cpu + count))
            facts += [(f"GPU {gpu.number}", gpu.name) for gpu in platform.gpus]
            if platform.limits:
                facts.append(("Limits", platform.limits.describe()))
        if self.outcome:
            facts.append(("Program", describe_outcome(self.outcome)))
        if self.phase_time:
            facts.append(("Phase", describe_phase(self.phase_time)))
        around = self.surroundings
        if around.length_ns:
            began = _local_time(self.start_ns)
            length, every = map(format_duration, (around.length_ns, state.interval_ns))
            facts.append(("Time", f"{length} from {began}, every {every}"))
        # Starting and stopping leave a little that no sample covers, which is no gap.
        unsampled_ns = around.length_ns - _sampled_ns(around)
        if unsampled_ns > (slack_ns := 2 * max(state.interval_ns, SECOND)):
            # Missing files have their length in a note, and one gap must not have two.
            gaps = [
                min(gap.end_ns, around.end_ns) - max(gap.start_ns, around.start_ns)
                for gap in around.unrecorded
            ]
            if gaps and abs(unsampled_ns - sum(gaps)) <= slack_ns + len(gaps) * state.interval_ns:
                unsampled_ns = sum(gaps)
            facts.append(("Gaps", f"no samples for {format_duration(unsampled_ns)}"))
        facts.append(("Link", state.link.message))
        return [(title, text) for title, text in facts if text]

    @cached_property
    def catalogue(self) -> dict[str, Metric]:
        """All that were listed at either end of the range, each as it last stood."""
        earlier, latest = self.timeline.state(self.start_ns).catalogue, self.state.catalogue
        listed = {**latest, **{name: m for name, m in earlier.items() if name not in latest}}
        return with_true_owners(self, listed)

    @cached_property
    def metrics(self) -> list[MetricRow]:
        """All that were listed or had a value in the range."""
        rows = []
        for name in {**self.catalogue, **self.summaries}:
            metric = self.catalogue.get(name) or Metric(name, Unit.RATIO, name)
            summary = self.summaries.get(name)
            energy_j = self._energy_j(metric, summary) if summary else None
            rows.append(MetricRow(metric, name in self.catalogue, summary, energy_j))
        return rows

    @property
    def host_metrics(self) -> list[MetricRow]:
        """Without those of single programs, each of whose ids may have served several."""
        return [row for row in self.metrics if not PROGRAM_METRIC.match(row.metric.id)]

    @cached_property
    def kernels(self) -> list[KernelRow]:
        """The busiest first."""
        return [
            KernelRow(
                **vars(item),
                cost=self.attribution.of(item.operation),
                work_sizes=self.work_sizes.get(item.operation.id, []),
            )
            for item in self.of_kind(Kind.KERNEL)
        ]

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown(self)

    @cached_property
    def calls(self) -> list[OperationStats]:
        """Transfers, the device's other commands, and the host's builds and waits."""
        return self.of_kind(Kind.TRANSFER, Kind.OTHER, *HOST_CALLS)

    @property
    def transfers(self) -> list[OperationStats]:
        return self.of_kind(Kind.TRANSFER)

    @property
    def other_calls(self) -> list[OperationStats]:
        return self.of_kind(Kind.OTHER, *HOST_CALLS)

    @cached_property
    def queues(self) -> list[Queue]:
        """Those of devices."""
        return [queue for queue in self.timeline.queues.values() if queue.device]

    @cached_property
    def caveats(self) -> list[str]:
        """What a reader of the tables must know: what they lack, and what is an estimate."""
        none_seen = "" if self.of_kind(Kind.KERNEL) else "No kernels were seen."
        notes = list(filter(None, [self.state.trace_notice or none_seen]))
        commands = self.of_kind(*DEVICE_WORK, *HOST_CALLS)
        if self.stats and self._origin and self._origin.damaged:
            notes.append(
                "The file is damaged: counts and times are only of what survived, and may disagree."
            )
        elif estimated := [item for item in commands if 0 < item.timed < item.launches]:
            timed, launches = sum(s.timed for s in estimated), sum(s.launches for s in estimated)
            exact = "" if self.uncounted else " Counts are exact."
            if is_part(self.timeline, *self.limits):
                exact = " In part of a run, their counts are estimates too."
            notes.append(f"~ is an estimate: {timed} of those {launches} were timed.{exact}")
        notes += narrowing_notes(self)
        notes += [f"Counts are incomplete: {cause}." for cause in self.uncounted_causes]
        for number, noun, fate in (
            (self.losses.lost_events, "event", "lost before being read"),
            (self.losses.shed_events, "event", "kept only as summaries"),
            (self.losses.dropped_samples, "sample", "dropped"),
        ):
            if number:
                notes.append(f"{counted_were(number, noun)} {fate}.")
        clocks = {
            f"{queue.device.name}: {queue.clock_note or 'its clock could not be fitted'};"
            f" {_TIMING_WORDS[queue.timing]}."
            for queue in self.queues
            if queue.device and queue.timing is not Timing.ALIGNED
        }
        return notes + sorted(clocks)

    def in_table(self, label: str, width: int = NAME_WIDTHS[0]) -> str:
        """A CUDA kernel's label, cut to one of `NAME_WIDTHS`. Any other is left whole."""
        return self._cut_labels[width].get(label, label)

    @cached_property
    def _cut_labels(self) -> dict[int, dict[str, str]]:
        operations = self.timeline.operations.values()
        return {width: cut_labels(operations, width) for width in NAME_WIDTHS}

    def unexplained(self, most: int) -> tuple[str, list[Stall]]:
        """A sentence about all the unexplained time, and at most so many of its stretches."""
        stalls = longest_stalls(self, most)
        count = sum(item.launches for item in self.of_kind(Kind.UNEXPLAINED))
        sentence = (
            f"Unexplained: ~{format_duration(self.unexplained_ns)} in"
            f" {counted(count, 'stretch', 'stretches')} that '--timing all' would explain."
        )
        return f"{sentence} The longest:" if len(stalls) < count else sentence, stalls

    def time_range(self, finding: Finding) -> str:
        return self.between(finding.start_ns, finding.end_ns)

    def moment(self, time_ns: int) -> str:
        return f"{self.elapsed_s(time_ns):.3f}s"

    def between(self, start_ns: int, end_ns: int) -> str:
        """As --from and --to take it."""
        start_s, end_s = map(self.elapsed_s, (start_ns, end_ns))
        places = 1 if end_s - start_s >= 1 else 3
        return f"{start_s:.{places}f}s to {end_s:.{places}f}s"

    def _energy_j(self, metric: Metric, summary: Summary) -> float | None:
        # A nominal figure measures nothing.
        if metric.unit is not Unit.WATTS or metric.quality is Quality.NOMINAL:
            return None
        # A device's own figure takes in the readings between samples, and a report must have one.
        for device in self.attribution.devices:
            if device.hardware.power.metric_ids == (metric.id,) and device.whole.energy_j:
                return device.whole.energy_j.value
        if self.phase_time:
            return metric_energy_j(self.phase_time, metric.id, summary)
        return summary.mean * summary.covered_ns / SECOND


def _local_time(time_ns: int) -> str:
    local = time.localtime(time_ns // SECOND)
    zone = local.tm_zone
    # Windows has no abbreviations, only long names in the user's language.
    if not re.fullmatch("[A-Za-z]{2,6}|[-+][0-9]+", zone):
        zone = str(timezone(timedelta(seconds=local.tm_gmtoff)))
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', local)} {zone}"


def _sampled_ns(scope: Scope) -> int:
    return max((summary.covered_ns for summary in scope.summaries.values()), default=0)
