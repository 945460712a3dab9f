"""What the mouse does, going by the spots that the last frame left on its canvas."""

from __future__ import annotations

from glmon.model.timeline import Window
from glmon.tui.actions import commands, travel
from glmon.tui.actions.keymap import perform, press
from glmon.tui.draw.canvas import Canvas, Spot
from glmon.tui.draw.raster import COLUMNS_PER_CELL
from glmon.tui.state.screen import ScreenState

_ROWS_PER_NOTCH = 3


class Mouse:
    def __init__(self, session: ScreenState) -> None:
        self._session = session
        self._held: Spot | None = None

    def push(self, canvas: Canvas, x: int, y: int) -> None:
        session, spots = self._session, canvas.spots_at(x, y)
        session.notice = None
        if not spots:
            return
        spot = self._held = spots[0]
        if spot.kind == "key":
            press(session, str(spot.subject))
        elif session.dialog:
            if spot.kind == "row":
                session.dialog.click(spot.subject)
        elif spot.kind in ("time", "overview"):
            self._point(spot, x, selecting=False)
        else:
            self._push_in_panel(spot, spots)

    def drag(self, x: int) -> bool:
        """Returns whether anything changed."""
        spot = self._held
        if spot is None or spot.kind not in ("time", "overview") or self._session.dialog:
            return False
        self._point(spot, x, selecting=True)
        return True

    def release(self) -> None:
        self._held = None

    def turn(self, canvas: Canvas, x: int, y: int, direction: int, sideways: bool) -> None:
        """The wheel: `direction` is 1 for down or right."""
        session, spots = self._session, canvas.spots_at(x, y)
        kinds = {spot.kind: spot for spot in spots}
        if session.dialog:
            for _ in range(_ROWS_PER_NOTCH):
                press(session, "down" if direction > 0 else "up")
        elif sideways or "overview" in kinds:
            travel.scroll(session, direction)
        elif spot := kinds.get("time"):
            session.viewport.zoom(direction < 0, session.viewport.time_at(x - spot.area.x))
        elif spot := kinds.get("panel"):
            if spot.subject == "output":
                session.output_back = max(session.output_back - direction * _ROWS_PER_NOTCH, 0)
            elif table := session.tables.get(str(spot.subject)):
                if table.chosen_index is None:
                    table.first += direction * _ROWS_PER_NOTCH
                else:
                    table.move(direction)

    def _point(self, spot: Spot, x: int, selecting: bool) -> None:
        viewport = self._session.viewport
        cell = min(max(x - spot.area.x, 0), spot.area.width - 1)
        if isinstance(window := spot.subject, Window):
            viewport.centre_on(window.start_ns + (cell * COLUMNS_PER_CELL + 1) * window.column_ns)
        else:
            viewport.point_at(viewport.time_at(cell) + viewport.cell_ns // 2, selecting=selecting)

    def _push_in_panel(self, spot: Spot, spots: list[Spot]) -> None:
        session = self._session
        panel = next((each for each in spots if each.kind == "panel"), None)
        if panel and session.host is not None:
            session.arrangement.focus = str(panel.subject)
        if (table := session.table) is None:
            return
        if spot.kind == "heading":
            table.sort_by(str(spot.subject))
        elif spot.kind == "row" and table.chosen == spot.subject:
            perform(session, commands.open_row)
        elif spot.kind == "row":
            table.chosen = spot.subject
