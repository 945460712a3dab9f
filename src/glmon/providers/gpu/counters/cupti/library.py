"""Choosing a copy of CUPTI, starting it, and opening each GPU's counters."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from glmon.model.metrics import Metric, Quality, Reason, Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.cupti import api, obstacles
from glmon.providers.gpu.counters.cupti.activity import WorkDetector
from glmon.providers.gpu.counters.cupti.api import CuptiApi, CuptiError
from glmon.providers.gpu.counters.cupti.cuda import CudaDriver, CudaError
from glmon.providers.gpu.counters.cupti.installations import CuptiCopy, find_copies, suited_to
from glmon.providers.gpu.counters.cupti.nvml import NvmlGlance
from glmon.providers.gpu.counters.cupti.readings import ClockJumpError, wall_offset_ns
from glmon.providers.gpu.counters.cupti.sampling import CuptiStream, NoSamplesError
from glmon.providers.gpu.counters.cupti.selection import (
    SET_SIZES,
    CounterSet,
    choose_counters,
    known_chips,
)
from glmon.providers.gpu.counters.cupti.session import HardwareOverflowError, SamplingSession
from glmon.providers.gpu.counters.stream import CounterStream, ObstacleError

SOURCE = "CUPTI"

_TURING = (7, 5)
_TRIAL_LIMIT_S = 10


class CuptiLibrary:
    """`search_path` holds the folders of the user's Python packages."""

    def __init__(self, search_path: Sequence[str]) -> None:
        copies, errors = find_copies(search_path)
        try:
            self._cuda = CudaDriver()
            self._driver = self._cuda.version
        except OSError as error:
            raise ObstacleError(obstacles.no_libcuda(error)) from error
        except CudaError as error:
            raise ObstacleError(obstacles.of_cuda(error)) from error
        suited = suited_to(self._driver, copies)
        if not suited:
            raise ObstacleError(obstacles.no_suitable_cupti(self._driver, copies, errors))
        self._copy = suited[0]
        if len(suited) > 1 and self._copy.version != self._driver:
            # If none works, the best gives the reason.
            self._copy = next(filter(self._works_in_child, suited), self._copy)
        self._first_offset_ns = wall_offset_ns()
        #: For each device, how many of `SET_SIZES` have overflowed.
        self._overflowed: dict[int, int] = {}
        with self._explaining():
            self._cupti = self._start(self._copy)

    def open(self, gpu: Gpu) -> CounterStream:
        """After a stream has ended by overflowing, the next has fewer metrics."""
        nvml = NvmlGlance(gpu.bus_address or "")
        if nvml.is_split_by_mig():
            raise ObstacleError(obstacles.with_evidence(obstacles.MIG, "NVML says that MIG is on"))
        with self._explaining():
            device = self._cuda.device_at(gpu.bus_address or "")
            chip = self._supported_chip(device)
            while True:
                try:
                    return self._open_stream(gpu, device, chip, nvml)
                except HardwareOverflowError:
                    if not self._ask_for_fewer(device):
                        raise

    def _start(self, copy: CuptiCopy) -> CuptiApi:
        self._cuda.start()
        cupti = CuptiApi(copy.path)
        cupti.call("ProfilerInitialize")
        return cupti

    def _works_in_child(self, copy: CuptiCopy) -> bool:
        """A copy that has been started cannot be unloaded, to make way for the next."""
        child = os.fork()
        if child:
            return os.waitpid(child, 0)[1] == 0
        works = False
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TRIAL_LIMIT_S)
            cupti, cuda = self._start(copy), self._cuda
            devices = [d for d in range(cuda.count()) if cuda.capability(d) >= _TURING]
            works = {_chip_of(cupti, device) for device in devices} <= set(known_chips(cupti))
        finally:
            os._exit(0 if works else 1)

    def _supported_chip(self, device: int) -> str:
        if (capability := self._cuda.capability(device)) < _TURING:
            raise ObstacleError(obstacles.before_turing(capability))
        support = self._cupti.call(
            "ProfilerDeviceSupported", cuDevice=device, api=api.PROFILER_PM_SAMPLING
        )
        if reason := obstacles.of_support(support, self._copy):
            raise ObstacleError(reason)
        chip = _chip_of(self._cupti, device)
        if chip not in known_chips(self._cupti):
            raise ObstacleError(obstacles.unknown_chip(self._copy, f"it does not list {chip}"))
        return chip

    def _open_stream(self, gpu: Gpu, device: int, chip: str, nvml: NvmlGlance) -> CuptiStream:
        counters = choose_counters(self._cupti, chip, SET_SIZES[self._overflowed.get(device, 0)])
        if not counters.counters:
            summary = "none of this GPU's counters can be sampled"
            evidence = tuple(fact for why in counters.lacking.values() for fact in why.evidence)
            raise ObstacleError(Unavailable(Reason.HARDWARE, summary, evidence[:1]))
        return CuptiStream(
            list(self._metrics(gpu, device, counters)),
            counters,
            self._cuda.memory_bytes_a_cycle(device),
            partial(SamplingSession, self._cupti, device, counters),
            WorkDetector(nvml, [counter.wanted.spec for counter in counters.counters]),
            self._first_offset_ns,
            partial(self._ask_for_fewer, device),
        )

    def _metrics(self, gpu: Gpu, device: int, counters: CounterSet) -> Iterator[Metric]:
        for counter in counters.counters:
            spec = counter.wanted.spec
            metric = spec.metric(gpu.number, source=SOURCE)
            if spec in (families.MEMORY_READ, families.MEMORY_WRITE):
                metric = replace(metric, maximum=self._cuda.peak_bandwidth(device))
            if counter.is_of_memory_peak:
                note = "from its share of the peak; CUPTI 12.9 and later count the bytes"
                metric = replace(metric, quality=Quality.ESTIMATED, note=note)
            yield metric
        for spec, reason in counters.lacking.items():
            why = obstacles.fuller_in_newer_cupti(reason, self._copy)
            yield spec.metric(gpu.number, source=SOURCE, unavailable=why)

    def _ask_for_fewer(self, device: int) -> bool:
        """Returns whether there is a smaller set."""
        overflowed = self._overflowed.get(device, 0) + 1
        self._overflowed[device] = min(overflowed, len(SET_SIZES) - 1)
        return overflowed < len(SET_SIZES)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except CudaError as error:
            raise ObstacleError(obstacles.of_cuda(error)) from error
        except OSError as error:
            raise ObstacleError(
                obstacles.no_suitable_cupti(self._driver, [], [str(error)])
            ) from error
        except (CuptiError, HardwareOverflowError, NoSamplesError, ClockJumpError) as error:
            raise ObstacleError(obstacles.of_setup(error, self._copy, self._driver)) from error


def _chip_of(cupti: CuptiApi, device: int) -> str:
    name: bytes = cupti.call("DeviceGetChipName", deviceIndex=device).pChipName
    return name.decode()
