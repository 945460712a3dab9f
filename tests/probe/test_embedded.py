"""The pocl extra's device, with the system's drivers hidden."""

import json
import shlex
import subprocess
import sys

import pytest

from glmon.doctor.opencl_check import watch_traced
from glmon.probe import embedded, inventory
from glmon.probe.api import PYOPENCL
from glmon.probe.inventory_text import describe
from glmon.probe.proof import prove
from tests.support.opencl_setups import POCL, with_drivers
from tests.support.tools import REPOSITORY, glmon, require

EXTRA = REPOSITORY / ".venv" / "pocl-extra"

#: With "plain", as any program would. Otherwise on the device that the probe chooses.
BUILD = """
import sys, numpy as np, pyopencl as cl
from glmon.model.errors import GlmonError
from glmon.probe import devices

plain = sys.argv[1] == "plain"
context = cl.create_some_context(False) if plain else cl.Context([devices.choose().device])
queue = cl.CommandQueue(context)
values = np.arange(16, dtype=np.float32) ** 2
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
source = "kernel void roots(global float16 *x) { *x = pow(*x, (float16)0.5f); }"
try:
    with devices.driver_errors():
        cl.Program(context, source).build().roots(queue, (1,), None, buffer)
except GlmonError as error:
    print(error)
else:
    cl.enqueue_copy(queue, values, buffer)
    print(values.round().astype(int).tolist())
"""
ROOTS = str(list(range(16)))


@pytest.fixture
def environ(tmp_path):
    assert EXTRA.is_dir(), "the pocl extra is missing; scripts/test installs what the tests need"
    settings = {"PYTHONPATH": str(EXTRA), "POCL_CACHE_DIR": str(tmp_path), "PYOPENCL_NO_CACHE": "1"}
    return with_drivers(tmp_path) | settings


@pytest.fixture
def zen5(monkeypatch, tmp_path):
    """Python subprocesses run on an emulated CPU of AMD's family 26."""
    cpu = "max,vendor=AuthenticAMD,family=26,model=2"
    words = [require("qemu-x86_64"), "-cpu", cpu, sys.executable]
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))


def build(way, environ):
    command = [sys.executable, "-c", BUILD, way]
    return subprocess.check_output(command, env=environ, text=True).strip()


def examine(environ, monkeypatch):
    # As if the extra were installed for this process too.
    monkeypatch.setattr(embedded, "folder", lambda: EXTRA.resolve() / "pyopencl" / ".libs")
    return inventory.gather(environ, watch_traced, patience_s=200)


def test_doctor_traces_a_kernel_on_it_where_programs_can_build(environ):
    opencl = json.loads(glmon("doctor", "--json", env=environ).stdout)["opencl"]

    assert [platform["embedded"] for platform in opencl["platforms"]] == [True]
    # Which depends on this machine's CPU.
    builds = build("plain", environ) == ROOTS
    assert opencl["tracing"]["available"] == builds, opencl["tracing"]["explanation"]
    assert (opencl["drivers"][0]["problem"] is None) == builds


def test_only_the_probe_builds_on_a_cpu_that_its_compiler_does_not_know(environ, zen5):
    assert build("plain", environ) == (
        "the OpenCL driver refused: clBuildProgram failed: BUILD_PROGRAM_FAILURE; "
        "error: unknown target CPU 'generic'"
    )
    assert build("probe", environ) == ROOTS
    assert prove(watch_traced, environ, PYOPENCL, 0, patience_s=200).traced


def test_doctor_says_that_programs_cannot_build_on_such_a_cpu(environ, zen5, monkeypatch):
    report = examine(environ, monkeypatch)

    assert not report["tracing"]["available"]
    assert "does not know this CPU" in report["tracing"]["explanation"]
    assert "apt install pocl-opencl-icd" in report["tracing"]["explanation"]


def test_doctor_says_so_beside_a_driver_that_works(environ, zen5, monkeypatch, tmp_path):
    (tmp_path / "vendors" / "pocl.icd").write_text(POCL)

    report = examine(environ, monkeypatch)

    assert report["tracing"]["available"], report["tracing"]["explanation"]
    assert [driver["problem"] is None for driver in report["drivers"]] == [True, False]
    assert "does not know this CPU" in "\n".join(describe(report))


def test_the_remedy_lets_programs_build_on_such_a_cpu(environ, zen5, tmp_path):
    (tmp_path / "vendors" / "pocl.icd").write_text(POCL)
    del environ["PYTHONPATH"]

    assert build("plain", environ) == ROOTS


def test_only_it_needs_a_linker(environ, tmp_path):
    command = [sys.executable, "-c", "from glmon.probe import devices; devices.choose()"]
    environ["PATH"] = "/nowhere"

    alone = subprocess.run(command, env=environ, capture_output=True, text=True)
    (tmp_path / "vendors" / "pocl.icd").write_text(POCL)
    beside_a_driver = subprocess.run(command, env=environ, capture_output=True, text=True)

    assert "apt install gcc libc6-dev" in alone.stderr
    assert beside_a_driver.returncode == 0, beside_a_driver.stderr
