"""Converts a recording for another program.

formats:
  perfetto  for ui.perfetto.dev; as Trace Event JSON if OUT ends in .json
  csv       a row for each sample or, with --rows events, each event
  jsonl     a line for each sample, event and marker
  html      one page that needs no network
"""

from __future__ import annotations

import argparse
import os

from glmon.cli import ranges, recording
from glmon.model.errors import UsageError

_FORMATS = {
    ".pftrace": "perfetto",
    ".perfetto-trace": "perfetto",
    ".json": "perfetto",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".html": "html",
}


def configure(parser: argparse.ArgumentParser) -> None:
    recording.add_reading_options(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="the file to write; - is stdout"
    )
    parser.add_argument(
        "--format",
        choices=tuple(dict.fromkeys(_FORMATS.values())),
        help="(default: as the name of OUT suggests)",
    )
    parser.add_argument(
        "--rows",
        choices=("samples", "events"),
        help="just these (default: samples for csv, both for jsonl and perfetto)",
    )
    ranges.add_range_options(parser)


def run(arguments: argparse.Namespace) -> int:
    suffix = os.path.splitext(arguments.output)[1].lower()
    form = arguments.format or _FORMATS.get(suffix)
    if form is None:
        raise UsageError(f"cannot tell the format from {arguments.output!r}\nAdd --format.")
    if form == "html" and arguments.rows:
        raise UsageError("--rows does not apply to html")
    from glmon.cli.exporting import export

    if form == "csv":
        arguments.rows = arguments.rows or "samples"
    # Where every event is about to be read, checking the file first costs little more.
    whole = not (arguments.start or arguments.end or form == "html" or arguments.rows == "samples")
    with recording.opened(arguments.file, check=whole) as opened:
        timelines = recording.chosen_timelines(opened, arguments.host)
        limits = ranges.chosen_range(arguments, timelines)
        form = "trace-events" if (form, suffix) == ("perfetto", ".json") else form
        export(timelines, limits, form, arguments)
    return 0
