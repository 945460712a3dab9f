"""The machine's GPUs, numbered in bus-address order and for good."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from glmon.model.platform import Gpu
from glmon.providers.pci import PCI_DEVICES, pci_device

if TYPE_CHECKING:
    from glmon.providers.machine import Machine

DRM = "sys/class/drm"
#: GPUs are looked for again when the entries of these change.
GPU_FOLDERS = (DRM, PCI_DEVICES)

_DISPLAY_CLASS = 0x03
_VENDORS = {0x8086: "Intel", 0x1002: "AMD", 0x10DE: "NVIDIA"}
_INTEGRATED_INTEL_ADDRESS = "0000:00:02.0"


class GpuInventory:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._known: dict[str, Gpu] = {}
        self.refresh()

    def refresh(self) -> None:
        root = self._machine.root
        cards = (name for name in root.names(DRM) if re.fullmatch(r"card\d+", name))
        found = [device for card in cards if (device := pci_device(root, f"{DRM}/{card}/device"))]
        found += [d for d in self._machine.pci if (d.device_class or 0) >> 16 == _DISPLAY_CLASS]
        for device in sorted(found, key=lambda device: device.address):
            if device.vendor in _VENDORS:
                known = self._known.get(device.address)
                self._known[device.address] = Gpu(
                    number=known.number if known else len(self._known),
                    name=f"{_VENDORS[device.vendor]} GPU {device.id}",
                    driver=device.driver,
                    bus_address=device.address,
                    pci_id=device.id,
                    integrated=device.vendor == 0x8086
                    and device.address == _INTEGRATED_INTEL_ADDRESS,
                )

    def describe(self) -> tuple[Gpu, ...]:
        """Every GPU seen so far. Called at each sample, while providers may be running."""
        return tuple(self._known.values())
