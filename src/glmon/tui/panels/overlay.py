"""Which kernel ran under each cell of the time axis."""

from __future__ import annotations

import numpy as np

from glmon.model.events import Operation, Queue
from glmon.model.platform import Platform
from glmon.model.timeline import Activity, Timeline, Window
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.raster import Mask
from glmon.tui.state.legend import BUILD, WAIT, Legend

#: A kernel that took less of a cell than this did not cause what the chart shows there.
_NEGLIGIBLE = 0.01
_SET_ASIDE = inks.faded(inks.NEUTRAL, inks.SET_ASIDE)


class Overlay:
    def __init__(self, timeline: Timeline, window: Window, legend: Legend) -> None:
        if len(timeline.operations) > 1:
            self.activity = timeline.activity(window)
        else:
            ids, shares = np.zeros(0, np.int64), np.zeros((0, window.columns))
            self.activity = Activity(ids, ids, shares, shares)
        # Read after the activity, so that they know of all that is in it.
        self.operations, self.queues = timeline.operations, timeline.queues
        #: For each row of the activity.
        self.colours = legend.colours(timeline)[self.activity.operations]
        self.busy = (self.activity.busy[:, ::2] + self.activity.busy[:, 1::2]) / 2
        self.queue_ids: list[int] = sorted(set(self.activity.queues.tolist()))
        self._inks: dict[int | None, Cells] = {}

    @property
    def empty(self) -> bool:
        return not self.queue_ids

    def queue(self, queue_id: int) -> Queue:
        return self.queues.get(queue_id) or self.queues[0]

    def chart_inks(self, gpu: int | None, platform: Platform | None, chosen: int | None) -> Cells:
        """For a chart of that GPU, or with None for one of the host. One ink for each cell."""
        if gpu not in self._inks:
            rows = self.colours != WAIT
            if gpu is not None:
                mine = [q for q in self.queue_ids if gpu_of(self.queue(q), platform) == gpu]
                rows &= np.isin(self.activity.queues, mine) & (self.colours != BUILD)
            if chosen is None:
                self._inks[gpu] = self._leaders(rows, _NEGLIGIBLE, inks.NEUTRAL)
            else:
                rows &= self.activity.operations == chosen
                self._inks[gpu] = self._leaders(rows, 0, _SET_ASIDE)
        return self._inks[gpu]

    def running_in(self, cell: int) -> list[tuple[Operation, float]]:
        """What was on a device in one cell, with its share of that time; the busiest first."""
        shares: dict[int, float] = {}
        if 0 <= cell < self.busy.shape[1]:
            for row in np.flatnonzero((self.busy[:, cell] > 0) & (self.colours != WAIT)).tolist():
                number = int(self.activity.operations[row])
                shares[number] = shares.get(number, 0) + float(self.busy[row, cell])
        ranked = sorted(shares.items(), key=lambda item: -item[1])
        return [(self.operations[number], share) for number, share in ranked]

    def _leaders(self, rows: Mask, least: float, otherwise: inks.Ink) -> Cells:
        busy = self.busy[rows]
        if not len(busy):
            return np.full(self.busy.shape[1], otherwise, np.uint32)
        leaders = self.colours[rows][busy.argmax(axis=0)]
        return np.where(busy.sum(axis=0) > least, leaders, np.uint32(otherwise))


def gpu_of(queue: Queue, platform: Platform | None) -> int | None:
    gpu = queue.device.gpu_in(platform) if queue.device and platform else None
    return gpu.number if gpu else None
