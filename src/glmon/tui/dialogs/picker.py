"""Adds any metric as a chart, or takes one away."""

from __future__ import annotations

from collections.abc import Hashable

from glmon.model.metrics import Metric
from glmon.tui.dialogs.dialog import CLOSE, MOVES, Dialog, open_box
from glmon.tui.dialogs.prompts import draw_entry, edited
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.table import Column
from glmon.tui.draw.text import Line
from glmon.tui.panels.listing import draw_listing
from glmon.tui.panels.scene import Scene
from glmon.tui.panels.sections import panel_of, pattern_of
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.tables import TableState


class Picker(Dialog):
    hints = (CLOSE, ("enter", "enter", "chart it, or stop"), ("down", "↑↓", "choose"))
    takes_text = True

    def __init__(self, session: ScreenState) -> None:
        super().__init__(session)
        self._table = TableState()

    def draw(self, canvas: Canvas, area: Rect) -> None:
        scene = Scene(self.session, self.session.timeline)
        inside = open_box(canvas, area, 96, max(area.height * 3 // 4, 12), "Charts")
        hint = () if self._table.filter else [("type to search", inks.MUTED)]
        draw_entry(canvas, inside, "Find", self._table.filter, hint)
        metrics = self._metrics()
        place = inside.rows(1, max(inside.height - 1, 0))
        notes = draw_listing(canvas, place, self._table, self._columns(scene), metrics, _id_of)
        box.rule(
            canvas, inside.inset(-2, 0).rows(inside.height, 1), box.BOTTOM, (), notes, inks.ACCENT
        )

    def press(self, key: str) -> None:
        if key == "escape":
            self.close()
        elif key in MOVES:
            self._table.move(MOVES[key])
        elif key == "enter":
            self.click(self._table.chosen)
        else:
            self._table.filter = edited(self._table.filter, key)
            self._metrics()

    def click(self, row: object) -> None:
        if isinstance(row, str):
            arrangement = self.session.arrangement
            self._table.chosen = row
            wanted = arrangement.charts[row] = not self._is_charted(row)
            if wanted and panel_of(row) in arrangement.asked:
                arrangement.asked[panel_of(row)] = True

    def _is_charted(self, metric_id: str) -> bool:
        arrangement = self.session.arrangement
        return arrangement.charts.get(metric_id, metric_id in arrangement.charted)

    def _metrics(self) -> list[Metric]:
        catalogue = self.session.timeline.state(self.session.viewport.end_ns).catalogue
        metrics = [m for m in catalogue.values() if self._table.matches(m.id, m.label)]
        metrics.sort(key=lambda m: (bool(m.unavailable), pattern_of(m.id).startswith("cpu.N")))
        self._table.identities = [metric.id for metric in metrics]
        if self._table.chosen_index is None:
            self._table.chosen = metrics[0].id if metrics else None
        return metrics

    def _columns(self, scene: Scene) -> list[Column[Metric]]:
        def label(metric: Metric, _: int) -> Line:
            mark = ("[x] ", inks.GOOD) if self._is_charted(metric.id) else ("[ ] ", inks.MUTED)
            return [mark, (metric.label, inks.MUTED if metric.unavailable else inks.TEXT)]

        def value(metric: Metric, _: int) -> Line:
            why = metric.unavailable
            return [(why.summary, inks.MUTED) if why else scene.reading(metric, inks.TEXT)]

        return [
            Column("    metric", 20, label, widest=32),
            Column("id", 16, lambda metric, _: [(metric.id, inks.MUTED)], 2, widest=24),
            Column("now", 16, value, 1, widest=60),
        ]


def _id_of(metric: Metric) -> Hashable:
    return metric.id
