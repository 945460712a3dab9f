"""Adds any metric as a chart, or takes one away."""

from __future__ import annotations

from glmon.model.metrics import Metric
from glmon.tui.dialogs.dialog import CLOSE, MOVES, draw_entry, edited, open_box
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Layout, Rect
from glmon.tui.draw.table import Column
from glmon.tui.draw.text import Line
from glmon.tui.panels.listing import draw_listing
from glmon.tui.panels.scene import Scene
from glmon.tui.panels.sections import panel_of, pattern_of
from glmon.tui.state.screen import Dialog


class Picker(Dialog):
    hints = (CLOSE, ("enter", "enter", "chart it, or stop"), ("down", "↑↓", "choose"))
    takes_text = True

    def update(self) -> None:
        """A row is always chosen, if there is one."""
        self.table.identities = [metric.id for metric in self._metrics()]
        if self.table.chosen_index is None:
            self.table.chosen = next(iter(self.table.identities), None)

    def draw(self, canvas: Canvas, area: Rect) -> None:
        inside = open_box(canvas, area, 96, max(area.height * 3 // 4, 12), "Charts")
        hint = () if self.table.filter else [("type to search", inks.MUTED)]
        draw_entry(canvas, inside, "Find", self.table.filter, hint)
        place, columns = inside.rows(1, max(inside.height - 1, 0)), self._columns(canvas.layout)
        notes = draw_listing(canvas, place, self.table, columns, self._metrics(), lambda m: m.id)
        foot = inside.inset(-2, 0).rows(inside.height, 1)
        box.rule(canvas, foot, box.BOTTOM, (), notes, inks.ACCENT)

    def press(self, key: str) -> None:
        if key == "escape":
            self.close()
        elif key in MOVES:
            self.table.move(MOVES[key])
        elif key == "enter":
            self.click(self.table.chosen)
        else:
            self.table.filter = edited(self.table.filter, key)
            self.update()

    def click(self, row: object) -> None:
        if isinstance(row, str):
            arrangement = self.screen.arrangement
            self.table.chosen = row
            wanted = arrangement.charts[row] = not self._is_charted(row, self.screen.layout)
            if wanted and panel_of(row) in arrangement.asked:
                arrangement.asked[panel_of(row)] = True

    def _is_charted(self, metric_id: str, layout: Layout) -> bool:
        return self.screen.arrangement.charts.get(metric_id, metric_id in layout.charted)

    def _metrics(self) -> list[Metric]:
        catalogue = self.screen.timeline.state(self.screen.viewport.end_ns).catalogue
        metrics = [m for m in catalogue.values() if self.table.matches(m.id, m.label)]
        metrics.sort(key=lambda m: (bool(m.unavailable), pattern_of(m.id).startswith("cpu.N")))
        return metrics

    def _columns(self, layout: Layout) -> list[Column[Metric]]:
        scene = Scene(self.screen, self.screen.timeline)

        def label(metric: Metric, _: int) -> Line:
            charted = self._is_charted(metric.id, layout)
            mark = ("[x] ", inks.GOOD) if charted else ("[ ] ", inks.MUTED)
            return [mark, (metric.label, inks.MUTED if metric.unavailable else inks.TEXT)]

        def value(metric: Metric, _: int) -> Line:
            why = metric.unavailable
            return [(why.summary, inks.MUTED) if why else scene.reading(metric, inks.TEXT)]

        return [
            Column("    metric", 20, label, widest=32),
            Column("id", 16, lambda metric, _: [(metric.id, inks.MUTED)], 2, widest=24),
            Column("now", 16, value, 1, widest=60),
        ]
