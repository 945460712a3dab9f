"""Each way to name a driver in OCL_ICD_VENDORS, against what the real loader makes of it."""

import subprocess

import pytest

from glmon.trace.apis.opencl import has_drivers
from tests.support.tools import glmon, require
from tests.support.tracing import environment_with


@pytest.mark.parametrize(
    "vendors",
    [
        *("pocl.icd", "/etc/OpenCL/vendors/pocl.icd", "/etc/OpenCL/vendors", "libpocl.so.2", ""),
        *("no-such.icd", "/no/such/folder", "/no/such/driver.so", "/proc/self"),
    ],
)
def test_a_driver_is_registered_if_the_loader_finds_it(vendors):
    environ = environment_with({"OCL_ICD_VENDORS": vendors, "OCL_ICD_FILENAMES": None})
    listing = subprocess.check_output([require("clinfo"), "--list"], env=environ)
    assert has_drivers(environ) == (b"Platform" in listing)


def test_a_run_with_one_driver_chosen_is_not_told_that_there_is_none():
    environ = environment_with({"OCL_ICD_VENDORS": "pocl.icd", "OCL_ICD_FILENAMES": None})
    result = glmon("run", "--no-tui", "--", "true", env=environ)
    assert "OpenCL was never loaded" in result.stderr
