"""Traffic to and from main memory, counted by the memory controllers, and why it may be missing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from glmon.model.metrics import Metric, Quality, Reason, Unavailable, Unit
from glmon.providers.base import Provider, Reading, Readings, Spec
from glmon.providers.machine import Machine
from glmon.providers.pci import HOST_BRIDGE
from glmon.providers.perf import PerfCounter, saved_files_cannot_count
from glmon.providers.perf_abi import PMU_FOLDER
from glmon.providers.perf_events import (
    TrafficEvent,
    TrafficProxy,
    memory_traffic,
    proxy_traffic,
    traffic_proxy,
)
from glmon.providers.rates import percent, total

READ = Spec(
    "memory.read",
    Unit.BYTES_PER_SECOND,
    "Memory read",
    "Read from main memory by the whole system: CPUs, an integrated GPU and devices.",
)
WRITE = Spec(
    "memory.write",
    Unit.BYTES_PER_SECOND,
    "Memory write",
    "Written to main memory by the whole system.",
)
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
    "`memory.gpu_requests` as a share of all reads and writes.",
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

_NO_PMU = f"no memory controller's PMU under /{PMU_FOLDER}"
_NO_DRIVER = "no kernel driver for this memory controller"
# The host bridges of these generations that the kernel's uncore driver takes.
_DRIVEN_BRIDGES = {"Sandy Bridge": ("8086:0100",), "Ivy Bridge": ("8086:0150", "8086:0154")}
_NEVER_DRIVEN = ("Core 2", "Nehalem", "Westmere", "Silvermont", "Airmont", "Goldmont", "Tremont")
_OTHER_CONTROLLERS = re.compile("ddr|dmc|imc|scf|mcs|umc|^amd_nb$|^uncore$")


class MemoryController(Provider):
    name = "memory-controller"
    source = "memory controller (perf)"
    specs = (READ, WRITE, BANDWIDTH, GPU_REQUESTS, GPU_SHARE)
    watches = (PMU_FOLDER,)

    def discover(self) -> Iterator[Metric]:
        self._counters: dict[str, list[tuple[PerfCounter, float]]] = {}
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
                reason = _explain_no_split(self.machine, reason)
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

    def _open(self, traffic: Sequence[TrafficEvent]) -> dict[str, Unavailable]:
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

    def _offer_estimate(self, traffic: Sequence[TrafficEvent]) -> Iterator[Metric]:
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
            no_split = _explain_no_split(self.machine, no_total)
            yield from (spec.metric(unavailable=no_split) for spec in (READ, WRITE))
        yield BANDWIDTH.metric(quality=estimate, note=note, unavailable=no_total)

    def _offer(self, traffic: Sequence[TrafficEvent]) -> Iterator[Metric]:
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


def explain_no_controller(
    machine: Machine, pmu_names: Sequence[str], proxy: TrafficProxy | None = None
) -> Unavailable:
    """`proxy` is what this CPU has to stand in for it, which is missing as well."""
    cpu = machine.cpu
    if hidden := machine.hidden_by_hypervisor(_NO_PMU):
        return hidden
    if unknown := [name for name in pmu_names if _OTHER_CONTROLLERS.search(name)]:
        return Unavailable(
            Reason.UNSUPPORTED,
            "this memory controller is not supported yet",
            (f"the {unknown[0]} PMU has no event that glmon knows", cpu.evidence),
        )
    if cpu.intel:
        return _explain_intel(machine, pmu_names, proxy)
    if cpu.amd:
        return _explain_amd(machine, pmu_names)
    return Unavailable(Reason.DRIVER, _NO_DRIVER, (_NO_PMU, cpu.evidence))


def _explain_no_split(machine: Machine, no_total: Unavailable | None) -> Unavailable:
    """Where a proxy gives the total at most."""
    total = "memory.bandwidth estimates their total"
    if no_total:
        total += f" once it can be read (now: {no_total.summary})"
    return Unavailable(
        Reason.DRIVER,
        _NO_DRIVER,
        (_NO_PMU, machine.cpu.evidence),
        detail=f"Linux offers no count of reads apart from writes here. {total}.",
    )


def _explain_intel(
    machine: Machine, pmu_names: Sequence[str], proxy: TrafficProxy | None
) -> Unavailable:
    cpu = machine.cpu
    evidence: tuple[str, ...] = (_NO_PMU, cpu.evidence)
    bridge = next((device for device in machine.pci if device.address == HOST_BRIDGE), None)
    driven = () if cpu.server else _DRIVEN_BRIDGES.get(cpu.generation or "", ())
    loaded = any(name.startswith("uncore_") for name in pmu_names)
    if bridge and not cpu.server:
        evidence += (f"the host bridge is {bridge.id}, with driver {bridge.driver or 'none'}",)
        if (bridge.driver or "").endswith("_uncore") and not machine.root.live:
            return saved_files_cannot_count(*evidence[1:])
        if proxy and driven and bridge.id not in driven and not loaded:
            return replace(
                _not_loaded("intel-uncore", evidence),
                summary="needs the intel-uncore driver",
                detail=f"Linux has no driver for this memory controller. Of {cpu.generation}'s "
                f"host bridges it drives only {' and '.join(driven)}, and this one is {bridge.id}. "
                f"glmon estimates the traffic from the {proxy.pmu} PMU instead, which is not "
                "listed here.",
            )
    if loaded or cpu.generation in (None, *_NEVER_DRIVEN):
        return Unavailable(Reason.DRIVER, _NO_DRIVER, evidence)
    return _not_loaded("intel-uncore", evidence)


def _explain_amd(machine: Machine, pmu_names: Sequence[str]) -> Unavailable:
    cpu = machine.cpu
    evidence = (_NO_PMU, cpu.evidence)
    if not cpu.zen:
        return Unavailable(Reason.DRIVER, _NO_DRIVER, evidence)
    if "amd_df" in pmu_names or "amd_l3" in pmu_names:
        return Unavailable(
            Reason.DRIVER,
            _NO_DRIVER,
            (*evidence, "amd-uncore is loaded"),
            detail="The driver found no memory-controller counters. Either the kernel is older "
            "than 6.7, or this model does not advertise them.",
        )
    return _not_loaded("amd-uncore", evidence)


def _not_loaded(module: str, evidence: tuple[str, ...]) -> Unavailable:
    return Unavailable(
        Reason.DRIVER,
        f"the {module} driver is not loaded",
        evidence,
        f"Load the module (sudo modprobe {module}), then run glmon with --sudo.",
    )
