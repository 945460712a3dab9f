"""What is recorded of each kind of command."""

import sys

import pytest

from glmon.model.events import Device, Flag, Kind, Timing
from glmon.model.program_names import program_name
from tests.support.tracing import run_traced
from tests.support.waiting import wait_for

PYOPENCL_SCRIPT = """
import numpy, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
data = numpy.zeros(64, numpy.int32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, data.nbytes)
source = "kernel void count(global int *x) { x[get_global_id(0)]++; }"
count = cl.Program(context, source).build().count
cl.enqueue_copy(queue, buffer, data)
for _ in range(321):
    count(queue, data.shape, None, buffer)
cl.enqueue_copy(queue, data, buffer)
print(data[0])
"""


@pytest.mark.parametrize("timing", ["auto", "all"])
def test_a_c_program_is_counted_exactly_on_a_cold_cache(program, pocl, tmp_path, timing):
    cold = pocl | {"POCL_CACHE_DIR": tmp_path}
    seen = run_traced([program, "launch", 2500, 1000, 0, 50], cold, timing=timing, live=True)
    assert seen.kernels == {"spin_0": 2500, "spin_1": 2500}
    assert (seen.lost, seen.notice) == (0, "")
    if timing == "all":
        assert len(seen.events["spin_0"]) == len(seen.events["spin_1"]) == 2500
    assert [queue.timing for queue in seen.device_queues] == [Timing.ALIGNED]


def test_a_pyopencl_script_is_counted_exactly_on_a_cold_cache(pocl, tmp_path):
    script = tmp_path / "count.py"
    script.write_text(PYOPENCL_SCRIPT)
    cold = pocl | {"POCL_CACHE_DIR": tmp_path / "pocl", "XDG_CACHE_HOME": tmp_path}
    seen = run_traced([sys.executable, script], cold)
    assert seen.stdout == "321\n"
    assert seen.kernels == {"count": 321}
    assert len(seen.events["count"]) == 321
    assert seen.bytes["write buffer"] == seen.bytes["read buffer"] == 256
    assert {queue.program for queue in seen.queues.values()} == {"count.py"}


@pytest.mark.parametrize(
    ("scenario", "expected_bytes"),
    [
        (
            "buffers",
            {"write buffer": 1000, "read buffer": 2000, "copy buffer": 3000, "fill buffer": 4000}
            | {"map buffer": 5000, "unmap": 0, "migrate": 0}
            | dict.fromkeys(["read buffer rect", "write buffer rect", "copy buffer rect"], 32),
        ),
        (
            "images",
            dict.fromkeys(["read image", "write image", "copy image", "fill image"], 512)
            | dict.fromkeys(["map image", "copy image to buffer", "copy buffer to image"], 512),
        ),
        (
            "svm",
            {"fill SVM": 4096, "copy SVM": 1024, "map SVM": 2048, "unmap SVM": 0, "migrate SVM": 0},
        ),
    ],
)
def test_transfers_have_their_bytes(program, pocl, scenario, expected_bytes):
    seen = run_traced([program, scenario], pocl)
    assert seen.counts_of(Kind.TRANSFER) == dict.fromkeys(expected_bytes, 1)
    for name, size in expected_bytes.items():
        assert [seen.bytes[name]] == [event.bytes for event in seen.events[name]] == [size]


def test_opengl_sharing_and_unified_memory(program, fake):
    seen = run_traced([program, "opengl_and_usm"], fake)
    assert seen.counts_of(Kind.OTHER) == {"acquire OpenGL objects": 1, "release OpenGL objects": 1}
    assert (seen.bytes["fill USM"], seen.bytes["copy USM"]) == (700, 600)
    assert (seen.total_ns("fill USM"), seen.total_ns("copy USM")) == (700, 600)


def test_a_command_buffer_is_shown_as_such_by_host_times(program, pocl):
    seen = run_traced([program, "command_buffer"], pocl)
    assert seen.counts_of(Kind.OTHER) == {"command buffer": 5}
    assert [event.timing for event in seen.events["command buffer"]] == [Timing.HOST] * 5
    assert seen.total_ns("command buffer") > 5_000_000


def test_builds_and_waits_are_on_the_hosts_own_lane(program, pocl):
    built = run_traced([program, "compile_and_link"], pocl)
    assert set(built.counts_of(Kind.BUILD)) == {"build program", "compile program", "link program"}
    waited = run_traced([program, "buffers"], pocl)
    assert waited.counts_of(Kind.WAIT) == {"blocking transfer": 2, "wait for events": 1}
    for seen, name in (built, "link program"), (waited, "wait for events"):
        (event,) = seen.events[name]
        queue = seen.queues[event.queue]
        assert (queue.number, queue.device, event.timing) == (0, None, Timing.HOST)
        assert event.start_ns < event.end_ns


def test_work_sizes_and_tasks(program, pocl):
    events = run_traced([program, "work_sizes"], pocl).events["spin_0"]
    sizes = [event[4:10] for event in events]
    assert sizes == [(16, 6, 4, 8, 3, 2), (16, 6, 0, 0, 0, 0), (1, 0, 0, 1, 0, 0)]


def test_each_device_has_what_ties_it_to_a_gpu(program, fake):
    seen = run_traced([program, "two_devices"], fake)
    first, second = seen.device_queues
    uuid = "ab" + "0" * 28 + "01"
    assert first.device == Device("Fake GPU", False, "0001:03:00.0", uuid, compute_units=24)
    assert second.device == Device("Second fake GPU", False, "0000:c1:00.1", compute_units=24)
    assert (first.number, second.number) == (1, 2)
    assert seen.launches_by_queue == {first.id: 3, second.id: 5}


def test_a_failed_command_is_counted_and_flagged(program, driver):
    seen = run_traced([program, "failed_dependency"], driver)
    (event,) = seen.events["spin_0"]
    assert seen.kernels == {"spin_0": 1}
    assert (event.flags, event.end_ns - event.start_ns) == (Flag.FAILED, 0)


def test_a_stuck_kernel_shows_while_it_runs_and_not_after_its_program(
    program, driver, watch, start_paused
):
    seen = watch()
    before_ns = seen.clock.now_ns()
    process = start_paused([program, "flush_and_idle", 2, 10**13], driver)
    wait_for(lambda: [name for name, _ in seen.poll().running] == ["spin_0"])
    assert before_ns < seen.running[0][1].since_ns < seen.clock.now_ns()
    assert (seen.kernels, seen.events["spin_0"]) == ({"spin_0": 2}, [])
    process.kill()
    process.wait()
    wait_for(lambda: not seen.poll().programs)
    assert seen.running == []


@pytest.mark.parametrize(
    ("command_line", "name"),
    [
        ("/usr/bin/clpeak --all", "clpeak"),
        ("/venv/bin/python3.12 -u -X dev /home/me/train.py 5", "train.py"),
        ("python -m glmon.probe.workload", "glmon.probe.workload"),
        ("python3 -c pass", "python3"),
        ("\x1b[31mred", "\\x1b[31mred"),
        ("", "?"),
    ],
)
def test_a_program_has_the_name_that_its_user_knows(command_line, name):
    assert program_name(command_line.split(" ")) == name


def test_a_failed_build_is_marked_and_keeps_its_time(program, pocl):
    built, failed = run_traced([program, "failed_build"], pocl).events["build program"]
    assert (built.flags, failed.flags) == (0, Flag.FAILED)
    assert failed.has_duration


def test_a_failure_is_seen_though_a_later_command_succeeded(program, intel):
    events = run_traced([program, "failure_then_success"], intel).events
    assert [event.flags for event in events["spin_0"] + events["spin_1"]] == [Flag.FAILED, 0]


def test_every_way_to_intels_usm_is_traced(program, intel):
    seen = run_traced([program, "intel_usm"], intel)
    assert seen.counts_of(Kind.TRANSFER) == {"fill USM": 2, "copy USM": 1}
    assert (seen.bytes["fill USM"], seen.bytes["copy USM"]) == (3000, 4096)


def test_work_sizes_past_32_bits_are_kept(program, fake):
    seen = run_traced([program, "wide_launch"], fake)
    (event,) = seen.events["spin_0"]
    assert event.global_size == (1 << 33, 3, (5 << 32) + 1)
    assert (event.moved, seen.bytes["spin_0"]) == (0, 0)


def test_a_remapped_command_buffer_is_traced_on_its_new_queue(program, fake):
    seen = run_traced([program, "remapped_command_buffer"], fake)
    assert [seen.queues[event.queue].number for event in seen.events["command buffer"]] == [2] * 5
