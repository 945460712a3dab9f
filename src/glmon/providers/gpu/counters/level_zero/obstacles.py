"""Why Level Zero gives no counters. Its own codes seldom say, so the machine is asked."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from glmon.model.metrics import Reason, Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters.level_zero import api
from glmon.providers.gpu.counters.level_zero.api import LevelZeroError
from glmon.providers.sysroot import Sysroot

#: By driver, the switch that keeps the counters from ordinary users.
_PARANOID = {"i915": "dev/i915/perf_stream_paranoid", "xe": "dev/xe/observation_paranoid"}
#: CAP_SYS_ADMIN and CAP_PERFMON. Either overrides that switch.
_MAY_COUNT = 1 << 21 | 1 << 38
#: Intel's later releases have dropped these.
_LEGACY = ("Skylake", "Kaby Lake", "Coffee Lake", "Comet Lake", "Ice Lake")
_METRICS_SOURCES = "github.com/intel/metrics-discovery and github.com/intel/metrics-library"


def no_loader(error: OSError) -> Unavailable:
    return Unavailable(
        Reason.DEPENDENCY,
        "needs Intel's Level Zero",
        (str(error),),
        "Install Level Zero's loader (libze1 on Debian and Ubuntu), Intel's GPU driver for it "
        f"(github.com/intel/compute-runtime), and the libraries of {_METRICS_SOURCES}.",
    )


def no_metrics_libraries(errors: Mapping[str, Sequence[str]]) -> Unavailable:
    return Unavailable(
        Reason.DEPENDENCY,
        f"needs Intel's {' and '.join(errors)}",
        tuple(error for of_one in errors.values() for error in of_one),
        f"Install both of Intel's libraries for metrics: {_METRICS_SOURCES}.",
    )


def several_tiles(count: int) -> Unavailable:
    return Unavailable(
        Reason.UNSUPPORTED,
        "glmon cannot join the counters of several tiles",
        (f"Level Zero lists {count} sub-devices",),
        detail="Each tile of this card streams counters of its own, and glmon does not add them "
        "up. Memory reads and writes come from Sysman, to root, where the card gives them.",
    )


def no_known_counters(gpu: Gpu, evidence: str) -> Unavailable:
    return Unavailable(
        Reason.UNSUPPORTED,
        "Level Zero offers no counters that glmon knows",
        (evidence,),
        _other_release(gpu) if gpu.generation in _LEGACY else None,
    )


def not_listed(root: Sysroot, gpu: Gpu, error: LevelZeroError | None) -> Unavailable:
    """Level Zero did not start, or started without this GPU."""
    evidence = (str(error or f"Level Zero lists no device at {gpu.bus_address}"),)
    if error and error.code == api.ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE:
        summary = "Intel's driver cannot use its libraries for metrics"
        return Unavailable(Reason.DEPENDENCY, summary, evidence, _other_release(gpu))
    for name in root.names(f"sys/bus/pci/devices/{gpu.bus_address}/drm", "renderD*"):
        node = f"dev/dri/{name}"
        if not root.exists(node):
            return Unavailable(
                Reason.VIRTUAL,
                "this container or sandbox lacks the GPU's device",
                (*evidence, f"there is no /{node}"),
                f"Pass it in: docker run --device /{node}",
            )
        if not os.access(root.locate(node), os.R_OK | os.W_OK):
            return _needs_sudo(
                (*evidence, f"this user may not open /{node}"),
                f"Run glmon with --sudo, or join the group that owns /{node}, most often render.",
            )
    release = (
        f"its legacy release, 24.35, the last for {gpu.generation}"
        if gpu.generation in _LEGACY
        else "a release that is newer than the GPU"
    )
    return Unavailable(
        Reason.DEPENDENCY,
        "no Level Zero driver here serves this GPU",
        evidence,
        f"Install Intel's (github.com/intel/compute-runtime), in {release}.",
        "Level Zero started no driver for this GPU. If one is installed, it may be too old for the "
        "GPU, or unable to use the libraries for metrics that are installed beside it.",
    )


def refused(root: Sysroot, gpu: Gpu, error: LevelZeroError) -> Unavailable:
    """Intel's driver gives one code for all that the kernel can have against a stream."""
    if error.code == api.ZE_RESULT_ERROR_DEVICE_LOST:
        return stopped(error)
    switch = _PARANOID[gpu.driver or ""]
    name, level = switch.replace("/", "."), root.number(f"proc/sys/{switch}")
    if level is None:
        return Unavailable(
            Reason.DRIVER,
            f"not offered by this kernel's {gpu.driver} driver",
            (str(error), f"there is no sysctl {name}"),
            "Use a newer kernel.",
        )
    evidence = (str(error), f"{name} is {level}")
    if level and not _may_count(root, "CapEff"):
        for_all = f"let every user read the GPU's counters: sudo sysctl {name}=0"
        if _may_count(root, "CapBnd"):
            return _needs_sudo(evidence, f"Run glmon with --sudo, or {for_all}")
        grant = "Give the container or service CAP_PERFMON (docker run --cap-add PERFMON)"
        remedy = f"{grant}, or on the host {for_all}"
        return Unavailable(Reason.PERMISSION, "needs perf rights", evidence, remedy)
    if error.function == "zetMetricStreamerOpen":
        return Unavailable(
            Reason.FAILED,
            "likely in use by another profiler",
            evidence,
            "Stop the other reader: VTune, unitrace, gputop or another glmon with --counters.",
            "The kernel lets one program at a time stream a GPU's counters. It refused this one, "
            "and Level Zero does not say why. Another reader is the likeliest cause.",
        )
    summary = "Intel's libraries for metrics do not serve this GPU"
    return Unavailable(Reason.DEPENDENCY, summary, evidence, _other_release(gpu))


def nor_by_sysman(root: Sysroot, no_streamer: Unavailable, error: LevelZeroError) -> Unavailable:
    """The streamer's reason stands, unless root would get the card's own counters."""
    evidence = (*no_streamer.evidence, str(error))
    denied = error.code == api.ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS
    if denied and not no_streamer.remedy and not _may_count(root, "CapEff"):
        return _needs_sudo(evidence, "Run glmon with --sudo, for memory reads and writes.")
    return replace(no_streamer, evidence=evidence)


def stopped(cause: object) -> Unavailable:
    return Unavailable(Reason.FAILED, "its counters stopped", (str(cause),))


def _needs_sudo(evidence: tuple[str, ...], remedy: str) -> Unavailable:
    return Unavailable(Reason.PERMISSION, "needs --sudo", evidence, remedy, needs_sudo=True)


def _other_release(gpu: Gpu) -> str:
    if gpu.generation in _LEGACY:
        return f"Install Metrics Discovery 1.14.180, the last for {gpu.generation}."
    return f"Install releases of {_METRICS_SOURCES} as new as the GPU and its Level Zero driver."


def _may_count(root: Sysroot, capabilities: str) -> bool:
    return bool(int(root.fields("proc/self/status", ":").get(capabilities, "0"), 16) & _MAY_COUNT)
