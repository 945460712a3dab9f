"""The course of `glmon export`: choose a writer, show progress, and say what is not there."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from glmon.cli import signals
from glmon.cli.status_line import StatusLine
from glmon.export import perfetto, records, trace_events, tracks
from glmon.export.selection import Recorded, Selection
from glmon.model.errors import GlmonError
from glmon.recording import files

_PROGRESS_AFTER_S = 1


def export(
    timelines: Sequence[Recorded],
    limits: tuple[int | None, int | None],
    form: str,
    arguments: argparse.Namespace,
) -> None:
    status = StatusLine(_PROGRESS_AFTER_S)
    on_terminal = arguments.output == "-" and sys.stdout.isatty()
    if on_terminal and form == "perfetto":
        raise GlmonError("a Perfetto trace is binary, not for a terminal\nGive -o a file's name.")

    def progress(done: int, total: int) -> None:
        if status.due and not on_terminal:
            status.show(f"exporting: {100 * done // max(total, done, 1)}% of {total} rows")

    selection = Selection(timelines, *limits, arguments.rows, progress)
    try:
        with signals.handling(signals.unwind), _output(arguments.output) as output:
            if form == "perfetto":
                tracks.draw(selection, perfetto.PerfettoWriter(output))
            else:
                text = io.TextIOWrapper(output, "utf-8", newline="")
                _write_text(selection, form, text, os.path.basename(arguments.file))
                text.detach()
    finally:
        status.clear()
    if form != "html":
        for omission in selection.omissions():
            status.say(omission)


def _write_text(selection: Selection, form: str, output: io.TextIOWrapper, title: str) -> None:
    if form == "html":
        from glmon.export.html import write_html

        write_html(selection.timelines, output, selection.start_ns, selection.end_ns, title)
    elif form == "trace-events":
        with trace_events.TraceEventWriter(output, selection.first_ns) as writer:
            tracks.draw(selection, writer)
    elif form == "csv":
        records.write_csv(selection, output)
    else:
        records.write_json_lines(selection, output)


@contextmanager
def _output(path: str) -> Iterator[BinaryIO]:
    """A file appears whole or not at all, and an earlier one lasts until then."""
    if path == "-":
        yield sys.stdout.buffer
        return
    if files.is_recording(path):
        raise GlmonError(
            f"{path} is a recording, which the export would destroy\nChoose another name."
        )
    # A device, a pipe or a link such as /dev/stdout is written through, and never replaced.
    direct = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
    draft = path if direct else f"{path}.{os.getpid()}.part"
    try:
        with open(draft, "wb") as output:
            yield output
        if not direct:
            os.replace(draft, path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GlmonError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if not direct:
            with suppress(OSError):
                os.unlink(draft)
