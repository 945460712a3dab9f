"""Compare two recordings: kernels, energy and metrics, with change told from noise.

A and B may each be a folder of recordings of the same run, which measures how much runs differ
and so shows smaller changes.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from glmon.analysis.wording import listed
from glmon.cli.messages import say
from glmon.cli.recording import opened
from glmon.model.errors import GlmonError, UsageError

if TYPE_CHECKING:
    from glmon.analysis.profile import Profile

_SUFFIX = ".glmon"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", metavar="A", help=f"the baseline: a recording, or a folder of *{_SUFFIX}"
    )
    parser.add_argument("b", metavar="B", help="what to compare with it")
    parser.add_argument("--json", action="store_true", help="print JSON, in base units")
    parser.add_argument(
        "--fail-over",
        type=_share,
        metavar="PERCENT",
        help="exit with 1 if a kernel or transfer is slower in B by more than this, such as 10%%,"
        " and by more than noise",
    )
    parser.add_argument(
        "--fail-undecided",
        action="store_true",
        help="with --fail-over, also exit with 1 if there is too much noise to tell",
    )
    parser.add_argument("--host", help="which host, in recordings of several")


def run(arguments: argparse.Namespace) -> int:
    from glmon.analysis.comparison import compare
    from glmon.export.comparison import comparison_json, comparison_lines, describe_failures

    limit = arguments.fail_over
    if arguments.fail_undecided and limit is None:
        raise UsageError("--fail-undecided needs --fail-over")
    a, b = (_profiles(path, arguments.host) for path in (arguments.a, arguments.b))
    comparison = compare(a, b)
    if arguments.json:
        print(json.dumps(comparison_json(comparison, limit), indent=2))
    else:
        print("\n".join(comparison_lines(comparison, limit)))
    sys.stdout.flush()
    if limit is None:
        return 0
    for path, side in ((arguments.a, a), (arguments.b, b)):
        if not all(run.working_ns for run in side):
            raise GlmonError(
                f"{path} has a run with no timed kernel or transfer, so --fail-over cannot judge it"
                "\n'glmon report' on that recording says why."
            )
    if failures := comparison.failures(limit):
        raise GlmonError(f"slower by over {100 * limit:g}%: {describe_failures(failures)}")
    if doubts := comparison.doubts(limit):
        undecided = f"undecided: could not judge {listed(doubts)}"
        if arguments.fail_undecided:
            raise GlmonError(undecided)
        say(f"{undecided}; --fail-undecided would exit with 1")
    return 0


def _profiles(path: str, host: str | None) -> list[Profile]:
    from glmon.analysis.profile import profile_of
    from glmon.analysis.study import Study

    files = sorted(map(str, Path(path).glob(f"*{_SUFFIX}"))) if Path(path).is_dir() else [path]
    if not files:
        raise GlmonError(f"{path} is a folder with no *{_SUFFIX} recording in it")
    profiles = []
    for file in files:
        with opened(file) as recording:
            profiles.append(profile_of(Study(recording.timeline(host))))
    return profiles


def _share(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 10%")
    if 0 < percent < 1 and not text.endswith("%"):
        raise argparse.ArgumentTypeError(f"write {100 * percent:g}% or {text}%, not {text}")
    return percent / 100
