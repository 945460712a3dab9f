"""A device with the probe's kernels built for it. For subprocesses only."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from glmon.model.frozen import frozen
from glmon.probe.api import kind_of

MEBIBYTE = 1 << 20
WORD = 4
#: An odd multiplier, so that `memory_write` gives each word a different value.
PATTERN_STEP = 2654435761
_LARGEST_GROUP = 256
#: More would take `compute_fma`'s sums past what a float holds exactly.
_MOST_ROUNDS = 1 << 16
_TYPE_NAMES = {np.float32: "float", np.float64: "double"}

#: Enqueues one command.
Command = Callable[[], object]
Real = type[np.float32] | type[np.float64]


@frozen
class ReadyKernel:
    """A kernel with its arguments set. Calling it enqueues it."""

    queue: cl.CommandQueue
    kernel: cl.Kernel
    items: int
    group: int
    #: Held because a kernel does not keep its buffers alive.
    arguments: tuple[Any, ...]

    def __call__(self) -> cl.Event:
        return cl.enqueue_nd_range_kernel(self.queue, self.kernel, (self.items,), (self.group,))


class Arithmetic(NamedTuple):
    launch: ReadyKernel
    operations: int
    #: What each work-group must leave in `Bench.target`.
    expected: NDArray[Any]


class Bench:
    """A context, a queue and two buffers of `size` bytes, too large for the device's caches."""

    def __init__(self, device: cl.Device, largest_bytes: int) -> None:
        self.device = device
        self.is_cpu = kind_of(device.type) == "cpu"
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device)
        self.size = _buffer_size(device, self.is_cpu, largest_bytes)
        self.words = self.size // WORD
        self.source = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.size)
        self.target = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.size)
        #: Words that a memory kernel moves at once: a CPU's cache line, a GPU's widest read.
        self.width = 16 if self.is_cpu else 4
        self._programs: dict[Real, cl.Program] = {np.float32: self._build(np.float32)}

    def launch(
        self, name: str, items: int, *arguments: Any, real: Real = np.float32
    ) -> ReadyKernel:
        """Plain integers among the arguments are passed as `uint`."""
        if real not in self._programs:
            self._programs[real] = self._build(real)
        kernel = cl.Kernel(self._programs[real], name)
        kernel.set_args(*(np.uint32(a) if isinstance(a, int) else a for a in arguments))
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        # Always the same size, since PoCL compiles a kernel again for each new one.
        group = 1 if items == 1 else power_of_two_below(min(limit, _LARGEST_GROUP))
        return ReadyKernel(self.queue, kernel, -(-items // group) * group, group, arguments)

    def time(self, command: Command, count: int = 1) -> float:
        """Seconds for each of `count` commands, by the host's clock: a device's may be wrong."""
        start = time.perf_counter()
        for _ in range(count):
            command()
        self.queue.finish()
        return (time.perf_counter() - start) / count

    def upload(self, values: NDArray[Any]) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=values)

    def download(self, buffer: cl.Buffer, words: int, first: int = 0) -> NDArray[np.uint32]:
        values = np.empty(words, np.uint32)
        cl.enqueue_copy(self.queue, values, buffer, src_offset=first * WORD)
        return values

    def filling(self, buffer: cl.Buffer, first: int) -> ReadyKernel:
        return self.launch("memory_write", self.words // self.width, buffer, first, PATTERN_STEP)

    def copying(self) -> ReadyKernel:
        return self.launch("memory_copy", self.words // self.width, self.target, self.source)

    def arithmetic(self, real: Real, seconds: float) -> Arithmetic:
        """A launch of `compute_fma` that fills the device and takes about so long."""
        width = self._real_width(real)
        seeds: NDArray[Any] = np.arange(_LARGEST_GROUP * width, dtype=real)
        arguments = (self.target, self.upload(seeds), real(1))
        # Many groups for each unit, so that little is lost while the last of them finish.
        wanted = self.device.max_compute_units * _LARGEST_GROUP * (16 if self.is_cpu else 128)
        items = min(wanted, self.size // (seeds.itemsize * width))
        rounds = 1
        while True:
            launch = self.launch("compute_fma", items, *arguments, rounds, real=real)
            # The better of two, since a first launch may include the compiler.
            short_by = seconds / min(self.time(launch), self.time(launch))
            if short_by < 1.5 or rounds == _MOST_ROUNDS:
                break
            rounds = min(_MOST_ROUNDS, round(rounds * min(short_by, 32)))
        expected = 8 * seeds[: launch.group * width] + sum(range(8)) + 128 * rounds
        return Arithmetic(launch, 2 * 128 * rounds * width * launch.items, expected)

    def _real_width(self, real: Real) -> int:
        device = self.device
        single = real is np.float32
        native = device.native_vector_width_float if single else device.native_vector_width_double
        return power_of_two_below(min(16, max(4, native))) if self.is_cpu else 4

    def _build(self, real: Real) -> cl.Program:
        source = resources.files(__package__).joinpath("kernels.cl").read_text()
        options = [
            f"-DREAL={_TYPE_NAMES[real]}",
            f"-DREAL_WIDTH={self._real_width(real)}",
            f"-DWIDTH={self.width}",
            "-cl-mad-enable",
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(self.context, source)
            program.build(options)
        return program


def power_of_two_below(number: float) -> int:
    """The largest that is at most `number`, and at least 1."""
    return 1 << (max(1, int(number)).bit_length() - 1)


def _buffer_size(device: cl.Device, is_cpu: bool, largest_bytes: int) -> int:
    # GPUs misreport their caches: NVIDIA's driver gives the sum of the first level.
    enough = max(128 * MEBIBYTE, 8 * device.global_mem_cache_size) if is_cpu else largest_bytes
    affordable = min(device.max_mem_alloc_size, device.global_mem_size // 16)
    return power_of_two_below(min(enough, affordable, largest_bytes))
