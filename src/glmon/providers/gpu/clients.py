"""GPU use by process, and the sums over processes for GPUs that have no figure of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import ClassVar

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Process, Quality, Reason, Unavailable
from glmon.providers.base import Checked, Reading, Readings
from glmon.providers.gpu import families
from glmon.providers.gpu.fdinfo import Client, Clients, busiest_engine, total_memory
from glmon.providers.gpu.gauges import Gauge, GpuProvider, gauge
from glmon.providers.gpu.inventory import Card

_WITHOUT_ACCOUNTS = ("nvidia", "nouveau", "radeon")


class _ClientSums(GpuProvider):
    source = "DRM fdinfo"
    checked = Checked.CAPTURED
    note: ClassVar[str]

    def discover(self) -> Iterator[Metric]:
        self._follower = Clients(self.machine)
        self._clients: list[Client] | None = None
        return super().discover()

    def cards(self) -> Iterable[Card]:
        cards = self.machine.gpus.cards
        return [card for card in cards if card.nodes and card.gpu.driver not in _WITHOUT_ACCOUNTS]

    def gauges(self, card: Card) -> Iterator[Gauge]:
        metric = self.specs[0].metric(card.number, quality=Quality.ESTIMATED, note=self.note)
        yield gauge(metric, partial(self._sum_for, card))

    def sample(self) -> Readings:
        self._clients = None
        return super().sample()

    def add_up(self, card: Card, clients: Sequence[Client]) -> Reading:
        raise NotImplementedError

    def _current(self) -> list[Client]:
        if self._clients is None:
            self._clients = self._follower.read()
        return self._clients

    def _sum_for(self, card: Card) -> Reading:
        if clients := [client for client in self._current() if client.is_of(card)]:
            return self.add_up(card, clients)
        evidence = ("no readable /proc/PID/fdinfo names this GPU", card.evidence)
        return self.machine.hidden_by_hypervisor(*evidence) or Unavailable(
            Reason.DRIVER,
            "counted per program, and none is in sight",
            evidence,
            detail="The driver gives no figure for the whole GPU, only one for each program. None "
            "that this user may look into has it open, or the kernel is too old to say.",
        )


class DrmClients(_ClientSums):
    name = "drm-clients"
    specs = (families.BUSY,)
    note = "the programs that this user may look into, so a lower bound"

    def add_up(self, card: Card, clients: Sequence[Client]) -> Reading:
        # amdgpu lists only the engines that a client has used.
        if card.gpu.driver == "amdgpu" and not any(c.engine_counters(0) for c in clients):
            return 0.0
        if any(client.engine_counters(0) for client in clients):
            return busiest_engine(clients)
        switch = f"{card.device}/profiling"
        remedy = f"Switch the accounts on: echo 1 | sudo tee /{switch}"
        return Unavailable(
            Reason.DRIVER,
            "the driver keeps no account of engine time",
            ("its clients' fdinfo has no drm-engine lines", card.evidence),
            remedy if self.machine.root.number(switch) == 0 else None,
        )

    def processes(self) -> list[Process]:
        root = self.machine.root
        if root.live and not root.exists("dev/dri"):
            return []
        by_process_and_gpu: dict[tuple[int, str], list[Client]] = {}
        for client in self._current():
            key = client.pid, client.address or client.driver
            by_process_and_gpu.setdefault(key, []).append(client)
        self._clients = None
        return [
            Process(
                pid,
                root.text(f"proc/{pid}/comm") or "",
                gpu_percent=busiest_engine(clients),
                gpu_memory_bytes=total_memory(clients),
            )
            for (pid, _), clients in by_process_and_gpu.items()
        ]


class DrmMemory(_ClientSums):
    name = "drm-memory"
    specs = (families.MEMORY_USED,)
    note = "summed over the programs that this user may look into; shared buffers count in each"
    # Each client's file makes the kernel walk all of its buffers.
    slow = True
    period_ns = 5 * SECOND

    def add_up(self, card: Card, clients: Sequence[Client]) -> Reading:
        if (size := total_memory(clients)) is not None:
            return size
        evidence = ("its clients' fdinfo has no memory lines", card.evidence)
        return Unavailable(Reason.DRIVER, "this kernel keeps no account of GPU memory", evidence)
