"""Failed calls and crashes on the main screen: their count, their marks, and a crash's line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from glmon.analysis.failures import FailedCalls
from glmon.analysis.sites import site_of
from glmon.model.calls import Failure, Life
from glmon.model.endings import signal_name
from glmon.model.quantities import counted
from glmon.model.timeline import Timeline
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, shorten, shorten_name, width_of
from glmon.tui.state.calls import CallFacts, FailureMarks

KEY = "x"
FAILED, CRASHED = "×", "!"
_MARK = inks.badge(inks.BAD) | inks.BOLD
_ROOM_FOR_WORDS = 110
_FOLDERS = re.compile(r"(?<!\S)/\S*/")
_TIME = re.compile(r"([A-Z][a-z]{2} )?[0-9:][0-9:.]+")


def trouble_count(hosts: Iterable[CallFacts], width: int) -> Line:
    """For the header. Empty if there is nothing to count."""
    failed = crashes = 0
    for facts in hosts:
        failed, crashes = failed + facts.failed, crashes + len(facts.crashes)
    parts = []
    if failed:
        words = counted(failed, "failed call") if width >= _ROOM_FOR_WORDS else f"{failed:,} failed"
        parts.append(f"{FAILED} {words}")
    if crashes and (width >= _ROOM_FOR_WORDS or not failed):
        parts.append(f"{CRASHED} {counted(crashes, 'crash', 'crashes')}")
    return [(f" {'  '.join(parts)} ", _MARK)] if parts else []


def draw_troubles(
    canvas: Canvas, row: Rect, start_ns: int, cell_ns: int, marks: FailureMarks, facts: CallFacts
) -> None:
    """On a row that lies along time. Where it has a time's label, a mark stands just above."""
    edges = start_ns + cell_ns * np.arange(row.width + 1)
    failed = np.flatnonzero(np.diff(marks.times_ns.searchsorted(edges))).tolist()
    glyphs = dict.fromkeys(failed, (FAILED, inks.BAD | inks.BOLD))
    for life in facts.crashes:
        # A crash is often the last thing known, and so on the very edge.
        if 0 <= (cell := ((life.end_ns or 0) - start_ns) // cell_ns) <= row.width:
            glyphs[min(cell, row.width - 1)] = CRASHED, _MARK
    labels = _TIME.finditer(canvas.row_text(row.y) if glyphs else "")
    labelled = {x for match in labels for x in range(*match.span())}
    for cell, (glyph, ink) in glyphs.items():
        canvas.put(row.x + cell, row.y - (row.x + cell in labelled), glyph, ink)


def failed_within(timeline: Timeline, marks: FailureMarks, start_ns: int, end_ns: int) -> Line:
    first, last = marks.times_ns.searchsorted([start_ns, end_ns])
    subjects = map(timeline.subjects.get, dict.fromkeys(marks.subjects[first:last].tolist()))
    names = list(
        dict.fromkeys(each.name or each.call for each in subjects if isinstance(each, Failure))
    )
    more = f" +{len(names) - 1}" if len(names) > 1 else ""
    return [(f"{FAILED} {names[0]}{more}", inks.BAD)] if names else []


def crash_words(timeline: Timeline, life: Life) -> str:
    """As in "SIGSEGV at solver.c:97 in relax"."""
    site = site_of(timeline.subjects, life.crash_site)
    return signal_name(life.signal or 0) + (f" at {site}" if site else "")


def draw_crash(canvas: Canvas, row: Rect, timeline: Timeline, crashes: Sequence[Life]) -> None:
    """The latest of them."""
    life = crashes[-1]
    more = f" +{len(crashes) - 1}" if len(crashes) > 1 else ""
    name, how = shorten_name(life.name, 24), f" crashed: {crash_words(timeline, life)}"
    room = row.width - 4 - len(more)
    if width_of(f"{name} (pid {life.pid}){how}") <= room:
        name += f" (pid {life.pid})"
    line = [(shorten(name + how, room), inks.BAD | inks.BOLD), (more, inks.ACCENT)]
    canvas.put_line(row.x + 1, row.y, [(KEY + " ", inks.ACCENT | inks.BOLD), *line], row.width - 2)
    canvas.add_spot(row, "key", KEY)


def why_failed(failures: Sequence[FailedCalls]) -> str:
    """Where no kernel ran: a failed build if there is one, or else the first failed call."""
    real = [each for each in failures if not each.failure.probing]
    if not real:
        return ""
    # Not loaded until a call has failed, which keeps it out of the first frame.
    from glmon.report.faults import error_name, log_excerpt

    first = next((each for each in real if each.failure.log or _is_build(each)), real[0])
    failure, where = first.failure, f" at {first.site}" if first.site else ""
    if not (failure.log or _is_build(first)):
        return f"{failure.call} failed with {error_name(failure)}{where}. Press {KEY} for more."
    error, name = "".join(log_excerpt(failure.log, 1)), error_name(failure)
    # Compilers name a temporary file by its whole path.
    error = _FOLDERS.sub("", error).removeprefix("error: ")
    quoted = f": {shorten(error.strip().rstrip('.'), 100)}" if error else f" with {name}"
    return f"A build failed{where}{quoted}. Press {KEY} for more."


def _is_build(failed: FailedCalls) -> bool:
    return failed.failure.call in ("clBuildProgram", "clCompileProgram", "clLinkProgram")
