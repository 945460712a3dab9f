"""The boundary around one provider: whatever it does, only its own metrics suffer."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field, replace
from functools import partial

from glmon.agent.workers import PacingClock
from glmon.model.batch import Settings
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.frozen import frozen
from glmon.model.metrics import ALWAYS_LISTED, Burst, Metric, Process, Reason, Unavailable, Unit
from glmon.model.text import printable
from glmon.providers.base import Provider, Readings
from glmon.providers.checks import (
    checked_burst,
    checked_metric,
    checked_process,
    checked_reason,
    explain_impossible,
    id_part,
    is_possible,
)
from glmon.providers.machine import Machine
from glmon.providers.reasons import describe_error

#: A run longer than this is taken for a hang.
HUNG_NS = 3 * SECOND
#: A slow provider is kept busy for at most one part in this many of the time.
_DUTY = 10
# A run is slow past that share of the interval, held within these.
_LEAST_SLOW_NS, _MOST_SLOW_NS = 20 * MILLISECOND, 100 * MILLISECOND
_FIRST_RETRY_NS = SECOND
_LONGEST_RETRY_NS = 60 * SECOND
# A slow run adds two and a quick one takes one away, so that being descheduled once moves nothing.
_STRIKES_TO_BE_SLOW, _MOST_STRIKES = 3, 5
# A sample is held back for late readings for at most this share of the interval.
_MOST_LAG_SHARE = 0.45


@frozen
class ProviderReport:
    """All that one run of a provider gave. It is replaced whole, so threads can share it."""

    metrics: tuple[Metric, ...] = ()
    values: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, Unavailable] = field(default_factory=dict)
    processes: tuple[Process, ...] | None = None


class Runner:
    """One provider, and its latest report.

    `run`, `finish` and `keep_up` are called through `claim`, on worker threads, one at a time. All
    else belongs to the sampler's thread.
    """

    def __init__(self, kind: type[Provider], machine: Machine, pacing: PacingClock) -> None:
        self.kind = kind
        self.name = kind.name
        self.busy = False
        #: To be discovered anew at the next run.
        self.outdated = True
        self.bursts: deque[Burst] = deque(maxlen=256)
        #: How long after `run` to call `finish`; 0 where the sample is whole without it.
        self.lag_ns = 0
        self._machine, self._pacing = machine, pacing
        self._most_lag_ns = 0.0
        self._sampled_ns = self._read_ns = 0
        self._wants_processes = False
        self._slow_ns = _MOST_SLOW_NS
        self._provider: Provider | None = None
        self._metrics: tuple[Metric, ...] | None = None
        self._readable: dict[str, Metric] = {}
        #: For each metric whose last reading could not be true, the first such reading.
        self._impossible: dict[str, float] = {}
        self._ranges_checked_ns = -_LONGEST_RETRY_NS
        self._report = ProviderReport()
        self._started_ns = self._due_ns = 0
        self._retry_ns = _FIRST_RETRY_NS
        self._strikes = 0
        self._suspended_ns = pacing.suspended_ns()

    @property
    def slow(self) -> bool:
        return self.kind.slow or self._strikes >= _STRIKES_TO_BE_SLOW

    @property
    def lists_processes(self) -> bool:
        return self._wants_processes and self.kind.processes is not Provider.processes

    @property
    def has_work(self) -> bool:
        return bool(self._readable) or self.lists_processes

    @property
    def keep_up_at_ns(self) -> float:
        """When, on the machine's clock, its provider must be read even if no sample is due."""
        provider = self._provider
        wanted = provider and provider.keep_up_ns and self._readable and not self.outdated
        return self._read_ns + provider.keep_up_ns if provider and wanted else math.inf

    def configure(self, settings: Settings) -> None:
        self._most_lag_ns = _MOST_LAG_SHARE * settings.interval_ns
        self._slow_ns = max(_LEAST_SLOW_NS, min(_MOST_SLOW_NS, settings.interval_ns // _DUTY))
        self._wants_processes = settings.processes.everything
        if not self._wants_processes and not self.busy and self._report.processes is not None:
            self._report = replace(self._report, processes=None)

    def ready(self, now_ns: int) -> bool:
        return not self.busy and now_ns >= self._due_ns

    def claim(self, work: Callable[[Runner], None]) -> Callable[[], None]:
        """Marks it busy until the job that this returns, which does `work`, has ended."""
        self._started_ns = self._pacing.monotonic_ns()
        self.busy = True
        return partial(self._guarded, work)

    def report(self, now_ns: int) -> ProviderReport:
        """The latest, which stands for a slow provider until its next run ends."""
        if self.busy and now_ns - self._started_ns > HUNG_NS:
            return self._failure("not answering", f"no answer for {HUNG_NS // SECOND} s or more")
        if self.busy and self._metrics is None:
            return self._failure("still starting", "its discovery has not ended yet", starting=True)
        if self.busy and not self.slow:
            # It overran just now. Its last values belong to the interval before.
            return replace(self._report, values={})
        return self._report

    def close(self) -> None:
        provider, self._provider = self._provider, None
        if provider is not None:
            # Its metrics are gone or replaced by now, so there is nowhere to show a failure.
            with suppress(BaseException):
                provider.close()

    def run(self) -> None:
        started_ns = self._pacing.monotonic_ns()
        before_ns, self._suspended_ns = self._suspended_ns, self._pacing.suspended_ns()
        if self.outdated or self._provider is None or self._suspended_ns - before_ns > SECOND // 2:
            self._discover()
        else:
            self._sample(self._provider)
            self._pace(started_ns)
            self._retry_ns = _FIRST_RETRY_NS

    def finish(self) -> None:
        """Adds the late readings to the sample."""
        self.lag_ns = 0
        if self._provider is not None:
            early = self._report
            values, reasons = self._sort(self._provider.late_readings(self._sampled_ns))
            self._report = replace(
                early, values={**early.values, **values}, reasons={**early.reasons, **reasons}
            )

    def keep_up(self) -> None:
        if self._provider is not None:
            self._provider.keep_up()
        self._read_ns = self._machine.clock.now_ns()

    def _guarded(self, work: Callable[[Runner], None]) -> None:
        try:
            work(self)
        except BaseException as error:  # noqa: BLE001 - a plugin may even call sys.exit.
            self._report = self._failure("its provider failed", describe_error(error))
            self.close()
            self.outdated = True
            self._due_ns = self._pacing.monotonic_ns() + self._retry_ns
            self._retry_ns = min(2 * self._retry_ns, _LONGEST_RETRY_NS)
        finally:
            self.busy = False

    def _discover(self) -> None:
        self.close()
        self.outdated = False
        self.kind = self.kind.load()
        provider = self.kind(self._machine)
        self._provider = provider
        source = provider.source or f"plugin {self.name}"
        metrics = tuple(checked_metric(m, source) for m in provider.discover())
        self._readable = {metric.id: metric for metric in metrics if not metric.unavailable}
        self._sample(provider, metrics)
        self._metrics = metrics

    def _sample(self, provider: Provider, discovered: tuple[Metric, ...] | None = None) -> None:
        self._sampled_ns = self._machine.clock.now_ns()
        readings = provider.sample() if self._readable else {}
        self._read_ns = self._machine.clock.now_ns()
        can_wait = discovered is None and not self.slow and provider.lag_ns <= self._most_lag_ns
        self.lag_ns = provider.lag_ns if can_wait else 0
        if self._readable and provider.lag_ns and not can_wait:
            readings = {**readings, **provider.late_readings(self._sampled_ns)}
        values, reasons = self._sort(readings)
        for burst in provider.bursts():
            if metric := self._readable.get(burst.metric):
                self.bursts.append(checked_burst(burst, metric))
        processes = None
        if self.lists_processes:
            processes = tuple(map(checked_process, provider.processes()))
        metrics = self._metrics or () if discovered is None else discovered
        self._report = ProviderReport(metrics, values, reasons, processes)
        if provider.outdated:
            self.outdated = True

    def _sort(self, readings: Readings) -> tuple[dict[str, float], dict[str, Unavailable]]:
        values, reasons = {}, {}
        for metric_id, reading in readings.items():
            if reading is None or (metric := self._readable.get(metric_id)) is None:
                continue
            if isinstance(reading, Unavailable):
                reasons[metric_id] = checked_reason(reading)
            elif not math.isfinite(reading):
                continue
            elif is_possible(reading, metric.unit, metric.maximum):
                values[metric_id] = float(reading)
                self._impossible.pop(metric_id, None)
            elif reason := self._reject(reading, metric):
                reasons[metric_id] = reason
        return values, reasons

    def _reject(self, value: float, metric: Metric) -> Unavailable | None:
        """One such reading is a passing gap. From the second in a row, the gap has a reason."""
        if metric.id not in self._impossible:
            self._impossible[metric.id] = value
            return None
        now_ns = self._machine.clock.now_ns()
        only_past_its_maximum = is_possible(value, metric.unit)
        if only_past_its_maximum and now_ns - self._ranges_checked_ns >= _LONGEST_RETRY_NS:
            # The maximum may be a limit that has been raised since it was read.
            self._ranges_checked_ns, self.outdated = now_ns, True
        return explain_impossible(self._impossible[metric.id], metric)

    def _pace(self, started_ns: int) -> None:
        took_ns = self._pacing.monotonic_ns() - started_ns
        change = 2 if took_ns > self._slow_ns else -1
        self._strikes = max(0, min(_MOST_STRIKES, self._strikes + change))
        rest_ns = _DUTY * min(took_ns, HUNG_NS) if self.slow else 0
        # A little early, or a period equal to the interval would miss every other sample.
        self._due_ns = started_ns + max(rest_ns, self.kind.period_ns * 9 // 10)

    def _failure(self, summary: str, cause: str, starting: bool = False) -> ProviderReport:
        name = self.name
        evidence = (printable(f"provider {name}: {cause}", 500),)
        reason = Unavailable(Reason.FAILED, summary, evidence, starting=starting)
        metrics = self._metrics or (
            *(m for m in ALWAYS_LISTED if any(spec.covers(m.id) for spec in self.kind.specs)),
            Metric(f"provider.{id_part(name)}", Unit.RATIO, printable(f"Provider {name}", 200)),
        )
        return ProviderReport(metrics, reasons={m.id: m.unavailable or reason for m in metrics})
