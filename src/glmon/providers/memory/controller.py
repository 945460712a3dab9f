"""Traffic to and from main memory, counted by the memory controllers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from glmon.model.metrics import Metric, Quality, Reason, Unavailable, Unit
from glmon.providers.base import Provider, Reading, Readings, Spec
from glmon.providers.memory.absence import explain_no_controller, explain_no_split
from glmon.providers.perf import Counter
from glmon.providers.perf_abi import PMU_FOLDER
from glmon.providers.perf_events import Traffic, memory_traffic, proxy_traffic, traffic_proxy
from glmon.providers.rates import percent, total

READ = Spec(
    "memory.read",
    Unit.BYTES_PER_SECOND,
    "Memory read",
    "Read from main memory by the whole system: CPUs, an integrated GPU and devices.",
)
WRITE = Spec("memory.write", Unit.BYTES_PER_SECOND, "Memory write", "Written to it, likewise.")
BANDWIDTH = Spec(
    "memory.bandwidth", Unit.BYTES_PER_SECOND, "Memory bandwidth", "Reads and writes together."
)
GPU_REQUESTS = Spec(
    "memory.gpu_requests",
    Unit.BYTES_PER_SECOND,
    "Memory traffic from the GPU",
    "An integrated Intel GPU's requests to the memory controller, at 64 bytes each. An upper "
    "bound, since partial requests are merged.",
)
GPU_SHARE = Spec(
    "memory.gpu_share",
    Unit.PERCENT,
    "GPU share of memory traffic",
    "Those requests as a share of all reads and writes.",
)

_SPECS = {"read": READ, "write": WRITE, "both": BANDWIDTH, "gpu": GPU_REQUESTS}
_DOUBTFUL_SPLIT = ("Sandy Bridge", "Ivy Bridge")
_STANDSTILL = Unavailable(
    Reason.FIRMWARE,
    "its counters stand still",
    ("the memory controller counted neither a read nor a write",),
    detail="Most likely the firmware has left the memory controller's registers unmapped, or the "
    "kernel is too old to find them. The kernel log says which.",
)
_PROXY_STANDSTILL = Unavailable(
    Reason.UNSUPPORTED, "its counters stand still", ("no request to memory was counted",)
)
_FABRIC_NOTE = "approximate: the channels take turns on the counters"
_ARBITER_NOTE = "approximate: requests on their way to the memory controller, at 64 bytes each"
_TURNS_NOTE = "; three events take turns on two counters"


class MemoryController(Provider):
    name = "memory-controller"
    source = "memory controller (perf)"
    specs = (READ, WRITE, BANDWIDTH, GPU_REQUESTS, GPU_SHARE)
    watches = (PMU_FOLDER,)

    def discover(self) -> Iterator[Metric]:
        self._counters: dict[str, list[tuple[Counter, float]]] = {}
        pmus = self.machine.perf.pmus("*")
        traffic = memory_traffic(pmus)
        self._by_proxy = not traffic
        if traffic:
            yield from self._offer(traffic)
            return
        cpu = self.machine.cpu
        proxy = traffic_proxy(cpu.vendor, cpu.family, cpu.model)
        if traffic := proxy_traffic(pmus, proxy):
            yield from self._offer_estimate(traffic)
            return
        reason = explain_no_controller(self.machine, [pmu.name for pmu in pmus], proxy)
        if proxy and reason.remedy:
            yield BANDWIDTH.metric(unavailable=reason)
            if cpu.amd:  # There the module brings the total alone.
                reason = explain_no_split(self.machine, reason)
        yield from (spec.metric(unavailable=reason) for spec in (READ, WRITE))

    def sample(self) -> Readings:
        readings: dict[str, Reading] = {
            metric_id: total(counter.rate(size) for counter, size in counters)
            for metric_id, counters in self._counters.items()
        }
        if not self._by_proxy:
            readings[BANDWIDTH.id] = total((readings.get(READ.id), readings.get(WRITE.id)))
        both, gpu, writes = (readings.get(spec.id) for spec in (BANDWIDTH, GPU_REQUESTS, WRITE))
        if both == 0:  # Running this very code moves memory.
            reason = _PROXY_STANDSTILL if self._by_proxy else _STANDSTILL
            return dict.fromkeys((spec.id for spec in self.specs), reason)
        # Counted at different moments, the part can exceed the whole. Then neither tells the rest.
        if self._by_proxy and isinstance(both, float) and isinstance(writes, float):
            readings[READ.id] = both - writes if writes <= both else None
        if isinstance(both, float) and isinstance(gpu, float):
            readings[GPU_SHARE.id] = percent(gpu, both)
        return readings

    def _open(self, traffic: Sequence[Traffic]) -> dict[str, Unavailable]:
        """Gives, by kind, why any did not open."""
        reasons: dict[str, Unavailable] = {}
        for kind, pmu, event, size in traffic:
            try:
                opened = self.machine.perf.open_all(event, pmu.cpus())
            except OSError as error:
                reasons.setdefault(kind, self.machine.explain_counter(error, pmu.name))
            else:
                self._counters.setdefault(_SPECS[kind].id, []).extend((c, size) for c in opened)
        for kind in reasons:  # What did open is only a part of it.
            self._counters.pop(_SPECS[kind].id, None)
        return reasons

    def _offer_estimate(self, traffic: Sequence[Traffic]) -> Iterator[Metric]:
        reasons = self._open(traffic)
        no_total = reasons.get("both")
        note = _FABRIC_NOTE if self.machine.cpu.amd else _ARBITER_NOTE
        estimate = Quality.ESTIMATED
        if any(part.kind == "write" for part in traffic):
            no_split, note = no_total or reasons.get("write"), note + _TURNS_NOTE
            yield WRITE.metric(quality=estimate, note=note, unavailable=no_split)
            yield READ.metric(
                quality=estimate, note=f"{note}; all but writes", unavailable=no_split
            )
        else:
            no_split = explain_no_split(self.machine, no_total)
            yield from (spec.metric(unavailable=no_split) for spec in (READ, WRITE))
        yield BANDWIDTH.metric(quality=estimate, note=note, unavailable=no_total)

    def _offer(self, traffic: Sequence[Traffic]) -> Iterator[Metric]:
        reasons = self._open(traffic)
        cpu = self.machine.cpu
        doubtful = cpu.generation in _DOUBTFUL_SPLIT and not cpu.server
        note = "on this generation trust the total more than the split" if doubtful else ""
        either = reasons.get("read") or reasons.get("write")
        yield READ.metric(note=note, unavailable=reasons.get("read"))
        yield WRITE.metric(note=note, unavailable=reasons.get("write"))
        yield BANDWIDTH.metric(unavailable=either)
        if any(part.kind == "gpu" for part in traffic):
            for spec, reason in ((GPU_REQUESTS, None), (GPU_SHARE, either)):
                yield spec.metric(
                    quality=Quality.ESTIMATED,
                    note="counts requests, so it is an upper bound",
                    unavailable=reasons.get("gpu") or reason,
                )
