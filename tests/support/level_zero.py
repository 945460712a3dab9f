"""A fake Level Zero driver behind the real loader, and a process that reads it.

The loader and the driver start once for a process, so each scene has its own: this file's main.
"""

import ctypes
import json
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters.level_zero import api
from glmon.providers.gpu.counters.level_zero.library import LevelZeroLibrary
from glmon.providers.gpu.counters.stream import ObstacleError
from glmon.providers.sysroot import Sysroot

ADDRESS = "0000:3a:00.0"
START_NS = 1000 * SECOND
METRICS_LIBRARIES = ("libigdmd.so.1", "libigdml.so.1")

_REPOSITORY = Path(__file__).resolve().parents[2]
_SOURCE = _REPOSITORY / "tests/providers/gpu/native/fake_level_zero.c"
_NEWER_CALLS = {
    "zesInit": "start_sysman",
    "zesDriverGet": "get_sysman_drivers",
    "zesDeviceGet": "get_sysman_devices",
}


def _compile(output, source, *arguments):
    command = ["cc", "-shared", "-fPIC", "-o", output, "-x", "c", "-", "-x", "none", *arguments]
    subprocess.run(command, input=source, text=True, check=True)


def build(folder):
    """The driver, a loader that has zesInit, and empty stand-ins for the libraries for metrics."""
    includes = "".join(f"#include <level_zero/{part}_ddi.h>\n" for part in ("ze", "zes", "zet"))
    headers = subprocess.check_output(["cc", "-E", "-"], input=includes, text=True)
    # The loader wants every table, even those that stay empty.
    tables = sorted(set(re.findall(r"\bze[st]?Get\w+ProcAddrTable\b", headers)))
    empty = "".join(f"__attribute__((weak)) int {table}() {{ return 0; }}\n" for table in tables)
    newer = ["-DHEADERS_HAVE_ZES_INIT"] if "zesInit" in headers else []
    # The loader exports the tables' names too.
    _compile(folder / "driver.so", empty, _SOURCE, "-Wl,-Bsymbolic", *newer)
    added = "".join(
        f"int {own}(); int {name}(void *a, void *b, void *c) {{ return {own}(a, b, c); }}\n"
        for name, own in _NEWER_CALLS.items()
        if not newer
    )
    linked = ("-Wl,--no-as-needed", "-lze_loader", folder / "driver.so")
    _compile(folder / "newer-loader.so", added, "-std=gnu11", *linked)
    for name in METRICS_LIBRARIES:
        _compile(folder / name, "", f"-Wl,-soname,{name}")
    return folder


def watch(folder, root, steps=(), *, environment=(), python=sys.executable, **scene):
    """What came of opening a GPU and taking `steps`: `obstacle`, `metrics`, `readings`, `held`.

    A step is variables to set, "reopen", or milliseconds to let pass before a read. Negative ones
    pass with no call of `keep_up`, as in a process that is stopped.
    """
    scene |= {"folder": str(folder), "root": str(root), "steps": list(steps)}
    variables = {"ZE_ENABLE_ALT_DRIVERS": folder / "driver.so", "PYTHONPATH": _REPOSITORY / "src"}
    variables |= dict(environment)
    output = subprocess.check_output(
        [python, "-m", __name__, json.dumps(scene)],
        cwd=_REPOSITORY,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        timeout=60,
    )
    return pickle.loads(output)


def _main(folder, root, steps, gpu=(), libraries=METRICS_LIBRARIES, loader=api.LOADER):
    driver = ctypes.CDLL(f"{folder}/driver.so")
    now = ctypes.c_uint64.in_dll(driver, "fake_now_ns")
    now.value = START_NS
    time.clock_gettime_ns = lambda clock: now.value
    for name in libraries:
        ctypes.CDLL(f"{folder}/{name}")
    api.LOADER = loader
    gpu = Gpu(1, "Arc", **{"driver": "i915", "bus_address": ADDRESS, **dict(gpu)})
    seen, stream = SimpleNamespace(obstacle=None, metrics={}, readings=[]), None
    try:
        library = LevelZeroLibrary(Sysroot(root))
        stream = library.open(gpu)
        seen.metrics = {metric.id: metric for metric in stream.metrics}
        for step in steps:
            if step == "reopen":
                stream.close()
                stream = library.open(gpu)
            elif isinstance(step, dict):
                os.environ.update({name: str(value) for name, value in step.items()})
            else:
                until_ns = now.value + abs(step) * MILLISECOND
                while now.value < until_ns:
                    now.value = (
                        min(until_ns, now.value + stream.keep_up()) if step > 0 else until_ns
                    )
                seen.readings += stream.read(last=True)
    except ObstacleError as error:
        seen.obstacle = error.reason
    if stream:
        stream.close()
    seen.held = ctypes.c_int.in_dll(driver, "fake_held").value
    pickle.dump(seen, sys.stdout.buffer)


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
