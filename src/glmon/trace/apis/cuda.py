"""CUDA. The tracer is a library that the driver loads as CUDA starts, and that asks CUPTI.

None of NVIDIA's code is run here, so a machine with no NVIDIA driver pays nothing.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from glmon.model import cuda_files
from glmon.model.cuda_files import INJECTION_VARIABLE, is_tracer
from glmon.model.text import printable
from glmon.trace.apis import cuda_notes, cupti_choice, nsight_compute
from glmon.trace.apis.cuda_process import (
    has_context,
    has_driver_loaded,
    has_kernels,
    has_library,
    serves_another_api,
)
from glmon.trace.apis.process_files import ProcessView
from glmon.trace.compiler import CUDA

NAME, TITLE = "cuda", "CUDA"
UNUSED = "CUDA was never started"
WITHOUT_QUEUE = "started CUDA, but launched nothing"
WITHOUT_COMMAND = "made a CUDA stream, but launched nothing"
WITHOUT_KERNEL = "has copied or set memory with CUDA, but launched no kernel"
QUEUE = "stream"
STARTS_IDLY = True

#: By how the names of their libraries begin.
_TOOLS = {
    "Nsight Systems": ("libToolsInjection",),
    "Nsight Compute": ("libcuda-injection", "libInterceptorInjectionTarget"),
    "Compute Sanitizer": ("libsanitizer-collection",),
}
#: What each sets for the program that it runs. As OTHER_TOOLS in native/cuda/injection.c.
_TOOLS_VARIABLES = {
    "Nsight Systems": "NSYS_PROFILING_SESSION_ID",
    "Nsight Compute": "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "Compute Sanitizer": "NV_SANITIZER_INJECTION_PORT_BASE",
}

cupti_of, shortfalls = cuda_notes.cupti_of, cuda_notes.shortfalls


def variables(
    environ: Mapping[str, str], program: str | None, libraries: str, ring_folder: str
) -> dict[str, str]:
    # The driver takes one library, so a tool of the user's keeps its place.
    if _others_library(environ) or _tool_around(environ) or nsight_compute.is_command(program):
        return {}
    return {
        INJECTION_VARIABLE: os.path.join(libraries, CUDA),
        **cupti_choice.list_variables(environ),
        **nsight_compute.path_variable(environ, libraries, ring_folder),
    }


def explain_left_out(environ: Mapping[str, str]) -> str:
    library = _others_library(environ)
    if not library:
        tool = _tool_around(environ)
        return tool and f"CUDA is not traced under {tool}: it takes one tool at a time"
    owner = _tool_among([library]) or printable(library)
    return f"CUDA is not traced: {INJECTION_VARIABLE} takes one library, and {owner} has it"


def foresee(environ: Mapping[str, str], program: str) -> str:
    return ""


def explain_notes(notes: Collection[str]) -> str:
    return ""  # What keeps the tracer out is a shortfall.


def may_be_at_work(process: ProcessView) -> bool:
    return has_context(process.pid) is not False and not serves_another_api(process)


def explain_no_ring(process: ProcessView) -> tuple[str, bool]:
    files, environ = process.libraries, process.variables
    if not has_driver_loaded(process) or serves_another_api(process):
        return "", False
    if any(map(is_tracer, files)):
        return "is still starting CUDA, or may not write the folder for its ring", False
    context, others = has_context(process.pid), _others_library(environ)
    if tool := _tool_among([others, *files]) or _tool_around(environ):
        cause = f"runs under {tool}, so glmon stays out of CUDA, which takes one tool at a time"
    elif others:
        cause = f"has {printable(others)} in {INJECTION_VARIABLE}, so glmon stays out of CUDA"
    elif not context and has_library(files, "libnvidia-ml") and not has_kernels(process):
        return "", False  # NVML loads the driver to ask its version.
    elif not asks_for_tracer(environ):
        cause = f"loaded CUDA, and was started without glmon's tracer in {INJECTION_VARIABLE}"
    elif context is not None:
        tracer = printable(environ[INJECTION_VARIABLE])
        cause = f"started CUDA, but its driver did not load the tracer, {tracer}"
    else:
        cause = "loaded CUDA, but has not started it"
    # Whoever gives a program with kernels to a tool expects it to launch them, and it may make its
    # context and end between two looks.
    if (tool or others) and has_kernels(process):
        return cause, True
    # The driver loads the other library as CUDA starts, which is the next best sign.
    has_started = bool(others) and has_library(files, os.path.basename(os.path.realpath(others)))
    return cause, has_started if context is None else context


def runs_untraced(process: ProcessView) -> bool:
    if not may_start_unseen(process) or not has_context(process.pid):
        return False
    return not serves_another_api(process)


def may_start_unseen(process: ProcessView) -> bool:
    return has_driver_loaded(process) and not any(map(is_tracer, process.libraries))


def asks_for_tracer(environ: Mapping[str, str]) -> bool:
    return is_tracer(environ.get(INJECTION_VARIABLE, ""))


def explain_no_driver(environ: Mapping[str, str]) -> str:
    return "" if cuda_files.has_driver(environ) else "there is no NVIDIA driver for CUDA"


def _others_library(environ: Mapping[str, str]) -> str:
    library = environ.get(INJECTION_VARIABLE, "")
    return "" if is_tracer(library) else library


def _tool_around(environ: Mapping[str, str]) -> str:
    return next((tool for tool, variable in _TOOLS_VARIABLES.items() if variable in environ), "")


def _tool_among(files: Sequence[str]) -> str:
    if any(map(nsight_compute.is_command, files)):
        return "Nsight Compute"
    return next((tool for tool, names in _TOOLS.items() if has_library(files, *names)), "")
