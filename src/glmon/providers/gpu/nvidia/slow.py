"""What NVML takes milliseconds to answer, read on threads of their own.

These hold NVML only while they ask, since they may go unasked for long, and a GPU may not suspend
while it is held.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from glmon.model.clock import SECOND
from glmon.model.metrics import Process, Quality, Unavailable
from glmon.providers.base import Checked, Provider, Reading
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia import library, mig
from glmon.providers.gpu.nvidia.memory import memory_by_process
from glmon.providers.machine import Machine

_KILOBYTE = 1024
_IDLE_PERIOD_NS = 10 * SECOND
# The driver notes each process's use about once a second.
_USE_WINDOW_US = 1_500_000


class NvmlPcie(GpuProvider):
    """For GPUs without GPM. NVML watches the bus for 20 ms in each direction, and blocks."""

    name = "nvml-pcie"
    source = "NVML"
    specs = (families.PCIE_RECEIVE, families.PCIE_TRANSMIT)
    checked = Checked.HARDWARE
    slow = True
    period_ns = SECOND

    def cards(self) -> Iterable[Card]:
        if library.worth_starting(self.machine):
            # The quick provider tells of a failure to start.
            with suppress(Exception), closing(library.OpenNvml(self.machine)) as session:
                session.identify()
        return library.nvidia_cards(self.machine)

    def gauges(self, card: Card) -> Iterator[Gauge]:
        link = _Link(self.machine, card)
        link.read()
        note = "a 20 ms glimpse, taken seldom while the GPU is idle"
        metrics = [s.metric(card.number, quality=Quality.ESTIMATED, note=note) for s in self.specs]
        yield Gauge(metrics, link.read)

    def explain(self, error: Exception, card: Card) -> Unavailable:
        return library.explain_error(error, card.evidence)


class _Link:
    """A look costs 2.6 ms of CPU, as much as all the rest of an idle agent's second."""

    def __init__(self, machine: Machine, card: Card) -> None:
        self._machine, self._card = machine, card
        self._rates: Sequence[Reading] = ()
        self._stand_until_ns = 0

    def read(self) -> Sequence[Reading]:
        now_ns = self._machine.clock.now_ns()
        with closing(library.OpenNvml(self._machine)) as session:
            api, handle, idle = session.api, session.handle(self._card), False
            with suppress(api.NVMLError):
                idle = not api.nvmlDeviceGetUtilizationRates(handle).gpu
            if not idle or now_ns >= self._stand_until_ns:
                ways = (api.NVML_PCIE_UTIL_RX_BYTES, api.NVML_PCIE_UTIL_TX_BYTES)
                self._rates = [api.nvmlDeviceGetPcieThroughput(handle, w) * _KILOBYTE for w in ways]
                self._stand_until_ns = now_ns + _IDLE_PERIOD_NS if idle else 0
        return self._rates


class NvmlProcesses(Provider):
    name = "nvml-processes"
    source = "NVML"
    checked = Checked.HARDWARE
    synthetic_only = "MIG"
    slow = True
    period_ns = SECOND

    def processes(self) -> list[Process]:
        rows = []
        for card in library.nvidia_cards(self.machine):
            if not card.sleep.reason():
                # The GPU's own metrics tell of its failure.
                with suppress(Exception), closing(library.OpenNvml(self.machine)) as session:
                    rows += self._on_one(session.api, session.handle(card))
        return rows

    def _on_one(self, api: Any, handle: Any) -> list[Process]:
        # Under MIG the GPU's own list is for the privileged.
        parts = [part for instance in mig.instances_of(api, handle) for part in instance.handles]
        memory = memory_by_process(api, [handle, *parts])
        use = _use_by_process(api, handle) if memory else None
        return [
            Process(
                pid,
                # In a container, NVML may give the host's numbers.
                self.machine.root.text(f"proc/{pid}/comm") or "(not visible here)",
                gpu_percent=None if use is None else use.get(pid, 0.0),
                gpu_memory_bytes=size,
            )
            for pid, size in memory.items()
        ]


def _use_by_process(api: Any, handle: Any) -> dict[int, float] | None:
    """Idle processes are left out. None where the driver cannot tell."""
    since_us = time.time_ns() // 1000 - _USE_WINDOW_US
    try:
        samples = api.nvmlDeviceGetProcessUtilization(handle, since_us)
    except api.NVMLError as error:
        return {} if library.code_of(error) == library.NOT_FOUND else None
    latest_last = sorted(samples, key=lambda sample: sample.timeStamp)
    return {s.pid: min(100.0, max(s.smUtil, s.encUtil, s.decUtil)) for s in latest_last}
