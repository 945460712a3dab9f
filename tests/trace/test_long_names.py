"""Kernel names that are longer than a ring holds."""

import sys

import pytest

from tests.support.tracing import run_traced

#: Launches the first name once, the second twice, and so on.
LAUNCHES = """
import ctypes as c, sys
cl = c.CDLL("libOpenCL.so.1")
def made(name, *arguments):
    getattr(cl, name).restype = c.c_void_p
    return c.c_void_p(getattr(cl, name)(*arguments, None))
platform, device, one = c.c_void_p(), c.c_void_p(), c.c_size_t(1)
cl.clGetPlatformIDs(1, c.byref(platform), None)
cl.clGetDeviceIDs(platform, c.c_uint64(0xFFFFFFFF), 1, c.byref(device), None)
context = made("clCreateContext", None, 1, c.byref(device), None, None)
queue = made("clCreateCommandQueue", context, device, c.c_uint64(0))
program = made("clCreateProgramWithSource", context, 1, c.byref(c.c_char_p(b"")), None)
for count, name in enumerate(sys.argv[1:], 1):
    for _ in range(count):
        kernel = made("clCreateKernel", program, name.encode())
        cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, c.byref(one), None, 0, None, None)
cl.clFinish(queue)
"""


@pytest.mark.parametrize("stem", ["k" * 512, "k" * 5000, "é" * 600, "\x1b" * 200], ids=len)
def test_names_that_differ_only_at_their_ends_stay_apart(fake, stem):
    seen = run_traced([sys.executable, "-c", LAUNCHES, stem, f"{stem}a", f"{stem}b"], fake)
    assert sorted(seen.kernels.values()) == [1, 2, 3]
    assert not any("\ufffd" in name for name in seen.kernels)


def test_a_name_is_whole_up_to_the_limit_and_the_same_in_every_run(fake):
    command = [sys.executable, "-c", LAUNCHES, "k" * 512, "k" * 513]
    kernels = run_traced(command, fake).kernels
    assert (kernels["k" * 512], max(map(len, kernels))) == (1, 512)
    assert run_traced(command, fake).kernels == kernels
