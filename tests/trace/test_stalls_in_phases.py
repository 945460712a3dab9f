"""Time that could be any of several launches' is in the phase that they were all in."""

import json

import nvidia.nvtx
import pytest

from glmon.model.clock import MILLISECOND
from tests.support.stalls import Mix
from tests.support.tools import glmon
from tests.support.tracing import NATIVE, compile_c, environment_with


def test_a_phase_keeps_its_unexplained_time(program, fake, tmp_path):
    (headers,) = (f"{folder}/include" for folder in nvidia.nvtx.__path__)
    source = NATIVE / "opens_range.c"
    opener = compile_c(tmp_path / "opener.so", "-shared", "-fPIC", "-I", headers, source, "-ldl")
    mix = Mix(0, 20_000, 20_000, 12 * MILLISECOND, every=2003, kernels=2, batch=50_000)
    path = tmp_path / "run.glmon"
    command = "env", f"LD_PRELOAD={opener}", program, "stalls", *mix
    ran = glmon("run", "--record", path, "--", *command, env=environment_with(fake))
    assert ran.returncode == 0, ran.stderr
    report = json.loads(glmon("report", path, "--json", "--phase", "steady").stdout)
    assert report["unexplained_s"] > 0.05
    kernels_s = sum(kernel["total_s"] for kernel in report["kernels"])
    assert kernels_s + report["unexplained_s"] == pytest.approx(0.4 + 9 * 0.012, rel=0.1)
