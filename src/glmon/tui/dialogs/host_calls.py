"""The detail of what programs do on the host, which the table does not list: builds and waits."""

from __future__ import annotations

from glmon.tui.dialogs.dialog import CLOSE, SCROLL, WAITING, Page, PageContent, paragraph
from glmon.tui.dialogs.operation import operation_lines
from glmon.tui.draw import ink as inks
from glmon.tui.draw.text import Line, Span, line_width, shorten_name


class HostCalls(Page):
    """Over the selection, or else all time: most builds are over before the view begins."""

    widest = 140
    closed_by = ("B",)
    hints = (CLOSE, ("right", "←→", "other calls"), SCROLL)

    def press(self, key: str) -> None:
        listed = self.screen.layout.choices
        if key in ("left", "right") and listed:
            at = listed.index(self.table.chosen) if self.table.chosen in listed else 0
            self.table.chosen = listed[(at + (1 if key == "right" else -1)) % len(listed)]
            self.table.first = 0
        else:
            super().press(key)

    def content(self, width: int, height: int) -> PageContent:
        inspection = self.screen.inspection
        stretch, only = inspection.selection_or_all(), inspection.grouping.only
        title = f"Builds and waits{f' of {only}' if only else ''}, {stretch.name}"
        calls = inspection.host_calls(self.screen.timeline, stretch)
        if not calls:
            none = paragraph("No program was seen to build, or to wait for a device.", width)
            return PageContent(title, WAITING if calls is None else none, [CLOSE])
        operations = [row.operation for row in calls]
        chosen = next((each for each in operations if each.id == self.table.chosen), operations[0])
        tabs: list[list[Span]] = [[]]
        for each in operations:
            name = shorten_name(each.name, width - 4)
            tab = (
                (f"[{name}]", inks.TEXT | inks.BOLD)
                if each == chosen
                else (f" {name} ", inks.MUTED)
            )
            if line_width([*tabs[-1], tab]) > width:
                tabs.append([])
            tabs[-1] += [tab, (" ", inks.TEXT)]
        lines: list[Line] = [*tabs, []]
        lines += operation_lines(self.screen, stretch, chosen, only, width, height)
        return PageContent(title, lines, self.hints, [each.id for each in operations])
