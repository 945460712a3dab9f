"""With no OpenCL driver, its features say what to install and all else works."""

import json
import subprocess
import sys

import pytest

from tests.support.opencl_setups import with_drivers
from tests.support.tools import glmon


@pytest.fixture
def environ(tmp_path):
    # An empty folder would still leave the pocl extra's device, where that is installed.
    return with_drivers(tmp_path) | {"OCL_ICD_VENDORS": str(tmp_path / "absent")}


def test_doctor_says_what_to_install(environ):
    result = glmon("doctor", "--json", env=environ)

    assert result.returncode == 0
    report = json.loads(result.stdout)
    assert not report["opencl"]["tracing"]["available"]
    assert "pocl-opencl-icd" in report["opencl"]["tracing"]["explanation"]
    assert any(metric["available"] for metric in report["metrics"])


def test_metrics_are_still_sampled(environ):
    result = glmon("stream", "--count", 1, "--interval", "100ms", env=environ)

    assert json.loads(result.stdout)["metrics"]["memory.used"] > 0


@pytest.mark.parametrize("command", [["glmon", "probe"], ["glmon.probe.workload"]])
def test_the_probes_fail_in_one_line(environ, command):
    result = subprocess.run(
        [sys.executable, "-m", *command], env=environ, capture_output=True, text=True
    )

    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "pocl-opencl-icd" in line
    assert "pyopencl[pocl]" in line
