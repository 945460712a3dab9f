"""Records programs on an NVIDIA GPU, and measures in other ways what glmon should say of them.

    python -m tests.analysis.counter_truth FOLDER [CASE ...]

For each case that writes a recording and, beside it, the same name with .json.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from glmon import open_recording
from glmon.model.clock import SECOND

ROOT = Path(__file__).parents[2]
# So that "python3" is this one, without its path getting into the recording.
ENVIRON = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))),
}
_KINDS = "tests/analysis/kinds_of_kernel.py"
_MIX = ("mixed", "gather", "hash", "level1", "narrow", "copy")


def _output(program, *arguments, path=None, flags=()):
    """What a program of this repository prints, recorded to `path` if there is one."""
    command = ["python3", ROOT / program, *map(str, arguments)]
    if flags := [*flags, "--record", path.name] if path else flags:
        command = [sys.executable, "-m", "glmon", "run", "--no-tui", *flags, "--", *command]
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(command, cwd=folder, env=ENVIRON, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        if path:
            shutil.move(Path(folder, path.name), path)
    return json.loads(ended.stdout)


def _with_watts_alone(path, flags, *arguments, names=()):
    """A GPU draws more as it warms, so each kernel is run alone both before and after.

    Counters draw some power themselves, so they run then too, or not at all.
    """
    alone = partial(_output, _KINDS, "alone", *names, flags=flags)
    before = alone()
    truth = _output(_KINDS, *arguments, *names, path=path, flags=flags)
    after = alone()
    return truth | {"watts_alone": {name: (before[name] + after[name]) / 2 for name in before}}


def _training(path):
    _output("examples/train.py", 700, path=path, flags=["--counters"])
    with tempfile.TemporaryDirectory() as folder:
        alone_path = Path(folder, "alone.glmon")
        alone = _output("tests/analysis/train_alone.py", 8, path=alone_path, flags=["--counters"])
        # While only one kernel runs, the totals are its own, with no fit.
        with open_recording(alone_path) as recording:
            for truth in alone.values():
                span_ns = truth.pop("span_ns")
                for way in ("read", "write"):
                    rate = recording.summary(f"gpu.0.memory_{way}", *span_ns)
                    truth[way] = rate.mean * rate.covered_ns / SECOND / truth["launches"]
    return {"alone": alone}


def _turns(least, most):
    return lambda path: _output(_KINDS, "turns", 4, least, most, path=path, flags=["--counters"])


CASES = {
    "long-turns": _turns(20, 300),
    "shortest-turns": _turns(1, 3),
    "turns-without-counters": lambda path: _with_watts_alone(path, [], "turns", 10, 3, 20),
    "rotation": lambda path: _with_watts_alone(path, ["--counters"], "rotation", 5),
    "mixed-rotation": lambda path: _with_watts_alone(
        path, ["--counters"], "rotation", 5, names=_MIX
    ),
    "tinygrad": _training,
}


def measure(case, folder):
    """Returns the recording's path."""
    path = Path(folder, f"{case}.glmon").absolute()
    path.with_suffix(".json").write_text(json.dumps(CASES[case](path), indent=2) + "\n")
    return path


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        print(measure(name, sys.argv[1]), flush=True)
