"""Each kernel's lasting colour and letter."""

from __future__ import annotations

import string

import numpy as np

from glmon.model.events import Kind, Operation
from glmon.model.timeline import Timeline
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Span

#: What the host does is drawn in greys, which leaves the colours to the devices.
BUILD, WAIT = inks.MUTED, inks.BORDER


class Legend:
    """Numbers go by name, so a kernel looks the same on every host."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._tables: dict[str, tuple[int, Cells]] = {}

    def colour(self, operation: Operation) -> Ink:
        if not operation.kind.on_device:
            return BUILD if operation.kind is Kind.BUILD else WAIT
        if operation.kind is Kind.UNEXPLAINED:
            return inks.BAD
        return inks.kernel(self._number(operation))

    def letter(self, operation: Operation) -> str:
        if not operation.kind.on_device:
            return " "
        if operation.kind is Kind.UNEXPLAINED:
            return "?"
        return string.ascii_letters[self._number(operation) % len(string.ascii_letters)]

    def swatch(self, operation: Operation) -> Span:
        return f" {self.letter(operation)} ", inks.badge(self.colour(operation))

    def colours(self, timeline: Timeline) -> Cells:
        """Indexed by operation id."""
        known, table = self._tables.get(timeline.host, (-1, np.zeros(0, np.uint32)))
        if known != len(timeline.operations):
            operations = dict(timeline.operations)
            grown = np.full(max(operations, default=0) + 1, inks.NEUTRAL, np.uint32)
            grown[: len(table)] = table[: len(grown)]
            # Id 0 gathers names past the limit, and must not take the first colour.
            for number in range(max(len(table), 1), len(grown)):
                if number in operations:
                    grown[number] = self.colour(operations[number])
            table = grown
            self._tables[timeline.host] = len(operations), table
        return table

    def _number(self, operation: Operation) -> int:
        return self._numbers.setdefault(operation.name, len(self._numbers))
