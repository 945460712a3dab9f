"""A real program's NVTX ranges, from the tracer to the report."""

import json
import sys

import pytest

from tests.support.tools import glmon

PROGRAM = """
import os, time, numpy, nvtx, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
source = "__kernel void touch(__global float *a) { a[get_global_id(0)] += 1; }"
touch, data = cl.Program(context, source).build().touch, cl.Buffer(context, 1, 256)

def step():
    with nvtx.annotate("step"):
        touch(queue, (64,), None, data)

for outer, steps in ("warm-up", 2), ("steady", 5):
    with nvtx.annotate(outer):
        for _ in range(steps):
            step()
            time.sleep(0.05)
        queue.finish()
with nvtx.annotate("again"), nvtx.annotate("again"):
    time.sleep(0.1)
with nvtx.annotate("doomed"):
    step()
    queue.finish()
    os.abort()
"""


def test_ranges_know_the_phases_around_them(tmp_path):
    path = tmp_path / "run.glmon"
    glmon("run", "--timing", "all", "--record", path, "--", sys.executable, "-c", PROGRAM)

    def phases(*options):
        report = json.loads(glmon("report", path, "--json", *options).stdout)
        return report, {phase["name"]: phase for phase in report["phases"]}

    _, whole = phases()
    launches = {name: sum(k["launches"] for k in p["kernels"]) for name, p in whole.items()}
    assert launches == {"warm-up": 2, "steady": 5, "step": 8, "again": 0, "doomed": 1}
    assert (whole["doomed"]["count"], whole["doomed"]["unended"]) == (1, 1)
    assert sum(phase["unended"] for phase in whole.values()) == 1

    report, steady = phases("--phase", "steady")
    assert [(name, p["parent"], p["count"]) for name, p in steady.items()] == [
        ("steady", None, 1),
        ("step", "steady", 5),
    ]
    assert report["kernels"][0]["launches"] == 5
    report, _ = phases("--phase", "again")
    assert whole["again"]["count"] == 2
    assert whole["again"]["total_s"] == pytest.approx(report["duration_s"])
