"""AMD's GPUs: sysfs, hwmon and the firmware's table. None of it needs privilege."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from glmon.model.metrics import Metric, Quality
from glmon.providers.base import Checked, Reading
from glmon.providers.gpu import families
from glmon.providers.gpu.amd_table import FirmwareTable, parse_table
from glmon.providers.gpu.amd_wraps import (
    explain_wrapping_traffic,
    traffic_may_have_wrapped,
    untrusted_power,
    unwrapped_power,
)
from glmon.providers.gpu.gauges import (
    Gauge,
    GpuProvider,
    file_gauge,
    gauge,
    not_from_driver,
    throttle_gauge,
)
from glmon.providers.gpu.glances import mean_of_glances
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.sensors import SENSOR_SPECS, sensor_gauges
from glmon.providers.memory.controller import BANDWIDTH, READ, WRITE
from glmon.providers.sysroot import File

_APU_POWER = "the whole chip, CPU included: do not add it to the package's"
_APU_MEMORY = "only the part of main memory that is set aside for it"
_LAST_MOMENT = "the firmware's mean over the last moment, not over the interval"
_APU_TRAFFIC = "the firmware's running mean; left out under any load that could wrap it"
# What reading a file gives on a chip that has the file but not the figure.
_LACKING = (errno.ENOENT, errno.EINVAL, errno.EOPNOTSUPP)
_FROM_TABLE = {
    "busy": families.BUSY,
    "memory_busy": families.MEMORY_BUSY,
    "frequency": families.FREQUENCY,
    "power": families.POWER,
    "temperature": families.TEMPERATURE,
    "hotspot": families.HOTSPOT,
}
_TRAFFIC = {"dram_read", "dram_write"}
_TABLE_SOURCE = "amdgpu (gpu_metrics)"
_LOOKED_FOR = {
    families.BUSY: "gpu_busy_percent",
    families.FREQUENCY: "hwmon clock",
    families.POWER: "hwmon power meter",
    families.MEMORY_USED: "mem_info_vram_used",
}


class Amd(GpuProvider):
    name = "amdgpu"
    source = "amdgpu (sysfs)"
    checked = Checked.CAPTURED
    synthetic_only = "means, wraps, and tables 1.6 to 1.8"
    drivers = ("amdgpu", "radeon")
    specs = (
        families.BUSY,
        families.FREQUENCY,
        families.MEMORY_USED,
        families.SHARED_MEMORY_USED,
        families.MEMORY_BUSY,
        families.MEMORY_FREQUENCY,
        families.HOTSPOT,
        *SENSOR_SPECS,
        *families.THROTTLES,
        READ,
        WRITE,
        BANDWIDTH,
    )

    def gauges(self, card: Card) -> Iterator[Gauge]:
        table_file = self._file(card, "gpu_metrics")
        try:
            table = parse_table(table_file.read() if table_file else b"")
        except OSError:
            table = parse_table(b"")
        apu = card.gpu.integrated or table.of_apu
        power_note = _APU_POWER if apu else ""
        yield from self._load(card)
        yield from self._memory(card, _APU_MEMORY if apu else "")
        sensors = list(sensor_gauges(self.machine, card, power_note))
        if table_file:
            sensors += _from_table(card, table_file, table, power_note)
        yield from _guard_power(
            card, sensors, table_file if "parts_power" in table.fields else None
        )
        if table_file and table.fields.keys() >= _TRAFFIC:
            yield self._traffic(card, table_file)
        # A last resort: the list may be blank, or have two stars.
        if levels := self._file(card, "pp_dpm_sclk"):
            metric = families.FREQUENCY.metric(card.number, note="the level in force")
            yield gauge(metric, partial(_starred_level, levels))
        for spec, what in _LOOKED_FOR.items():
            yield not_from_driver(self.machine, card, spec, what)

    def _load(self, card: Card) -> Iterator[Gauge]:
        for spec, name in ((families.BUSY, "gpu"), (families.MEMORY_BUSY, "mem")):
            if file := self._file(card, f"{name}_busy_percent"):
                yield mean_of_glances(spec.metric(card.number), file.number, self.machine.clock)

    def _memory(self, card: Card, note: str) -> Iterator[Gauge]:
        for spec, pool in ((families.MEMORY_USED, "vram"), (families.SHARED_MEMORY_USED, "gtt")):
            if file := self._file(card, f"mem_info_{pool}_used"):
                size = self.machine.root.number(f"{card.device}/mem_info_{pool}_total")
                metric = spec.metric(card.number, maximum=size, note=note if pool == "vram" else "")
                yield file_gauge(metric, file)

    def _traffic(self, card: Card, file: File) -> Gauge:
        may_have_wrapped = explain_wrapping_traffic(self.machine)

        def read() -> list[Reading]:
            fields = parse_table(file.read()).fields
            if not fields.keys() >= _TRAFFIC:
                return []
            if traffic_may_have_wrapped(card, fields):
                return [may_have_wrapped] * 3
            reads, writes = fields["dram_read"], fields["dram_write"]
            return [reads, writes, reads + writes]

        metrics = [
            spec.metric(quality=Quality.ESTIMATED, source=_TABLE_SOURCE, note=_APU_TRAFFIC)
            for spec in (READ, WRITE, BANDWIDTH)
        ]
        return Gauge(metrics, read)

    def _file(self, card: Card, name: str) -> File | None:
        file = self.machine.root.file(f"{card.device}/{name}")
        try:
            file.read()
        except OSError as error:
            if error.errno in _LACKING:
                return None
        return file


def _from_table(card: Card, file: File, first: FirmwareTable, power_note: str) -> Iterator[Gauge]:
    metrics: dict[str, Metric] = {
        name: spec.metric(
            card.number, source=_TABLE_SOURCE, note=power_note if name == "power" else ""
        )
        for name, spec in _FROM_TABLE.items()
        if name in first.fields
    }
    for name in metrics.keys() & {"busy", "memory_busy"}:
        metrics[name] = replace(metrics[name], quality=Quality.ESTIMATED, note=_LAST_MOMENT)

    def read() -> list[Reading]:
        fields = parse_table(file.read()).fields
        return [fields.get(name) for name in metrics]

    yield Gauge(list(metrics.values()), read)
    if "throttle" in first.fields:
        yield throttle_gauge(card, lambda: parse_table(file.read()).throttle_causes())


def _guard_power(card: Card, gauges: Iterable[Gauge], parts: File | None) -> Iterator[Gauge]:
    """The same gauges, but for an APU's power where that cannot be true. `parts` is its table."""
    power_id = families.POWER.id_of(card.number)

    def checked(source: Gauge, table: File) -> list[Reading]:
        fields = parse_table(table.read()).fields
        return [
            unwrapped_power(reading, fields) if metric.id == power_id else reading
            for metric, reading in zip(source.metrics, source.read())
        ]

    untrusted = untrusted_power(card)
    for source in gauges:
        if untrusted:
            metrics = [
                replace(m, unavailable=untrusted) if m.id == power_id else m for m in source.metrics
            ]
            yield source._replace(metrics=metrics)
        elif parts and any(metric.id == power_id for metric in source.metrics):
            yield source._replace(read=partial(checked, source, parts))
        else:
            yield source


def _starred_level(levels: File) -> Reading:
    starred = set(re.findall(r"(\d+)\s*mhz\s*\*", levels.text().lower()))
    return int(starred.pop()) * 1e6 if len(starred) == 1 else None
