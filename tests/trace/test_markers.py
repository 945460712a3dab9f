"""Drivers disagree on a marker's timings, so the tracer asks for none."""

import subprocess
import sys

from tests.support.tracing import environment_with, run_traced

PROFILES_MARKERS = """
import pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
kernel = cl.Program(context, "kernel void nothing() {}").build().nothing
for properties in (0, cl.command_queue_properties.PROFILING_ENABLE):
    queue = cl.CommandQueue(context, properties=properties)
    kernel(queue, (1,), None)
    for event in (cl.enqueue_marker(queue), cl.enqueue_barrier(queue)):
        event.wait()
        try:
            print(event.profile.end >= event.profile.start)
        except cl.Error as error:
            print(error.code)
"""


def test_markers_answer_the_program_as_untraced_and_get_no_invented_time(pocl):
    command = [sys.executable, "-c", PROFILES_MARKERS]
    untraced = subprocess.check_output(command, env=environment_with(pocl), text=True)
    seen = run_traced(command, pocl)
    assert seen.stdout == untraced == "-7\n-7\nTrue\nTrue\n"
    on_device = {name for name in seen.events if seen.kinds[name].on_device}
    assert (on_device, seen.kernels, seen.notice) == ({"nothing"}, {"nothing": 2}, "")
