"""Counting for the program under `glmon run` alone, which needs no privilege."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from glmon.model.clock import SECOND
from glmon.providers.base import Reading
from glmon.providers.machine import Machine
from glmon.providers.perf import Counter
from glmon.providers.perf_abi import PerfEvent

_ATTEMPTS = 3
# A process can be seen between its fork and its exec, before it carries the tag.
_LOOKS_AT_A_PROCESS = 2


class TracedCounters:
    """Attaches once, to every thread there is then. The kernel adds those that they start."""

    def __init__(self, machine: Machine, tag: str) -> None:
        #: What to count under each number: one event for each kind of core.
        self.events: dict[int, list[PerfEvent]] = {}
        self._machine = machine
        self._mark = f"={tag}\0".encode()
        self._looks: dict[str, int] = {}
        self._threads: list[dict[int, list[Counter]]] = []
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

    def _attach(self) -> list[dict[int, list[Counter]]]:
        attached: list[dict[int, list[Counter]]] = []
        threads = self._find_threads()
        for _ in range(_ATTEMPTS if threads else 0):
            attached = [counters for thread in threads if (counters := self._open(thread))]
            # One that began meanwhile may or may not have inherited a counter. Begin again.
            before, threads = threads, self._find_threads()
            if threads <= before:
                break
        return attached

    def _open(self, thread: int) -> dict[int, list[Counter]]:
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


def _count(counters: Sequence[Counter]) -> float | None:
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
