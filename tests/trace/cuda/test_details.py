"""Device memory, failed calls, phases and call sites."""

import shutil
import sys
from collections import Counter

from glmon.model.calls import Allocation, Failure, Site
from glmon.model.events import Flag, Kind
from tests.support.cuda_fakes import BINDING, SOURCES, assert_counts_are_true
from tests.support.marked_lines import marked_lines
from tests.support.tracing import run_traced
from tests.support.waiting import wait_for

LINES = marked_lines(SOURCES / "program_details.c")
EVERY_SCENARIOS = 1 << 16

TORCH = {
    "__init__.py": BINDING,
    "autograd/graph.py": """import _thread, ctypes, torch
def work(name, done):
    PR_SET_NAME = 15
    ctypes.CDLL(None).prctl(PR_SET_NAME, name)
    torch.launch(name)
    done.release()
def _engine_run_backward(name):
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(work, (name, done))
    done.acquire()
def unpack_hook(name):
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(work, (name, done))
    done.acquire()
""",
}
TRAINING = """import nvtx, torch, torch.autograd.graph
def step():
    with nvtx.annotate("forward"):
        torch.launch(b"gemm")
    with nvtx.annotate("backward"):
        torch.autograd.graph._engine_run_backward(b"pt_autograd_0")
step()
torch.synchronize()
"""


def held(seen):
    found = Counter()
    for allocation, count in seen.counted(Allocation):
        found[allocation.kind] += count.amount
    return {kind: size for kind, size in found.items() if size}


def failures(seen):
    found = Counter()
    for failure, count in seen.counted(Failure):
        found[failure.call, failure.name.removeprefix("CUDA_ERROR_"), failure.kernel] += (
            count.number
        )
    return found


def by_phases(seen):
    return {
        (name, *variant.phases): launches
        for (name, variant), launches in seen.variant_launches.items()
        if seen.kinds[name] is Kind.KERNEL
    }


def test_each_kind_of_memory_counts_until_it_is_freed(cuda, watch, start_paused):
    seen = watch()
    process = start_paused(cuda.command("allocations"), cuda.variables)
    deep_array = 8 * 4 * 2 * 2 * 4
    at_first = {
        "device": EVERY_SCENARIOS + 1000 + 512 * 10,
        "managed": 3000,
        "pooled": 4500,
        "mapped": 1 << 21,
        "array": 64 * 32 * 4 * 2 + deep_array,
    }
    assert held(seen.poll()) == at_first
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "paused\n"
    assert held(seen.poll()) == {
        "device": EVERY_SCENARIOS + 1000,
        "mapped": 1 << 21,
        "array": deep_array,
    }
    assert process.communicate() == ("", "")
    # The reset of the first device leaves the second's.
    assert held(seen.poll().with_names()) == {"device": EVERY_SCENARIOS}
    assert seen.life.peak_device_bytes == sum(at_first.values()) + (1 << 30)
    sited = [(a, count) for a, count in seen.counted(Allocation) if a.site]
    plain = [c.amount for a, c in sited if seen.subjects[a.site].frame.line == LINES["plain"]]
    assert plain == [1000, -1000]


def test_failed_calls_are_counted_as_failures_and_not_as_work(cuda):
    seen = cuda.run("errors", names=True)
    assert failures(seen) == {
        ("cuMemAlloc", "OUT_OF_MEMORY", ""): 3,
        ("cuLaunchKernel", "INVALID_VALUE", "spin"): 1,
        ("cuLaunchKernel", "INVALID_HANDLE", ""): 1,
        ("cuLaunchKernelEx", "INVALID_VALUE", "spin"): 1,
        ("cuMemsetD8Async", "INVALID_VALUE", ""): 1,
        ("cuModuleLoadData", "INVALID_PTX", ""): 1,
        ("cuMemcpyHtoD", "INVALID_CONTEXT", ""): 1,
    }
    assert_counts_are_true(seen)
    (site,) = {f.site for f, _ in seen.counted(Failure) if f.call == "cuMemAlloc"}
    assert str(seen.subjects[site]) == f"program_details.c:{LINES['too much']} in scenario_errors"


def test_a_cupti_of_any_file_name_is_no_call_site(cuda, tmp_path):
    renamed = shutil.copy(cuda.cupti, tmp_path / "newest.so")
    seen = cuda.run("errors", {"GLMON_CUPTI": renamed}, names=True)
    assert {site.frame.function for site, _ in seen.counted(Site)} == {"launch_blocks"}


def test_a_kernel_that_faults_is_marked_as_failed(cuda, watch, start_paused):
    seen = watch()
    process = start_paused(cuda.command("illegal_address"), cuda.variables)
    wait_for(lambda: len(seen.poll().events["sound"]) == 3)
    assert process.communicate() == ("", "")
    assert seen.poll().kernels == {"sound": 3, "faulty": 1}
    assert [event.flags & Flag.FAILED for event in seen.events["faulty"]] == [Flag.FAILED]
    assert failures(seen) == {
        ("cuStreamSynchronize", "ILLEGAL_ADDRESS", ""): 1,
        ("cuLaunchKernel", "ILLEGAL_ADDRESS", "faulty"): 1,
    }


def test_a_launch_belongs_to_the_ranges_that_it_was_made_in(cuda):
    assert by_phases(cuda.run("phases")) == {
        ("spin",): 1,
        ("spin", "step"): 2,
        ("spin", "step", "backward"): 3,
        ("node", "step"): 2,
        ("node",): 2,
        ("pt_autograd_0", "step", "backward"): 1,
        ("loader",): 1,
    }


def train(cuda, tmp_path, script):
    for file, text in TORCH.items():
        path = tmp_path / "site-packages" / "torch" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "train.py").write_text(script)
    variables = cuda.variables | {"PYTHONPATH": tmp_path / "site-packages"}
    return run_traced([sys.executable, tmp_path / "train.py"], variables)


def test_pytorchs_backward_thread_has_the_users_phase_and_line(cuda, tmp_path):
    seen = train(cuda, tmp_path, TRAINING)
    assert by_phases(seen) == {("gemm", "forward"): 1, ("pt_autograd_0", "backward"): 1}
    sites = {seen.operations[count.operation]: str(site) for site, count in seen.counted(Site)}
    assert sites == {
        "gemm": "train.py:4 in step",
        "pt_autograd_0": "train.py:6 in step",
        "synchronize device": "train.py:8 in <module>",
    }


def test_the_main_threads_frames_are_not_read_while_it_runs_part_of_the_pass(cuda, tmp_path):
    seen = train(cuda, tmp_path, TRAINING.replace("_engine_run_backward", "unpack_hook"))
    sites = {seen.operations[count.operation]: str(site) for site, count in seen.counted(Site)}
    assert sites["gemm"] == "train.py:4 in step"
    assert "train.py" not in sites["pt_autograd_0"]


def test_a_loop_that_changes_its_course_is_not_taken_to_go_on(cuda):
    seen = cuda.run("changing_course", timing="auto")
    counted = {
        (name, variant.build.registers, *variant.phases): launches
        for (name, variant), launches in seen.variant_launches.items()
        if seen.kinds[name] is Kind.KERNEL
    }
    usual = next(registers for name, registers, *_ in counted if name == "last")
    assert counted == {
        ("spin", usual): 10,
        ("spin", usual, "late"): 11,
        ("spin", 77, "late"): 12,
        ("last", usual, "late"): 1,
    }
