"""The user's line in a Python program, with each Python that is installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.model.calls import Failure
from tests.support.tools import REPOSITORY
from tests.support.tracing import run_traced

BINDING = """import ctypes
opencl = ctypes.CDLL("libOpenCL.so.1")
opencl.clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint()))
def fail(call):
    getattr(opencl, call)(None)
"""
SCRIPT = """import threading, pyopencl, installed
def größe():
    yield pyopencl.fail("clFlush")
def outer():
    list(größe())
outer()
installed.work("clFinish")
threading.Thread(target=installed.work, args=["clEnqueueBarrier"]).start()
exec(compile("pyopencl.fail('clRetainEvent')", "<generated>", "exec"))
"""


def pythons():
    """This one and the oldest that an agent runs on; GLMON_TEST_PYTHONS lists more."""
    oldest = subprocess.check_output([REPOSITORY / "scripts" / "find-python39"], text=True).strip()
    return [sys.executable, oldest, *os.environ.get("GLMON_TEST_PYTHONS", "").split()]


@pytest.mark.parametrize("python", pythons(), ids=lambda path: Path(path).parents[1].name)
def test_the_users_line_is_given_and_not_a_packages(python, fake, tmp_path):
    packages = tmp_path / "site-packages"
    (packages / "pyopencl").mkdir(parents=True)
    (packages / "pyopencl" / "__init__.py").write_text(BINDING)
    (packages / "installed.py").write_text("import pyopencl\ndef work(c): pyopencl.fail(c)")
    script = tmp_path / "训练 😀.py"
    script.write_text(SCRIPT)
    seen = run_traced([python, script], fake | {"PYTHONPATH": packages})
    sites = {f.call: seen.subjects[f.site] for f, _ in seen.counted(Failure)}
    assert {call: str(site) for call, site in sites.items()} == {
        "clFlush": "训练 😀.py:3 in größe",
        "clFinish": "训练 😀.py:7 in <module>",
        "clEnqueueBarrier": "installed.py:2 in work",
        "clRetainEvent": "训练 😀.py:9 in <module>",
    }
    assert [(f.file, f.line) for f in sites["clFlush"].callers] == [
        (str(script), n) for n in (5, 6)
    ]


def test_packages_are_known_outside_site_packages_too(fake, tmp_path):
    """As from pip's --target, or in a checkout. The user's own package is beside them."""
    checkout = tmp_path / "tinygrad"
    for file, text in {
        "tinygrad/tinygrad/__init__.py": "from tinygrad.runtime.calls import fail",
        "tinygrad/tinygrad/runtime/calls.py": BINDING,
        "tinygrad/examples/main.py": "import mine, openmm\nmine.work()\nopenmm.step('clFinish')",
        "target/openmm/__init__.py": "import tinygrad\ndef step(call): tinygrad.fail(call)",
        "target/OpenMM-8.0.dist-info/RECORD": "",
        "target/mine/__init__.py": "import openmm\n\ndef work(): openmm.step('clFlush')",
    }.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    variables = fake | {"PYTHONPATH": f"{checkout}:{tmp_path / 'target'}"}
    seen = run_traced([sys.executable, checkout / "examples" / "main.py"], variables)
    assert {f.call: str(seen.subjects[f.site]) for f, _ in seen.counted(Failure)} == {
        "clFlush": "__init__.py:3 in work",
        "clFinish": "main.py:3 in <module>",
    }


def test_threads_that_call_while_python_ends_are_not_harmed(fake, tmp_path):
    (tmp_path / "ending.py").write_text(
        f"{BINDING}import threading, itertools\n"
        "def work():\n"
        "    while True: fail('clFinish')\n"
        "for _ in range(4): threading.Thread(target=work, daemon=True).start()\n"
        "fail('clFlush')\n"
    )
    for _ in range(5):
        seen = run_traced([sys.executable, tmp_path / "ending.py"], fake)
        assert "clFlush" in {failure.call for failure, _ in seen.counted(Failure)}
