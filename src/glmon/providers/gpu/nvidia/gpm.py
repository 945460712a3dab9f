"""GPM, the performance counters of Hopper and later: bandwidth, SM activity and PCIe traffic.

They are read for a whole GPU, or for each of its MIG instances.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from glmon.model.clock import MILLISECOND, Clock
from glmon.model.metrics import Reason, Unavailable
from glmon.providers.base import Reading
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, missing
from glmon.providers.gpu.nvidia.library import MEGAHERTZ, NvmlDevice
from glmon.providers.machine import Machine
from glmon.providers.rates import total

# The counters move about every 100 ms, and two samples with no move between them give NaN.
_SHORTEST_SPAN_NS = 150 * MILLISECOND
# A share is a ratio of two counters that are not read at one instant.
_MOST_PERCENT = 102

_MEBIBYTE = 1 << 20
_HOPPER = 9
_SOURCE = "NVML (GPM)"


class GpmReader:
    """Means since the last reading. It must be closed while NVML is still running."""

    def __init__(
        self, api: Any, take_sample: Callable[[Any], object], clock: Clock, scales: dict[int, float]
    ) -> None:
        """`scales` has the nvmlGpmMetricId_t of each figure to read, and what to multiply it by."""
        self._api, self._take_sample, self._clock = api, take_sample, clock
        self._scales = list(scales.values())
        self._request = api.c_nvmlGpmMetricsGet_t()
        self._request.version = api.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(scales)
        self._answers = self._request.metrics[: len(scales)]
        for answer, metric_id in zip(self._answers, scales):
            answer.metricId = metric_id
        self._older, self._newer = api.nvmlGpmSampleAlloc(), api.nvmlGpmSampleAlloc()
        self._older_ns: int | None = None
        self._last: Sequence[Any] = ()

    def read(self) -> Sequence[Any]:
        """For each figure a number, None for a gap, or the NVMLError that it met."""
        now_ns, older_ns = self._clock.now_ns(), self._older_ns
        if older_ns is not None and now_ns - older_ns < _SHORTEST_SPAN_NS:
            return self._last
        # After an error, start again from a new baseline.
        self._older_ns, self._last = None, ()
        self._take_sample(self._newer)
        if older_ns is not None:
            self._request.sample1, self._request.sample2 = self._older, self._newer
            self._api.nvmlGpmMetricsGet(self._request)
            self._last = list(map(self._figure, self._answers, self._scales))
        self._older, self._newer, self._older_ns = self._newer, self._older, now_ns
        return self._last

    def close(self) -> None:
        for sample in (self._older, self._newer):
            self._api.nvmlGpmSampleFree(sample)

    def _figure(self, answer: Any, scale: float) -> Any:
        if code := answer.nvmlReturn:
            return self._api.NVMLError(code)
        value = answer.value
        if scale == 1 and 100 < value <= _MOST_PERCENT:
            return 100.0
        return value * scale if math.isfinite(value) and value >= 0 else None


class GpmGauges:
    def __init__(self, machine: Machine, gpu: NvmlDevice, note_use: Callable[[], None]) -> None:
        self._machine, self._gpu, self._note_use = machine, gpu, note_use
        self._gpms: list[GpmReader] = []
        self._absence = self._explain_absence()

    def close(self) -> None:
        for gpm in self._gpms:
            gpm.close()

    def gauges(self, *, with_busy: bool) -> Iterator[Gauge]:
        if self._absence:
            # Elsewhere the reason is that of the counters, which give both.
            if self._gpu.is_mig_enabled:
                lacking = families.MEMORY_BANDWIDTH, families.EU_ACTIVE
                yield missing(self._gpu.card, self._absence, *lacking)
            return
        if self._gpu.instances:
            yield self._of_instances()
        yield from self._of_whole(with_busy)

    def idle_probe(self) -> GpmReader | None:
        """Gives the SMs' activity alone, apart from the reads of samples.

        Not the GPU's busy, which takes GPM 2 ms and is not quite 0 on an idle GPU.
        """
        api = self._gpu.api
        take_sample = partial(api.nvmlGpmSampleGet, self._gpu.handle)
        return None if self._absence else self._open(take_sample, {api.NVML_GPM_METRIC_SM_UTIL: 1})

    def _of_whole(self, with_busy: bool) -> Iterator[Gauge]:
        api, metric = self._gpu.api, partial(self._gpu.metric, source=_SOURCE)
        figures = {
            api.NVML_GPM_METRIC_SM_UTIL: (metric(families.EU_ACTIVE), 1.0),
            api.NVML_GPM_METRIC_SM_OCCUPANCY: (metric(families.OCCUPANCY), 1.0),
            api.NVML_GPM_METRIC_PCIE_RX_PER_SEC: (metric(families.PCIE_RECEIVE), _MEBIBYTE),
            api.NVML_GPM_METRIC_PCIE_TX_PER_SEC: (metric(families.PCIE_TRANSMIT), _MEBIBYTE),
        }
        if with_busy:
            figures[api.NVML_GPM_METRIC_GRAPHICS_UTIL] = (metric(families.BUSY), 1.0)
        bus_bits = self._gpu.fixed("MemoryBusWidth")
        hertz = self._gpu.fixed("MaxClockInfo", api.NVML_CLOCK_MEM, scale=MEGAHERTZ)
        if bus_bits and hertz:
            peak = bus_bits / 8 * 2 * hertz  # Two transfers a cycle.
            bandwidth = metric(families.MEMORY_BANDWIDTH, maximum=peak)
            figures[api.NVML_GPM_METRIC_DRAM_BW_UTIL] = (bandwidth, peak / 100)
        else:
            evidence = ("GPM gives a share of the peak, and NVML no bus width or memory clock",)
            unknown = Unavailable(Reason.DRIVER, "its peak bandwidth is not reported", evidence)
            yield missing(self._gpu.card, unknown, families.MEMORY_BANDWIDTH)
        scales = {key: scale for key, (_, scale) in figures.items()}
        gpm = self._open(partial(api.nvmlGpmSampleGet, self._gpu.handle), scales)
        yield Gauge([offered for offered, _ in figures.values()], partial(self._read, gpm))

    def _of_instances(self) -> Gauge:
        """Each MIG instance's busy, then the mean of all, by their sizes, of each figure."""
        api, instances, number = self._gpu.api, self._gpu.instances, self._gpu.card.number
        figures = {
            api.NVML_GPM_METRIC_GRAPHICS_UTIL: families.BUSY,
            api.NVML_GPM_METRIC_SM_UTIL: families.EU_ACTIVE,
            api.NVML_GPM_METRIC_SM_OCCUPANCY: families.OCCUPANCY,
        }
        samplers = (partial(api.nvmlGpmMigSampleGet, self._gpu.handle, i.number) for i in instances)
        gpms = [self._open(sampler, dict.fromkeys(figures, 1.0)) for sampler in samplers]
        slices = sum(instance.slices for instance in instances)

        def read() -> Sequence[Reading]:
            rows = [self._read(gpm) or [None] * len(figures) for gpm in gpms]
            weighted = [
                [x * instance.slices / slices if isinstance(x, float) else x for x in row]
                for instance, row in zip(instances, rows)
            ]
            return [*(row[0] for row in rows), *map(total, zip(*weighted))]

        metrics = [families.MIG_BUSY.metric(number, i.number, note=i.profile) for i in instances]
        metrics += [self._gpu.mig_metric(spec) for spec in figures.values()]
        return Gauge([replace(metric, source=_SOURCE) for metric in metrics], read)

    def _open(self, take_sample: Callable[[Any], object], scales: dict[int, float]) -> GpmReader:
        self._gpms.append(GpmReader(self._gpu.api, take_sample, self._machine.clock, scales))
        return self._gpms[-1]

    def _read(self, gpm: GpmReader) -> Sequence[Reading]:
        figures = gpm.read()
        if figures and isinstance(figures[0], float) and figures[0]:
            self._note_use()
        return [self._gpu.explain_lack(f) if isinstance(f, Exception) else f for f in figures]

    def _explain_absence(self) -> Unavailable | None:
        try:
            if self._gpu.api.nvmlGpmQueryDeviceSupport(self._gpu.handle).isSupportedDevice:
                return None
            said = "NVML says that this GPU has no GPM"
        except self._gpu.api.NVMLError as error:
            said = f"asked about GPM, NVML answers: {error}"
        evidence = (said, self._gpu.card.evidence)
        if (self._gpu.fixed("Architecture") or 0) >= _HOPPER:
            return self._machine.hidden_by_hypervisor(*evidence) or Unavailable(
                Reason.DRIVER, "the driver offers no GPM counters for this GPU", evidence
            )
        return Unavailable(
            Reason.DRIVER,
            "NVML gives it only from Hopper on",
            evidence,
            detail="NVML gives memory bandwidth and SM activity through GPM, which came with "
            f"Hopper. The nearest thing is {families.MEMORY_BUSY.id_of(self._gpu.card.number)}: "
            "the time that memory is in use, not how much it moves.",
        )
