"""What is said of CUDA that was not traced, or only in part; and when nothing is to be said."""

import itertools
import re

import pytest

from glmon.model import cuda_files
from glmon.model.calls import Cupti
from glmon.model.clock import SECOND, Clock
from glmon.trace import notes
from glmon.trace.apis import bystanders, cuda_notes
from glmon.trace.apis.bystanders import BystanderWatch
from glmon.trace.collector import Collector
from tests.support.cuda_stand_in import CONTEXT, LAUNCH, LOAD, START, TRACE, note

INJECTION = "CUDA_INJECTION64_PATH"
NO_CUPTI = note("no-cupti 13000 ")
WITHOUT_VARIABLE = ("env", "-u", INJECTION)


class Watching:
    def __init__(self, tag):
        self.collector = Collector(Clock(), tag)
        self.notice, self.gaps = "", []

    def poll(self, last=False):
        if trace := self.collector.poll(last):
            self.notice = re.sub(r"\S+ \(pid \d+\)", "it", trace.notice)
            self.gaps += trace.uncounted
        return self

    @property
    def causes(self):
        return {gap.cause for gap in self.gaps}


@pytest.fixture
def watching(cleanup):
    def start(tag="tag"):
        started = Watching(tag)
        cleanup.callback(started.collector.close)
        return started

    return start


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no-cupti 13000 ", "pip install 'nvidia-cuda-cupti<13.1', or 'glmon[cuda]'"),
        (
            "no-cupti 12040",
            "(CUDA 12.4), install it beside glmon: pip install 'nvidia-cuda-cupti-cu12<12.5'",
        ),
        ("no-cupti 12080 /x/libcupti.so.13: too new", "none works (/x/libcupti.so.13: too new)"),
        ("no-cupti 11080 ", "a driver of CUDA 12, not 11.8; update the driver, to 525 or later"),
        ("no-cupti 13000 /c.11: it is older than CUDA 12", "pip install 'nvidia-cuda-cupti<13.1'"),
        (
            "no-cupti 13000 /c.11: it is older than CUDA 12, and the program has loaded it",
            "use a build of the program",
        ),
        ("no-cupti ² ", "pip install 'glmon[cuda]'"),
        ("occupied", "another tool had CUPTI"),
        (
            "yielded /a b/torch/lib/libtorch_cpu.so",
            "started torch.profiler, so glmon stepped aside",
        ),
        ("yielded /jax_plugins/xla_cuda13/xla_cuda_plugin.so", "started JAX's profiler"),
        ("yielded /triton/_C/libproton.so", "started Triton's Proton"),
        ("yielded /libtorch/libmine.so", "started the profiler in libmine.so"),
        ("yielded ", "started a profiler"),
        ("uncounted conditional", "a graph with conditional nodes"),
        ("uncounted graph", "a graph that could not be read"),
        ("uncounted novelty", "launches that cannot be counted"),
    ],
)
def test_each_note_has_its_sentence(text, expected):
    (shortfall,) = cuda_notes.shortfalls({text, "cupti own 28 /libcupti.so.12", "of the future"})
    assert expected in shortfall.sentence


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cupti own 130001 /a b/libcupti.so.13", Cupti("/a b/libcupti.so.13", "program", "13.0")),
        ("cupti given 18 /libcupti.so.12", Cupti("/libcupti.so.12", "listed", None)),
        ("cupti own", None),
    ],
)
def test_the_cupti_is_kept_with_the_programs_life(stand_in, watch, text, expected):
    seen = watch("tag")
    stand_in("tag").do(TRACE, note(text), LAUNCH).end()
    assert (seen.poll().life.cupti, seen.notice) == (expected, "")


@pytest.mark.parametrize("tag", [None, "tag"])
def test_counts_are_incomplete_from_when_a_profiler_starts_until_the_end(stand_in, watching, tag):
    seen = watching(tag)
    process = stand_in(tag).do(TRACE, LAUNCH)
    before_ns = Clock().now_ns()
    assert (seen.poll().notice, seen.gaps) == ("", [])
    process.do(note("yielded /libtorch_cpu.so"))
    assert seen.poll().notice.startswith("it started torch.profiler, so glmon stepped aside and")
    (first,) = seen.gaps
    assert first.cause == "a program started torch.profiler, so glmon stepped aside"
    assert first.start_ns >= before_ns - SECOND // 1000
    process.end()
    *_, last = seen.poll().gaps
    assert (last.start_ns, last.end_ns > first.end_ns) == (first.start_ns, True)


@pytest.mark.parametrize(
    ("text", "held", "caveats"), [("uncounted graph", 64, 0), ("yielded ", None, 1)]
)
def test_device_memory_is_unknown_once_the_tracer_is_shut_out(stand_in, watch, text, held, caveats):
    seen = watch("tag")
    stand_in("tag").do(TRACE, LAUNCH, "tracer.toy_allocate(8, 64)", note(text)).end()
    life = seen.poll().life
    assert (life.device_bytes, life.peak_device_bytes) == (held, held)
    assert len(life.limits_passed) == caveats


def test_the_ranks_of_a_job_say_it_once(stand_in, watching):
    for _ in range(3):
        stand_in("tag").do(TRACE, LAUNCH, note("uncounted conditional"), note("uncounted graph"))
    seen = watching().poll()
    assert (seen.notice.count("it launched a graph"), len(seen.gaps)) == (2, 2)


@pytest.mark.parametrize("tag", [None, "tag"])
@pytest.mark.parametrize("text", ["no-cupti 13000 ", "occupied", "yielded ", "cupti own 28 /c"])
def test_a_parent_that_only_started_cuda_raises_no_alarm(stand_in, watching, tag, text):
    seen = watching(tag)
    parent = stand_in(tag).do(LOAD, START, TRACE, note(text))
    caveat = "" if text.startswith("cupti") else ", as far as could be seen"
    assert seen.poll().notice == (f"it started CUDA, but launched nothing{caveat}" if tag else "")
    stand_in(tag).do(TRACE, LAUNCH).end()
    assert (seen.poll(last=True).notice, seen.gaps) == ("", [])
    parent.end()
    assert (seen.poll(last=True).notice, seen.gaps) == ("", [])


def test_with_no_cupti_the_alarm_comes_with_the_context(stand_in, watching, monkeypatch):
    monkeypatch.setattr(notes, "_WATCH_CLOSELY_NS", 600 * SECOND)
    process, seen = stand_in("tag").do(LOAD, START, TRACE, NO_CUPTI), watching()
    assert seen.poll().gaps == []
    hurried_s = seen.collector.poll_interval_s
    process.do(CONTEXT)
    assert seen.poll().collector.poll_interval_s > hurried_s
    assert seen.poll().notice.startswith("it is not traced: CUDA tracing needs NVIDIA's CUPTI")
    assert seen.notice.endswith("'glmon[cuda]'")
    assert seen.causes == {"a program is not traced: CUDA tracing needs NVIDIA's CUPTI library"}


@pytest.mark.parametrize("ends_unseen", [False, True])
def test_where_nothing_shows_whether_it_launched_counts_are_in_doubt(
    stand_in, watching, ends_unseen
):
    seen, process = watching(), stand_in("tag").do(LOAD, TRACE, NO_CUPTI)
    if ends_unseen:
        process.end()
    assert ("pip install" in seen.poll().notice, len(seen.causes)) == (True, 1)


@pytest.mark.parametrize("ends_unseen", [False, True])
def test_an_opencl_program_needs_no_cupti(stand_in, watching, ends_unseen):
    seen = watching()
    process = stand_in("tag").do(LOAD, "load('libnvidia-opencl.so.1')", CONTEXT, TRACE, NO_CUPTI)
    process.do("tracer = trace('opencl', 'libtoy.so')", LAUNCH)
    if ends_unseen:
        process.end()
    seen.poll()
    assert ("CUDA" in seen.notice, seen.gaps) == (False, [])


def test_one_with_kernels_of_both_apis_does(stand_in, watching):
    process = stand_in("tag").do(LOAD, "load('libnvidia-opencl.so.1')", "load('libcudart.so.13')")
    process.do(CONTEXT, TRACE, NO_CUPTI, "tracer = trace('opencl', 'libtoy.so')", LAUNCH)
    assert "pip install" in watching().poll().notice


@pytest.mark.parametrize(
    ("wrapper", "lines", "expected", "is_gap"),
    [
        ((), [], "OpenCL was never loaded and CUDA was never started", False),
        ((), [LOAD, "load('libnvidia-ml.so.1')", START], "CUDA was never started", False),
        ((), [LOAD, "load('libnvcuvid.so.1')", CONTEXT], "CUDA was never started", False),
        ((), [LOAD, "load('libnvcuvid.so.1')", "load('libglmon-cuda-0.so')"], "never", False),
        ((), [LOAD], "it loaded CUDA, but has not started it", False),
        ((), [LOAD, CONTEXT], "it started CUDA, but its driver did not load the tracer", True),
        (WITHOUT_VARIABLE, [LOAD], f"started without glmon's tracer in {INJECTION}", False),
        (WITHOUT_VARIABLE, [LOAD, CONTEXT], f"without glmon's tracer in {INJECTION}", True),
        (("env", f"{INJECTION}=/libToolsInjection64.so"), [LOAD, CONTEXT], "Nsight Systems", True),
        (("env", f"{INJECTION}=/libcuda-injection.so"), [LOAD, START], "Nsight Compute", False),
        (("env", f"{INJECTION}=/x.so"), [LOAD, START, "load('libcudart.so.13')"], "/x.so in", True),
        (
            ("env", f"{INJECTION}=/libmy-tool.so"),
            [LOAD, "load('libmy-tool.so')"],
            f"it has /libmy-tool.so in {INJECTION}, so glmon stays out",
            True,
        ),
    ],
)
def test_why_there_is_no_ring(
    stand_in, stand_ins, watching, monkeypatch, wrapper, lines, expected, is_gap
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins))
    process, seen = stand_in("tag", wrapper).do("pass", *lines), watching()
    seen.poll()
    # As it ends, it gives its context back.
    process.do("context = None")
    seen.poll()
    process.end()
    assert (expected in seen.poll(last=True).notice, bool(seen.gaps)) == (True, is_gap), seen.notice


def test_nsys_is_named_though_its_launcher_has_a_ring(stand_in, watching):
    stand_in("tag").do(LOAD, START, TRACE)
    stand_in("tag", ("env", f"{INJECTION}=/libToolsInjection64.so")).do(LOAD, START)
    assert watching().poll().notice.startswith("it runs under Nsight Systems")


def test_a_program_too_brief_to_watch_still_learns_of_another_tool(
    stand_ins, watching, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins))
    monkeypatch.setenv(INJECTION, "/libmy-tool.so")
    seen = watching().poll(last=True)
    assert seen.notice.endswith("takes one library, and /libmy-tool.so has it")
    assert [cause.endswith("/libmy-tool.so has it") for cause in seen.causes] == [True]


def test_another_tool_leaves_no_doubt_where_cuda_has_no_driver(watching, monkeypatch):
    monkeypatch.setattr(cuda_files, "has_driver", lambda _: False)
    monkeypatch.setenv(INJECTION, "/libmy-tool.so")
    assert watching().poll(last=True).gaps == []


def test_with_no_driver_for_either_both_are_named(watching, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_files, "has_driver", lambda _: False)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    first, *_, last = watching().poll().notice.split("; ")
    assert (first, last) == (
        "no OpenCL platform is installed",
        "there is no NVIDIA driver for CUDA",
    )


@pytest.fixture
def look(monkeypatch):
    monkeypatch.setattr(bystanders, "_MOST_WORK_NS", 60 * SECOND)
    watch = BystanderWatch(None, itertools.count(0, 2 * SECOND).__next__)
    return lambda: watch.look() or watch.sentences()


def test_a_bystander_is_pointed_out_only_once_it_has_a_context_for_kernels(stand_in, look):
    stand_in(None, WITHOUT_VARIABLE).do(LOAD, "load('libnvcuvid.so.1')", CONTEXT)
    stand_in().do(LOAD, TRACE, CONTEXT)
    training = stand_in(None, WITHOUT_VARIABLE).do(LOAD, "load('libnvidia-ml.so.1')", START)
    assert look() == []
    training.do(CONTEXT)
    (sentence,) = look()
    assert sentence.endswith(
        f"(pid {training.pid}) uses CUDA untraced: restart it with 'glmon run -- COMMAND'"
    )


def test_one_under_nsight_is_not_told_to_restart(stand_in, look):
    stand_in(variables={INJECTION: "/libToolsInjection64.so"}).do(LOAD, CONTEXT)
    (sentence,) = look()
    assert "runs under Nsight Systems, so glmon stays out" in sentence
