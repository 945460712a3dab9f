import contextlib
import signal
import subprocess
import sys

import pytest

from glmon.doctor.opencl_check import watch_traced
from glmon.model.events import Kind
from tests.support.launch_counts import LaunchCounts
from tests.support.opencl_setups import POCL, with_drivers
from tests.support.waiting import wait_for


@contextlib.contextmanager
def workload_until(environ, kernel):
    """The running workload and what it has launched, once it is well into `kernel`'s phase."""
    command = [sys.executable, "-m", "glmon.probe.workload"]
    counts = LaunchCounts()
    with (
        watch_traced(environ) as watch,
        subprocess.Popen(
            command, env=watch.environ, stdin=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process,
    ):

        def has_launched():
            assert process.poll() is None, process.stderr.read()
            counts.add(watch.poll())
            return counts.launches[Kind.KERNEL, kernel] > 20

        try:
            wait_for(has_launched, 120)
            yield process, counts
        finally:
            process.kill()


@pytest.mark.parametrize("how", ["signal", "closed pipe"])
def test_it_ends_cleanly(tmp_path, how):
    # pyopencl's cache cannot be made in this home folder.
    homeless = {"HOME": "/proc/none", "XDG_CACHE_HOME": "", "POCL_CACHE_DIR": str(tmp_path)}
    environ = with_drivers(tmp_path, pocl=POCL) | (homeless if how == "signal" else {})
    with workload_until(environ, "compute_fma") as (process, _):
        if how == "signal":
            process.send_signal(signal.SIGTERM)
        else:
            process.stdin.close()

        assert process.wait(60) == 0
        assert b"Traceback" not in process.stderr.read()


@pytest.mark.slow
def test_it_goes_through_every_phase(tmp_path):
    with workload_until(with_drivers(tmp_path, pocl=POCL), "memory_gather") as (_, counts):
        assert list(counts.of(Kind.KERNEL)) == ["compute_fma", "memory_copy", "memory_gather"]
        assert {"read buffer", "write buffer"} <= counts.of(Kind.TRANSFER).keys()
