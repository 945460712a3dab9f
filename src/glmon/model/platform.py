"""What kind of machine a host is."""

from __future__ import annotations

from typing import Optional

from glmon.model.frozen import frozen
from glmon.model.metrics import Unit
from glmon.model.quantities import format_cpu_list, format_cpus, format_value


@frozen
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
    #: Its last level of cache. Looked up only once a traced program has used the GPU.
    cache_bytes: Optional[int] = None


@frozen
class Limits:
    """What glmon's control group may use, where that is less than the machine has."""

    #: The kernel's numbers of the CPUs that it may run on; none where that is all of them.
    cpuset: tuple[int, ...] = ()
    #: The CPU time that it may take, in CPUs.
    cpu_quota: Optional[float] = None
    memory_bytes: Optional[int] = None

    def describe(self) -> str:
        """As in "cpuset 3-5, quota 1.5 CPUs, 2.00 GiB"."""
        parts = []
        if self.cpuset:
            parts.append(f"cpuset {format_cpu_list(self.cpuset)}")
        if self.cpu_quota:
            parts.append(f"quota {format_cpus(self.cpu_quota)}")
        if self.memory_bytes:
            parts.append(format_value(self.memory_bytes, Unit.BYTES))
        return ", ".join(parts)


@frozen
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
    limits: Optional[Limits] = None

    @property
    def virtual(self) -> bool:
        return self.hypervisor is not None
