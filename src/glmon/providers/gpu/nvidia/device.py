"""One GPU's quick questions: each takes NVML some microseconds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.providers.base import Reading, Spec
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, gauge, missing, throttle_gauge
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia.gpm import Gpm
from glmon.providers.gpu.nvidia.library import LACKING, code_of, explain_error, number_in
from glmon.providers.gpu.nvidia.power_buffer import PowerBuffer
from glmon.providers.machine import Machine

_MEGAHERTZ = 1e6
_MEBIBYTE = 1 << 20
# Bits of nvmlClocksEventReasons. Being idle, and clocks that a user set, are not throttling.
_POWER_CAP, _SLOWDOWN, _SYNC_BOOST, _POWER_BRAKE = 0x04, 0x08, 0x10, 0x80
_SOFTWARE_THERMAL, _HARDWARE_THERMAL = 0x20, 0x40
_HOPPER = 9


class Device:
    def __init__(self, machine: Machine, card: Card, api: Any, handle: Any) -> None:
        self._machine, self._card, self._api, self._handle = machine, card, api, handle
        self.power_buffer = PowerBuffer(api, handle, card, machine.clock)
        self._gpm: Gpm | None = None
        self._used_bytes: int | None = None

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()

    def gauges(self) -> Iterator[Gauge]:
        """Those that answer, and the reason for each listed metric whose gauge does not."""
        listed_ids = {spec.id_of(self._card.number) for spec in families.LISTED}
        for candidate in (*self._activity(), *self._sensors(), *self._memory(), *self._counters()):
            try:
                candidate.read()
            except self._api.NVMLError as error:
                if code_of(error) in LACKING:
                    reason = self._explain_lack(error)
                    listed = (metric for metric in candidate.metrics if metric.id in listed_ids)
                    yield Gauge([replace(metric, unavailable=reason) for metric in listed])
                    continue
            yield candidate

    def _activity(self) -> Iterator[Gauge]:
        api = self._api
        yield Gauge(
            (self._metric(families.BUSY), self._metric(families.MEMORY_BUSY)), self._utilisation
        )
        for spec, clock in (
            (families.FREQUENCY, api.NVML_CLOCK_GRAPHICS),
            (families.MEMORY_FREQUENCY, api.NVML_CLOCK_MEM),
        ):
            top = self._fixed("MaxClockInfo", clock, scale=_MEGAHERTZ)
            read = self._reader("ClockInfo", clock, scale=_MEGAHERTZ)
            yield gauge(self._metric(spec, maximum=top), read)
        yield throttle_gauge(self._card, self._throttle_causes)

    def _sensors(self) -> Iterator[Gauge]:
        api = self._api
        power = self._metric(families.POWER, maximum=self._fixed("EnforcedPowerLimit", scale=1e-3))
        yield gauge(power, self._power)
        yield gauge(
            replace(power, note="the driver may average it over a second"),
            self._reader("PowerUsage", scale=1e-3),
        )
        slowdown = self._fixed("TemperatureThreshold", api.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
        yield gauge(
            self._metric(families.TEMPERATURE, maximum=slowdown),
            self._reader("Temperature", api.NVML_TEMPERATURE_GPU),
        )
        yield gauge(self._metric(families.FAN_DUTY), self._reader("FanSpeed"))

    def _memory(self) -> Iterator[Gauge]:
        # The first version counts what the driver reserves for itself, as nvidia-smi does not.
        for version in (self._api.nvmlMemory_v2, None):
            size = None
            with suppress(self._api.NVMLError):
                size = self._ask("MemoryInfo", version).total
            yield gauge(
                self._metric(families.MEMORY_USED, maximum=size), partial(self._used, version)
            )
        split = Unavailable(
            Reason.UNSUPPORTED,
            "NVML does not tell reads from writes",
            (self._card.evidence,),
            detail="NVML counts memory reads and writes only together, from Hopper on: that is "
            f"{families.MEMORY_BANDWIDTH.id_of(self._card.number)}. Apart, they take a "
            "profiler such as Nsight Systems.",
        )
        yield missing(self._card, split, families.MEMORY_READ, families.MEMORY_WRITE)

    def _counters(self) -> Iterator[Gauge]:
        api = self._api
        if reason := self._why_no_gpm():
            yield missing(self._card, reason, families.MEMORY_BANDWIDTH, families.EU_ACTIVE)
            return
        figures = {
            api.NVML_GPM_METRIC_SM_UTIL: (self._metric(families.EU_ACTIVE), 1.0),
            api.NVML_GPM_METRIC_SM_OCCUPANCY: (self._metric(families.OCCUPANCY), 1.0),
            api.NVML_GPM_METRIC_PCIE_RX_PER_SEC: (self._metric(families.PCIE_RECEIVE), _MEBIBYTE),
            api.NVML_GPM_METRIC_PCIE_TX_PER_SEC: (self._metric(families.PCIE_TRANSMIT), _MEBIBYTE),
        }
        bus_bits = self._fixed("MemoryBusWidth")
        hertz = self._fixed("MaxClockInfo", api.NVML_CLOCK_MEM, scale=_MEGAHERTZ)
        if bus_bits and hertz:
            peak = bus_bits / 8 * 2 * hertz  # Two transfers a cycle.
            bandwidth = self._metric(families.MEMORY_BANDWIDTH, maximum=peak)
            figures[api.NVML_GPM_METRIC_DRAM_BW_UTIL] = (bandwidth, peak / 100)
        else:
            evidence = ("GPM gives a share of the peak, and NVML no bus width or memory clock",)
            unknown = Unavailable(Reason.DRIVER, "its peak bandwidth is not reported", evidence)
            yield missing(self._card, unknown, families.MEMORY_BANDWIDTH)
        scales = {key: scale for key, (_, scale) in figures.items()}
        gpm = self._gpm = Gpm(api, self._handle, self._machine.clock, scales)
        metrics = [replace(metric, source="NVML (GPM)") for metric, _ in figures.values()]
        yield Gauge(metrics, partial(self._read_gpm, gpm))

    def _utilisation(self) -> Sequence[Reading]:
        rates = self._ask("UtilizationRates")
        if rates.gpu:
            self.power_buffer.note_use()
        return rates.gpu, rates.memory

    def _power(self) -> float:
        instant = self._field(self._api.NVML_FI_DEV_POWER_INSTANT, 1e-3)
        # One instant a second misjudges a load that comes in bursts: by 13% in one run.
        return self.power_buffer.mean_since_last_asked() or instant

    def _throttle_causes(self) -> Sequence[object]:
        try:
            flags = self._ask("CurrentClocksEventReasons")
        except self._api.NVMLError_FunctionNotFound:
            flags = self._ask("CurrentClocksThrottleReasons")  # Its name before driver 535.
        unexplained = flags & _SLOWDOWN and not flags & (_POWER_BRAKE | _HARDWARE_THERMAL)
        return (
            flags & (_POWER_CAP | _POWER_BRAKE),
            flags & (_SOFTWARE_THERMAL | _HARDWARE_THERMAL),
            unexplained or flags & _SYNC_BOOST,
        )

    def _used(self, version: int | None) -> float:
        before, used = self._used_bytes, self._ask("MemoryInfo", version).used
        self._used_bytes = used
        if before is not None and used != before:
            self.power_buffer.note_use()
            # A program may just have ended, and `glmon run` ends with it.
            if used < before:
                self.power_buffer.fetch()
        return float(used)

    def _read_gpm(self, gpm: Gpm) -> Sequence[Reading]:
        figures = gpm.read()
        if figures and isinstance(figures[0], float) and figures[0]:
            self.power_buffer.note_use()
        return [self._explain_lack(f) if isinstance(f, Exception) else f for f in figures]

    def _why_no_gpm(self) -> Unavailable | None:
        try:
            if self._api.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice:
                return None
            said = "NVML says that this GPU has no GPM"
        except self._api.NVMLError as error:
            said = f"asked about GPM, NVML answers: {error}"
        evidence = (said, self._card.evidence)
        if (self._fixed("Architecture") or 0) >= _HOPPER:
            return self._machine.hidden_by_hypervisor(*evidence) or Unavailable(
                Reason.DRIVER, "the driver offers no GPM counters for this GPU", evidence
            )
        return Unavailable(
            Reason.HARDWARE,
            "needs a Hopper or later GPU",
            evidence,
            detail="NVML gives memory bandwidth and SM activity through GPM, which came with "
            f"Hopper. The nearest thing is {families.MEMORY_BUSY.id_of(self._card.number)}: the "
            "time that memory is in use, not how much it moves.",
        )

    def _explain_lack(self, error: Exception) -> Unavailable:
        reason = explain_error(error, self._card.evidence)
        with suppress(self._api.NVMLError):
            if reason.reason is Reason.HARDWARE and self._ask("MigMode")[0]:
                summary = "not reported while the GPU is split by MIG"
                return Unavailable(Reason.DRIVER, summary, (*reason.evidence, "MIG mode is on"))
        with suppress(self._api.NVMLError):
            if self._ask("VirtualizationMode") == self._api.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
                return Unavailable(Reason.VIRTUAL, "not exposed to a virtual GPU", reason.evidence)
        return reason

    def _metric(self, spec: Spec, **fields: Any) -> Metric:
        return spec.metric(self._card.number, **fields)

    def _ask(self, what: str, *arguments: Any) -> Any:
        return getattr(self._api, f"nvmlDeviceGet{what}")(self._handle, *arguments)

    def _reader(self, what: str, *arguments: Any, scale: float = 1.0) -> Callable[[], float]:
        return lambda: float(self._ask(what, *arguments)) * scale

    def _fixed(self, what: str, *arguments: Any, scale: float = 1.0) -> float | None:
        with suppress(self._api.NVMLError):
            return self._reader(what, *arguments, scale=scale)() or None
        return None

    def _field(self, field_id: int, scale: float) -> float:
        field = self._ask("FieldValues", [field_id])[0]
        if field.nvmlReturn:
            raise self._api.NVMLError(field.nvmlReturn)
        return number_in(field.value, field.valueType) * scale
