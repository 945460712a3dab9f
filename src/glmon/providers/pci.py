"""The devices on the PCI bus, from files that do not wake them."""

from __future__ import annotations

import re

from glmon.model.frozen import frozen
from glmon.providers.sysroot import Sysroot

PCI_DEVICES = "sys/bus/pci/devices"
HOST_BRIDGE = "0000:00:00.0"


@frozen
class PciDevice:
    #: "0000:03:00.0".
    address: str
    vendor: int
    device: int
    #: Class, subclass and interface: 0x030000. None where only /proc lists the device.
    device_class: int | None = None
    driver: str | None = None

    @property
    def id(self) -> str:
        return f"{self.vendor:04x}:{self.device:04x}"


def pci_devices(root: Sysroot) -> list[PciDevice]:
    found = (
        pci_device(root, f"{PCI_DEVICES}/{name}") for name in sorted(root.entries(PCI_DEVICES))
    )
    return [device for device in found if device] or _listed_in_proc(root)


def pci_device(root: Sysroot, folder: str) -> PciDevice | None:
    """The device whose sysfs folder this is; None if it is not on a PCI bus."""
    uevent = root.fields(f"{folder}/uevent")

    def number(listed: str, file: str) -> int | None:
        is_hex = re.fullmatch("[0-9A-Fa-f]+", listed)
        return int(listed, 16) if is_hex else root.number(f"{folder}/{file}", 16)

    listed_vendor, _, listed_device = uevent.get("PCI_ID", "").partition(":")
    vendor, device = number(listed_vendor, "vendor"), number(listed_device, "device")
    if vendor is None or device is None:
        return None
    address = uevent.get("PCI_SLOT_NAME") or root.resolve(folder).rpartition("/")[2]
    device_class = number(uevent.get("PCI_CLASS", ""), "class")
    driver = uevent.get("DRIVER") or (root.link(f"{folder}/driver") or "").rpartition("/")[2]
    return PciDevice(address.lower(), vendor, device, device_class, driver or None)


def _listed_in_proc(root: Sysroot) -> list[PciDevice]:
    devices = []
    for line in (root.text("proc/bus/pci/devices") or "").splitlines():
        if match := re.match(r"([0-9a-f]{2})([0-9a-f]{2})\t([0-9a-f]{4})([0-9a-f]{4})", line):
            bus, slot, vendor, device = (int(part, 16) for part in match.groups())
            address = f"0000:{bus:02x}:{slot >> 3:02x}.{slot & 7}"
            # After the ids come the interrupt, seven addresses, seven sizes and the driver.
            driver = "".join(line.split()[17:])
            devices.append(PciDevice(address, vendor, device, driver=driver or None))
    return devices
