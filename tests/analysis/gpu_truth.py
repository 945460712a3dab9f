"""Records examples/alternate.py on an NVIDIA GPU, and measures without glmon what it should say.

    python -m tests.analysis.gpu_truth examples/h200.glmon

That writes the recording and, beside it, the same name with .json.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pynvml

from glmon import open_recording
from glmon.analysis.study import Study
from tests.analysis.energy_counter import next_reading, watts_over

ROOT = Path(__file__).parents[2]
PROGRAM = ["python3", "examples/alternate.py"]
#: So that "python3" is this one, without its path getting into the recording.
_ENVIRON = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
_SETTLE_S, _ALONE_S = 1.0, 3.0


def measure(path, seconds=20):
    """Returns the truth, having made the recording."""
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)

    def watts_alone(kernel):
        command = [*PROGRAM, "--only", kernel, "--seconds", str(_SETTLE_S + _ALONE_S + 0.5)]
        with subprocess.Popen(command, cwd=ROOT, env=_ENVIRON, stdout=subprocess.PIPE) as program:
            assert program.stdout.readline().startswith(b"Running on NVIDIA")
            watts = watts_over(_ALONE_S, _SETTLE_S)
            program.communicate()
        return watts

    alone = {kernel: watts_alone(kernel) for kernel in ("compute", "copy")}
    output, readings = _record(Path(path), seconds)
    with open_recording(path) as recording:
        span_s = np.divide(recording.timelines[0].span(), 1e9)
    return {
        "gpu": pynvml.nvmlDeviceGetName(handle),
        "driver": pynvml.nvmlSystemGetDriverVersion(),
        "watts_alone": alone,
        "energy_counter_j": float(np.diff(np.interp(span_s, *np.transpose(readings)))[0]),
        "copy_bytes_per_s": float(re.search(r"([\d.]+) GB/s", output)[1] + "e9"),
    }


def errors(path, truth):
    """How far each of glmon's figures is from the truth, as a share of it."""
    with open_recording(path) as recording:
        (device,) = Study(recording.timelines[0]).attribution.devices
    rows = {row.name: row for row in device.rows}
    return {
        **{name: rows[name].watts.value / w - 1 for name, w in truth["watts_alone"].items()},
        "energy": sum(row.energy_j.value for row in device.rows) / truth["energy_counter_j"] - 1,
        "bandwidth": rows["copy"].bytes_per_second.value / truth["copy_bytes_per_s"] - 1,
    }


def _record(path, seconds):
    # A recording keeps its command line, so it is made under a name with no folder in it.
    scratch = ROOT / path.name
    command = [sys.executable, "-m", "glmon", "run", "--no-tui", "--record", scratch.name, "--"]
    command += [*PROGRAM, "--seconds", str(seconds)]
    readings = [next_reading()]
    with subprocess.Popen(
        command, cwd=ROOT, env=_ENVIRON, stdout=subprocess.PIPE, text=True
    ) as glmon:
        while glmon.poll() is None:
            time.sleep(0.25)
            readings.append(next_reading())
        output = glmon.stdout.read()
    assert glmon.returncode == 0
    path.write_bytes(scratch.read_bytes())
    scratch.unlink()
    return output, readings


if __name__ == "__main__":
    recording_path = Path(sys.argv[1])
    measured = measure(recording_path)
    recording_path.with_suffix(".json").write_text(json.dumps(measured, indent=2) + "\n")
    print(measured, errors(recording_path, measured), sep="\n")
