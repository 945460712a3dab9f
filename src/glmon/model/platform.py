"""What kind of machine a host is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Gpu:
    #: The N of `gpu.N`. A GPU keeps it for as long as it is watched.
    number: int
    name: str
    driver: Optional[str] = None
    #: Lower case with a four-digit domain: "0000:03:00.0".
    bus_address: Optional[str] = None
    #: 32 lower-case hexadecimal digits.
    uuid: Optional[str] = None
    #: "8086:0166".
    pci_id: Optional[str] = None
    generation: Optional[str] = None
    integrated: bool = False


@dataclass(frozen=True)
class Platform:
    hostname: str
    #: "Linux 6.12.0 x86_64".
    system: str = ""
    cpu: str = "unknown CPU"
    cpu_count: Optional[int] = None
    generation: Optional[str] = None
    #: Names the hypervisor, or is "unknown" in a guest that does not.
    hypervisor: Optional[str] = None
    container: Optional[str] = None
    gpus: tuple[Gpu, ...] = ()

    @property
    def virtual(self) -> bool:
        return self.hypervisor is not None
