"""The table of kernels and transfers, which is also the overlay's legend."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from glmon.analysis.kernels import OperationStats
from glmon.model.events import Kind
from glmon.model.metrics import Unit
from glmon.model.quantities import UNKNOWN, format_duration, format_value
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.table import Column, meter
from glmon.tui.draw.text import Line, capitalised, count, shorten_name, width_of, wrap
from glmon.tui.panels.listing import draw_listing, draw_message
from glmon.tui.panels.scene import Scene
from glmon.tui.panels.titles import panel_title
from glmon.tui.state.inspection import Ranking

_MEASURED_NAMES = 200
#: Of launches, total, share, mean and p95. A long name pushes out only the other columns.
_FIGURES_WIDTH = 46


def rows_wanted(scene: Scene, width: int) -> int:
    """Goes by all that was ever seen, so that the layout holds still as kernels leave the view."""
    operations = scene.timeline.operations
    listed = len(operations) - 1
    if listed < _MEASURED_NAMES:
        listed = sum(operation.kind.on_device for operation in operations.values()) - 1
    if listed <= 0:
        return 2 + len(wrap(_why_none(scene), width - 4))
    return 3 + listed


def draw_kernels(canvas: Canvas, area: Rect, scene: Scene) -> None:
    session = scene.session
    state, inside = session.tables["kernels"], area.inset(2, 1)
    canvas.add_spot(area, "panel", "kernels")
    ranking = session.inspection.ranking(scene.timeline, scene.viewport) if scene.traced else None
    footnotes: list[Line] = []
    if ranking and ranking.stats:
        rows = [row for row in ranking.stats if state.matches(row.operation.name)]
        columns = _columns(scene, ranking, inside.width)
        footnotes = draw_listing(canvas, inside, state, columns, rows, attrgetter("operation.id"))
    else:
        state.identities = ()
        if scene.traced and ranking is None:
            draw_message(canvas, inside, "Counting…")
        elif scene.viewport.selection:
            draw_message(canvas, inside, "No kernel or transfer started in the selection.")
        else:
            ink = inks.WARNING if scene.state.trace_notice else inks.MUTED
            draw_message(canvas, inside, _why_none(scene), ink)
    if ranking and ranking.stats and scene.state.trace_notice:
        footnotes.append([(shorten_name(scene.state.trace_notice, area.width - 30), inks.WARNING)])
    scope = ranking.scope if ranking and ranking.stats else ""
    title = panel_title(session.arrangement, "kernels", "Kernels", scope)
    box.frame(canvas, area, title, _caveats(scene, ranking), footnotes)


def _why_none(scene: Scene) -> str:
    state, session = scene.state, scene.session
    if notice := state.trace_notice:
        return capitalised(notice)
    if session.monitor is None:
        return "This recording holds no OpenCL kernels."
    if session.monitor.probing:
        return "The probe is building its kernels…"
    if session.program or state.programs:
        over = session.program and not session.program_running
        return "It launched no kernels." if over else "Waiting for the first OpenCL kernel…"
    return "No kernels yet. Press p for the probe, or try: glmon run -- PROGRAM"


def _caveats(scene: Scene, ranking: Ranking | None) -> list[Line]:
    """Whatever makes the table less than exact."""
    notes: list[Line] = []
    if ranking and (lost := ranking.losses.lost_events):
        notes.append([(f"{count(lost, 'event')} lost", inks.BAD)])
    if ranking and (shed := ranking.losses.shed_events):
        notes.append([(f"{shed:,} shed", inks.WARNING)])
    one_in = max((program.timing_one_in for program in scene.state.programs), default=1)
    if one_in > 1:
        notes.append([(f"timing 1 in {one_in:,}", inks.WARNING)])
    return notes


def _columns(scene: Scene, ranking: Ranking, room: int) -> list[Column[OperationStats]]:
    legend = scene.session.legend
    running = {item.operation for item in scene.state.running if scene.viewport.following}
    widest = max(width_of(row.operation.name) for row in ranking.stats[:_MEASURED_NAMES]) + 6
    narrowest = min(widest, max(room - _FIGURES_WIDTH, room * 2 // 5), room * 3 // 5)

    def name(row: OperationStats, width: int) -> Line:
        operation = row.operation
        mark = " ▶" if operation.id in running else ""
        text = " " + shorten_name(operation.name, width - 4 - len(mark))
        ink = inks.TEXT if operation.kind is Kind.KERNEL else inks.MUTED
        return [legend.swatch(operation), (text, ink), (mark, inks.GOOD)]

    def share_of(row: OperationStats) -> float | None:
        return None if row.total_ns is None else row.total_ns / (ranking.total_ns or 1)

    def share(row: OperationStats, _: int) -> Line:
        value = share_of(row)
        return [(format_value(value and value * 100, Unit.PERCENT), inks.TEXT)]

    def bar(row: OperationStats, width: int) -> Line:
        return meter(share_of(row) or 0, width, legend.colour(row.operation))

    def total(row: OperationStats, _: int) -> Line:
        about = "≈" if row.estimated and row.total_ns is not None else ""
        return [(about + format_duration(row.total_ns), inks.TEXT | inks.BOLD)]

    columns: list[Column[OperationStats]] = [
        Column("name", narrowest, name, widest=widest, order=lambda r: r.operation.name.lower()),
        Column("launches", 9, _text(lambda r: _whole(r.launches)), 2, order=attrgetter("launches")),
        Column("total", 8, total, 1, order=attrgetter("total_ns")),
        Column("share", 5, share, 3),
        Column("", 10, bar, 9, widest=40),
        _duration("mean", "mean_ns", 4),
        _duration("p95", "p95_ns", 5),
        _duration("max", "max_ns", 10),
    ]
    if any(row.bytes for row in ranking.stats):
        columns.append(Column("rate", 9, _text(_rate_text), 11, order=_rate))
    return columns


def _text(describe: Callable[[OperationStats], str]) -> Callable[[OperationStats, int], Line]:
    return lambda row, _: [(describe(row), inks.TEXT)]


def _duration(heading: str, field: str, rank: int) -> Column[OperationStats]:
    read = attrgetter(field)
    return Column(heading, 7, _text(lambda row: format_duration(read(row))), rank, order=read)


def _whole(number: int) -> str:
    return f"{number:,}" if number < 10**7 else f"{number / 1e6:,.{int(number < 10**9)}f} M"


def _rate(row: OperationStats) -> float | None:
    return row.bytes / row.total_ns * 1e9 if row.bytes and row.total_ns else None


def _rate_text(row: OperationStats) -> str:
    text = format_value(_rate(row), Unit.BYTES_PER_SECOND)
    return "" if text == UNKNOWN and row.operation.kind is Kind.KERNEL else text
