"""The traps of living inside another program: it must neither notice the layer nor suffer by it."""

import os
import signal
import subprocess

import pytest

from glmon.model.events import Timing
from glmon.trace.compiler import build_libraries, read_sources
from tests.support.tracing import environment_with, run_traced
from tests.support.waiting import wait_for

MAX_PENDING = 1 << 17


def untraced_output(command, variables):
    return subprocess.check_output(command, env=environment_with(variables), text=True)


def test_forced_profiling_cannot_be_seen(program, pocl):
    command = [program, "inspect_queues"]
    seen = run_traced(command, pocl)
    assert seen.stdout == untraced_output(command, pocl)
    assert seen.stdout.count("profiling -7") == 4
    assert [event.timing for event in seen.events["spin_0"]] == [Timing.ALIGNED] * 6


def test_a_program_may_turn_profiling_on_later(program, fake):
    command = [program, "turn_profiling_on"]
    assert run_traced(command, fake).stdout == untraced_output(command, fake)
    assert untraced_output(command, fake).endswith("profiling 0\n")


def test_a_queue_that_cannot_profile_is_timed_by_the_host(program, fake):
    seen = run_traced([program, "launch", 5, 1, 10**6], fake | {"FAKE_ICD_NO_PROFILING": 1})
    assert [event.timing for event in seen.events["spin_0"]] == [Timing.HOST] * 5


def test_bad_calls_fail_as_they_would_and_are_not_counted(program, pocl):
    command = [program, "bad_calls"]
    seen = run_traced(command, pocl)
    assert seen.stdout == untraced_output(command, pocl)
    assert set(seen.launches) <= {"build program", "finish"}


def test_no_event_is_kept_or_leaked(program, fake):
    assert run_traced([program, "event_references"], fake).stdout == "1 0\n"


def test_unloading_the_loader_with_commands_pending(dlopen_program, driver):
    assert run_traced([dlopen_program, "libOpenCL.so.1"], driver).kernels == {"loaded": 7}


@pytest.mark.parametrize("in_child", [0, 4])
def test_a_fork_reports_only_its_own_commands(program, fake, in_child):
    seen = run_traced([program, "fork", in_child], fake)
    assert (seen.launches["spin_0"], seen.launches["spin_1"]) == (11, in_child)
    assert (len(seen.events["spin_0"]), len(seen.events["spin_1"])) == (11, in_child)
    assert len({queue.pid for queue in seen.device_queues}) == (2 if in_child else 1)


def test_children_are_traced(program, fake):
    seen = run_traced(["sh", "-c", '"$0" launch 3 & "$0" launch 4; wait', program], fake)
    assert seen.kernels == {"spin_0": 7}


def test_exit_does_not_wait_for_the_device_and_reports_the_rest(program, fake):
    seen = run_traced([program, "exit_without_finish"], fake)
    assert seen.kernels == {"spin_0": 5, "spin_1": 3}
    assert (len(seen.events["spin_0"]), len(seen.events["spin_1"])) == (5, 0)
    assert "ended with 3 commands unfinished" in seen.notice


@pytest.mark.parametrize("status", [0, -signal.SIGKILL])
def test_all_that_was_waited_for_survives_a_sudden_end(program, driver, status):
    seen = run_traced([program, "finish_and_die", -status], driver, status=status)
    assert seen.launches["spin_0"] == len(seen.events["spin_0"]) == 1001


def test_the_programs_callbacks_never_run_inside_its_own_waits(program, fake):
    seen = run_traced(["timeout", 20, program, "callback_takes_lock"], fake)
    assert (seen.stdout, len(seen.events["spin_0"])) == ("50 callbacks\n", 50)


@pytest.mark.parametrize("timing", ["auto", "all"])
def test_a_cancelled_thread_leaves_no_lock_held(program, fake, timing):
    seen = run_traced(["timeout", 20, program, "cancelled_thread"], fake, timing=timing)
    assert seen.kernels == {"spin_0": 30_001}


def test_exit_from_a_signal_handler_does_not_deadlock(program, fake):
    for timing in ["all", "auto"] * 8:
        seen = run_traced(["timeout", 20, program, "exit_from_signal"], fake, timing=timing)
        assert seen.launches["spin_0"] >= 1000


def test_what_was_waited_for_is_finished_though_the_program_has_callbacks(program, fake, tmp_path):
    # The program waits only 5 ms for the tracer's thread, which a busy machine may hold up.
    sources, limit = read_sources(), "HAND_OVER_NS (5 * MILLISECOND)"
    assert limit in sources["core/watcher.c"]
    patient = sources["core/watcher.c"].replace(limit, "HAND_OVER_NS (999 * MILLISECOND)")
    build_libraries(sources | {"core/watcher.c": patient}, tmp_path)
    seen = run_traced([program, "callback_and_die"], fake, library_folder=str(tmp_path))
    assert (seen.notice, len(seen.events["spin_0"])) == ("", 20)


def test_an_error_callback_may_wait_on_the_tracers_thread_while_others_sleep(program, fake):
    seen = run_traced([program, "error_callback_waits"], fake)
    assert len(seen.events["spin_0"]) == seen.launches["spin_0"] == 5
    times_woken = int(seen.stdout)
    assert times_woken < 20


def test_the_layers_thread_does_not_keep_a_program_alive(program, fake):
    assert len(run_traced([program, "main_thread_exits"], fake).events["spin_0"]) == 3


def test_a_program_may_close_every_descriptor(program, fake, watch, start_paused):
    seen = watch()
    process = start_paused([program, "close_descriptors"], fake)
    assert [each.pid for each in seen.poll().programs] == [process.pid]
    process.communicate()
    assert len(seen.poll().events["spin_0"]) == 5000


def test_threads_on_shared_and_own_queues(program, driver):
    seen = run_traced([program, "threads"], driver)
    assert sorted(seen.launches_by_queue.values()) == [1250, 1250, 1250, 1250, 5000]
    assert len(seen.events["spin_0"]) == 10_000


def test_commands_that_nothing_waits_for_still_arrive(program, driver, watch, start_paused):
    seen = watch()
    start_paused([program, "flush_and_idle", 11, 1000], driver)
    wait_for(lambda: len(seen.poll().events["spin_0"]) == 11)


@pytest.mark.parametrize("stuck", [1, 200])
def test_an_out_of_order_queue_is_read_past_what_is_stuck(
    program, driver, watch, start_paused, stuck
):
    seen = watch()
    start_paused([program, "out_of_order", stuck], driver)
    wait_for(lambda: len(seen.poll().events["spin_1"]) == 100)
    assert (seen.launches["spin_0"], seen.events["spin_0"]) == (stuck, [])


def test_pending_commands_are_bounded_and_the_rest_reported(program, fake):
    seen = run_traced([program, "never_started", MAX_PENDING + 500], fake)
    assert (seen.launches["spin_0"], seen.lost) == (MAX_PENDING + 500, 500)


def test_a_reused_kernel_handle_gets_its_new_name(program, fake):
    # Where the allocator keeps no cache, the next kernel gets the last one's address.
    variables = fake | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    seen = run_traced([program, "reused_handles"], variables)
    assert int(seen.stdout) > 100
    assert seen.kernels == {"spin_0": 100, "spin_1": 101}


def test_a_queue_for_every_frame_makes_one_lane(program, fake):
    seen = run_traced([program, "many_queues", 500, 1], fake)
    assert list(seen.launches_by_queue.values()) == [500]


def test_queues_past_the_limit_share_lanes(program, fake):
    seen = run_traced([program, "many_queues", 400, 0], fake)
    assert len(seen.queues) == 256
    assert seen.launches["spin_0"] == len(seen.events["spin_0"]) == 400


def test_a_limit_on_file_size_is_respected(program, fake):
    seen = run_traced(["sh", "-c", 'ulimit -f 8; exec "$0" launch 5000', program], fake)
    assert seen.kernels == {}


def test_the_layer_adds_no_platform_and_changes_no_answer(pocl):
    command = ["clinfo", "--list"]
    assert run_traced(command, pocl).stdout == untraced_output(command, pocl) != ""


def test_the_layer_listed_twice_counts_once(program, fake):
    doubled = 'OPENCL_LAYERS="$OPENCL_LAYERS:$OPENCL_LAYERS" exec "$0" launch 9'
    assert run_traced(["sh", "-c", doubled, program], fake).kernels == {"spin_0": 9}


def test_a_folder_that_others_can_write_is_not_used(program, fake, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    run_traced(["env", f"GLMON_RING_DIR={shared}", program, "launch"], fake)
    assert os.listdir(shared) == []
