"""One GPU's PM sampling, from enabling it to disabling it: raw counts with CUPTI's own stamps."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.providers.gpu.counters.cupti import api
from glmon.providers.gpu.counters.cupti.api import CuptiApi, CuptiError, CuptiResult
from glmon.providers.gpu.counters.cupti.selection import CounterSet, host_object

#: CUPTI takes some 70 µs of CPU for each sample of an H100, so this keeps it under 5% of a core.
PERIOD_NS = 1_750_000

#: A start, an end, and the count of each name of the set.
RawSample = tuple[int, int, list[float]]

#: At most 25 KB a sample on an H100, so it holds two seconds or more.
_HARDWARE_BUFFER_BYTES = 32 << 20
#: The most that one decoding takes in. It bounds the image, at some 35 KB a sample on an H100.
_LONGEST_BACKLOG_NS = 3 * SECOND
#: Room for samples taken between the last look at the clock and the decoding.
_SPARE_NS = 10 * MILLISECOND
# Turing and GA100 can count a period only in cycles of a clock that follows the load.
_SYSCLK_USUAL_GHZ, _SYSCLK_FASTEST_GHZ, _SYSCLK_SLOWEST_GHZ = 1.5, 2.2, 0.3


class SamplingError(Exception):
    """Only a new session can go on."""


class HardwareOverflowError(SamplingError):
    pass


class SamplingSession:
    """It starts stopped. While it is stopped the counters go on counting, so the first sample
    after a start spans the pause."""

    def __init__(self, cupti: CuptiApi, device: int, counters: CounterSet) -> None:
        self._cupti = cupti
        self._names = api.c_strings(counters.names)
        self.is_timed = not counters.chip.startswith(("TU", "GA100"))
        if self.is_timed:
            interval = self._shortest_ns = self.longest_period_ns = PERIOD_NS
            trigger = api.PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL
        else:
            interval = int(PERIOD_NS * _SYSCLK_USUAL_GHZ)
            self._shortest_ns = int(interval / _SYSCLK_FASTEST_GHZ)
            self.longest_period_ns = int(interval / _SYSCLK_SLOWEST_GHZ)
            trigger = api.PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL
        #: Since when it has been taking samples that are not in `_backlog_ns`; None while stopped.
        self._since_ns: int | None = None
        self._backlog_ns = 0
        #: When the last decoding began, which its newest sample ended just before.
        self.decoded_ns = 0
        self._capacity = self._filled = 0
        self._memory = ctypes.create_string_buffer(0)
        self._image: dict[str, int] = {}
        with ExitStack() as stack:
            self._host = stack.enter_context(host_object(cupti, counters.chip))
            self._sampler = cupti.call("PmSamplingEnable", deviceIndex=device).pPmSamplingObject
            stack.callback(self._disable)
            self._configuration = ctypes.create_string_buffer(counters.configuration)
            self._call(
                "PmSamplingSetConfig",
                configSize=len(counters.configuration),
                pConfig=ctypes.addressof(self._configuration),
                hardwareBufferSize=_HARDWARE_BUFFER_BYTES,
                samplingInterval=interval,
                triggerMode=trigger,
            )
            self.close = stack.pop_all().close

    @property
    def is_running(self) -> bool:
        return self._since_ns is not None

    def start(self) -> None:
        self._call("PmSamplingStart")
        self._since_ns = boot_ns()

    def stop(self) -> None:
        self._call("PmSamplingStop")
        self._add_to_backlog()
        self._since_ns = None

    def decode(self) -> list[RawSample]:
        """All since the last call. What does not fit into the image is lost."""
        spare_ns = _SPARE_NS
        # Samples go on coming while a large image is cleared.
        while self._filled + self._samples_due(_SPARE_NS) > self._capacity:
            spare_ns *= 2
            self._clear_image(self._samples_due(spare_ns))
        self._backlog_ns = 0
        self.decoded_ns = boot_ns()
        try:
            overflowed = self._call("PmSamplingDecodeData", **self._image).overflow
        except CuptiError as error:
            if error.code != CuptiResult.OUT_OF_MEMORY:
                raise
            overflowed = True
        if overflowed:
            raise HardwareOverflowError("CUPTI reports that the GPU's sampling overflowed")
        info = self._cupti.call("PmSamplingGetCounterDataInfo", **self._image)
        before, self._filled = self._filled, info.numCompletedSamples
        return self._evaluate(self._names, range(before, self._filled))

    def peaks(self, names: Sequence[str]) -> list[float]:
        """The most that each can count in a cycle. A sample must just have been decoded."""
        of_peaks = api.c_strings([f"{name}.peak_sustained" for name in names])
        return self._evaluate(of_peaks, range(1))[0][2] if names else []

    def _evaluate(self, names: ctypes.Array[ctypes.c_char_p], indices: range) -> list[RawSample]:
        """This runs for every sample, so it fills in the parameters once."""
        get_stamps = self._cupti.function("PmSamplingCounterDataGetSampleInfo")
        evaluate = self._cupti.function("ProfilerHostEvaluateToGpuValues")
        values = (ctypes.c_double * len(names))()
        stamps = api.parameters(
            "PmSamplingCounterDataGetSampleInfo", pPmSamplingObject=self._sampler, **self._image
        )
        request = api.parameters(
            "ProfilerHostEvaluateToGpuValues",
            pHostObject=self._host,
            ppMetricNames=names,
            numMetrics=len(names),
            pMetricValues=ctypes.addressof(values),
            **self._image,
        )
        to_stamps, to_request = ctypes.byref(stamps), ctypes.byref(request)
        samples = []
        for index in indices:
            stamps.sampleIndex = request.rangeIndex = index
            if code := get_stamps(to_stamps):
                raise self._cupti.error("PmSamplingCounterDataGetSampleInfo", code)
            if code := evaluate(to_request):
                raise self._cupti.error("ProfilerHostEvaluateToGpuValues", code)
            samples.append((stamps.startTimestamp, stamps.endTimestamp, values[:]))
        return samples

    def _add_to_backlog(self) -> None:
        if self._since_ns is not None:
            now_ns = boot_ns()
            self._backlog_ns += now_ns - self._since_ns
            self._since_ns = now_ns

    def _samples_due(self, spare_ns: int) -> int:
        self._add_to_backlog()
        return (min(self._backlog_ns, _LONGEST_BACKLOG_NS) + spare_ns) // self._shortest_ns + 2

    def _clear_image(self, needed: int) -> None:
        """Decoding appends to the image. Clearing it costs by its size, used or not, so one that
        would stay partly unused is first made to fit. That costs 3 ms."""
        fitted = int(needed * 1.02) + 4
        if needed > self._capacity or fitted * 1.15 < self._capacity < 2 * needed:
            self._resize(fitted)
        self._filled = 0
        self._call(
            "PmSamplingCounterDataImageInitialize",
            counterDataSize=self._image["counterDataImageSize"],
            pCounterData=self._image["pCounterDataImage"],
        )

    def _resize(self, capacity: int) -> None:
        size = self._call(
            "PmSamplingGetCounterDataSize",
            pMetricNames=self._names,
            numMetrics=len(self._names),
            maxSamples=capacity,
        ).counterDataSize
        if size > len(self._memory):
            self._memory = ctypes.create_string_buffer(size)
        address = ctypes.addressof(self._memory)
        self._image = {"pCounterDataImage": address, "counterDataImageSize": size}
        self._capacity = capacity

    def _disable(self) -> None:
        """After an overflow either call may fail. The driver lets go when the process ends."""
        if self.is_running:
            with suppress(CuptiError):
                self.stop()
        with suppress(CuptiError):
            self._call("PmSamplingDisable")

    def _call(self, function: str, **fields: Any) -> Any:
        return self._cupti.call(function, pPmSamplingObject=self._sampler, **fields)
