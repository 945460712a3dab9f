"""The framed stack of charts and lanes that share the time axis."""

from __future__ import annotations

from glmon.model.metrics import Metric, Unit
from glmon.model.quantities import format_duration
from glmon.model.text import capitalised
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, Span, mid_sentence, shorten_name, width_of
from glmon.tui.panels.axis import Gutter, draw_axis, draw_marks
from glmon.tui.panels.charts import Plot, draw_chart, draw_cores, plots_of, rows_for_cores
from glmon.tui.panels.lanes import draw_lane, lane_heights, lanes_of
from glmon.tui.panels.listing import draw_message
from glmon.tui.panels.scene import Scene, panel_colour, panel_title
from glmon.tui.panels.sections import Heights, Section, rows_needed, sections_of, share_rows

_WIDEST_VALUE = {Unit.PERCENT: 6, Unit.WATTS: 7, Unit.BYTES_PER_SECOND: 9}
_MOST_NAMED = 4
_LANE_ROWS = 4


def draw_stack(canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene) -> None:
    arrangement = scene.screen.arrangement
    sections = _sections(scene)
    room = area.height - 1
    lanes = []
    # The lanes are the key to the overlay, so they stay under an expanded panel too.
    if room >= 4 and scene.traced and arrangement.asked.get("kernels", True):
        lanes = lanes_of(scene, max(room // 5 if sections else room - 1, 1))
    rows_each = lane_heights(scene, lanes, (room - 10) // 5 if sections else room - 1)
    lane_rows = sum(rows_each) + 1 if lanes else 0
    cores = max((len(section.cores) for section in sections), default=0)
    core_rows = rows_for_cores(
        cores, gutter.cells, room // 3 if arrangement.expanded else max(room // 10, 2)
    )
    given = sections, room - lane_rows, core_rows, arrangement, scene.traced
    heights = scene.screen.memo.get(
        "heights", (given, arrangement.choices()), lambda: share_rows(*given)
    )
    charted = [(track.metric, rows) for each in heights for track, rows in each.tracks if rows]
    plots = plots_of(scene, charted)
    canvas.layout.charted = set(plots)
    # A metric's own limit is no scale to keep: it applies whenever the values are within it.
    scales = ((metric, plots[metric.id].full_scale) for metric, _ in charted)
    canvas.layout.scales = {metric.id: top for metric, top in scales if top != metric.maximum}

    box.sides(canvas, area)
    if gutter.label_width:
        canvas.fill(Rect(gutter.plot_x - 1, area.y, 1, room), "│", inks.BORDER)
    box.rule(canvas, area.rows(0, 1), box.TOP)
    if not heights and not lanes and room > 1:
        canvas.fill(area.inset(1, 1))
        draw_message(canvas, area.inset(2, 1), _why_empty(scene))
    y, on_axis = area.y, []
    for each in heights:
        place = Rect(area.x, y, area.width, each.total)
        on_axis += _draw_section(canvas, place, gutter, scene, each, plots, y == area.y)
        y += each.total
    if lanes:
        place = area.rows(room - lane_rows, lane_rows)
        _draw_lanes_rule(canvas, place.rows(0, 1), scene, place.y == area.y)
        y = place.y + 1
        for lane, height in zip(lanes, rows_each, strict=True):
            draw_lane(canvas, gutter.plot(y, height), gutter, scene, lane)
            y += height
        on_axis.append(gutter.plot(place.y + 1, lane_rows - 1))
    draw_marks(canvas, on_axis, scene)
    for plot in on_axis:
        canvas.add_spot(plot, "time")
    draw_axis(canvas, area.rows(room, 1), gutter, scene.viewport)
    canvas.add_spot(gutter.plot(area.y + room, 1), "time")


def stack_rows_needed(scene: Scene) -> int:
    """With the axis, and a few lanes once there are any."""
    charts = rows_needed(_sections(scene), scene.screen.arrangement)
    return max(charts, 3) + 1 + (_LANE_ROWS if scene.traced else 0)


def _sections(scene: Scene) -> list[Section]:
    """Kept from frame to frame: a large server's catalogue has a thousand entries."""
    arrangement, state = scene.screen.arrangement, scene.state
    key = (state.catalogue, state.platform, arrangement.choices())
    return scene.screen.memo.get("sections", key, lambda: sections_of(state, arrangement))


def _why_empty(scene: Scene) -> str:
    state, arrangement = scene.state, scene.screen.arrangement
    if not state.catalogue:
        return state.link.message or ("Starting…" if scene.screen.live else "Nothing was sampled.")
    if all(metric.unavailable for metric in state.catalogue.values()):
        return "No metric can be read on this host. d says why."
    if arrangement.expanded:
        return f"This host has no {arrangement.focus} metrics to chart. d says why; Esc goes back."
    return "No charts are shown. The digits bring panels back, and a adds any metric."


def _draw_section(
    canvas: Canvas,
    area: Rect,
    gutter: Gutter,
    scene: Scene,
    heights: Heights,
    plots: dict[str, Plot],
    first: bool,
) -> list[Rect]:
    section, arrangement = heights.section, scene.screen.arrangement
    if section.panel not in canvas.layout.panels:
        canvas.layout.panels.append(section.panel)
    notes: list[Line] = []
    on_axis, y = [], area.y + 1
    labels = _labels(heights, gutter.label_width)
    for index, (track, height) in enumerate(heights.tracks):
        label = labels[index]
        if not height and not track.is_throttling:
            notes.append([(label + " ", inks.MUTED), scene.reading(track.metric, inks.TEXT)])
        elif not height:
            # Throttling is mentioned only while there is some, and then before all else.
            if scene.state.values.get(track.metric.id):
                notes.insert(0, [(label + " ", inks.WARNING), scene.reading(track.metric)])
        else:
            place = Rect(area.x, y, area.width, height)
            plot, colour = plots[track.metric.id], panel_colour(section.panel)
            draw_chart(canvas, place, gutter, scene, track, plot, label, colour)
            on_axis.append(gutter.plot(y, height))
            y += height
        if index == 0 and heights.cores:
            place = Rect(area.x, y, area.width, heights.cores)
            draw_cores(canvas, place, gutter, scene, section.cores)
            y += heights.cores
    title = panel_title(arrangement, section.panel, section.title, section.subtitle)
    box.rule(canvas, area.rows(0, 1), box.TOP if first else box.MIDDLE, title, notes)
    canvas.add_spot(area, "panel", section.panel)
    return on_axis


def _labels(heights: Heights, width: int) -> list[str]:
    """Charts' labels drop their panel's name all together or not at all."""
    section = heights.section

    def fits(label: str, metric: Metric) -> bool:
        return width_of(label) + _WIDEST_VALUE.get(metric.unit, 8) < width

    metrics = [(track.metric, rows) for track, rows in heights.tracks]
    brief = section.panel == "gpus" or not all(fits(m.label, m) for m, rows in metrics if rows)
    labels = []
    for metric, rows in metrics:
        short = metric.label.removeprefix(section.title + " ")
        short = short.removesuffix(" " + section.title.lower())
        if rows and not fits(short, metric):
            short = short.removeprefix("memory ")
        labels.append(
            (capitalised(short) if brief else metric.label) if rows else mid_sentence(short)
        )
    return labels


def _draw_lanes_rule(canvas: Canvas, area: Rect, scene: Scene, first: bool) -> None:
    queues = (scene.overlay.queue(number) for number in scene.overlay.queue_ids)
    devices = dict.fromkeys(queue.device.name for queue in queues if queue.device)
    notes = _at_cursor(scene) if scene.viewport.cursor_ns is not None else _running(scene)
    title = [("Queues", inks.ACCENT | inks.BOLD)]
    if len(devices) == 1 and (area.width >= 120 or not notes):
        title.append(("  " + shorten_name(next(iter(devices)), area.width // 2), inks.MUTED))
    box.rule(canvas, area, box.TOP if first else box.MIDDLE, title, notes)


def _running(scene: Scene) -> list[Line]:
    _, now_ns = scene.timeline.span() or (0, 0)
    notes: list[Line] = []
    for item in scene.state.running[:_MOST_NAMED] if scene.viewport.following else ():
        operation = scene.timeline.operations[item.operation]
        if operation.kind.on_device:
            lead: Span = ("" if notes else "running ", inks.MUTED)
            title = " or ".join(operation.suspects) or operation.name
            name = shorten_name(title, 32), scene.screen.legend.colour(operation)
            age = f" for {format_duration(max(now_ns - item.since_ns, 0))}", inks.MUTED
            notes.append([lead, name, age])
    return notes


def _at_cursor(scene: Scene) -> list[Line]:
    running = scene.overlay.running_in(scene.viewport.cell_at(scene.viewport.cursor_ns or 0))
    notes: list[Line] = [
        [
            ("" if index else "at the cursor: ", inks.MUTED),
            (shorten_name(operation.name, 32), scene.screen.legend.colour(operation) | inks.BOLD),
            (f" {share:.0%}" if share >= 0.005 else " <1%", inks.TEXT),
        ]
        for index, (operation, share) in enumerate(running[:_MOST_NAMED])
    ]
    return notes or [[("at the cursor: idle", inks.MUTED)]]
