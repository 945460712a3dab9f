"""The metric group that is streamed: which of its counters are wanted, and their values."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint32, c_void_p
from typing import Literal, NamedTuple

from glmon.model.platform import Gpu
from glmon.providers.gpu.counters.level_zero import api, obstacles
from glmon.providers.gpu.counters.level_zero.api import LevelZeroError, ZeLoader, ZetTypedValue
from glmon.providers.gpu.counters.stream import ObstacleError

# Every generation from Skylake to Xe3 has a group of this name, with all that is needed.
_GROUP = "ComputeBasic"


class _Wanted(NamedTuple):
    unit: str
    #: As the generations have called it. The first that is offered counts.
    names: tuple[str, ...]


#: In the order of a report's values. A "throughput" is the bytes of one report, and no rate.
_NEEDED = (
    _Wanted("ns", ("QueryBeginTime",)),  # In a stream it is the report's end.
    _Wanted("ns", ("GpuTime",)),
    _Wanted("bytes", ("GPU_MEMORY_BYTE_READ", "L3_GPU_MEMORY_BYTE_READ", "GtiReadThroughput")),
    _Wanted("bytes", ("GPU_MEMORY_BYTE_WRITE", "L3_GPU_MEMORY_BYTE_WRITE", "GtiWriteThroughput")),
    _Wanted("percent", ("XVE_ACTIVE", "XveActive", "EuActive")),
)
# Ponte Vecchio's group lacks it.
_BUSY = _Wanted("percent", ("GPU_BUSY", "GpuBusy"))

_FORMATS: dict[int, Literal["I", "Q", "f", "d"]] = {
    api.ZET_VALUE_TYPE_UINT32: "I",
    api.ZET_VALUE_TYPE_UINT64: "Q",
    api.ZET_VALUE_TYPE_FLOAT32: "f",
    api.ZET_VALUE_TYPE_FLOAT64: "d",
}


class MetricGroup:
    """Making one raises `LevelZeroError` or `ObstacleError`."""

    def __init__(self, loader: ZeLoader, gpu: Gpu, device: c_void_p) -> None:
        self._loader = loader
        self.handle = _find_group(loader, gpu, device)
        offered = [
            loader.properties("zetMetricGetProperties", metric, api.ZetMetricProperties)
            for metric in loader.handles("zetMetricGet", self.handle)
        ]
        self._width = len(offered)
        places = {
            (metric.name.decode(), metric.resultUnits.decode()): place
            for place, metric in enumerate(offered)
            if metric.resultType in _FORMATS
        }
        self._places: list[int] = []
        for wanted in (*_NEEDED, _BUSY):
            keys = [key for name in wanted.names if (key := (name, wanted.unit)) in places]
            if keys:
                self._places.append(places[keys[0]])
            elif wanted is not _BUSY:
                lack = f"{_GROUP} has no {' or '.join(wanted.names)} in {wanted.unit}"
                raise ObstacleError(obstacles.no_known_counters(gpu, lack))
        self.has_busy = len(self._places) > len(_NEEDED)

    def calculate(self, raw: bytes) -> Iterator[tuple[float, ...]]:
        """For each report: its end, its length, bytes read and written, then the percentages.

        A report's values are its growth since the one before, which the driver keeps between calls.
        """
        count = c_uint32()
        kind = api.ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES
        arguments = (self.handle, kind, c_size_t(len(raw)), raw, byref(count))
        self._loader.call("zetMetricGroupCalculateMetricValues", *arguments, None)
        values = (ZetTypedValue * count.value)()
        self._loader.call("zetMetricGroupCalculateMetricValues", *arguments, values)
        if not count.value:
            return iter(())
        size = ctypes.sizeof(ZetTypedValue)
        memory = memoryview(values).cast("B")[: count.value * size]
        columns = []
        for place in self._places:
            numbers = memory.cast(_FORMATS[values[place].type])
            first, step = place * size + ZetTypedValue.value.offset, self._width * size
            columns.append(numbers[first // numbers.itemsize :: step // numbers.itemsize])
        return zip(*columns)


def _find_group(loader: ZeLoader, gpu: Gpu, device: c_void_p) -> c_void_p:
    groups = loader.handles("zetMetricGroupGet", device)
    if not groups:  # Newer drivers give this code themselves.
        raise LevelZeroError("zetMetricGroupGet", api.ZE_RESULT_ERROR_UNKNOWN)
    for group in groups:
        found = loader.properties(
            "zetMetricGroupGetProperties", group, api.ZetMetricGroupProperties
        )
        # It is listed twice: for streams, and for queries.
        streams = found.samplingType & api.ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED
        if streams and found.name.decode() == _GROUP:
            return group
    raise ObstacleError(obstacles.no_known_counters(gpu, f"no group {_GROUP} can be streamed"))
