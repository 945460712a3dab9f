"""One frame's steps: the state takes in new data, is drawn, and what was laid out is acted on."""

from __future__ import annotations

import time

from glmon.model.batch import LinkState
from glmon.model.clock import SECOND
from glmon.model.processes import ProcessReport, ProcessWatch
from glmon.tui.appearance import Appearance
from glmon.tui.draw.canvas import Canvas
from glmon.tui.panels.axis import Gutter
from glmon.tui.panels.fleet import chart_cells
from glmon.tui.panels.screen import draw_frame
from glmon.tui.state.screen import ScreenState

_LEAST_DATA_GAP_S = 0.08
_PLAYING_GAP_S = 0.1
_SILENT_GAP_S = 1.0
_AWAITING_GAP_S, _LONGEST_AWAITED_S = 0.1, 3.0
#: The narrowest terminal that the program is told it has, whatever its pane's width.
_LEAST_COLUMNS = 20


def next_frame(screen: ScreenState, width: int, height: int) -> Canvas:
    screen.update(chart_cells(width) if screen.host is None else Gutter.for_width(width).cells)
    canvas = draw_frame(screen, width, height)
    screen.remember(canvas.layout)
    return canvas


def update_of(canvas: Canvas, rows: list[int], appearance: Appearance) -> str:
    """What makes a terminal show these rows."""
    sequence = appearance.palette.sequence
    placed = zip(rows, canvas.runs(rows), strict=True)
    return appearance.glyphs.spell("".join([f"\x1b[{y + 1}H{sequence(row)}" for y, row in placed]))


def _process_watch(screen: ScreenState) -> ProcessWatch:
    return ProcessWatch(
        everything="processes" in screen.layout.panels,
        on_gpus=screen.arrangement.allows("gpus"),
        detail=screen.dialog.watched_process if screen.dialog else None,
    )


class StateUpdater:
    """What happens around each frame with no key pressed: playback, and requests to the monitor."""

    def __init__(self, screen: ScreenState) -> None:
        self._screen = screen
        self._played_ns: int | None = None
        self._ended_ns: int | None = None
        self._shown_whole = self._shows_metrics = False
        self._watched: tuple[str, ProcessWatch] | None = None
        self._asked_s = 0.0
        self._pane = (0, 0)
        self._spans = [timeline.span() for timeline in screen.timelines]

    def before_frame(self) -> None:
        viewport, now_ns = self._screen.viewport, time.monotonic_ns()
        viewport.advance(now_ns - (self._played_ns or now_ns))
        self._played_ns = now_ns if viewport.playing else None
        self._show_ended_program()
        self._shows_metrics = self._shows_metrics or any(
            timeline.state().catalogue for timeline in self._screen.timelines
        )

    def after_frame(self) -> None:
        """Has processes scanned only while they show, and tells the program its pane's size."""
        screen = self._screen
        if screen.monitor is None:
            return
        watched = None if screen.host is None else (screen.timeline.host, _process_watch(screen))
        if watched != self._watched:
            if self._watched and (watched is None or watched[0] != self._watched[0]):
                screen.monitor.watch_processes(self._watched[0], ProcessWatch())
            if watched:
                screen.monitor.watch_processes(*watched)
            self._watched, self._asked_s = watched, time.monotonic()
        pane = screen.layout.output
        if screen.program and pane and pane[2:] != self._pane:
            self._pane = pane[2:]
            screen.program.resize(max(pane.width, _LEAST_COLUMNS), max(pane.height, 1))

    def has_grown(self) -> bool:
        """Since last asked. Nothing announces that a recording which is being written has."""
        before, self._spans = self._spans, [each.span() for each in self._screen.timelines]
        return before != self._spans

    def data_gap_s(self) -> float:
        """Half an interval, so that each sample is drawn as it comes, and output soon after.

        A fleet's samples come at all moments, so it waits for a whole round of them. The news of
        which metrics there are does not wait, since the screen is empty without it.
        """
        if not self._shows_metrics:
            return 0
        gap_s = min(self._screen.viewport.extent.interval_ns / SECOND, 1)
        return max(gap_s if self._screen.host is None else gap_s / 2, _LEAST_DATA_GAP_S)

    def next_frame_s(self) -> float | None:
        """When the picture will change though no data comes; None if it will not."""
        screen, waits = self._screen, []
        if screen.viewport.playing:
            waits.append(_PLAYING_GAP_S)
        links = (timeline.state().link.state for timeline in screen.timelines)
        if screen.live and any(link is not LinkState.LIVE for link in links):
            waits.append(_SILENT_GAP_S)
        if self._awaits_processes():
            waits.append(_AWAITING_GAP_S)
        if screen.notice and (left := screen.notice.expires - time.monotonic()) > 0:
            waits.append(left)
        return min(waits, default=None)

    def _awaits_processes(self) -> bool:
        """The answer to a key must not wait for the pace of data."""
        if self._watched is None or time.monotonic() - self._asked_s > _LONGEST_AWAITED_S:
            return False
        watch, report = self._watched[1], self._screen.timeline.state().processes or ProcessReport()
        lacks_detail = watch.detail and watch.detail != (report.detail and report.detail.id)
        return bool(lacks_detail or (watch.everything and report.everything is None))

    def _show_ended_program(self) -> None:
        """Once its last sample is in, the whole run stays on screen instead of scrolling away."""
        screen, viewport = self._screen, self._screen.viewport
        if self._shown_whole or screen.program_running or not (screen.monitor and screen.program):
            return
        self._ended_ns = self._ended_ns or screen.monitor.now_ns()
        if (screen.timeline.state().sampled_ns or 0) >= self._ended_ns:
            self._shown_whole = True
            if viewport.following:
                viewport.show_whole(until_ns=screen.extent().last_ns)
