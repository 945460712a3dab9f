"""The pocl extra's device, with the system's drivers hidden."""

import json
import subprocess
import sys

import pytest

from tests.support.opencl_setups import POCL, with_drivers
from tests.support.tools import REPOSITORY, glmon

EXTRA = REPOSITORY / ".venv" / "pocl-extra"

BUILD_ON_AN_UNKNOWN_CPU = """
import numpy as np, pyopencl as cl
from glmon.model.errors import GlmonError
from glmon.probe import devices, embedded

def roots(device):
    queue = cl.CommandQueue(cl.Context([device]))
    values = np.arange(16, dtype=np.float32) ** 2
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    source = "kernel void roots(global float16 *x) { *x = pow(*x, (float16)0.5f); }"
    cl.Program(queue.context, source).build().roots(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, values, buffer)
    return values.round().astype(int).tolist()

device = devices.choose().device
embedded.target_field(device.int_ptr).value = b"generic"
try:
    with devices.driver_errors():
        roots(device)
except GlmonError as error:
    print(error)
print(roots(devices.choose().device))
"""


@pytest.fixture
def environ(tmp_path):
    assert EXTRA.is_dir(), "the pocl extra is missing; scripts/test installs what the tests need"
    settings = {"PYTHONPATH": str(EXTRA), "POCL_CACHE_DIR": str(tmp_path), "PYOPENCL_NO_CACHE": "1"}
    return with_drivers(tmp_path) | settings


def test_doctor_traces_a_kernel_on_it(environ):
    opencl = json.loads(glmon("doctor", "--json", env=environ).stdout)["opencl"]

    assert [platform["embedded"] for platform in opencl["platforms"]] == [True]
    assert opencl["tracing"]["available"], opencl["tracing"]["explanation"]


def test_it_builds_on_a_cpu_that_its_compiler_does_not_know(environ):
    command = [sys.executable, "-c", BUILD_ON_AN_UNKNOWN_CPU]
    unprepared, prepared = subprocess.check_output(command, env=environ, text=True).splitlines()

    assert unprepared == (
        "the OpenCL driver refused: clBuildProgram failed: BUILD_PROGRAM_FAILURE; "
        "error: unknown target CPU 'generic'"
    )
    assert json.loads(prepared) == list(range(16))


def test_only_it_needs_a_linker(environ, tmp_path):
    command = [sys.executable, "-c", "from glmon.probe import devices; devices.choose()"]
    environ["PATH"] = "/nowhere"

    alone = subprocess.run(command, env=environ, capture_output=True, text=True)
    (tmp_path / "vendors" / "pocl.icd").write_text(POCL)
    beside_a_driver = subprocess.run(command, env=environ, capture_output=True, text=True)

    assert "apt install gcc libc6-dev" in alone.stderr
    assert beside_a_driver.returncode == 0, beside_a_driver.stderr
