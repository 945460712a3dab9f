"""The part of Level Zero's C interface that is used, under the names of its headers."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import (
    Structure,
    byref,
    c_char,
    c_int32,
    c_int64,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar, TypeVar

LOADER = "libze_loader.so.1"

ZE_RESULT_SUCCESS = 0
ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001
ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000
ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000
ZE_RESULT_WARNING_DROPPED_DATA = 0x70020001
ZE_RESULT_ERROR_UNKNOWN = 0x7FFFFFFE
ZE_INIT_FLAG_GPU_ONLY = 1
ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED = 2
ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES = 0
ZET_VALUE_TYPE_UINT32 = 0
ZET_VALUE_TYPE_UINT64 = 1
ZET_VALUE_TYPE_FLOAT32 = 2
ZET_VALUE_TYPE_FLOAT64 = 3

_Text = c_char * 256
_Fields = Sequence[tuple[str, Any]]


class Tagged(Structure):
    """A structure that starts by saying which it is."""

    STYPE: ClassVar[int]
    _fields_: ClassVar[_Fields] = (("stype", c_uint32), ("pNext", c_void_p))

    def __init__(self, **fields: int) -> None:
        super().__init__(stype=self.STYPE, **fields)


class ZeContextDesc(Tagged):
    STYPE = 0xD
    _fields_ = (("flags", c_uint32),)


class ZeDeviceProperties(Tagged):
    STYPE = 0x20006  # That of version 1.2, under which `timerResolution` is in hertz.
    _fields_ = (
        ("type", c_uint32),
        ("vendorId", c_uint32),
        ("deviceId", c_uint32),
        ("flags", c_uint32),
        ("subdeviceId", c_uint32),
        ("coreClockRate", c_uint32),
        ("maxMemAllocSize", c_uint64),
        ("maxHardwareContexts", c_uint32),
        ("maxCommandQueuePriority", c_uint32),
        ("numThreadsPerEU", c_uint32),
        ("physicalEUSimdWidth", c_uint32),
        ("numEUsPerSubslice", c_uint32),
        ("numSubslicesPerSlice", c_uint32),
        ("numSlices", c_uint32),
        ("timerResolution", c_uint64),
        ("timestampValidBits", c_uint32),
        ("kernelTimestampValidBits", c_uint32),
        ("uuid", c_uint8 * 16),
        ("name", _Text),
    )


class ZePciSpeedExt(Structure):
    _fields_ = (("genVersion", c_int32), ("width", c_int32), ("maxBandwidth", c_int64))


class ZePciExtProperties(Tagged):
    STYPE = 0x10008
    #: The address is a domain, a bus, a device and a function.
    _fields_: ClassVar[_Fields] = (("address", c_uint32 * 4), ("maxSpeed", ZePciSpeedExt))


class ZesPciProperties(ZePciExtProperties):
    STYPE = 0x2
    _fields_ = (
        ("haveBandwidthCounters", c_uint8),
        ("havePacketCounters", c_uint8),
        ("haveReplayCounters", c_uint8),
    )


class ZesMemBandwidth(Structure):
    _fields_ = (
        ("readCounter", c_uint64),
        ("writeCounter", c_uint64),
        ("maxBandwidth", c_uint64),
        ("timestamp", c_uint64),
    )


class ZetMetricGroupProperties(Tagged):
    STYPE = 0x1
    _fields_ = (
        ("name", _Text),
        ("description", _Text),
        ("samplingType", c_uint32),
        ("domain", c_uint32),
        ("metricCount", c_uint32),
    )


class ZetMetricProperties(Tagged):
    STYPE = 0x2
    _fields_ = (
        ("name", _Text),
        ("description", _Text),
        ("component", _Text),
        ("tierNumber", c_uint32),
        ("metricType", c_uint32),
        ("resultType", c_uint32),
        ("resultUnits", _Text),
    )


class ZetMetricStreamerDesc(Tagged):
    STYPE = 0x3
    _fields_ = (("notifyEveryNReports", c_uint32), ("samplingPeriod", c_uint32))


class ZetTypedValue(Structure):
    #: The value is a union, whose members all start at its first byte.
    _fields_ = (("type", c_uint32), ("value", c_uint64))


_Properties = TypeVar("_Properties", bound=Tagged)


class LevelZeroError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} gave 0x{code:08x}")
        self.function, self.code = function, code


class ZeLoader:
    """Raises OSError where it is not installed. Its calls raise `LevelZeroError`."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(LOADER)

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def call(self, function: str, *arguments: object) -> None:
        """A plain number is passed as 32 bits."""
        if (code := getattr(self._library, function)(*arguments)) != ZE_RESULT_SUCCESS:
            raise LevelZeroError(function, code)

    def create(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, *arguments, byref(handle))
        return handle

    def handles(self, function: str, *owner: c_void_p) -> list[c_void_p]:
        count = c_uint32()
        self.call(function, *owner, byref(count), None)
        found = (c_void_p * count.value)()
        if count.value:
            self.call(function, *owner, byref(count), found)
        return [c_void_p(address) for address in found[: count.value]]

    def properties(self, function: str, handle: c_void_p, kind: type[_Properties]) -> _Properties:
        properties = kind()
        self.call(function, handle, byref(properties))
        return properties

    def devices_at(
        self, bus_address: str | None, *, sysman: bool = False
    ) -> Iterator[tuple[c_void_p, c_void_p]]:
        """Each with its driver. Sysman, once started on its own, has handles of its own."""
        prefix, locate, kind = (
            ("zes", "zesDevicePciGetProperties", ZesPciProperties)
            if sysman
            else ("ze", "zeDevicePciGetPropertiesExt", ZePciExtProperties)
        )
        for driver in self.handles(f"{prefix}DriverGet"):
            for device in self.handles(f"{prefix}DeviceGet", driver):
                try:
                    address = self.properties(locate, device, kind).address
                except LevelZeroError:  # It is on no bus, so it is not the one.
                    continue
                if "{:04x}:{:02x}:{:02x}.{:x}".format(*address) == bus_address:
                    yield driver, device
