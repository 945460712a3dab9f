"""Cache misses and instructions per cycle, from the CPU's performance counters.

Where counting for the whole system is denied, they are counted for the program under `glmon run`
alone, which needs no privilege.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.providers.base import Provider, Reading, Readings, Spec
from glmon.providers.machine import Machine
from glmon.providers.perf import PerfCounter
from glmon.providers.perf_abi import PMU_FOLDER, PerfEvent, Pmu
from glmon.providers.perf_events import CACHE_MISSES, CYCLES, INSTRUCTIONS, core_event, core_pmus
from glmon.providers.rates import total

MISSES = Spec(
    "cpu.cache_misses",
    Unit.EVENTS_PER_SECOND,
    "Cache misses",
    "Misses of the last-level cache, or on AMD Zen of L2. Where counting for the whole system is "
    "denied, `glmon run` counts for its program alone.",
)
IPC = Spec(
    "cpu.instructions_per_cycle",
    Unit.RATIO,
    "Instructions per cycle",
    "Instructions retired for each cycle that a CPU was not idle. Low values suggest stalls.",
)

_NEEDS = {MISSES: (CACHE_MISSES,), IPC: (INSTRUCTIONS, CYCLES)}

_ATTEMPTS = 3
# A process can be seen between its fork and its exec, before it carries the tag.
_LOOKS_AT_A_PROCESS = 2


class CpuCounters(Provider):
    name = "cpu-counters"
    source = "CPU counters (perf)"
    specs = (MISSES, IPC)
    watches = (PMU_FOLDER,)

    def discover(self) -> Iterator[Metric]:
        self._counters: dict[int, list[PerfCounter]] = {}
        self._traced: TracedCounters | None = None
        pmus = core_pmus(self.machine.perf.pmus("*"))
        if not pmus:
            reason = self._explain_absence()
            yield from (spec.metric(unavailable=reason) for spec in _NEEDS)
            return
        for spec, numbers in _NEEDS.items():
            metric = self._named(spec)
            try:
                self._counters.update({number: self._open(pmus, number) for number in numbers})
            except OSError as error:
                reason = self.machine.explain_counter(error, pmus[0].name)
                if isinstance(error, PermissionError):
                    metric = self._for_traced_program(metric, pmus, numbers, reason)
                else:
                    metric = replace(metric, unavailable=reason)
            yield metric

    def sample(self) -> Readings:
        rates: Mapping[int, Reading]
        if self._traced:
            rates = self._traced.rates()
        else:
            rates = {n: total(c.rate() for c in counters) for n, counters in self._counters.items()}
        instructions, cycles = rates.get(INSTRUCTIONS), rates.get(CYCLES)
        readings = {MISSES.id: rates.get(CACHE_MISSES)}
        if isinstance(instructions, float) and isinstance(cycles, float) and cycles:
            readings[IPC.id] = instructions / cycles
        return readings

    def _named(self, spec: Spec) -> Metric:
        cpu = self.machine.cpu
        if spec is MISSES and cpu.intel:
            return spec.metric(label="Cache misses (LLC)", note="of the last-level cache")
        if spec is MISSES and cpu.zen:
            return spec.metric(label="Cache misses (L2)", note="of the L2 cache")
        return spec.metric()

    def _open(self, pmus: Sequence[Pmu], number: int) -> list[PerfCounter]:
        perf = self.machine.perf
        return [c for pmu in pmus for c in perf.open_all(core_event(pmu, number), pmu.cpus())]

    def _for_traced_program(
        self, metric: Metric, pmus: Sequence[Pmu], numbers: Sequence[int], denial: Unavailable
    ) -> Metric:
        events = {n: [core_event(pmu, n, len(pmus) > 1) for pmu in pmus] for n in numbers}
        try:
            # A denial hides whether the event exists. Counting ourselves shows it.
            for number in numbers:
                self.machine.perf.open(events[number][0], cpu=-1, pid=0).close()
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            reason = self.machine.explain_counter(error, pmus[0].name) if missing else denial
            return replace(metric, unavailable=reason)
        if self.machine.run_tag is None:
            hint = "Under 'glmon run' it is counted for that program alone, with no more rights."
            return replace(
                metric, unavailable=replace(denial, detail=f"{denial.explanation} {hint}")
            )
        self._traced = self._traced or TracedCounters(self.machine, self.machine.run_tag)
        self._traced.events.update(events)
        note = ", ".join(filter(None, (metric.note, "for the traced program's own code alone")))
        return replace(metric, label=f"{metric.label}, program", note=note)

    def _explain_absence(self) -> Unavailable:
        evidence = f"no CPU PMU under /{PMU_FOLDER}"
        return self.machine.hidden_by_hypervisor(evidence) or Unavailable(
            Reason.DRIVER,
            "the kernel has no driver for the CPU's counters",
            (evidence, self.machine.cpu.evidence),
        )


class TracedCounters:
    """Attaches once, to every thread there is then. The kernel adds those that they start."""

    def __init__(self, machine: Machine, tag: str) -> None:
        #: What to count under each number: one event for each kind of core.
        self.events: dict[int, list[PerfEvent]] = {}
        self._machine = machine
        self._mark = f"={tag}\0".encode()
        self._looks: dict[str, int] = {}
        self._threads: list[dict[int, list[PerfCounter]]] = []
        self._last_ns = 0

    def rates(self) -> Mapping[int, Reading]:
        """Events a second. Nothing until the program has been found."""
        try:
            self._threads = self._threads or self._attach()
        except OSError as error:
            return dict.fromkeys(self.events, self._machine.explain_counter(error, "CPU's"))
        last_ns, self._last_ns = self._last_ns, self._machine.clock.now_ns()
        rates: dict[int, Reading] = {}
        for number in self.events:
            counts = [_count(thread[number]) for thread in self._threads]
            known = [count for count in counts if count is not None]
            if known and len(known) == len(counts) and self._last_ns > last_ns:
                rates[number] = sum(known) * SECOND / (self._last_ns - last_ns)
        return rates

    def _attach(self) -> list[dict[int, list[PerfCounter]]]:
        attached: list[dict[int, list[PerfCounter]]] = []
        threads = self._find_threads()
        for _ in range(_ATTEMPTS if threads else 0):
            attached = [counters for thread in threads if (counters := self._open(thread))]
            # One that began meanwhile may or may not have inherited a counter. Begin again.
            before, threads = threads, self._find_threads()
            if threads <= before:
                break
        return attached

    def _open(self, thread: int) -> dict[int, list[PerfCounter]]:
        try:
            return {
                number: [self._machine.perf.open(event, cpu=-1, pid=thread) for event in events]
                for number, events in self.events.items()
            }
        except ProcessLookupError:
            return {}

    def _find_threads(self) -> set[int]:
        root = self._machine.root
        pids = [name for name in root.entries("proc") if name.isdecimal()]
        self._looks = {pid: self._looks.get(pid, 0) for pid in pids}
        threads: set[int] = set()
        for pid in pids:
            if self._looks[pid] < _LOOKS_AT_A_PROCESS:
                if self._is_tagged(pid):
                    threads.update(map(int, root.entries(f"proc/{pid}/task")))
                else:
                    self._looks[pid] += 1
        return threads

    def _is_tagged(self, pid: str) -> bool:
        try:
            return self._mark in self._machine.root.read(f"proc/{pid}/environ")
        except OSError:
            return False


def _count(counters: Sequence[PerfCounter]) -> float | None:
    """One thread's events since the last call, made up for multiplexing.

    Each kind of core's counter is enabled whenever the thread runs, but runs only while it is on
    that kind. Scaling them one by one would count the whole time once for each.
    """
    growths = [growth for growth in [counter.advance() for counter in counters] if growth]
    if len(growths) < len(counters):
        return None
    counts, enabled, running = zip(*growths)
    if not sum(running):
        return None if max(enabled) else 0.0
    return float(sum(counts) * max(1.0, max(enabled) / sum(running)))
