"""A board's named temperature sensors, and which of them are the CPU's and the GPU's."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable
from typing import NamedTuple

from glmon.model.metrics import Unavailable, Unit
from glmon.providers.base import Reading
from glmon.providers.checks import is_possible
from glmon.providers.hwmon import SCALES, Channel, Chip, chips
from glmon.providers.rates import highest
from glmon.providers.reasons import unreadable
from glmon.providers.sysroot import File, Sysroot

ZONES = "sys/class/thermal"
#: Under Linux a Mac's sensors are the labelled channels of this one chip.
APPLE_CHIP = "macsmc_hwmon"

# These match a name as `_plain` spells it.
CPU = re.compile(
    r"x86_pkg_temp|package|(ap_|[bm]|mtkts)?cpu.*|(big|mid|little)(_?core\d*|_cl)?"
    r"|(cluster|cls|mpu|atlas|apollo)[\d_]*|c?a[357]\d"
)
#: On the CPU's die, but not at its cores. Qualcomm's bare "soc" is the battery's state of charge.
WHOLE_CHIP = re.compile(r"soc\d*_(therm\w*|max|dts\d)|tj|main\d*|imx|bcm2835|armada|rcar")
GPU = re.compile(r"(gpu|g3d|mali).*")

# A sensor that is switched off reads one of these, or what cannot be true.
_AT_REST = (0, -40_000)
_SWITCHED_OFF = (errno.EAGAIN, errno.ENODATA)


class ThermalSensor(NamedTuple):
    name: str
    source: str
    file: File
    #: The temperature at which the kernel shuts the machine down.
    limit: float | None

    def read(self) -> Reading:
        """None while it is switched off, as it is with the part of the chip that it lies in."""
        try:
            count = self.file.number()
        except OSError as error:
            return None if error.errno in _SWITCHED_OFF else unreadable(error)
        if count is None or count in _AT_REST:
            return None
        degrees = count * SCALES["temp"]
        return degrees if is_possible(degrees, Unit.CELSIUS) else None


def name_of(chip: Chip, channel: Channel) -> str:
    return _plain(channel.label if chip.name == APPLE_CHIP else chip.name)


def sensors(root: Sysroot, kind: re.Pattern[str]) -> list[ThermalSensor]:
    """Those of one kind, each once: a zone may be listed under hwmon too."""
    found = []
    for chip in chips(root):
        if chip.name == APPLE_CHIP or kind.fullmatch(_plain(chip.name)):
            for channel in chip.channels("temp"):
                if kind.fullmatch(name := name_of(chip, channel)):
                    limit = chip.limit(channel.name, "crit", "max")
                    found.append(ThermalSensor(name, "hwmon", channel.file, limit))
    twins = {sensor.name for sensor in found}
    for zone in (f"{ZONES}/{name}" for name in root.names(ZONES, "thermal_zone*")):
        name = _plain(root.text(f"{zone}/type") or "")
        if kind.fullmatch(name) and name not in twins:
            file = root.file(f"{zone}/temp")
            found.append(ThermalSensor(name, "thermal zones", file, _critical(root, zone)))
    return found


def hottest(of: Iterable[ThermalSensor], all_off: Unavailable) -> Reading:
    reading = highest(sensor.read() for sensor in of)
    return all_off if reading is None else reading


def _plain(name: str) -> str:
    """Spells "GPU-therm", "gpu-thermal" and that zone's hwmon twin, "gpu_thermal", all "gpu"."""
    name = re.sub(r"[- ]", "_", name.lower())
    return name if name.startswith("soc") else re.sub(r"_therm(al)?(_zone)?$", "", name)


def _critical(root: Sysroot, zone: str) -> float | None:
    for name in root.names(zone, "trip_point_*_type"):
        if root.text(f"{zone}/{name}") == "critical":
            count = root.number(f"{zone}/{name.removesuffix('type')}temp") or 0
            return count * SCALES["temp"] if count > 0 else None
    return None
