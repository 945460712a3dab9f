"""The part of CUPTI's C interface that PM sampling takes, with the names of its headers."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

PROFILER_TYPE_PM_SAMPLING = 1
PROFILER_PM_SAMPLING = 3
METRIC_TYPE_COUNTER = 0
METRIC_TYPE_THROUGHPUT = 2
PROFILER_CONFIGURATION_UNSUPPORTED = 1
PROFILER_CONFIGURATION_DISABLED = 2
PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL = 0
PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL = 1


class CuptiResult(IntEnum):
    INVALID_DEVICE = 2
    OUT_OF_MEMORY = 8
    NOT_COMPATIBLE = 14
    NOT_INITIALIZED = 15
    HARDWARE_BUSY = 26
    NOT_SUPPORTED = 27
    VIRTUALIZED_DEVICE_NOT_SUPPORTED = 33
    INSUFFICIENT_PRIVILEGES = 35
    VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES = 40
    CONFIDENTIAL_COMPUTING_NOT_SUPPORTED = 41
    CMP_DEVICE_NOT_SUPPORTED = 42
    MIG_DEVICE_NOT_SUPPORTED = 43
    SLI_DEVICE_NOT_SUPPORTED = 44
    WSL_DEVICE_NOT_SUPPORTED = 45
    UNKNOWN = 999


def _parameters(c_name: str, **fields: Any) -> Any:
    members = [("structSize", c_size_t), ("pPriv", c_void_p), *fields.items()]
    return type(f"CUpti_{c_name}_Params", (ctypes.Structure,), {"_fields_": members})


_NAMES = {"ppMetricNames": POINTER(c_char_p), "numMetrics": c_size_t}
_IMAGE = {"pCounterDataImage": c_void_p, "counterDataImageSize": c_size_t}
_CONFIG = {"configImageSize": c_size_t, "pConfigImage": c_void_p}
_HOST = {"pHostObject": c_void_p}
_SAMPLER = {"pPmSamplingObject": c_void_p}

#: Each function, less its "cupti", takes a pointer to one structure.
PARAMETERS = {
    "ProfilerInitialize": _parameters("Profiler_Initialize"),
    "ProfilerDeviceSupported": _parameters(
        "Profiler_DeviceSupported",
        cuDevice=c_int,
        isSupported=c_int,
        architecture=c_int,
        sli=c_int,
        vGpu=c_int,
        confidentialCompute=c_int,
        cmp=c_int,
        wsl=c_int,
        api=c_int,
    ),
    "DeviceGetChipName": _parameters(
        "Device_GetChipName", deviceIndex=c_size_t, pChipName=c_char_p
    ),
    "ProfilerHostInitialize": _parameters(
        "Profiler_Host_Initialize",
        profilerType=c_int,
        pChipName=c_char_p,
        pCounterAvailabilityImage=c_void_p,
        **_HOST,
    ),
    "ProfilerHostDeinitialize": _parameters("Profiler_Host_Deinitialize", **_HOST),
    "ProfilerHostGetSupportedChips": _parameters(
        "Profiler_Host_GetSupportedChips", numChips=c_size_t, ppChipNames=POINTER(c_char_p)
    ),
    "ProfilerHostGetBaseMetrics": _parameters(
        "Profiler_Host_GetBaseMetrics", **_HOST, metricType=c_int, **_NAMES
    ),
    "ProfilerHostConfigAddMetrics": _parameters(
        "Profiler_Host_ConfigAddMetrics", **_HOST, **_NAMES
    ),
    "ProfilerHostGetConfigImageSize": _parameters(
        "Profiler_Host_GetConfigImageSize", **_HOST, configImageSize=c_size_t
    ),
    "ProfilerHostGetConfigImage": _parameters("Profiler_Host_GetConfigImage", **_HOST, **_CONFIG),
    "ProfilerHostGetNumOfPasses": _parameters(
        "Profiler_Host_GetNumOfPasses", **_CONFIG, numOfPasses=c_size_t
    ),
    "ProfilerHostEvaluateToGpuValues": _parameters(
        "Profiler_Host_EvaluateToGpuValues",
        **_HOST,
        **_IMAGE,
        rangeIndex=c_size_t,
        **_NAMES,
        pMetricValues=c_void_p,
    ),
    "PmSamplingEnable": _parameters("PmSampling_Enable", deviceIndex=c_size_t, **_SAMPLER),
    "PmSamplingDisable": _parameters("PmSampling_Disable", **_SAMPLER),
    "PmSamplingStart": _parameters("PmSampling_Start", **_SAMPLER),
    "PmSamplingStop": _parameters("PmSampling_Stop", **_SAMPLER),
    "PmSamplingSetConfig": _parameters(
        "PmSampling_SetConfig",
        **_SAMPLER,
        configSize=c_size_t,
        pConfig=c_void_p,
        hardwareBufferSize=c_size_t,
        samplingInterval=c_uint64,
        triggerMode=c_int,
        hwBufferAppendMode=c_int,
    ),
    "PmSamplingGetCounterDataSize": _parameters(
        "PmSampling_GetCounterDataSize",
        **_SAMPLER,
        pMetricNames=POINTER(c_char_p),
        numMetrics=c_size_t,
        maxSamples=c_uint32,
        counterDataSize=c_size_t,
    ),
    "PmSamplingCounterDataImageInitialize": _parameters(
        "PmSampling_CounterDataImage_Initialize",
        **_SAMPLER,
        counterDataSize=c_size_t,
        pCounterData=c_void_p,
    ),
    "PmSamplingDecodeData": _parameters(
        "PmSampling_DecodeData", **_SAMPLER, **_IMAGE, decodeStopReason=c_int, overflow=c_uint8
    ),
    "PmSamplingGetCounterDataInfo": _parameters(
        "PmSampling_GetCounterDataInfo",
        **_IMAGE,
        numTotalSamples=c_size_t,
        numPopulatedSamples=c_size_t,
        numCompletedSamples=c_size_t,
    ),
    "PmSamplingCounterDataGetSampleInfo": _parameters(
        "PmSampling_CounterData_GetSampleInfo",
        **_SAMPLER,
        **_IMAGE,
        sampleIndex=c_size_t,
        startTimestamp=c_uint64,
        endTimestamp=c_uint64,
    ),
}


#: The `version_number` of 12.8.
_HAS_APPEND_MODE = 26


class CuptiError(Exception):
    def __init__(self, function: str, code: int, name: str) -> None:
        super().__init__(f"cupti{function} answers {name} ({code})")
        self.function, self.code = function, code


class CuptiApi:
    """One copy of CUPTI. A process can use only one, since their parts have the same names."""

    def __init__(self, path: str) -> None:
        """Raises OSError."""
        # CUPTI asks the loader for these by name, and would get another version's, or none.
        for part in "libnvperf_host.so", "libnvperf_target.so":
            beside = os.path.join(os.path.dirname(path), part)
            if os.path.exists(beside):
                ctypes.CDLL(beside)
        self._library = ctypes.CDLL(path)
        self._version = version_number(self._library)

    def function(self, name: str) -> Any:
        return getattr(self._library, f"cupti{name}")

    def call(self, name: str, **fields: Any) -> Any:
        """Returns the parameters, which hold the answers."""
        filled = parameters(name, **fields)
        if name == "PmSamplingSetConfig" and self._version < _HAS_APPEND_MODE:
            filled.structSize = type(filled).hwBufferAppendMode.offset
        if code := self.function(name)(ctypes.byref(filled)):
            raise self.error(name, code)
        return filled

    def error(self, function: str, code: int) -> CuptiError:
        name = c_char_p(b"an error")
        self.function("GetResultString")(code, ctypes.byref(name))
        return CuptiError(function, code, (name.value or b"").decode(errors="replace"))


def version_number(library: ctypes.CDLL) -> int:
    number = c_uint32()
    library.cuptiGetVersion(ctypes.byref(number))
    return number.value


def parameters(function: str, **fields: Any) -> Any:
    kind = PARAMETERS[function]
    last = getattr(kind, kind._fields_[-1][0])
    # CUPTI tells a structure's version by its size, which leaves out the padding at its end.
    return kind(last.offset + last.size, **fields)


def c_strings(names: Sequence[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(names))(*(name.encode() for name in names))
