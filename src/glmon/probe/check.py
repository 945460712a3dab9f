"""Runs the ten-second check of one device, and keeps what was measured if the driver dies."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from glmon.model.errors import GlmonError
from glmon.probe import child
from glmon.probe.api import PYOPENCL
from glmon.probe.child import Message
from glmon.probe.proof import Tracer, prove

#: What the probe is doing at each step, in order. All but the first give a section of the result.
STEPS = {
    "build": "building the kernels",
    "launch": "measuring launch latency",
    "transfer": "measuring transfers",
    "memory": "measuring memory bandwidth",
    "compute": "measuring arithmetic",
    "sweep": "sweeping the working set",
    "clock": "checking the clock",
}
_SECTIONS = tuple(STEPS)[1:]
#: A step on a small device includes its compiler.
_PATIENCE_S = 60


def list_devices(environ: Mapping[str, str]) -> list[Message]:
    try:
        (message,) = child.stream("measure", ["list"], environ)
    except child.ChildDiedError as error:
        raise _died_starting(error) from None
    return list(message["devices"])


def run_probe(
    wanted: str, environ: Mapping[str, str], tracer: Tracer, progress: Callable[[str], None]
) -> Message:
    """What `glmon probe --json` prints. `progress` gets each key of `STEPS` as it begins."""
    started = time.monotonic()
    result: Message = {"device": None, **dict.fromkeys(_SECTIONS), "error": None}
    step = "build"
    try:
        for message in child.stream("measure", ["probe", wanted], environ, _PATIENCE_S):
            if "step" in message:
                step = message["step"]
                progress(step)
            else:
                result |= message
    except GlmonError as error:
        died = isinstance(error, child.ChildDiedError)
        if result["device"] is None:
            raise _died_starting(error) if died else error from None
        result["error"] = f"while {STEPS[step]}, {'the OpenCL driver ' if died else ''}{error}"
    else:
        proof = prove(tracer, environ, PYOPENCL, result["device"]["number"])
        result["clock"] |= {"timing": proof.timing, "note": proof.clock_note or proof.problem}
    result["verified"] = not (result["error"] or wrong_sections(result))
    result["duration_s"] = time.monotonic() - started
    return result


def wrong_sections(result: Message) -> list[str]:
    """Those whose kernels gave wrong results."""
    return [name for name in _SECTIONS if (result[name] or {}).get("verified") is False]


def _died_starting(error: GlmonError) -> GlmonError:
    return GlmonError(f"an OpenCL driver {error}\n'glmon doctor' says which.")
