"""The board's other hwmon sensors: temperatures, fans and power meters."""

from __future__ import annotations

import re
from collections.abc import Iterator

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.providers import thermal
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.checks import id_part
from glmon.providers.cpu.temperature import CPU_CHIPS
from glmon.providers.hwmon import HWMON, Channel, Chip, chips
from glmon.providers.rates import Rate

TEMPERATURE = Spec(
    "sensor.{}.{}.temperature",
    Unit.CELSIUS,
    "{} {} temperature",
    "By chip and channel. Disks are left out, since reading their sensors can keep them awake.",
)
FAN = Spec("sensor.{}.{}.speed", Unit.RPM, "{} {} speed", "A fan's speed.")
POWER = Spec(
    "sensor.{}.{}.power",
    Unit.WATTS,
    "{} {} power",
    "A power or energy meter, such as a server's `power_meter`. It may overlap others.",
)

# GPUs and batteries have providers of their own.
_NOT_OURS = re.compile(r"amdgpu|radeon|i915|xe|nouveau|nvidia|drivetemp|nvme|BAT\w*|\w*battery\w*")
_SUPER_IO = re.compile(r"(it8|nct6|w83|f71)\w+")
_ASLEEP = Unavailable(Reason.ASLEEP, "asleep", ("its runtime_status is suspended",))


class Sensors(Provider):
    name = "sensors"
    source = "hwmon"
    specs = (TEMPERATURE, FAN, POWER)
    checked = Checked.CAPTURED
    watches = (HWMON,)
    # Many sit behind firmware or a slow bus, and change slowly.
    period_ns = 2 * SECOND

    def discover(self) -> Iterator[Metric]:
        self._sensors: list[tuple[Chip, dict[str, Channel]]] = []
        self._meters: dict[str, Rate] = {}
        taken: set[str] = set()
        for chip in sorted(chips(self.machine.root), key=lambda chip: chip.device):
            if _NOT_OURS.fullmatch(chip.name) or "/power_supply/" in chip.device:
                continue
            name = _unique(id_part(chip.name), taken)
            channels: dict[str, Channel] = {}
            for spec, channel in self._channels(chip):
                part = _unique(id_part(channel.label or channel.name), taken, f"{name}.{spec.id}")
                metric = spec.metric(
                    name, part, label=spec.label.format(name, channel.label or part)
                )
                channels[metric.id] = channel
                if channel.name.startswith("energy"):
                    self._meters[metric.id] = Rate()
                yield metric
            if channels:
                self._sensors.append((chip, channels))

    def sample(self) -> Readings:
        readings: dict[str, Reading] = {}
        for chip, channels in self._sensors:
            asleep = self._asleep(chip)
            for metric_id, channel in channels.items():
                readings[metric_id] = _ASLEEP if asleep else self._read(metric_id, channel)
        return readings

    def _read(self, metric_id: str, channel: Channel) -> Reading:
        reading = channel.read()
        if metric_id in self._meters and isinstance(reading, float):
            return self._meters[metric_id].update(reading, self.machine.clock.now_ns())
        return None if reading == 0 and channel.name.startswith("temp") else reading

    def _channels(self, chip: Chip) -> Iterator[tuple[Spec, Channel]]:
        if not CPU_CHIPS.fullmatch(chip.name):
            for channel in chip.channels("temp"):
                if self._of_gpu(chip, channel):
                    continue
                if self._asleep(chip) or _is_connected(chip, channel.read()):
                    yield TEMPERATURE, channel
        yield from ((FAN, channel) for channel in chip.channels("fan"))
        meters = {
            c.name: c for suffix in ("average", "input") for c in chip.channels("power", suffix)
        }
        for channel in meters.values() or chip.channels("energy"):
            if not channel.label.startswith("Ecore"):  # amd_energy has one for every core.
                yield POWER, channel

    def _of_gpu(self, chip: Chip, channel: Channel) -> bool:
        has_reader = any(card.on_chip for card in self.machine.gpus.cards)
        return has_reader and thermal.GPU.fullmatch(thermal.name_of(chip, channel)) is not None

    def _asleep(self, chip: Chip) -> bool:
        return self.machine.root.text(f"{chip.device}/power/runtime_status") == "suspended"


def _is_connected(chip: Chip, degrees: Reading) -> bool:
    """A socket with no sensor in it fails, or reads 0 or the top of an 8-bit range."""
    empty = (0, 127) if _SUPER_IO.fullmatch(chip.name) else (0,)
    return isinstance(degrees, float) and degrees not in empty


def _unique(name: str, taken: set[str], scope: str = "") -> str:
    candidate, copy = name, 1
    while scope + candidate in taken:
        copy += 1
        candidate = f"{name}_{copy}"
    taken.add(scope + candidate)
    return candidate
