"""Ordinary tracing on Intel's real GPU driver."""

import re
import subprocess
import sys

import pytest

from glmon.model.events import Flag
from tests.support.tracing import environment_with, run_traced

PYOPENCL_SCRIPT = """
import pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
kernel = cl.Program(queue.context, "kernel void mine() {}").build(cache_dir=False).mine
for _ in range(21):
    kernel(queue, (64, 2), (8, 2))
queue.finish()
"""


@pytest.mark.parametrize("timing", ["auto", "all"])
def test_launches_are_counted_exactly(program, intel, timing):
    seen = run_traced([program, "launch", 300, 1000, 0, 50], intel, timing=timing, live=True)
    assert seen.kernels == {"spin_0": 300, "spin_1": 300}
    assert (seen.lost, seen.notice) == (0, "")
    assert not any(event.flags & Flag.FAILED for event in seen.events["spin_0"])
    if timing == "all":
        assert len(seen.events["spin_0"]) == len(seen.events["spin_1"]) == 300
    (queue,) = seen.device_queues
    assert queue.device.name.startswith("Intel")
    assert not queue.device.is_cpu


def test_transfers_have_their_bytes(program, intel):
    seen = run_traced([program, "images"], intel)
    names = ["read image", "write image", "copy image", "fill image", "copy buffer to image"]
    assert {name: seen.launches[name] for name in names} == dict.fromkeys(names, 1)
    assert {name: seen.bytes[name] for name in names} == dict.fromkeys(names, 512)


def test_a_queue_without_profiling_still_refuses_to_give_times(program, intel):
    def answers(output):
        return re.findall(r"properties (\d+);.* profiling (-?\d+)", output)

    command = [program, "inspect_queues"]
    untraced = subprocess.check_output(command, env=environment_with(intel), text=True)
    seen = run_traced(command, intel)
    assert ("0", "-7") in answers(untraced)
    assert (answers(seen.stdout), seen.kernels) == (answers(untraced), {"spin_0": 6})


def test_a_pyopencl_script_is_counted_with_its_work_sizes(intel):
    seen = run_traced([sys.executable, "-c", PYOPENCL_SCRIPT], intel)
    assert seen.kernels == {"mine": 21}
    assert {event[4:10] for event in seen.events["mine"]} == {(64, 2, 0, 8, 2, 0)}
