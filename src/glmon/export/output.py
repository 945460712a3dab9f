"""Writes a selection in the format asked for, to a file that appears whole or not at all."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from glmon.export import perfetto, records, trace_events, tracks
from glmon.export.selection import Selection
from glmon.model.errors import GlmonError
from glmon.recording import files
from glmon.recording.drafts import Draft


def write_export(selection: Selection, form: str, output: BinaryIO) -> None:
    """`form` is "perfetto", "trace-events", "csv" or "jsonl"."""
    if form == "perfetto":
        tracks.draw(selection, perfetto.PerfettoWriter(output))
        return
    text = io.TextIOWrapper(output, "utf-8", newline="")
    if form == "trace-events":
        with trace_events.TraceEventWriter(text, selection.first_ns) as writer:
            tracks.draw(selection, writer)
    elif form == "csv":
        records.write_csv(selection, text)
    else:
        records.write_json_lines(selection, text)
    text.detach()


@contextmanager
def output_file(path: str) -> Iterator[BinaryIO]:
    """An earlier file lasts until the new one is whole. "-" is standard output."""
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
        part = "part of " if files.is_companion(target) else ""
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
