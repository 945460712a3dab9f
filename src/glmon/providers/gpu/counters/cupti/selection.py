"""Which of a chip's counters give each metric. This half of CUPTI needs no GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from glmon.model.metrics import Reason, Unavailable, Unit
from glmon.providers.base import Spec
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.cupti import api
from glmon.providers.gpu.counters.cupti.api import CuptiApi

#: Shares are counts over these cycles. CUPTI's own percentages count the cycles of every SM, which
#: gives the same figure and takes a third longer to decode.
CYCLES = "gpc__cycles_elapsed.avg"
MEMORY_CYCLES = "dram__cycles_elapsed.avg"
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_WITHOUT_TENSOR_CORES = ("TU116", "TU117")


class Wanted(NamedTuple):
    spec: Spec
    #: Best first. A "*." stands for any group of counters that NVIDIA has laid out for one pass.
    candidates: tuple[str, ...]
    #: For a rate.
    bytes_each: int = 1


def _any_group(*names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names for prefix in ("*.", ""))


def _memory(way: str) -> tuple[str, ...]:
    """Before 12.9, CUPTI gives no count of bytes, only their share of the peak."""
    shares = (f"dram__{way}_throughput", f"*.dramc__{way}_throughput")
    return (f"dram__bytes_{way}", f"dram__bytes_op_{way}", *shares)


#: The most needed first. A "realtime" counter is one for each SM, where the others are four.
WANTED = (
    Wanted(families.MEMORY_READ, _memory("read")),
    Wanted(families.MEMORY_WRITE, _memory("write")),
    # On an H100, the grouped forms of these two overflow the hardware when beside the rest.
    Wanted(families.EU_ACTIVE, ("sm__cycles_active", "*.sm__cycles_active")),
    Wanted(
        families.ISSUE_ACTIVE,
        ("sm__inst_executed_realtime", "*.sm__inst_executed_realtime", "sm__inst_executed"),
    ),
    Wanted(
        families.TENSOR_ACTIVE,
        _any_group(
            "sm__pipe_tensor_cycles_active_realtime",
            "sm__pipe_tensor_cycles_active_v2",
            "sm__pipe_tensor_cycles_active",
        ),
    ),
    Wanted(
        families.FP64_ACTIVE,
        _any_group(
            "sm__pipe_fp64_cycles_active_realtime",
            "sm__pipe_fp64_cycles_active",
            "sm__inst_executed_pipe_fp64",
        ),
    ),
    Wanted(
        families.INTEGER_ACTIVE,
        _any_group("sm__inst_executed_pipe_alu_realtime", "sm__inst_executed_pipe_alu"),
    ),
    Wanted(families.L1_ACTIVE, _any_group("l1tex__data_pipe_lsu_wavefronts")),
    Wanted(
        families.L2_BANDWIDTH,
        _any_group("lts__t_sectors_srcunit_tex_realtime", "lts__t_sectors_srcunit_tex"),
        bytes_each=32,
    ),
)
#: How many of `WANTED` to ask for, each time that the hardware has not kept up with more.
SET_SIZES = (len(WANTED), 5, 2)


class ChosenCounter(NamedTuple):
    wanted: Wanted
    #: As CUPTI evaluates it: a sum over the chip's units for a rate, and their mean for a share.
    name: str

    @property
    def is_share(self) -> bool:
        return self.wanted.spec.unit is Unit.PERCENT

    @property
    def is_of_memory_peak(self) -> bool:
        """A rate that CUPTI gives as a percentage of the most that `MEMORY_CYCLES` could move."""
        return self.name.endswith(_OF_PEAK)


class CounterSet(NamedTuple):
    """Counters that a chip can count all at once."""

    chip: str
    #: The rates, then the shares.
    counters: Sequence[ChosenCounter]
    lacking: dict[Spec, Unavailable]
    configuration: bytes

    @property
    def names(self) -> list[str]:
        return _names(self.counters)


def known_chips(cupti: CuptiApi) -> list[str]:
    found = cupti.call("ProfilerHostGetSupportedChips")
    return [name.decode() for name in found.ppChipNames[: found.numChips]]


@contextmanager
def host_object(cupti: CuptiApi, chip: str) -> Iterator[int]:
    host = cupti.call(
        "ProfilerHostInitialize",
        profilerType=api.PROFILER_TYPE_PM_SAMPLING,
        pChipName=chip.encode(),
    ).pHostObject
    try:
        yield host
    finally:
        cupti.call("ProfilerHostDeinitialize", pHostObject=host)


def choose_counters(cupti: CuptiApi, chip: str, most: int = len(WANTED)) -> CounterSet:
    offered = _offered(cupti, chip)
    chosen: list[ChosenCounter] = []
    lacking = dict.fromkeys((wanted.spec for wanted in WANTED[most:]), _TOO_MANY)
    configuration = b""
    for wanted in WANTED[:most]:
        if wanted.spec is families.TENSOR_ACTIVE and chip in _WITHOUT_TENSOR_CORES:
            summary = "this GPU has no tensor cores"
            lacking[wanted.spec] = Unavailable(Reason.HARDWARE, summary, (f"its chip is {chip}",))
            continue
        candidates = list(_candidates(wanted, offered))
        for candidate in candidates:
            if image := _in_one_pass(cupti, chip, _names([*chosen, candidate])):
                chosen.append(candidate)
                configuration = image
                break
        else:
            lacking[wanted.spec] = _why_lacking(chip, wanted, candidates)
    chosen.sort(key=lambda counter: counter.is_share)
    return CounterSet(chip, chosen, lacking, configuration)


def _names(counters: Sequence[ChosenCounter]) -> list[str]:
    of_memory = [MEMORY_CYCLES] if any(counter.is_of_memory_peak for counter in counters) else []
    return [*(counter.name for counter in counters), *of_memory, CYCLES]


def _offered(cupti: CuptiApi, chip: str) -> list[str]:
    names: list[str] = []
    with host_object(cupti, chip) as host:
        for kind in api.METRIC_TYPE_COUNTER, api.METRIC_TYPE_THROUGHPUT:
            found = cupti.call("ProfilerHostGetBaseMetrics", pHostObject=host, metricType=kind)
            names += (name.decode() for name in found.ppMetricNames[: found.numMetrics])
    return names


def _candidates(wanted: Wanted, offered: Sequence[str]) -> Iterator[ChosenCounter]:
    rollup = ".avg" if wanted.spec.unit is Unit.PERCENT else ".sum"
    for pattern in wanted.candidates:
        suffix = _OF_PEAK if pattern.endswith("_throughput") else rollup
        for name in offered:
            if name.endswith(pattern[1:]) if pattern.startswith("*") else name == pattern:
                yield ChosenCounter(wanted, name + suffix)


def _in_one_pass(cupti: CuptiApi, chip: str, names: Sequence[str]) -> bytes | None:
    """Their configuration image. Each call to add metrics adds a pass, so each try starts anew."""
    with host_object(cupti, chip) as host:
        cupti.call(
            "ProfilerHostConfigAddMetrics",
            pHostObject=host,
            ppMetricNames=api.c_strings(names),
            numMetrics=len(names),
        )
        size = cupti.call("ProfilerHostGetConfigImageSize", pHostObject=host).configImageSize
        image = ctypes.create_string_buffer(size)
        where = {"configImageSize": size, "pConfigImage": ctypes.addressof(image)}
        cupti.call("ProfilerHostGetConfigImage", pHostObject=host, **where)
    passes = cupti.call("ProfilerHostGetNumOfPasses", **where).numOfPasses
    return image.raw if passes == 1 else None


_TOO_MANY = Unavailable(
    Reason.HARDWARE,
    "left out, since the GPU cannot sample so many counters",
    ("with them, CUPTI reported that the hardware overflowed",),
)


def _why_lacking(chip: str, wanted: Wanted, candidates: Sequence[ChosenCounter]) -> Unavailable:
    # On Turing the memory's share of its peak takes two passes, where its bytes take one.
    if candidates and not candidates[0].is_of_memory_peak:
        evidence = f"on {chip}, {candidates[0].name} would need a second pass"
        summary = "this GPU cannot count it together with the rest"
        return Unavailable(Reason.HARDWARE, summary, (evidence,))
    evidence = f"CUPTI lists no {wanted.candidates[0].lstrip('*.')} or the like for {chip}"
    return Unavailable(Reason.UNSUPPORTED, "not offered by this CUPTI for this GPU", (evidence,))
