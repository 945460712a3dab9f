"""The course of `glmon export`: choose a writer, show progress, and say what is not there."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from glmon.cli import signals
from glmon.cli.status_line import StatusLine
from glmon.export import perfetto, records, trace_events, tracks
from glmon.export.selection import Recorded, Selection
from glmon.model.errors import GlmonError
from glmon.recording import files
from glmon.recording.drafts import Draft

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
        from glmon.report.html import write_html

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
    target = os.path.realpath(path)
    try:
        _check_replaceable(path, target)
        if _is_stream(path):
            # Appending, or `-o /dev/stdout >>FILE` would empty FILE.
            with open(path, "ab") as output:
                yield output
            return
        draft = Draft(target)
        try:
            with open(draft.path, "wb") as output:
                yield output
                output.flush()
                os.fsync(output.fileno())
            draft.publish()
        finally:
            draft.discard()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GlmonError(f"cannot write {path}: {error.strerror or error}") from None


def _check_replaceable(path: str, target: str) -> None:
    if not os.path.basename(path):
        raise GlmonError(f"cannot write {path!r}: it is not the name of a file")
    if files.is_recording(path) or files.is_companion(target):
        part = "part of " * files.is_companion(target)
        raise GlmonError(
            f"{path} is {part}a recording, which the export would destroy\nChoose another name."
        )
    # Renaming over it would ask only whether its folder may be written.
    if os.path.isfile(path) and not os.access(path, os.W_OK):
        raise GlmonError(f"cannot replace {path}: it is read-only")


def _is_stream(path: str) -> bool:
    """A device, a pipe or one of glmon's own descriptors is written through, and never replaced."""
    folder = os.path.realpath(os.path.dirname(path))
    return (
        os.path.abspath(path) in ("/dev/stdout", "/dev/stderr")
        or folder == os.path.realpath("/dev/fd")
        or (os.path.exists(path) and not os.path.isfile(path))
    )
