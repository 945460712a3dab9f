"""Which stretch of time is on screen, and where the cursor is in it."""

from __future__ import annotations

from typing import NamedTuple

from glmon.model.clock import SECOND
from glmon.model.timeline import Window
from glmon.tui.draw.raster import COLUMNS_PER_CELL
from glmon.tui.draw.times import STEPS_NS, step_at_least, step_at_most

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)

# Left alone, the view starts this few samples wide, so that it is full within seconds, and widens
# to about a minute at the default interval as history grows.
_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 100
_LEAST_FILLED = 0.75


class Extent(NamedTuple):
    """The time that there is to look at."""

    first_ns: int
    last_ns: int
    interval_ns: int = SECOND


class Viewport:
    def __init__(self) -> None:
        #: The right edge; None follows the latest data.
        self.end_ns: int | None = None
        #: None is the automatic zoom.
        self.chosen_cell_ns: int | None = None
        #: Whether to show all there is, whatever the two above say.
        self.whole = False
        self.cursor_ns: int | None = None
        #: The other end of a selection that reaches to the cursor.
        self.anchor_ns: int | None = None
        self.playing = False
        self.speed = 1.0
        #: As last placed. Keys and the mouse act on what the user saw.
        self.extent = Extent(0, 0)
        self.cells = 1
        self.cell_ns = SECOND
        self.start_ns = 0

    @property
    def following(self) -> bool:
        return self.end_ns is None

    @property
    def width_ns(self) -> int:
        return self.cells * self.cell_ns

    @property
    def edge_ns(self) -> int:
        return self.extent.last_ns if self.end_ns is None else self.end_ns

    @property
    def window(self) -> Window:
        column_ns = self.cell_ns // COLUMNS_PER_CELL
        return Window(self.start_ns, column_ns, self.cells * COLUMNS_PER_CELL, COLUMNS_PER_CELL)

    @property
    def selection(self) -> tuple[int, int] | None:
        """From the start of its first cell to the end of its last."""
        if self.cursor_ns is None or self.anchor_ns is None:
            return None
        first, last = sorted((self.cell_at(self.anchor_ns), self.cell_at(self.cursor_ns)))
        return self.time_at(first), self.time_at(last + 1)

    def cell_at(self, time_ns: int) -> int:
        return (time_ns - self.start_ns) // self.cell_ns

    def time_at(self, cell: int) -> int:
        return self.start_ns + cell * self.cell_ns

    def place(self, cells: int, extent: Extent) -> None:
        self.cells, self.extent = max(cells, 1), extent
        self._settle()

    def pause(self) -> None:
        self.end_ns, self.chosen_cell_ns, self.playing = self.edge_ns, self.cell_ns, False
        if self.whole:
            self.whole, self.end_ns = False, self.start_ns + self.width_ns

    def stop_time(self) -> None:
        """Unlike `pause`, it leaves the zoom automatic."""
        self.end_ns, self.playing = self.edge_ns, False

    def follow(self) -> None:
        self.end_ns = self.cursor_ns = self.anchor_ns = None
        self.whole = self.playing = False
        self._settle()

    def show_whole(self, until_ns: int | None = None) -> None:
        self.whole, self.end_ns, self.chosen_cell_ns, self.playing = True, until_ns, None, False
        self._settle()

    def show_range(self, start_ns: int, end_ns: int) -> None:
        self.pause()
        self.chosen_cell_ns = step_at_least((end_ns - start_ns) / max(self.cells - 2, 1))
        self._settle()
        self._move_to((start_ns + end_ns + self.width_ns) // 2)

    def zoom(self, inwards: bool, about_ns: int | None = None) -> None:
        """Keeps the cursor still; without one the right edge if time runs, or else the middle."""
        if inwards:
            cell_ns = step_at_most(self.cell_ns - 1)
        elif self.width_ns >= max(self._length_ns * 4, self.extent.interval_ns * 1000):
            return
        else:
            cell_ns = step_at_least(self.cell_ns + 1)
        about_ns = about_ns or self.cursor_ns
        if self.playing or (self.following and not (self.whole and inwards)):
            self.chosen_cell_ns, self.whole = cell_ns, False
            self._settle()
            return
        self.pause()
        about_ns = about_ns or self.edge_ns - self.width_ns // 2
        about_ns = min(max(about_ns, self.extent.first_ns), self.extent.last_ns)
        end_ns = about_ns + (self.edge_ns - about_ns) * cell_ns // self.cell_ns
        self.chosen_cell_ns = cell_ns
        self._settle()
        self._move_to(end_ns)

    def scroll(self, cells: int) -> None:
        self.pause()
        self._move_to(self.edge_ns + cells * self.cell_ns)

    def go_to_start(self) -> None:
        self.pause()
        self.cursor_ns = self.anchor_ns = None
        self._move_to(self.extent.first_ns + self.width_ns)

    def centre_on(self, time_ns: int) -> None:
        if not self.whole or not 0 <= self.cell_at(time_ns) < self.cells:
            self.pause()
            self._move_to(time_ns + self.width_ns // 2)

    def point_at(self, time_ns: int, *, selecting: bool = False) -> None:
        """Puts the cursor there, and scrolls if that is out of sight."""
        self.stop_time()
        if not selecting:
            self.anchor_ns = None
        elif self.anchor_ns is None:
            self.anchor_ns = self.cursor_ns or time_ns
        self.cursor_ns = max(min(time_ns, self.extent.last_ns - 1), self.extent.first_ns)
        cell = self.cell_at(self.cursor_ns)
        if not 0 <= cell < self.cells:
            self.scroll(cell if cell < 0 else cell - self.cells + 1)

    def move_cursor(self, cells: int, *, selecting: bool = False) -> None:
        if self.cursor_ns is None:
            self.point_at(self.time_at(self.cells) - self.cell_ns // 2)
        self.point_at((self.cursor_ns or 0) + cells * self.cell_ns, selecting=selecting)

    def play(self) -> None:
        """From the cursor if there is one, and from the start if the end is in sight."""
        end_ns = self.cursor_ns or self.edge_ns
        if end_ns >= self.extent.last_ns:
            end_ns = self.extent.first_ns + self.extent.interval_ns
        self.follow()
        self.end_ns, self.playing = end_ns, True
        self._settle()

    def advance(self, elapsed_ns: int) -> None:
        """Playing on to the end follows it, in case the recording is still growing."""
        if self.playing:
            self.end_ns = self.edge_ns + round(elapsed_ns * self.speed)
            if self.end_ns >= self.extent.last_ns:
                self.follow()

    def step(self, samples: int) -> None:
        if self.cursor_ns is not None:
            self.point_at(self.cursor_ns + samples * self.extent.interval_ns)
            return
        self.pause()
        self._move_to(self.edge_ns + samples * self.extent.interval_ns, overhang=True)

    def change_speed(self, steps: int) -> None:
        self.speed = SPEEDS[min(max(SPEEDS.index(self.speed) + steps, 0), len(SPEEDS) - 1)]

    @property
    def _length_ns(self) -> int:
        return self.extent.last_ns - self.extent.first_ns

    def _move_to(self, end_ns: int, *, overhang: bool = False) -> None:
        """Unless `overhang`, goes no further back than puts the start at the left edge."""
        earliest = self.extent.first_ns + (0 if overhang else self.width_ns)
        latest = self.extent.last_ns + self.cell_ns
        self.end_ns = min(max(end_ns, min(earliest, self.edge_ns)), latest)
        self._settle()

    def _settle(self) -> None:
        if self.whole:
            columns = self.cells * COLUMNS_PER_CELL
            column_ns = -((self.extent.first_ns - self.edge_ns) // columns)
            self.cell_ns = max(column_ns * COLUMNS_PER_CELL, STEPS_NS[0])
            self.start_ns = self.extent.first_ns
            return
        self.cell_ns = self.chosen_cell_ns or self._automatic_cell_ns()
        # Cells keep their bounds as they scroll, or their colours would shimmer.
        end_ns = (self.edge_ns + self.cell_ns // 4) // self.cell_ns * self.cell_ns
        self.start_ns = end_ns - self.width_ns

    def _automatic_cell_ns(self) -> int:
        per_sample = self.extent.interval_ns / self.cells
        history_ns = self.edge_ns - self.extent.first_ns
        filled = min(history_ns / _LEAST_FILLED / self.cells, per_sample * _MOST_SAMPLES)
        return max(step_at_most(filled), step_at_least(per_sample * _FEWEST_SAMPLES))
