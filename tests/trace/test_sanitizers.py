"""The tracers, the shim, the drivers and the programs, all built with each sanitizer."""

import os
import platform
import re
import shutil

import pytest

from glmon.trace.compiler import build_libraries, read_sources
from tests.support.cuda_fakes import TRITONS_CUPTI, FakeCuda, assert_counts_are_true
from tests.support.tools import require
from tests.support.tracing import build_fake_driver, build_program, build_toy_tracer, run_traced

SCENARIOS = [
    ("launch 6000 5000 0 1000", 12_000),
    ("threads", 10_000),
    ("training 60 1 3 2 0", 9720),
    ("training 100 1 2 1 1", 10_800),
    ("two_devices", 8),
    ("out_of_order 200", 300),
    ("failed_dependency", 1),
    ("reused_handles", 201),
    ("many_names 3000 1000", 3000),
    ("many_queues 300 0", 300),
    ("many_queues 50 1", 50),
    ("event_references", 20_001),
    ("opengl_and_usm", 0),
    ("turn_profiling_on", 1),
    ("exit_without_finish", 8),
    ("launch 3 1 60000000", 3),
    ("fork 0", 11),
    ("stalls 1 9000 2000 12000000 2000 1 2 2 700 1 3", 9000),
    ("stalls 1 9000 2000 12000000 2000 1 2 2 700 1 5", 9000),
    ("two_apis 0", 8),
    ("callback_takes_lock", 50),
    ("never_started 132000", 132_000),
    ("two_sites 20000", 20_000),
    ("flood_of_details 6000", 6000),
    ("threads_in_ranges 1500", 6000),
    ("wrong_unwind_table", 3),
    ("linker_locked", 1),
]
#: In these, the counts are those of the simulated GPU.
CUDA_SCENARIOS = {
    "all": [
        *("transfers", "streams", "threads 6", "branches", "updates", "allocations", "errors"),
        *("illegal_address", "phases", "fork"),
    ],
    "auto": [
        *("flood 600", "stall 6000 2501 12000000", "threads 8", "graph_flood 1000 100"),
        *("waits", "captures", "hang 2000", "destroy_while_busy", "changing_course"),
    ],
}


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_tracers_are_clean(tmp_path, layerless, sanitizer):
    run_scenarios(read_sources(), tmp_path, layerless, sanitizer)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sanitizer", "file", "right", "wrong", "report"),
    [
        (
            "thread",
            "core/tracer.h",
            r"memory_order_(acquire|release)",
            "memory_order_relaxed",
            "data race",
        ),
        ("address", "opencl/driver.c", r"size \+ 1\);", "size - 1);", "buffer-overflow"),
        ("address", "cuda/kernels.c", r"strlen\(name\) \+ 1\)", "strlen(name))", "buffer-overflow"),
        ("thread", "cuda/timings.c", r"tracer_(un)?lock\(\);", "", "data race"),
    ],
)
def test_a_planted_fault_is_found(tmp_path, layerless, sanitizer, file, right, wrong, report):
    sources = read_sources()
    sources[file] = re.sub(right, wrong, sources[file])
    with pytest.raises(AssertionError, match=report):
        run_scenarios(sources, tmp_path, layerless, sanitizer)


def run_scenarios(sources, tmp_path, layerless, sanitizer):
    flags = (f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-O1", "-g")
    build_libraries(sources, tmp_path, flags)
    # The scenarios never release their kernels, nor all of their buffers.
    (tmp_path / "leaks").write_text(
        "leak:create_kernel\nleak:scenario_many_names\nleak:create_buffer\n"
    )
    options = {
        "LSAN_OPTIONS": f"suppressions={tmp_path}/leaks:print_suppressions=0",
        # Its leak checker crashes on the thread-local variables of a library from dlopen.
        "ASAN_OPTIONS": "intercept_tls_get_addr=0",
        "TSAN_OPTIONS": "halt_on_error=1:atexit_sleep_ms=0",
    }
    # Older sanitizers cannot start under the wide address randomisation of newer kernels.
    wrapper = [require("setarch"), platform.machine(), "--addr-no-randomize"]
    run_opencl(tmp_path, layerless, flags, options, wrapper)
    run_cuda(tmp_path, flags, options, wrapper)


def forking(scenario):
    """GCC 12's leak checker can hang in a child, on a lock that another thread of the parent held
    in its allocator at the fork.
    """
    return {"LSAN_OPTIONS": "detect_leaks=0"} if scenario.startswith("fork") else {}


def run_opencl(tmp_path, layerless, flags, options, wrapper):
    prefix = [*wrapper, build_program(tmp_path, *flags)]
    variables = build_fake_driver(tmp_path, *flags) | {
        **options,
        "FAKE_ICD_PLATFORM": "NVIDIA CUDA",
        "WANT_EVENTS": 1,
        "TOY_TRACER": build_toy_tracer(tmp_path, *flags),
    }
    for timing, loader in ("all", None), ("auto", layerless):
        for scenario, launches in SCENARIOS:
            seen = run_traced(
                [*prefix, *scenario.split()],
                variables | forking(scenario) | {"LD_LIBRARY_PATH": loader},
                timing=timing,
                timed_runs=True,
                library_folder=os.fspath(tmp_path),
            )
            # A finding has already failed the run, by its exit status.
            assert sum(seen.kernels.values()) == launches, scenario


def run_cuda(tmp_path, flags, options, wrapper):
    cuda = FakeCuda(tmp_path / "cuda", *flags, wrapper=wrapper)
    tritons = tmp_path / "cuda" / "site-packages" / TRITONS_CUPTI
    tritons.parent.mkdir(parents=True)
    shutil.copy(cuda.cupti, tritons)
    proton = cuda.build_profiler("site-packages/libproton.so", "by path")
    # Each with a kernel and its launches.
    others = {
        "kernels": ("in_slow_module", 5),
        "conditional": ("outside", 3),
        "exit_in_flight 2": ("unfinished", 3),
        f"profile {proton} loaded 1": ("before", 5),
    }

    def run(scenario, timing, **faults):
        variables = options | forking(scenario) | faults | {"PROFILERS_CUPTI": tritons}
        folder = os.fspath(tmp_path)
        return cuda.run(scenario, variables, timing=timing, timed_runs=True, library_folder=folder)

    for timing, scenarios in CUDA_SCENARIOS.items():
        for scenario in scenarios:
            assert_counts_are_true(run(scenario, timing))
    assert_counts_are_true(run("threads 3", "all", FAKE_CUPTI_STUCK_AT=50))
    for scenario, (kernel, launches) in others.items():
        assert run(scenario, "auto").kernels[kernel] == launches, scenario
