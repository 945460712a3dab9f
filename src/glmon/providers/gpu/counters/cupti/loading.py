"""Choosing the copy of CUPTI that works with this driver and these GPUs, and starting it."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from glmon.providers.gpu.counters.cupti import obstacles
from glmon.providers.gpu.counters.cupti.api import CuptiApi, CuptiError
from glmon.providers.gpu.counters.cupti.cuda import CudaDriver, CudaError
from glmon.providers.gpu.counters.cupti.installations import CuptiCopy, suited_to
from glmon.providers.gpu.counters.cupti.readings import wall_offset_ns
from glmon.providers.gpu.counters.cupti.selection import known_chips
from glmon.providers.gpu.counters.cupti.session import SamplingError
from glmon.providers.gpu.counters.stream import ObstacleError

TURING = (7, 5)

_TRIAL_LIMIT_S = 10


class ChosenCupti:
    """Raises `ObstacleError` if there is none to choose."""

    def __init__(self, copies: Sequence[CuptiCopy], load_errors: Sequence[str]) -> None:
        try:
            self.cuda = CudaDriver()
            self._driver = self.cuda.version
        except OSError as error:
            raise ObstacleError(obstacles.no_libcuda(error)) from error
        except CudaError as error:
            raise ObstacleError(obstacles.of_cuda(error)) from error
        suited = suited_to(self._driver, copies)
        if not suited:
            raise ObstacleError(obstacles.no_suitable_cupti(self._driver, copies, load_errors))
        self.copy = suited[0]
        # A trial takes a third of a second, which the driver's own version is spared.
        if len(suited) > 1 and self.copy.version != self._driver:
            # If none works, the best gives the reason.
            self.copy = next(filter(self._works_in_child, suited), self.copy)
        self.first_offset_ns = wall_offset_ns()
        self._api: CuptiApi | None = None

    @contextmanager
    def started(self) -> Iterator[CuptiApi]:
        """Turns whatever goes wrong within into an `ObstacleError`."""
        try:
            self._api = self._api or self._start(self.copy)
            yield self._api
        except CudaError as error:
            raise ObstacleError(obstacles.of_cuda(error)) from error
        except OSError as error:
            reason = obstacles.no_suitable_cupti(self._driver, [], [str(error)])
            raise ObstacleError(reason) from error
        except (CuptiError, SamplingError) as error:
            raise ObstacleError(obstacles.of_setup(error, self.copy, self._driver)) from error

    def _start(self, copy: CuptiCopy) -> CuptiApi:
        self.cuda.start()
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
            cupti, cuda = self._start(copy), self.cuda
            devices = [d for d in range(cuda.count()) if cuda.capability(d) >= TURING]
            works = {chip_of(cupti, device) for device in devices} <= set(known_chips(cupti))
        finally:
            os._exit(0 if works else 1)


def chip_of(cupti: CuptiApi, device: int) -> str:
    name: bytes = cupti.call("DeviceGetChipName", deviceIndex=device).pChipName
    return name.decode()
