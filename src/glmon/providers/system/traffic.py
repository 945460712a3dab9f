"""Disk and network rates, with each byte counted once."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Readings, Spec
from glmon.providers.rates import Rate, total
from glmon.providers.system.psutil_base import PsutilProvider

# Partitions, and devices whose traffic is in memory or reaches a real disk again.
_NOT_A_DISK = re.compile(
    r"([shv]|xv)d[a-z]+\d+|.*\dp\d+|(loop|z?ram|dm-|md|bcache|drbd|zd)\d.*|nvme\d+c\d+n\d+"
)
_LOOPBACK = re.compile(r"lo\d*|Loopback.*")


class _DeviceTraffic(PsutilProvider, ABC):
    """Two sums over devices that come and go."""

    checked = Checked.HARDWARE
    #: What psutil reads on Linux. Without it, it would turn to the live /sys.
    file: ClassVar[str]

    @abstractmethod
    def count(self, psutil: Any) -> Mapping[str, tuple[int, int]]:
        """Both cumulative counts of every device."""

    @abstractmethod
    def choose(self, names: Iterable[str]) -> list[str]:
        """The devices to add up."""

    def offer(self) -> Iterator[Metric]:
        self._names: set[str] = set()
        self._rates: dict[str, tuple[Rate, Rate]] = {}
        if not self.machine.linux or (
            sys.platform == "linux" and self.machine.root.text(self.file)
        ):
            yield from super().offer()

    def sample(self) -> Readings:
        if not self.machine.root.live and not self.machine.root.text(self.file):
            return {}
        with self.psutil() as psutil:
            counts = self.count(psutil)
        now_ns = self.machine.clock.now_ns()
        known = set(self._rates)
        if counts.keys() != self._names:
            self._names = set(counts)
            self._rates = {n: self._rates.get(n) or (Rate(), Rate()) for n in self.choose(counts)}
        readings = {}
        for side, spec in enumerate(self.specs):
            rates = {
                n: pair[side].update(counts[n][side], now_ns) for n, pair in self._rates.items()
            }
            # A new device gives only its baseline, which is no reason for a gap.
            readings[spec.id] = total(rate for name, rate in rates.items() if name in known)
        return readings


class Disks(_DeviceTraffic):
    name = "disks"
    file = "proc/diskstats"
    specs = (
        Spec("disk.read", Unit.BYTES_PER_SECOND, "Disk read", "Read from all physical disks."),
        Spec("disk.write", Unit.BYTES_PER_SECOND, "Disk write", "Written to all physical disks."),
    )

    def count(self, psutil: Any) -> Mapping[str, tuple[int, int]]:
        disks = psutil.disk_io_counters(perdisk=True, nowrap=False)
        return {name: (disk.read_bytes, disk.write_bytes) for name, disk in disks.items()}

    def choose(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not (_NOT_A_DISK.fullmatch(name) or self._repeats(name))]

    def _repeats(self, name: str) -> bool:
        """Whether it is a partition, or stacked on other disks, whatever its driver calls it."""
        root, folder = self.machine.root, f"sys/class/block/{name.replace('/', '!')}"
        return self.machine.linux and (
            root.exists(f"{folder}/partition") or bool(root.entries(f"{folder}/slaves"))
        )


class Network(_DeviceTraffic):
    name = "network"
    file = "proc/net/dev"
    specs = (
        Spec(
            "network.receive",
            Unit.BYTES_PER_SECOND,
            "Network receive",
            "Received by the physical interfaces, or where there is none by all but loopback.",
        ),
        Spec(
            "network.transmit",
            Unit.BYTES_PER_SECOND,
            "Network transmit",
            "Sent by the interfaces of `network.receive`.",
        ),
    )

    def count(self, psutil: Any) -> Mapping[str, tuple[int, int]]:
        links = psutil.net_io_counters(pernic=True, nowrap=False)
        return {name: (link.bytes_recv, link.bytes_sent) for name, link in links.items()}

    def choose(self, names: Iterable[str]) -> list[str]:
        outward = [name for name in names if not _LOOPBACK.fullmatch(name)]
        # Bridges, bonds and tunnels repeat what a physical interface carries.
        return list(filter(self._is_physical, outward)) or outward

    def _is_physical(self, name: str) -> bool:
        root, folder = self.machine.root, f"sys/class/net/{name}"
        return (
            root.exists(f"{folder}/device")
            # A cloud's virtual function, whose bytes the synthetic device above it counts too.
            and not root.exists(f"{folder}/master/device")
            # A port of a built-in switch, whose bytes all cross the link to that switch.
            and root.fields(f"{folder}/uevent").get("DEVTYPE") != "dsa"
        )
