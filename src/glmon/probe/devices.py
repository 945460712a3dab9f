"""Choosing the device for the probe. For subprocesses only."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyopencl as cl

from glmon.model.errors import GlmonError, UsageError
from glmon.model.frozen import frozen
from glmon.probe import embedded
from glmon.probe.api import KINDS, PYOPENCL, LoaderApi, kind_rank
from glmon.probe.child import Message
from glmon.probe.inventory_text import no_device_advice


@frozen
class ProbeDevice:
    device: cl.Device
    library: str | None
    #: What doctor says of a device, with its "number" and "platform".
    facts: Message


def candidates() -> list[ProbeDevice]:
    """Every device, numbered in the loader's order. Raises `GlmonError` if there is none."""
    api = LoaderApi(PYOPENCL)
    found: list[ProbeDevice] = []
    platforms = []
    for platform in api.platforms():
        about = api.describe_platform(platform)
        platforms.append(about)
        if about["problem"]:
            continue  # One platform's fault must not hide the others. Doctor reports it.
        for handle, facts in zip(api.devices(platform), about["devices"], strict=True):
            facts = {"number": len(found), "platform": about["name"], **facts}
            device = cl.Device.from_int_ptr(handle.value or 0, retain=False)
            found.append(ProbeDevice(device, about["library"], facts))
    if not found:
        raise GlmonError(f"no OpenCL device: {no_device_advice(platforms)}")
    return found


def choose(wanted: str = "") -> ProbeDevice:
    """The best of the devices that match a number, a type or a part of a name."""
    found = candidates()
    matching = [candidate for candidate in found if matches(candidate.facts, wanted)]
    if not matching:
        listing = ", ".join(f"{c.facts['number']} ({c.facts['name']})" for c in found)
        raise UsageError(f"no OpenCL device matches {wanted!r}\nChoose from {listing}.")
    best = min(matching, key=_rank)
    embedded.prepare(best.library, best.device.int_ptr)
    return best


def matches(facts: Message, wanted: str) -> bool:
    wanted = wanted.lower()
    if wanted in KINDS.values():
        return bool(wanted == facts["type"])
    if wanted.isdecimal() and len(wanted) <= 2:  # A longer number is a model's: "4090".
        return bool(int(wanted) == facts["number"])
    return wanted in facts["name"].lower() or wanted in facts["platform"].lower()


@contextlib.contextmanager
def driver_errors() -> Iterator[None]:
    """Turns pyopencl's exceptions into one line."""
    try:
        yield
    except cl.Error as error:
        first, *build_log = str(error).splitlines()
        # pyopencl says the same thing once for each level that the error passed through.
        causes = [first.split(" - ")[0] if build_log else first]
        causes += [line.strip() for line in build_log if "error" in line.lower()][:1]
        raise GlmonError(f"the OpenCL driver refused: {'; '.join(causes)}") from None


def _rank(candidate: ProbeDevice) -> tuple[bool, int, bool, bool]:
    """Usable before unusable, a GPU before a CPU, the system's first, discrete first."""
    device = candidate.device
    return (
        not (device.available and device.compiler_available),
        kind_rank(candidate.facts["type"]),
        embedded.holds(candidate.library),
        bool(device.host_unified_memory),
    )
