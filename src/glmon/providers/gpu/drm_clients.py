"""GPU use by process, and the sums over processes for GPUs that have no figure of their own.

The kernel accounts to each client of a GPU, whatever its API, in /proc/PID/fdinfo. The format is
that of its Documentation/gpu/drm-usage-stats.rst.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Process, Quality, Reason, Unavailable
from glmon.providers.base import Checked, Reading, Readings
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider, gauge
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.kfd import Kfd, RocmUsage, explain_unaccounted
from glmon.providers.machine import Machine

_AMOUNT = re.compile(r"(\d{1,20})\s*(KiB|MiB)?", re.ASCII)
_SIZES = {None: 1, "KiB": 1 << 10, "MiB": 1 << 20}
# The first that a driver has. "memory" is amdgpu's old word for resident.
_MEMORY_KEYS = ("drm-resident-", "drm-memory-", "drm-total-")
_OWN_MEMORY = ("vram", "local")
_NODES = "/dev/dri/"
_ROCM_NODE = "/dev/kfd"
# What the drivers of GPUs inside Arm and RISC-V chips call themselves here.
_SOC_DRIVERS = ("asahi", "etnaviv", "lima", "msm", "panfrost", "panthor", "powervr", "v3d")
_GPU_DRIVERS = ("amdgpu", "i915", "xe", "nouveau", *_SOC_DRIVERS)
_LONGEST_UNSCANNED_NS = 30 * SECOND

_WITHOUT_ACCOUNTS = ("nvidia", "nouveau", "radeon")


@dataclass
class DrmClient:
    """One opening of a GPU, however many descriptors and processes share it."""

    driver: str
    address: str | None
    number: str
    pid: int
    amounts: dict[str, int]
    #: Its name under /dev/dri, where that is known.
    node: str | None = None
    #: The share of each engine that it took since the last reading, in percent.
    use: dict[str, float] = field(default_factory=dict)
    #: Its process has ROCm's driver open as well.
    beside_rocm: bool = False

    def is_of(self, card: Card) -> bool:
        if self.address:
            return self.address == card.gpu.bus_address
        if self.node and card.nodes:
            return self.node in card.nodes
        return self.driver == _accounting_driver(card)

    @property
    def memory_bytes(self) -> int | None:
        """In the GPU's own memory where it has some, and otherwise in main memory."""
        regions = next(filter(None, map(self._under, _MEMORY_KEYS)), {})
        sizes = {name: size for name, size in regions.items() if not name.startswith("cycles-")}
        own = [size for name, size in sizes.items() if name.startswith(_OWN_MEMORY)]
        return sum(own or sizes.values()) if sizes else None

    def engine_counters(self, now_ns: int) -> dict[str, tuple[int, int]]:
        """Each engine's time at work, and the time that has passed, in the same unit."""
        # xe counts in ticks of a clock of its own.
        clocks = self._under("drm-total-cycles-")
        counters = {n: (c, clocks[n]) for n, c in self._under("drm-cycles-").items() if n in clocks}
        times = self._under("drm-engine-")
        counters.update({n: (t, now_ns) for n, t in times.items() if not n.startswith("capacity-")})
        return counters

    def _under(self, prefix: str) -> dict[str, int]:
        return {k[len(prefix) :]: v for k, v in self.amounts.items() if k.startswith(prefix)}


def _accounting_driver(card: Card) -> str | None:
    """Its driver's name in fdinfo. An Adreno shares msm with the display, under several names."""
    driver = card.gpu.driver
    return "msm" if driver and driver.startswith(("adreno", "msm")) else driver


def _parse_client(pid: int, fields: dict[str, str]) -> DrmClient | None:
    driver, number = fields.get("drm-driver"), fields.get("drm-client-id")
    if not driver or not number:
        return None
    matches = ((key, _AMOUNT.match(text)) for key, text in fields.items())
    amounts = {key: int(match[1]) * _SIZES[match[2]] for key, match in matches if match}
    return DrmClient(driver, fields.get("drm-pdev", "").lower() or None, number, pid, amounts)


@dataclass
class _ScannedProcess:
    first_seen_ns: int
    next_scan_ns: int = 0
    #: The node that each of its descriptors for a GPU is open on.
    nodes: dict[str, str | None] = field(default_factory=dict)
    has_rocm: bool = False


class FdinfoScanner:
    """Follows every client that this user may see.

    Going through all descriptors of all processes takes tens of milliseconds. Programs mostly open
    a GPU as they start, so the older a process, the less often it is searched.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._processes: dict[int, _ScannedProcess] = {}
        self._counters: dict[tuple[object, ...], dict[str, tuple[int, int]]] = {}
        self._read_ns = 0

    def read(self) -> list[DrmClient]:
        root, now_ns = self._machine.root, self._machine.clock.now_ns()
        # Reading the file of an xe client wakes its GPU.
        cards = self._machine.gpus.cards
        dormant = [card for card in cards if card.sleep.reason()]
        avoided = {node for card in dormant for node in (*card.nodes, None)}
        clients: dict[tuple[object, ...], DrmClient] = {}
        for pid, descriptor, node in self._descriptors(now_ns):
            if node not in avoided and (
                client := _parse_client(pid, root.fields(f"proc/{pid}/fdinfo/{descriptor}", ":"))
            ):
                client.node, client.beside_rocm = node, self._processes[pid].has_rocm
                # Neural accelerators and display controllers use the same format and folder.
                if client.driver in _GPU_DRIVERS or any(map(client.is_of, cards)):
                    clients.setdefault((client.driver, client.address, client.number), client)
        self._counters = {key: self._advance(key, c, now_ns) for key, c in clients.items()}
        self._read_ns = now_ns
        return list(clients.values())

    def _advance(
        self, key: tuple[object, ...], client: DrmClient, now_ns: int
    ) -> dict[str, tuple[int, int]]:
        counters, before = client.engine_counters(now_ns), self._counters.get(key)
        for engine, (worked, passed) in counters.items() if before is not None else ():
            # amdgpu leaves an engine out until it has been used.
            unlisted = (0, self._read_ns) if passed == now_ns else (worked, passed)
            worked_before, passed_before = (before or {}).get(engine, unlisted)
            # A counter may step back for a moment, and then catch up.
            counters[engine] = max(worked, worked_before), passed
            capacity = client.amounts.get(f"drm-engine-capacity-{engine}") or 1
            if passed > passed_before:
                share = max(0, worked - worked_before) / (passed - passed_before)
                client.use[engine] = 100 * share / capacity
        return counters

    def _descriptors(self, now_ns: int) -> Iterator[tuple[int, str, str | None]]:
        pids = sorted(int(name) for name in self._machine.root.entries("proc") if name.isdecimal())
        known = self._processes
        self._processes = {pid: known.get(pid) or _ScannedProcess(now_ns) for pid in pids}
        for pid, process in self._processes.items():
            if now_ns >= process.next_scan_ns:
                self._scan(pid, process)
                # The pid spreads out the searches of those that were all there at the start.
                wait_ns = min(now_ns - process.first_seen_ns, _LONGEST_UNSCANNED_NS)
                process.next_scan_ns = now_ns + wait_ns * (8 + pid % 8) // 16
            yield from ((pid, descriptor, node) for descriptor, node in process.nodes.items())

    def _scan(self, pid: int, process: _ScannedProcess) -> None:
        root = self._machine.root
        links = {n: root.link(f"proc/{pid}/fd/{n}") or "" for n in root.entries(f"proc/{pid}/fd")}
        process.has_rocm = _ROCM_NODE in links.values()
        process.nodes = {n: to[len(_NODES) :] for n, to in links.items() if to.startswith(_NODES)}
        if not links and not root.live:  # A saved tree need not have the links.
            process.nodes = dict.fromkeys(root.entries(f"proc/{pid}/fdinfo"))


def _busiest_engine(clients: Iterable[DrmClient]) -> float | None:
    """What clients of one GPU took together of the engine that they used most."""
    engines: dict[str, float] = {}
    for client in clients:
        for engine, share in client.use.items():
            engines[engine] = engines.get(engine, 0) + share
    return min(100.0, max(engines.values())) if engines else None


def _total_memory(clients: Iterable[DrmClient]) -> int | None:
    sizes = [size for client in clients if (size := client.memory_bytes) is not None]
    return sum(sizes) if sizes else None


class _ProcessOnGpu(NamedTuple):
    """What one process has on one GPU."""

    pid: int
    #: A bus address or, off the PCI bus, a driver.
    gpu: str
    clients: list[DrmClient]
    rocm: RocmUsage

    def is_of(self, card: Card) -> bool:
        return self.gpu == card.gpu.bus_address or any(c.is_of(card) for c in self.clients)

    @property
    def memory_bytes(self) -> int | None:
        """Both drivers count ROCm's buffers, and each leaves out some of the other's."""
        size = _total_memory(self.clients)
        return max(size or 0, self.rocm.memory_bytes) or size


class _ClientSums(GpuProvider):
    source = "DRM fdinfo"
    checked = Checked.CAPTURED
    synthetic_only = "ROCm programs"
    note: ClassVar[str]

    def discover(self) -> Iterator[Metric]:
        self._scanner = FdinfoScanner(self.machine)
        self._kfd = Kfd(self.machine)
        self._shares: list[_ProcessOnGpu] | None = None
        #: The bus addresses of the GPUs on which some program, in sight or not, has ROCm's queues.
        self._with_rocm: set[str | None] = set()
        return super().discover()

    def cards(self) -> Iterable[Card]:
        return [
            card
            for card in self.machine.gpus.cards
            if (card.nodes or _accounting_driver(card) in _SOC_DRIVERS)
            and card.gpu.driver not in _WITHOUT_ACCOUNTS
        ]

    def gauges(self, card: Card) -> Iterator[Gauge]:
        metric = self.specs[0].metric(card.number, quality=Quality.ESTIMATED, note=self.note)
        yield gauge(metric, partial(self._sum_for, card))

    def sample(self) -> Readings:
        self._shares = None
        return super().sample()

    def add_up(self, card: Card, shares: Sequence[_ProcessOnGpu]) -> Reading:
        raise NotImplementedError

    def _current(self) -> list[_ProcessOnGpu]:
        if self._shares is None:
            self._shares = self._read_shares()
        return self._shares

    def _read_shares(self) -> list[_ProcessOnGpu]:
        clients: dict[tuple[int, str], list[DrmClient]] = {}
        for client in self._scanner.read():
            clients.setdefault((client.pid, client.address or client.driver), []).append(client)
        usages = self._kfd.read()
        self._with_rocm = {address for (_, address), usage in usages.items() if usage.has_queues}
        if not self._kfd.shares_our_pids:
            # Whose the queues are cannot be told, so they may be any ROCm program's.
            usages = {
                key: RocmUsage(has_queues=True)
                for key, own in clients.items()
                if own[0].driver == "amdgpu" and own[0].beside_rocm
            }
            self._with_rocm.update(address for _, address in usages)
        return [
            _ProcessOnGpu(*key, clients.get(key, []), usages.get(key, RocmUsage()))
            for key in {**clients, **usages}
        ]

    def _sum_for(self, card: Card) -> Reading:
        if shares := [share for share in self._current() if share.is_of(card)]:
            return self.add_up(card, shares)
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

    def add_up(self, card: Card, shares: Sequence[_ProcessOnGpu]) -> Reading:
        if card.gpu.bus_address in self._with_rocm:
            return explain_unaccounted(card)
        clients = [client for share in shares for client in share.clients]
        if any(client.engine_counters(0) for client in clients):
            return _busiest_engine(clients)
        # amdgpu lists only the engines that a client has used.
        if card.gpu.driver == "amdgpu":
            return 0.0 if clients else None
        switch = f"{card.device}/profiling"
        # panthor's has a bit for cycles and another for time.
        on = 3 if card.gpu.driver == "panthor" else 1
        remedy = f"Switch the accounts on: echo {on} | sudo tee /{switch}"
        return Unavailable(
            Reason.DRIVER,
            "the driver keeps no account of engine time",
            ("its clients' fdinfo has no drm-engine lines", card.evidence),
            None if self.machine.root.number(switch) in (None, on) else remedy,
        )

    def processes(self) -> list[Process]:
        root = self.machine.root
        if root.live and not root.exists("dev/dri"):
            return []
        shares, self._shares = self._current(), None
        # A process's use is that of its busiest GPU, so one unknown leaves it unknown on all.
        unknown = {share.pid for share in shares if share.rocm.has_queues}
        return [
            Process(
                share.pid,
                root.text(f"proc/{share.pid}/comm") or "",
                gpu_percent=None if share.pid in unknown else _busiest_engine(share.clients),
                gpu_memory_bytes=share.memory_bytes,
            )
            for share in shares
        ]


class DrmMemory(_ClientSums):
    name = "drm-memory"
    specs = (families.MEMORY_USED,)
    note = "summed over the programs that this user may look into; shared buffers count in each"
    # Each client's file makes the kernel walk all of its buffers.
    slow = True
    period_ns = 5 * SECOND

    def add_up(self, card: Card, shares: Sequence[_ProcessOnGpu]) -> Reading:
        if sizes := [size for share in shares if (size := share.memory_bytes) is not None]:
            return sum(sizes)
        evidence = ("its clients' fdinfo has no memory lines", card.evidence)
        return Unavailable(Reason.DRIVER, "this kernel keeps no account of GPU memory", evidence)
