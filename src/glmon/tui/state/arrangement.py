"""Which panels and charts the user has asked for."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.tui.draw.canvas import Layout
from glmon.tui.options import PANELS

#: Unless they are asked for, these are charted only in room that nothing else needs.
OPTIONAL_PANELS = ("disk", "network")
_OFF_AT_FIRST = ("processes",)  # Scanning them costs more than all the rest of the screen.


class Arrangement:
    def __init__(self, panels: Sequence[str] | None, has_output: bool) -> None:
        self._expandable = [p for p in PANELS if p != "missing" and (has_output or p != "output")]
        #: A panel that is not here is shown if there is something in it and room for it.
        self.asked: dict[str, bool] = dict.fromkeys(_OFF_AT_FIRST, False)
        if panels is not None:
            self.asked = {name: name in panels for name in PANELS}
            self.asked["output"] = True
        #: Metrics that the picker added (True) or took away (False).
        self.charts: dict[str, bool] = {}
        self.focus = "kernels"
        self.expanded = False

    def choices(self) -> object:
        """A copy of all that decides which charts there are, to compare with a later one."""
        return dict(self.asked), dict(self.charts), self.expanded and self.focus

    def allows(self, panel: str) -> bool:
        if self.expanded:
            return panel == self.focus
        return self.asked.get(panel, True)

    def is_optional(self, panel: str) -> bool:
        return panel in OPTIONAL_PANELS and not (self.expanded or self.asked.get(panel))

    def toggle(self, panel: str, shown: Layout) -> None:
        if self.expanded:
            self.focus = panel if panel in self._expandable else self.focus
            return
        visible = self.asked.get(panel) or panel in shown.panels
        if self.is_optional(panel):
            visible = any(metric_id.startswith(panel + ".") for metric_id in shown.charted)
        wanted = self.asked[panel] = not visible
        if wanted and panel != "missing":
            self.focus = panel
        elif panel == self.focus:
            self.focus = "kernels"

    def focus_next(self, step: int, shown: Layout) -> None:
        order = self._expandable if self.expanded else [p for p in shown.panels if p != "missing"]
        if order:
            index = order.index(self.focus) if self.focus in order else -1
            self.focus = order[(index + step) % len(order)]
