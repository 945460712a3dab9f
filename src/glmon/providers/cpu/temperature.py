"""The CPU's temperature, from its hwmon driver or its thermal zones."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.providers import thermal
from glmon.providers.base import Checked, Provider, Readings, Spec
from glmon.providers.cpu.identity import CPUS, package_of
from glmon.providers.hwmon import HWMON, Channel, Chip, chips
from glmon.providers.rates import highest

TEMPERATURE = Spec(
    "cpu.temperature",
    Unit.CELSIUS,
    "CPU temperature",
    "Temperature of the hottest package or, on a board, of the CPU's hottest thermal zone.",
)
PACKAGE_TEMPERATURE = Spec(
    "cpu.package.{}.temperature",
    Unit.CELSIUS,
    "Package {} temperature",
    "Temperature of one package. Listed if there are several.",
)

_DRIVERS = ("coretemp", "k8temp", "k10temp", "zenpower", "via_cputemp")
#: The hwmon chips that read the CPU itself.
CPU_CHIPS = re.compile("|".join((*_DRIVERS, r"(cpu|soc)\w*thermal")))

# Best first. Tctl is a fan-control value that may be offset from the true one.
_WHOLE_PACKAGE = (r"(Package|Physical) id \d+", "Tdie", "Tctl")
_NO_READING = Unavailable(
    Reason.DRIVER, "its sensor gives no reading", ("its zones read as switched-off sensors do",)
)
_NOT_ON_A_MAC = Unavailable(
    Reason.DRIVER,
    "not offered by Linux on this Mac",
    (f"no channel of {thermal.APPLE_CHIP} is labelled as the CPU's",),
)


class _PackageSensors(NamedTuple):
    channels: list[Channel]
    limit: float | None = None


class CpuTemperature(Provider):
    name = "cpu-temperature"
    source = "hwmon"
    specs = (TEMPERATURE, PACKAGE_TEMPERATURE)
    checked = Checked.CAPTURED
    synthetic_only = "boards' thermal zones"
    watches = (HWMON, thermal.ZONES)

    def discover(self) -> Iterator[Metric]:
        self._packages = self._from_chips()
        self._zones: list[thermal.ThermalSensor] = []
        if not self._packages:
            yield from self._from_zones()
            return
        labels = {
            channel.label for package in self._packages.values() for channel in package.channels
        }
        note = "a control value, which may be above the true one" if "Tctl" in labels else ""
        limit = next(iter(self._packages.values())).limit
        yield TEMPERATURE.metric(maximum=limit, note=note)
        if len(self._packages) > 1:
            for number, package in self._packages.items():
                yield PACKAGE_TEMPERATURE.metric(number, maximum=package.limit, note=note)

    def sample(self) -> Readings:
        if self._zones:
            return {TEMPERATURE.id: thermal.hottest(self._zones, _NO_READING)}
        readings = {
            PACKAGE_TEMPERATURE.id_of(number): highest(
                (channel.read() for channel in package.channels), Unit.CELSIUS
            )
            for number, package in self._packages.items()
        }
        return {TEMPERATURE.id: highest(readings.values(), Unit.CELSIUS), **readings}

    def _from_chips(self) -> dict[int, _PackageSensors]:
        root = self.machine.root
        found = [chip for chip in chips(root) if chip.name in _DRIVERS]
        packages: dict[int, _PackageSensors] = {}
        # The first EPYCs and Threadrippers have a chip for each die, in the order of their sockets.
        sockets = {package_of(root, cpu) for cpu in self.machine.numbering.online}
        has_topology = root.exists(f"{CPUS}/cpu0/topology/physical_package_id")
        dies = max(1, len(found) // len(sockets)) if sockets and has_topology else 1
        for index, chip in enumerate(sorted(found, key=lambda chip: chip.device)):
            if channels := _best_channels(chip):
                named = re.fullmatch(r"\w+ id (\d+)", channels[0].label)
                number = int(named[1]) if named else index // dies
                limit = chip.limit(channels[0].name, "crit", "max")
                packages.setdefault(number, _PackageSensors([], limit)).channels.extend(channels)
        return packages

    def _from_zones(self) -> Iterator[Metric]:
        root = self.machine.root
        self._zones, note = thermal.sensors(root, thermal.CPU), ""
        working = any(isinstance(zone.read(), float) for zone in self._zones)
        if not working and (of_chip := thermal.sensors(root, thermal.WHOLE_CHIP)):
            self._zones, note = of_chip, "of the chip that the CPU is part of"
        if self._zones:
            first = self._zones[0]
            yield TEMPERATURE.metric(maximum=first.limit, note=note, source=first.source)
        elif any(chip.name == thermal.APPLE_CHIP for chip in chips(root)):
            yield TEMPERATURE.metric(unavailable=_NOT_ON_A_MAC)


def _best_channels(chip: Chip) -> list[Channel]:
    """The package's own sensor if there is one: reading a core's interrupts that core."""
    channels = chip.channels("temp")
    for pattern in _WHOLE_PACKAGE:
        if matching := [channel for channel in channels if re.fullmatch(pattern, channel.label)]:
            return matching
    return channels
