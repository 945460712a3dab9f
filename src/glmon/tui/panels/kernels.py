"""The table of kernels and transfers, which is also the overlay's legend."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from glmon.model.quantities import counted, format_energy
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.table import fit_columns
from glmon.tui.draw.text import Line, line_width, shorten, wrap
from glmon.tui.panels.listing import draw_listing, draw_message
from glmon.tui.panels.scene import Scene, panel_title
from glmon.tui.state.inspection import Ranking

if TYPE_CHECKING:
    from glmon.analysis.findings import Finding

_MORE_THAN_FIT = 200
_TABLE_WIDTH, _LEAST_FINDINGS_WIDTH = 130, 56
#: What the columns of bytes and limits add, before findings may go beside them.
_COUNTED_WIDTH = 24


def rows_wanted(scene: Scene, width: int) -> int:
    """Goes by all that was ever seen, so that the layout holds still as kernels leave the view."""
    operations = scene.timeline.operations
    listed = len(operations) - 1
    if listed < _MORE_THAN_FIT:
        listed = sum(operation.kind.on_device for operation in operations.values()) - 1
    if listed <= 0:
        return 2 + len(wrap(_why_none(scene), width - 4))
    return 3 + max(listed, 3 if width >= _table_width(scene) + _LEAST_FINDINGS_WIDTH else 1)


def draw_kernels(canvas: Canvas, area: Rect, scene: Scene) -> None:
    screen = scene.screen
    state, inside = screen.tables["kernels"], area.inset(2, 1)
    canvas.add_spot(area, "panel", "kernels")
    ranking = screen.inspection.ranking(scene.timeline) if scene.traced else None
    title = panel_title(screen.arrangement, "kernels", "Kernels")
    if ranking and (ranking.stats or scene.viewport.selection):
        title.append(("  " + ranking.stretch.name, inks.MUTED))
    if ranking is None or not ranking.stats:
        if scene.traced and ranking is None:
            draw_message(canvas, inside, "Counting…")
        elif scene.viewport.selection:
            draw_message(canvas, inside, "No kernel or transfer started in the selection.")
        else:
            ink = inks.WARNING if scene.state.trace_notice else inks.MUTED
            draw_message(canvas, inside, _why_none(scene), ink)
        box.frame(canvas, area, title, _caveats(scene, ranking))
        return

    # Not loaded until there is a kernel, which keeps it out of an idle first frame.
    from glmon.tui.panels.kernel_columns import kernel_columns

    costs = screen.inspection.costs(scene.timeline, ranking.stretch)
    beside = area.width >= _table_width(scene) + _LEAST_FINDINGS_WIDTH
    if beside:
        width = max(_table_width(scene), area.width * 3 // 5)
        _draw_findings(
            canvas, Rect(area.x + width, area.y, area.width - width, area.height), scene, ranking
        )
        area = area._replace(width=width)
    inside = area.inset(2, 1)
    rows = ranking.stats
    if state.filter:
        rows = [row for row in rows if state.matches(row.operation.name)]
    columns = kernel_columns(scene, ranking, costs, inside.width)
    footnotes = draw_listing(canvas, inside, state, columns, rows, attrgetter("operation.id"))
    notes = _caveats(scene, ranking)
    if costs and (joules := costs.attribution.energy_j) is not None:
        notes.append([(format_energy(joules), inks.TEXT), (" with idle time", inks.MUTED)])
    shows_energy = any(column.key == "energy" for column, _ in fit_columns(columns, inside.width))
    if costs and shows_energy and any(row.cost.modelled for row in costs.main):
        notes.append([("* modelled", inks.MUTED)])
    box.frame(canvas, area, title, notes)
    foot = area.rows(area.height - 1, 1)
    room = area.width - 10 - sum(line_width(note) + 3 for note in footnotes)
    news = _news(scene, [] if beside else _findings(scene, ranking) or [], room)
    box.rule(canvas, foot, box.BOTTOM, news, footnotes)
    if news:
        canvas.add_spot(foot, "key", "d" if scene.state.trace_notice else "f")


def _table_width(scene: Scene) -> int:
    last = scene.screen.inspection.last_costs.get(scene.timeline.host)
    has_bytes = last is not None and any(device.whole.read_bytes for device in last.devices)
    return _TABLE_WIDTH + (_COUNTED_WIDTH if has_bytes else 0)


def _findings(scene: Scene, ranking: Ranking) -> Sequence[Finding] | None:
    """None while a replay plays, when they would lag far behind the picture."""
    if scene.viewport.playing:
        return None
    return scene.screen.inspection.findings(scene.timeline, ranking.stretch)


def _draw_findings(canvas: Canvas, area: Rect, scene: Scene, ranking: Ranking) -> None:
    findings, inside = _findings(scene, ranking), area.inset(2, 1)
    y = inside.y
    for number, finding in enumerate(findings or (), 1):
        rows = len(wrap(finding.message, inside.width - 3))
        if y + rows > inside.bottom and number > 1:
            break
        canvas.put(inside.x, y, str(number), inks.ACCENT | inks.BOLD)
        place = Rect(inside.x + 3, y, inside.width - 3, inside.bottom - y)
        draw_message(canvas, place, finding.message, inks.TEXT)
        y += rows
    if findings == []:
        draw_message(canvas, inside, "Nothing stands out.")
    title = [("f ", inks.MUTED), ("Findings", inks.ACCENT | inks.BOLD)]
    box.frame(canvas, area, title, [[(str(len(findings)), inks.MUTED)]] if findings else [])
    canvas.add_spot(area, "key", "f")


def _news(scene: Scene, findings: Sequence[Finding], width: int) -> Line:
    """The one thing most worth saying of these kernels, after the key that says more."""
    if notice := scene.state.trace_notice:
        return [("d ", inks.ACCENT | inks.BOLD), (shorten(notice, width), inks.WARNING)]
    if findings:
        more = f" +{len(findings) - 1}" if len(findings) > 1 else ""
        message = shorten(findings[0].message, width - len(more))
        return [("f ", inks.ACCENT | inks.BOLD), (message, inks.TEXT), (more, inks.ACCENT)]
    return []


def _why_none(scene: Scene) -> str:
    state, screen = scene.state, scene.screen
    if notice := state.trace_notice:
        return notice  # Not capitalised, since it often starts with a program's name.
    if screen.monitor is None:
        return "This recording holds no OpenCL kernels."
    if scene.stale:
        return "No kernel has been seen, and nothing is coming from the host."
    if screen.monitor.probing:
        return "The probe is building its kernels…"
    if screen.program or state.programs:
        over = screen.program and not screen.program_running
        return "It launched no kernels." if over else "Waiting for the first OpenCL kernel…"
    if not screen.can_probe:
        return f"No kernels yet. Try: glmon run --ssh {scene.timeline.host} -- PROGRAM"
    return "No kernels yet. Press p for the probe, or try: glmon run -- PROGRAM"


def _caveats(scene: Scene, ranking: Ranking | None) -> list[Line]:
    """Whatever makes the table less than exact."""
    notes: list[Line] = []
    if scene.timeline.state().uncounted:
        notes.append([("counts incomplete", inks.BAD)])
    if ranking and (lost := ranking.losses.lost_events):
        notes.append([(f"{counted(lost, 'event')} lost", inks.BAD)])
    if ranking and (shed := ranking.losses.shed_events):
        notes.append([(f"{shed:,} shed", inks.WARNING)])
    one_in = max((program.timing_one_in for program in scene.state.programs), default=1)
    if one_in == 1 and ranking:
        one_in = ranking.timing_one_in
    if one_in > 1:
        notes.append([(f"timing 1 in {one_in:,}", inks.WARNING)])
    return notes
