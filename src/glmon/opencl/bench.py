"""A device with the probe's kernels built for it. For subprocesses only."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from importlib import resources

import numpy as np
import pyopencl as cl

from glmon.opencl.api import kind_of

MEBIBYTE = 1 << 20
WORD = 4

#: Enqueues one command.
Command = Callable[[], object]


class Bench:
    """A context, a queue and two buffers of `size` bytes, too large for the device's caches."""

    def __init__(self, device: cl.Device, largest_bytes: int) -> None:
        self.device = device
        self.is_cpu = kind_of(device.type) == "cpu"
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device)
        self.size = _buffer_size(device, self.is_cpu, largest_bytes)
        self.source = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.size)
        self.target = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.size)
        self._programs: dict[int, cl.Program] = {}

    def launcher(self, name: str, width: int, items: int, *scalars: np.generic) -> Command:
        """A launch of a kernel that reads `source` and writes `target`."""
        kernel = cl.Kernel(self._program(width), name)
        kernel.set_args(self.target, self.source, *scalars)
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        # Always the same size, since PoCL compiles a kernel again for each new one.
        group = min(items, power_of_two_below(min(limit, 256)))
        return lambda: cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,))

    def time(self, command: Command, count: int = 1) -> float:
        """Seconds for each of `count` commands, by the host's clock: a device's may be wrong."""
        start = time.perf_counter()
        for _ in range(count):
            command()
        self.queue.finish()
        return (time.perf_counter() - start) / count

    def _program(self, width: int) -> cl.Program:
        if width not in self._programs:
            source = resources.files(__package__).joinpath("kernels.cl").read_text()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                self._programs[width] = cl.Program(self.context, source).build(
                    [f"-DWIDTH={width}", "-cl-mad-enable"], cache_dir=False
                )
        return self._programs[width]


def power_of_two_below(number: float) -> int:
    """The largest that is at most `number`, and at least 1."""
    return 1 << (max(1, int(number)).bit_length() - 1)


def _buffer_size(device: cl.Device, is_cpu: bool, largest_bytes: int) -> int:
    # GPUs misreport their caches: NVIDIA's driver gives the sum of the first level.
    enough = max(64 * MEBIBYTE, 8 * device.global_mem_cache_size) if is_cpu else largest_bytes
    affordable = min(device.max_mem_alloc_size, device.global_mem_size // 16)
    return power_of_two_below(min(enough, affordable, largest_bytes))
