"""Compares `glmon probe` with clpeak on one device: interleaved runs, medians, and their ratios.

Both must see the same device. clpeak is given its position, and the probe the name that clpeak
prints. Exits with 1 if a figure of the probe's is under 90% of clpeak's.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys

TARGET = 0.9
#: clpeak's section, the rows of it whose best counts, and the probe's figure.
FIGURES = {
    "memory read, GB/s": ("Global memory bandwidth", r"float\d*", "memory", "read_bytes_per_s"),
    "fp32, GFLOP/s": ("Single-precision", r"float\d*", "compute", "fp32_flops"),
    "fp64, GFLOP/s": ("Double-precision", r"double\d*", "compute", "fp64_flops"),
    "to device, GB/s": ("Transfer", "enqueueWriteBuffer", "transfer", "to_device_bytes_per_s"),
    "from device, GB/s": ("Transfer", "enqueueReadBuffer", "transfer", "from_device_bytes_per_s"),
}
CLPEAK_TESTS = ["--global-bandwidth", "--compute-sp", "--compute-dp", "--transfer-bandwidth"]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def clpeak_figure(output: str, section: str, row: str) -> float | None:
    block = next((block for block in output.split("\n\n") if section in block), "")
    return max(map(float, re.findall(rf"^\s*{row}\s*: ([\d.]+)$", block, re.M)), default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clpeak", default="clpeak", help="its path")
    parser.add_argument("--platform", default="0", help="clpeak's platform number")
    parser.add_argument("--device", default="0", help="clpeak's device number")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    clpeak = [arguments.clpeak, "-p", arguments.platform, "-d", arguments.device, *CLPEAK_TESTS]
    theirs, ours = [], []
    for _ in range(arguments.runs):
        theirs.append(output_of(clpeak))
        device = re.findall(r"Device: (.*)", theirs[-1])[0].strip()
        probe = [sys.executable, "-m", "glmon", "probe", "--json", "--device", device]
        ours.append(json.loads(output_of(probe)))

    seconds = statistics.median(result["duration_s"] for result in ours)
    print(f"{ours[0]['device']['name']}, median of {arguments.runs}; a probe took {seconds:.1f} s")
    print(f"{'':20}{'clpeak':>10}{'probe':>10}{'ratio':>8}")
    ratios = []
    for label, (section, row, group, key) in FIGURES.items():
        peer = [clpeak_figure(output, section, row) for output in theirs]
        if None in peer or ours[0][group][key] is None:
            print(f"{label:20}  not measured by both")
            continue
        reference = statistics.median(peer)
        figure = statistics.median(result[group][key] for result in ours) / 1e9
        ratios.append(figure / reference)
        print(f"{label:20}{reference:10.1f}{figure:10.1f}{ratios[-1]:8.2f}")
    return 0 if min(ratios) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
