"""Starts Level Zero, and opens a GPU by the metric streamer or, failing that, by Sysman."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_void_p

from glmon.model.metrics import Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters.level_zero import api, obstacles
from glmon.providers.gpu.counters.level_zero.api import LevelZeroError, ZeLoader
from glmon.providers.gpu.counters.level_zero.streamer import MetricStreamer
from glmon.providers.gpu.counters.level_zero.sysman import SysmanTraffic
from glmon.providers.gpu.counters.stream import CounterStream, ObstacleError
from glmon.providers.sysroot import Sysroot

#: What Intel's driver loads for its metrics, each by any of its names.
_METRICS_LIBRARIES = {
    "Metrics Discovery": ("libigdmd.so.1", "libmd.so.1"),
    "Metrics Library": ("libigdml.so.1",),
}


class LevelZeroLibrary:
    """It sets variables of the environment, so it needs a process of its own."""

    def __init__(self, root: Sysroot | None = None) -> None:
        self._root = root or Sysroot()
        try:
            self._loader = ZeLoader()
        except OSError as error:
            raise ObstacleError(obstacles.no_loader(error)) from None
        self._lacking = {
            title: errors for title, names in _METRICS_LIBRARIES.items() if (errors := _load(names))
        }
        # Asked for metrics without those libraries, the driver does not start even for Sysman.
        os.environ["ZET_ENABLE_METRICS"] = "0" if self._lacking else "1"
        # Sysman's two ways of starting exclude each other. Battlemage has only the newer.
        self._sysman_apart = self._loader.has("zesInit")
        os.environ["ZES_ENABLE_SYSMAN"] = "0" if self._sysman_apart else "1"
        # Every card, and each as one device.
        os.environ["ZE_FLAT_DEVICE_HIERARCHY"] = "COMPOSITE"
        os.environ.pop("ZE_AFFINITY_MASK", None)
        self._start_error: LevelZeroError | None = None
        try:
            self._loader.call("zeInit", api.ZE_INIT_FLAG_GPU_ONLY)
        except LevelZeroError as error:
            self._start_error = error  # Its cause can differ from one GPU to the next.

    def open(self, gpu: Gpu) -> CounterStream:
        driver, device = self._find(gpu)
        try:
            return self._open_streamer(gpu, driver, device)
        except ObstacleError as obstacle:
            if gpu.integrated:
                raise
            return self._open_sysman(gpu, device, obstacle.reason)

    def _find(self, gpu: Gpu) -> tuple[c_void_p, c_void_p]:
        error = self._start_error
        try:
            if not error and (found := next(self._loader.devices_at(gpu.bus_address), None)):
                return found
        except LevelZeroError as listing_error:
            error = listing_error
        raise ObstacleError(obstacles.not_listed(self._root, gpu, error))

    def _open_streamer(self, gpu: Gpu, driver: c_void_p, device: c_void_p) -> CounterStream:
        try:
            if (tiles := len(self._loader.handles("zeDeviceGetSubDevices", device))) > 1:
                raise ObstacleError(obstacles.several_tiles(tiles))
            if self._lacking:
                raise ObstacleError(obstacles.no_metrics_libraries(self._lacking))
            return MetricStreamer(self._loader, gpu, driver, device)
        except LevelZeroError as error:
            raise ObstacleError(obstacles.refused(self._root, gpu, error)) from None

    def _open_sysman(self, gpu: Gpu, device: c_void_p, no_streamer: Unavailable) -> CounterStream:
        try:
            devices = [device]
            if self._sysman_apart:
                self._loader.call("zesInit", 0)
                devices = [own for _, own in self._loader.devices_at(gpu.bus_address, sysman=True)]
            modules = [
                module
                for each in devices
                for module in self._loader.handles("zesDeviceEnumMemoryModules", each)
            ]
            if modules:
                return SysmanTraffic(self._loader, gpu, modules, no_streamer)
        except LevelZeroError as error:
            raise ObstacleError(obstacles.nor_by_sysman(self._root, no_streamer, error)) from None
        raise ObstacleError(no_streamer)


def _load(names: tuple[str, ...]) -> list[str]:
    """Loads the first that will load. Gives why each failed, if all did."""
    errors = []
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            errors.append(str(error))
        else:
            return []
    return errors
