"""Every provider. Where several offer one metric, the first that has a value gives it."""

from __future__ import annotations

from glmon.providers.base import Provider
from glmon.providers.cpu.frequency import Cpufreq, CpuinfoFrequency
from glmon.providers.cpu.load import CpuLoad
from glmon.providers.gpu import gpu_providers
from glmon.providers.memory.usage import MemoryUsage


def built_in_providers(linux: bool) -> list[type[Provider]]:
    if not linux:
        return []
    return [
        CpuLoad,
        Cpufreq,
        CpuinfoFrequency,
        MemoryUsage,
        *gpu_providers(),
    ]
