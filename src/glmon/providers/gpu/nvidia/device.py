"""One GPU's gauges: all that NVML answers without blocking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from glmon.model.metrics import Reason, Unavailable
from glmon.providers.base import Reading
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, KeepUp, gauge, missing, throttle_gauge
from glmon.providers.gpu.glances import mean_of_glances
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia import library
from glmon.providers.gpu.nvidia.activity import KEEP_UP_NS, Means
from glmon.providers.gpu.nvidia.counters import Counters
from glmon.providers.gpu.nvidia.handle import MEGAHERTZ, Handle
from glmon.providers.gpu.nvidia.library import LACKING, code_of
from glmon.providers.gpu.nvidia.memory import Memory
from glmon.providers.gpu.nvidia.power_buffer import PowerBuffer
from glmon.providers.machine import Machine

# Bits of nvmlClocksEventReasons. Being idle, and clocks that a user set, are not throttling.
_POWER_CAP, _SLOWDOWN, _SYNC_BOOST, _POWER_BRAKE = 0x04, 0x08, 0x10, 0x80
_SOFTWARE_THERMAL, _HARDWARE_THERMAL = 0x20, 0x40


class NvidiaGpu:
    def __init__(self, machine: Machine, card: Card, api: Any, handle: Any) -> None:
        self._machine, self._gpu = machine, Handle(api, handle, card)
        self.power_buffer = PowerBuffer(api, handle, card, machine.clock)
        self._counters = Counters(machine, self._gpu, self.power_buffer.note_use)
        self._used_bytes: float | None = None
        self._memory = Memory(api, handle, card.number, self._note_memory)
        # Where main memory is the GPU's, the driver calls it idle whatever happens.
        self._busy_specs = (families.BUSY, families.MEMORY_BUSY)[: 2 if self._memory.size else 1]
        self._means = self._find_means()

    @property
    def lag_ns(self) -> int:
        return self._means.lag_ns if self._means else 0

    @property
    def changed(self) -> bool:
        """Whether its MIG instances came or went, or a driver that had just started has means."""
        return self._gpu.was_split_anew or (not self._means and bool(self._find_means()))

    def close(self) -> None:
        self._counters.close()

    def gauges(self) -> Iterator[Gauge]:
        """Those that answer, and the reason for each listed metric whose gauge does not."""
        listed_ids = {spec.id_of(self._gpu.card.number) for spec in families.LISTED}
        # MIG keeps the whole GPU's figures from those who were given only a part of it.
        lacking = (*LACKING, library.NO_PERMISSION) if self._gpu.is_split else LACKING
        for candidate in self._candidates():
            try:
                candidate.read()
            except self._gpu.api.NVMLError as error:
                if code_of(error) in lacking:
                    reason = self._gpu.explain_lack(error)
                    listed = (metric for metric in candidate.metrics if metric.id in listed_ids)
                    yield Gauge([replace(metric, unavailable=reason) for metric in listed])
                    continue
            yield candidate

    def _candidates(self) -> Iterator[Gauge]:
        """Best first."""
        if self._means:
            yield self._mean_gauge(self._means)
        yield from self._counters.gauges(with_busy=not self._means)
        yield from self._glances()
        yield from self._clocks()
        yield from self._sensors()
        yield from self._memory.gauges(self._gpu.instances, self._gpu.is_split)
        yield self._no_reads_and_writes()

    def _find_means(self) -> Means | None:
        if self._gpu.is_split:
            return None
        with suppress(self._gpu.api.NVMLError):
            means = Means(
                self._gpu.api, self._gpu.raw, self._machine.clock, bool(self._memory.size)
            )
            return means if means.offered else None
        return None

    def _mean_gauge(self, means: Means) -> Gauge:
        means.lookout = self._counters.lookout()

        def read() -> Sequence[Reading]:
            # For the power buffer, whose mean is wanted now.
            self._utilisation()
            return ()

        def read_late(end_ns: int) -> Sequence[Reading]:
            shares = means.until(end_ns, self._utilisation())
            if shares[0]:
                self.power_buffer.note_use()
            return shares

        metrics = [self._gpu.metric(spec) for spec in self._busy_specs[: 1 + means.has_memory]]
        return Gauge(metrics, read, read_late, KeepUp(KEEP_UP_NS, means.fetch))

    def _glances(self) -> Iterator[Gauge]:
        def share(name: str) -> float:
            return float(getattr(self._utilisation(), name))

        for spec, name in zip(self._busy_specs, ("gpu", "memory")):
            yield mean_of_glances(self._gpu.metric(spec), partial(share, name), self._machine.clock)

    def _clocks(self) -> Iterator[Gauge]:
        api = self._gpu.api
        for spec, clock in (
            (families.FREQUENCY, api.NVML_CLOCK_GRAPHICS),
            (families.MEMORY_FREQUENCY, api.NVML_CLOCK_MEM),
        ):
            top = self._gpu.fixed("MaxClockInfo", clock, scale=MEGAHERTZ)
            read = self._gpu.reader("ClockInfo", clock, scale=MEGAHERTZ)
            yield gauge(self._gpu.metric(spec, maximum=top), read)
        yield throttle_gauge(self._gpu.card, self._throttle_causes)

    def _sensors(self) -> Iterator[Gauge]:
        api = self._gpu.api
        self.power_buffer.limit = self._gpu.fixed("EnforcedPowerLimit", scale=1e-3)
        power = self._gpu.metric(families.POWER, maximum=self.power_buffer.limit)
        yield gauge(power, self._power)
        yield gauge(
            replace(power, note="the driver may average it over a second"),
            self._gpu.reader("PowerUsage", scale=1e-3),
        )
        slowdown = self._gpu.fixed("TemperatureThreshold", api.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
        yield gauge(
            self._gpu.metric(families.TEMPERATURE, maximum=slowdown),
            self._gpu.reader("Temperature", api.NVML_TEMPERATURE_GPU),
        )
        # It is a share of the speed at the fan's noise limit, which can be passed.
        yield gauge(self._gpu.metric(families.FAN_DUTY, maximum=None), self._gpu.reader("FanSpeed"))

    def _no_reads_and_writes(self) -> Gauge:
        split = Unavailable(
            Reason.UNSUPPORTED,
            "NVML does not tell reads from writes",
            (self._gpu.card.evidence,),
            detail="NVML counts memory reads and writes only together, from Hopper on: that is "
            f"{families.MEMORY_BANDWIDTH.id_of(self._gpu.card.number)}. Apart, they take a "
            "profiler such as Nsight Systems.",
        )
        return missing(self._gpu.card, split, families.MEMORY_READ, families.MEMORY_WRITE)

    def _utilisation(self) -> Any:
        rates = self._gpu.ask("UtilizationRates")
        if rates.gpu:
            self.power_buffer.note_use()
        return rates

    def _power(self) -> float:
        instant = self._gpu.field(self._gpu.api.NVML_FI_DEV_POWER_INSTANT, 1e-3)
        # One instant a second misjudges a load that comes in bursts: by 13% in one run.
        return self.power_buffer.mean_since_last_asked() or instant

    def _throttle_causes(self) -> Sequence[object]:
        try:
            flags = self._gpu.ask("CurrentClocksEventReasons")
        except self._gpu.api.NVMLError_FunctionNotFound:
            flags = self._gpu.ask("CurrentClocksThrottleReasons")  # Its name before driver 535.
        unexplained = flags & _SLOWDOWN and not flags & (_POWER_BRAKE | _HARDWARE_THERMAL)
        return (
            flags & (_POWER_CAP | _POWER_BRAKE),
            flags & (_SOFTWARE_THERMAL | _HARDWARE_THERMAL),
            unexplained or flags & _SYNC_BOOST,
        )

    def _note_memory(self, used: float) -> None:
        before, self._used_bytes = self._used_bytes, used
        if before is not None and used != before:
            self.power_buffer.note_use()
            # A program may just have ended, and `glmon run` ends with it.
            if used < before:
                self.power_buffer.fetch()
