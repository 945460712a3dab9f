"""What the mouse does, going by the spots in the last frame's layout."""

from __future__ import annotations

from glmon.model.timeline import Window
from glmon.tui.actions import commands, travel
from glmon.tui.actions.keymap import perform, press
from glmon.tui.draw.canvas import Spot
from glmon.tui.draw.raster import COLUMNS_PER_CELL
from glmon.tui.state.screen import ScreenState

_ROWS_PER_NOTCH = 3


class Mouse:
    def __init__(self, screen: ScreenState) -> None:
        self._screen = screen
        self._pushed: Spot | None = None

    def push(self, x: int, y: int) -> None:
        screen, spots = self._screen, self._screen.layout.spots_at(x, y)
        screen.notice = None
        if not spots:
            return
        spot = self._pushed = spots[0]
        if spot.kind == "key":
            press(screen, str(spot.subject))
        elif screen.dialog:
            if spot.kind == "row":
                screen.dialog.click(spot.subject)
        elif spot.kind in ("time", "overview"):
            self._point(spot, x, selecting=False)
        else:
            self._push_in_panel(spot, spots)

    def drag(self, x: int) -> bool:
        """Returns whether anything changed."""
        spot = self._pushed
        if spot is None or spot.kind not in ("time", "overview") or self._screen.dialog:
            return False
        self._point(spot, x, selecting=True)
        return True

    def release(self) -> None:
        self._pushed = None

    def turn(self, x: int, y: int, direction: int, sideways: bool) -> None:
        """The wheel: `direction` is 1 for down or right."""
        screen, spots = self._screen, self._screen.layout.spots_at(x, y)
        kinds = {spot.kind: spot for spot in spots}
        if screen.dialog:
            for _ in range(_ROWS_PER_NOTCH):
                press(screen, "down" if direction > 0 else "up")
        elif sideways or "overview" in kinds:
            travel.scroll(screen, direction)
        elif spot := kinds.get("time"):
            screen.viewport.zoom(direction < 0, screen.viewport.time_at(x - spot.area.x))
        elif spot := kinds.get("panel"):
            if spot.subject == "output":
                screen.output_back = max(screen.output_back - direction * _ROWS_PER_NOTCH, 0)
            elif table := screen.tables.get(str(spot.subject)):
                if table.chosen_index is None:
                    table.first += direction * _ROWS_PER_NOTCH
                else:
                    table.move(direction)

    def _point(self, spot: Spot, x: int, selecting: bool) -> None:
        viewport = self._screen.viewport
        cell = min(max(x - spot.area.x, 0), spot.area.width - 1)
        if isinstance(window := spot.subject, Window):
            viewport.centre_on(window.start_ns + (cell * COLUMNS_PER_CELL + 1) * window.column_ns)
        else:
            viewport.point_at(viewport.time_at(cell) + viewport.cell_ns // 2, selecting=selecting)

    def _push_in_panel(self, spot: Spot, spots: list[Spot]) -> None:
        screen = self._screen
        panel = next((each for each in spots if each.kind == "panel"), None)
        if panel and screen.host is not None:
            screen.arrangement.focus = str(panel.subject)
        if (table := screen.table) is None:
            return
        if spot.kind == "heading":
            table.sort_by(str(spot.subject))
        elif spot.kind == "row" and table.chosen == spot.subject:
            perform(screen, commands.open_row)
        elif spot.kind == "row":
            table.chosen = spot.subject
