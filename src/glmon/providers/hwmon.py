"""Sensor chips, as /sys/class/hwmon and devices' own hwmon folders describe them."""

from __future__ import annotations

import re

from glmon.model.frozen import frozen
from glmon.model.metrics import Reason, Unavailable
from glmon.providers.base import Reading
from glmon.providers.reasons import read_scaled
from glmon.providers.sysroot import File, Sysroot

HWMON = "sys/class/hwmon"

#: What one count is in degrees, watts, joules, hertz and revolutions a minute.
SCALES = {"temp": 1e-3, "power": 1e-6, "energy": 1e-6, "freq": 1.0, "fan": 1.0}


@frozen
class Channel:
    """One sensor of a chip."""

    #: "temp1".
    name: str
    label: str
    file: File
    scale: float
    #: Reads 1 while the chip knows the sensor to be open or shorted.
    fault: File | None = None

    def read(self) -> Reading:
        if self.fault and read_scaled(self.fault) == 1:
            return Unavailable(
                Reason.FAILED, "its chip reports a fault", (f"/{self.fault.path} is 1",)
            )
        return read_scaled(self.file, self.scale)


class Chip:
    """Finding a chip and its channels reads no sensor, so it wakes no device."""

    def __init__(self, root: Sysroot, folder: str) -> None:
        self._root = root
        # Drivers that register the old way, such as the ACPI power meter, keep their files below.
        old_style = root.exists(f"{folder}/device/name") and not root.names(folder, "*[0-9]_*")
        self.folder = f"{folder}/device" if old_style else folder
        self.name = root.text(f"{folder}/name") or root.text(f"{self.folder}/name") or ""
        #: Its device's folder, which unlike the hwmon number is the same at every boot.
        self.device = root.resolve(f"{folder}/device")

    def channels(self, kind: str, suffix: str = "input") -> list[Channel]:
        """All of a kind in `SCALES`. Their numbers have gaps."""
        names = self._root.names(self.folder, f"{kind}[0-9]*_{suffix}")
        found = (re.fullmatch(rf"({kind}\d+)_{suffix}", name) for name in names)
        return [self._channel(match[1], suffix) for match in found if match]

    def channel(self, name: str, *suffixes: str) -> Channel | None:
        """A channel by the first suffix that it has: `channel("power1", "input", "average")`."""
        for suffix in suffixes or ("input",):
            if self._root.exists(f"{self.folder}/{name}_{suffix}"):
                return self._channel(name, suffix)
        return None

    def limit(self, name: str, *suffixes: str) -> float | None:
        """The first limit that is set: `limit("temp1", "crit", "max")`. This can wake a device."""
        for suffix in suffixes:
            if (count := self._root.number(f"{self.folder}/{name}_{suffix}") or 0) > 0:
                return count * _scale(name)
        return None

    def _channel(self, name: str, suffix: str) -> Channel:
        label = self._root.text(f"{self.folder}/{name}_label") or ""
        file, fault = (self._root.file(f"{self.folder}/{name}_{end}") for end in (suffix, "fault"))
        # A fan that has stopped is at fault too, and its 0 is true.
        has_fault = name.startswith("temp") and self._root.exists(fault.path)
        return Channel(name, label, file, _scale(name), fault if has_fault else None)


def chips(root: Sysroot, folder: str = HWMON) -> list[Chip]:
    """The machine's chips, or with "DEVICE/hwmon" one device's."""
    return [Chip(root, f"{folder}/{name}") for name in root.names(folder, "hwmon*")]


def _scale(channel_name: str) -> float:
    return SCALES[channel_name.rstrip("0123456789")]
