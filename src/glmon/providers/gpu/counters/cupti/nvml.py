"""The few cheap questions that the counters put to NVML. It has no answers where it is missing."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from typing import Any

_INSUFFICIENT_SIZE = 7


class NvmlGlance:
    """Through ctypes, since root's Python need not have `pynvml`."""

    def __init__(self, bus_address: str) -> None:
        self._handle = ctypes.c_void_p()
        self._library: ctypes.CDLL | None = None
        with suppress(OSError, AttributeError):
            library = ctypes.CDLL("libnvidia-ml.so.1")
            find = library.nvmlDeviceGetHandleByPciBusId_v2
            if not (
                library.nvmlInit_v2() or find(bus_address.encode(), ctypes.byref(self._handle))
            ):
                self._library = library

    def capability(self) -> tuple[int, int] | None:
        major, minor = (ctypes.c_int * 1)(), (ctypes.c_int * 1)()
        is_known = self._ask("CudaComputeCapability", major, minor) == 0
        return (major[0], minor[0]) if is_known else None

    def is_split_by_mig(self) -> bool:
        current, pending = (ctypes.c_uint * 1)(), (ctypes.c_uint * 1)()
        return self._ask("MigMode", current, pending) == 0 and current[0] == 1

    def drives_display(self) -> bool:
        active = (ctypes.c_uint * 1)()
        return self._ask("DisplayActive", active) == 0 and active[0] == 1

    def has_compute_process(self) -> bool:
        count = (ctypes.c_uint * 1)()
        return self._ask("ComputeRunningProcesses_v3", count, None) == _INSUFFICIENT_SIZE

    def busy_percent(self) -> int | None:
        gpu_and_memory = (ctypes.c_uint * 2)()
        return gpu_and_memory[0] if self._ask("UtilizationRates", gpu_and_memory) == 0 else None

    def used_bytes(self) -> int | None:
        total_free_used = (ctypes.c_ulonglong * 3)()
        return total_free_used[2] if self._ask("MemoryInfo", total_free_used) == 0 else None

    def _ask(self, what: str, *answers: Any) -> int | None:
        """Returns an nvmlReturn_t."""
        function = getattr(self._library, f"nvmlDeviceGet{what}", None)
        return function(self._handle, *answers) if function else None
