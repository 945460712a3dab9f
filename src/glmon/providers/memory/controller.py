"""Traffic to and from main memory, counted by the memory controllers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from glmon.model.metrics import Metric, Quality, Reason, Unavailable, Unit
from glmon.providers.base import Provider, Reading, Readings, Spec
from glmon.providers.memory.absence import explain_no_controller
from glmon.providers.perf import Counter
from glmon.providers.perf_abi import PMU_FOLDER
from glmon.providers.perf_events import Traffic, fabric_traffic, memory_traffic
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
    detail="Most likely the firmware has left the memory controller's registers unmapped. The "
    "kernel log says so if it has.",
)


class MemoryController(Provider):
    name = "memory-controller"
    source = "memory controller (perf)"
    specs = (READ, WRITE, BANDWIDTH, GPU_REQUESTS, GPU_SHARE)
    watches = (PMU_FOLDER,)

    def discover(self) -> Iterator[Metric]:
        self._counters: dict[str, list[tuple[Counter, float]]] = {}
        pmus = self.machine.perf.pmus("*")
        traffic = memory_traffic(pmus)
        if not traffic:
            reason = explain_no_controller(self.machine, [pmu.name for pmu in pmus])
            yield from (spec.metric(unavailable=reason) for spec in (READ, WRITE))
            if self.machine.cpu.generation == "Zen 2":
                traffic = fabric_traffic(pmus)
        if traffic:
            yield from self._offer(traffic)

    def sample(self) -> Readings:
        readings: dict[str, Reading] = {
            metric_id: total(counter.rate(size) for counter, size in counters)
            for metric_id, counters in self._counters.items()
        }
        if READ.id in readings:
            readings[BANDWIDTH.id] = total((readings[READ.id], readings.get(WRITE.id)))
        both, gpu = readings.get(BANDWIDTH.id), readings.get(GPU_REQUESTS.id)
        if both == 0:  # Running this very code moves memory.
            return dict.fromkeys((spec.id for spec in self.specs), _STANDSTILL)
        if isinstance(both, float) and isinstance(gpu, float):
            readings[GPU_SHARE.id] = percent(gpu, both)
        return readings

    def _offer(self, traffic: Sequence[Traffic]) -> Iterator[Metric]:
        reasons: dict[str, Unavailable] = {}
        for kind, pmu, event, size in traffic:
            try:
                opened = self.machine.perf.open_all(event, pmu.cpus())
            except OSError as error:
                reasons.setdefault(kind, self.machine.explain_counter(error, pmu.name))
            else:
                self._counters.setdefault(_SPECS[kind].id, []).extend((c, size) for c in opened)
        kinds = {part.kind for part in traffic}
        if "both" in kinds:
            note = "approximate: the channels take turns on the counters"
            yield BANDWIDTH.metric(
                quality=Quality.ESTIMATED, note=note, unavailable=reasons.get("both")
            )
            return
        cpu = self.machine.cpu
        doubtful = cpu.generation in _DOUBTFUL_SPLIT and not cpu.server
        note = "on this generation trust the total more than the split" if doubtful else ""
        either = reasons.get("read") or reasons.get("write")
        yield READ.metric(note=note, unavailable=reasons.get("read"))
        yield WRITE.metric(note=note, unavailable=reasons.get("write"))
        yield BANDWIDTH.metric(unavailable=either)
        if "gpu" in kinds:
            for spec, reason in ((GPU_REQUESTS, None), (GPU_SHARE, either)):
                yield spec.metric(
                    quality=Quality.ESTIMATED,
                    note="counts requests, so it is an upper bound",
                    unavailable=reasons.get("gpu") or reason,
                )
