"""Check an OpenCL device in about ten seconds.

Measures launch latency, transfer and memory bandwidth, arithmetic, where the caches end and how
the device's clock behaves, and verifies what each kernel computed. To watch a workload under the
live charts instead, use 'glmon --probe'.
"""

from __future__ import annotations

import argparse
import json
import os
import sys

from glmon.console.messages import can_redraw
from glmon.doctor.opencl_check import watch_traced
from glmon.model.errors import GlmonError
from glmon.model.text import printable
from glmon.probe.check import STEPS, list_devices, run_probe, wrong_sections
from glmon.probe.check_text import describe_probe
from glmon.probe.inventory_text import describe_device

_CLEAR_LINE = "\r\x1b[K"


def configure(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--device",
        default="",
        help="a number from --list, 'gpu', 'cpu', or a part of a device's or platform's name "
        "(default: a GPU if there is one)",
    )
    choice.add_argument("--list", action="store_true", help="list the devices, and measure nothing")
    parser.add_argument("--json", action="store_true", help="print JSON, in base units")


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        _list(arguments.json)
        return 0
    try:
        result = run_probe(arguments.device, os.environ, watch_traced, _show_progress)
    finally:
        if can_redraw():
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
    print(json.dumps(result, indent=2) if arguments.json else "\n".join(describe_probe(result)))
    sys.stdout.flush()
    if result["error"]:
        raise GlmonError(result["error"])
    if wrong := wrong_sections(result):
        raise GlmonError(f"the device gave wrong results in: {', '.join(wrong)}")
    return 0


def _list(as_json: bool) -> None:
    devices = list_devices(os.environ)
    lines = [printable(f"{d['number']}  {describe_device(d)} on {d['platform']}") for d in devices]
    print(json.dumps({"devices": devices}, indent=2) if as_json else "\n".join(lines))


def _show_progress(step: str) -> None:
    line = f"[{list(STEPS).index(step) + 1}/{len(STEPS)}] {STEPS[step]}"
    print(_CLEAR_LINE + line if can_redraw() else line + "\n", end="", file=sys.stderr, flush=True)
