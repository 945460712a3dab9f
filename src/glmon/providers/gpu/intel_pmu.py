"""How busy an Intel GPU's engines are, from its driver's perf PMU. It takes perf rights."""

from __future__ import annotations

import errno
import itertools
from collections.abc import Iterator, Sequence

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.providers.base import Reading
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider, missing
from glmon.providers.gpu.intel_sysfs import TimeAwake, find_gts
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.models import INTEL_INTEGRATED_ADDRESS
from glmon.providers.machine import Machine
from glmon.providers.perf import Counter
from glmon.providers.perf_abi import PMU_FOLDER, PerfEvent, Pmu
from glmon.providers.perf_events import ENGINES, engine_events
from glmon.providers.rates import highest, percent

_MOST_INSTANCES = 9
_SAMPLED_BY_TIMER = ("Sandy Bridge", "Ivy Bridge", "Bay Trail", "Haswell")

# xe's counters are opened once the GPU is awake this much, and closed when it has been this idle
# for so long. After that they stay closed as long, or a desktop's redraws would flap them.
_OPEN_AT_PERCENT, _IDLE_PERCENT, _IDLE_NS = 10, 2, 5 * SECOND
_CLOSED = Unavailable(
    Reason.ASLEEP,
    "not counted while the GPU is idle",
    detail="An open xe counter keeps the GPU out of its sleep states and raises its power, so they "
    "are open only while it is at work.",
)

#: An xe engine's kind, and its events for active and for total ticks.
_Ticks = tuple[str, PerfEvent, PerfEvent]


class IntelPmu(GpuProvider):
    name = "intel-gpu-pmu"
    source = "i915/xe (perf)"
    drivers = ("i915", "xe")
    specs = (families.BUSY, families.ENGINE)
    watches = (PMU_FOLDER,)

    def gauges(self, card: Card) -> Iterator[Gauge]:
        perf, driver, address = self.machine.perf, card.gpu.driver, card.gpu.bus_address or ""
        pmu = perf.pmu(f"{driver}_{address.replace(':', '_')}")
        if driver == "i915" and address == INTEL_INTEGRATED_ADDRESS:
            pmu = pmu or perf.pmu("i915")
        if pmu is None:
            return
        try:
            yield from self._i915(card, pmu) if driver == "i915" else self._xe(card, pmu)
        except OSError as error:
            yield missing(card, self.machine.explain_counter(error, pmu.name), families.BUSY)

    def _i915(self, card: Card, pmu: Pmu) -> Iterator[Gauge]:
        perf, cpu = self.machine.perf, pmu.cpus()[0]
        counters = [(kind, perf.open(event, cpu)) for kind, event in engine_events(pmu)]
        kinds = list(dict.fromkeys(kind for kind, _ in counters))

        def read() -> list[Reading]:
            shares = ((kind, counter.rate()) for kind, counter in counters)
            return _busiest(kinds, [(k, percent(ns, SECOND)) for k, ns in shares])

        if counters:
            sampled = card.gpu.generation in _SAMPLED_BY_TIMER
            note = "the busiest engine" + (", looked at 200 times a second" if sampled else "")
            yield Gauge(_metrics(card, kinds, note), read)

    def _xe(self, card: Card, pmu: Pmu) -> Iterator[Gauge]:
        gts, cpu = find_gts(self.machine.root, card), pmu.cpus()[0]
        engines: list[_Ticks] = []
        # The PMU does not list engines: one that is not there fails to open.
        for gt, (number, kind), instance in itertools.product(
            range(len(gts) or 1), enumerate(ENGINES.values()), range(_MOST_INSTANCES)
        ):
            terms = {"gt": gt, "engine_class": number, "engine_instance": instance}
            active, total = (pmu.event(f"engine-{n}-ticks", **terms) for n in ("active", "total"))
            if active and total:
                try:
                    self.machine.perf.open(active, cpu).close()
                    engines.append((kind, active, total))
                except OSError as error:
                    if error.errno != errno.ENOENT:
                        raise
        if engines:
            counters = _XeCounters(self.machine, engines, cpu, TimeAwake(self.machine, gts))
            yield Gauge(_metrics(card, counters.kinds, "the busiest engine"), counters.read)


class _XeCounters:
    """Open only while the GPU is at work. In between, time awake stands in for them."""

    def __init__(
        self, machine: Machine, engines: Sequence[_Ticks], cpu: int, awake: TimeAwake
    ) -> None:
        self.kinds = list(dict.fromkeys(kind for kind, _, _ in engines))
        self._machine, self._engines, self._cpu, self._awake = machine, engines, cpu, awake
        self._open: list[tuple[str, Counter, Counter]] = []
        self._not_before_ns = self._busy_ns = 0

    def read(self) -> Sequence[Reading]:
        now_ns, awake = self._machine.clock.now_ns(), self._awake.read()
        if not self._open:
            if (awake or 0) >= _OPEN_AT_PERCENT and now_ns >= self._not_before_ns:
                self._start(now_ns)
            return [_CLOSED] * (1 + len(self.kinds))
        readings = self._shares()
        if isinstance(readings[0], float) and readings[0] >= _IDLE_PERCENT:
            self._busy_ns = now_ns
        elif now_ns - self._busy_ns >= _IDLE_NS:
            self._open, self._not_before_ns = [], now_ns + _IDLE_NS
        return readings

    def _start(self, now_ns: int) -> None:
        open_event, cpu = self._machine.perf.open, self._cpu
        self._open = [(k, open_event(a, cpu), open_event(t, cpu)) for k, a, t in self._engines]
        self._busy_ns = now_ns
        self._shares()

    def _shares(self) -> list[Reading]:
        grown = [(kind, active.advance(), total.advance()) for kind, active, total in self._open]
        shares = [(kind, percent(a[0], t[0]) if a and t else None) for kind, a, t in grown]
        return _busiest(self.kinds, shares)


def _metrics(card: Card, kinds: Sequence[str], note: str) -> list[Metric]:
    source = f"{card.gpu.driver} (perf)"
    return [
        families.BUSY.metric(card.number, source=source, note=note),
        *(families.ENGINE.metric(card.number, kind, source=source) for kind in kinds),
    ]


def _busiest(kinds: Sequence[str], shares: Sequence[tuple[str, Reading]]) -> list[Reading]:
    """Of all, then of each kind. Engines run side by side, so a sum would pass 100."""
    by_kind = [highest(share for k, share in shares if k == kind) for kind in kinds]
    return [None if None in by_kind else highest(by_kind), *by_kind]
