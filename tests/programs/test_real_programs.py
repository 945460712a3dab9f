"""Other people's programs, unmodified, under `glmon run`.

Each must print the same traced as untraced. The independent count is PoCL's own log of the
commands that it completed in the traced run, so it holds even where the number varies.
"""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.opencl_setups import POCL, with_drivers
from tests.support.tools import glmon, require

HERE = Path(__file__).parent
FFMPEG = (
    "-v error -init_hw_device opencl=device -filter_hw_device device"
    " -f lavfi -i testsrc=size=160x120:rate=10:duration=2"
    " -vf format=yuv420p,hwupload,avgblur_opencl=3,sobel_opencl,hwdownload,format=yuv420p"
    " -f framemd5 -"
)


def without_figures(output):
    """What stays the same between two runs of a benchmark."""
    return re.sub(r"\d+(\.\d+)?", "N", output)


def completed_by_pocl(log):
    """Launches by kernel, and the number of transfers."""
    completed = re.findall(r"\| (\w+) \| complete \|(?:.* name=(\w+))?", log.read_text())
    kernels = Counter(name for command, name in completed if command == "ndrange_kernel")
    moves = re.compile("(read|write|copy|fill|map|unmap)_")
    return kernels, sum(bool(moves.match(command)) for command, _ in completed)


def summary_counts(summary, heading):
    table = next((block for block in summary.split("\n\n") if block.startswith(heading)), "")
    rows = [re.split(" {2,}", row) for row in table.splitlines()[1:]]
    return Counter({name: int(count) for name, count, *_ in rows if not name.startswith("(")})


@pytest.mark.parametrize(
    ("command", "comparable"),
    [
        pytest.param(["clpeak", "--kernel-latency"], without_figures, id="clpeak-latency"),
        pytest.param(["ffmpeg", *FFMPEG.split()], str, id="ffmpeg"),
        pytest.param([sys.executable, HERE / "opencv_filters.py"], str, id="opencv"),
        pytest.param([sys.executable, HERE / "pyopencl_arrays.py"], str, id="pyopencl"),
        pytest.param(["clpeak"], without_figures, id="clpeak", marks=pytest.mark.slow),
        # It checks its kernel against a known hash first, and fails if that comes out wrong.
        pytest.param(
            ["hashcat", "-b", "-m", "0", "-w", "1", "--machine-readable", "--quiet"],
            without_figures,
            id="hashcat",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.timeout(1200)
def test_tracing_changes_no_result_and_misses_no_command(tmp_path, command, comparable):
    command = [require(command[0]), *command[1:]]
    environ = with_drivers(tmp_path, pocl=POCL) | {
        "OPENCV_OPENCL_DEVICE": ":CPU:",
        "XDG_DATA_HOME": str(tmp_path),
    }
    log = tmp_path / "pocl.log"
    logging = {"POCL_TRACING": "text", "POCL_TRACING_OPT": str(log)}

    words = "run", "--no-tui", "--all-kernels", "--", *command
    traced = glmon(*words, env=environ | logging, timeout=600)
    untraced = subprocess.run(
        command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )

    assert traced.returncode == 0, traced.stderr
    assert untraced.stdout.strip()
    assert comparable(traced.stdout) == comparable(untraced.stdout)
    kernels, transfers = completed_by_pocl(log)
    assert kernels
    assert summary_counts(traced.stderr, "Kernel") == kernels
    assert summary_counts(traced.stderr, "Transfer").total() == transfers
