"""The CPU's temperature, from its hwmon driver or its thermal zone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Provider, Readings, Spec
from glmon.providers.hwmon import HWMON, SCALES, Channel, Chip, chips
from glmon.providers.rates import highest

TEMPERATURE = Spec("cpu.temperature", Unit.CELSIUS, "CPU temperature", "Of the hottest package.")
PACKAGE_TEMPERATURE = Spec(
    "cpu.package.{}.temperature",
    Unit.CELSIUS,
    "Package {} temperature",
    "Of each package, where there are several.",
)

#: The hwmon drivers that read the CPU itself.
CPU_CHIPS = re.compile(r"coretemp|k8temp|k10temp|zenpower|via_cputemp|(cpu|soc)\w*thermal")

_ZONES = "sys/class/thermal"
_CPU_ZONE = re.compile(r"x86_pkg_temp|cpu|soc", re.IGNORECASE)
# Best first. Tctl is a fan-control value that may be offset from the true one.
_WHOLE_PACKAGE = (r"(Package|Physical) id \d+", "Tdie", "Tctl")


class _Package(NamedTuple):
    channels: list[Channel]
    limit: float | None = None


class CpuTemperature(Provider):
    name = "cpu-temperature"
    source = "hwmon"
    specs = (TEMPERATURE, PACKAGE_TEMPERATURE)
    checked = Checked.CAPTURED
    watches = (HWMON,)

    def discover(self) -> Iterator[Metric]:
        self._packages = self._from_chips()
        source = self.source if self._packages else "thermal zones"
        self._packages = self._packages or self._from_zones()
        if not self._packages:
            return
        labels = {
            channel.label for package in self._packages.values() for channel in package.channels
        }
        note = "a control value, which may be above the true one" if "Tctl" in labels else ""
        limit = next(iter(self._packages.values())).limit
        yield TEMPERATURE.metric(maximum=limit, note=note, source=source)
        if len(self._packages) > 1:
            for number, package in self._packages.items():
                yield PACKAGE_TEMPERATURE.metric(number, maximum=package.limit, note=note)

    def sample(self) -> Readings:
        readings = {
            PACKAGE_TEMPERATURE.id_of(number): highest(
                channel.read() for channel in package.channels
            )
            for number, package in self._packages.items()
        }
        return {TEMPERATURE.id: highest(readings.values()), **readings}

    def _from_chips(self) -> dict[int, _Package]:
        root = self.machine.root
        found = [chip for chip in chips(root) if CPU_CHIPS.fullmatch(chip.name)]
        packages: dict[int, _Package] = {}
        for chip in sorted(found, key=lambda chip: chip.device):
            if channels := _best_channels(chip):
                named = re.fullmatch(r"\w+ id (\d+)", channels[0].label)
                # A board's zones, one for each cluster, are all of one package.
                number = int(named[1]) if named else 0 if "thermal" in chip.name else len(packages)
                limit = chip.limit(channels[0].name, "crit", "max")
                packages.setdefault(number, _Package([], limit)).channels.extend(channels)
        return packages

    def _from_zones(self) -> dict[int, _Package]:
        root = self.machine.root
        channels = [
            Channel(zone, kind, root.file(f"{_ZONES}/{zone}/temp"), SCALES["temp"])
            for zone in root.names(_ZONES, "thermal_zone*")
            if _CPU_ZONE.match(kind := root.text(f"{_ZONES}/{zone}/type") or "")
        ]
        return {0: _Package(channels)} if channels else {}


def _best_channels(chip: Chip) -> list[Channel]:
    """The package's own sensor if there is one: reading a core's interrupts that core."""
    channels = chip.channels("temp")
    for pattern in _WHOLE_PACKAGE:
        if matching := [channel for channel in channels if re.fullmatch(pattern, channel.label)]:
            return matching
    return channels
