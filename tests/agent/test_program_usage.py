"""Each traced program's own metrics, read from real processes."""

import os
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from glmon.agent.program_usage import ProgramUsage
from glmon.model.calls import Life
from glmon.model.clock import SECOND, boot_ns
from glmon.model.program_metrics import MAX_SLOTS, Owner, owner_of
from tests.support.descriptors import open_descriptors

MIB = 1 << 20
WORKER = """
import sys, time
held = b"x" * (64 << 20)
for line in sys.stdin:
    while time.process_time() < float(line):
        pass
    print(flush=True)
"""


@pytest.fixture
def worker():
    """Told a number of seconds, it works until it has used that much CPU time in all."""
    with ExitStack() as stack:
        command, pipe = [sys.executable, "-S", "-c", WORKER], subprocess.PIPE
        began_ns = boot_ns() - SECOND
        process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))
        stack.callback(process.kill)
        process.began_ns = began_ns
        yield process


def work_until(worker, seconds):
    worker.stdin.write(b"%f\n" % seconds)
    worker.stdout.readline()


def life(number, pid=None, cpu_ns=1, device_bytes=7):
    return Life(number, pid or os.getpid(), f"p{number}", 0, None, cpu_ns, None, device_bytes)


def cpu_seconds(usage, lives, since_ns):
    """Bounds on what the next sample says was used, and when it was taken."""
    before_ns = boot_ns()
    values = usage.sample(lives, before_ns - since_ns[0])
    after_ns = boot_ns()
    spans = before_ns - since_ns[1], after_ns - since_ns[0]
    return [values["program.0.cpu"] / 100 * span / SECOND for span in spans], (before_ns, after_ns)


def test_its_cpu_adds_up_from_its_very_start_and_its_memory_is_resident(worker):
    usage, lives, since_ns = ProgramUsage(), [life(1, worker.pid)], (worker.began_ns,) * 2
    used_s = 0
    for total_s in (0.3, 0.4):
        work_until(worker, total_s)
        (least_s, most_s), since_ns = cpu_seconds(usage, lives, since_ns)
        before_s, used_s = used_s, sum(psutil.Process(worker.pid).cpu_times()[:2])
        assert least_s - 0.03 < used_s - before_s < most_s + 0.03
    values = usage.sample(lives, SECOND)
    assert values["program.0.memory"] == psutil.Process(worker.pid).memory_info().rss > 64 * MIB
    assert values["program.0.device_memory"] == 7


def test_the_past_of_an_older_process_is_not_put_in_its_first_sample():
    usage = ProgramUsage()
    assert "program.0.cpu" not in usage.sample([life(1)], 1000)
    assert usage.sample([life(1)], 1000)["program.0.cpu"] > 0


def test_a_program_that_has_ended_has_no_values_and_no_reason(worker):
    usage, lives = ProgramUsage(), [life(1, worker.pid)]
    assert usage.sample(lives, SECOND)
    worker.kill()
    worker.wait()
    assert [usage.sample(each, SECOND) for each in (lives, lives, [])] == [{}] * 3
    listed = [(owner_of(metric), metric.unavailable) for metric in usage.metrics]
    assert listed == [(Owner("p1", worker.pid), None)] * 3


def test_nothing_is_read_by_a_pid_of_another_namespace():
    usage = ProgramUsage()
    assert usage.sample([life(1, cpu_ns=None)], SECOND) == {"program.0.device_memory": 7}
    assert [m.id for m in usage.metrics if m.unavailable] == ["program.0.cpu", "program.0.memory"]
    usage.sample([], SECOND)
    assert [m.id for m in usage.metrics if m.unavailable] == []


def test_unknown_device_memory_is_not_zero():
    assert "program.0.device_memory" not in ProgramUsage().sample([life(1, device_bytes=None)], 1)


def slots_in(values):
    return {int(key.split(".")[1]): int(v) for key, v in values.items() if "device" in key}


def test_slots_are_few_and_used_again_as_late_as_possible():
    usage, lasting = ProgramUsage(), life(1000, device_bytes=1000)
    before = open_descriptors()
    for number in range(100):
        values = usage.sample([lasting, life(number, device_bytes=number)], SECOND)
        assert slots_in(values) == {0: 1000, 1 + number % (MAX_SLOTS - 1): number}
    assert len(usage.metrics) == 3 * MAX_SLOTS
    assert len(open_descriptors() - before) <= 2


def test_a_program_too_many_waits_for_a_slot():
    usage, lives = ProgramUsage(), [life(n, device_bytes=n) for n in range(MAX_SLOTS + 1)]
    assert slots_in(usage.sample(lives, SECOND)) == {n: n for n in range(MAX_SLOTS)}
    assert slots_in(usage.sample(lives[1:], SECOND))[0] == MAX_SLOTS
