"""Each kernel's lasting colour and letter."""

from __future__ import annotations

import string

from glmon.model.events import Kind, Operation
from glmon.model.timeline import Timeline
from glmon.tui.draw import ink as inks
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Span


class Legend:
    """Numbers go by name, so a kernel looks the same on every host."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        #: How many of each host's operations have been seen.
        self._seen: dict[str, int] = {}

    def update(self, timeline: Timeline) -> None:
        """Numbers the host's new operations, in the order that they appeared."""
        # Id 0 gathers names past the limit, and must not take the first colour.
        seen = self._seen.get(timeline.host, 1)
        if len(timeline.operations) > seen:
            operations = sorted(dict(timeline.operations).items())
            self._seen[timeline.host] = len(operations)
            for _, operation in operations[seen:]:
                if operation.kind.on_device and operation.kind is not Kind.UNEXPLAINED:
                    self._numbers.setdefault(operation.name, len(self._numbers))

    def colour(self, operation: Operation) -> Ink:
        if not operation.kind.on_device:
            # What the host does is drawn in greys, which leaves the colours to the devices.
            return inks.MUTED if operation.kind is Kind.BUILD else inks.BORDER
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

    def _number(self, operation: Operation) -> int:
        """One that came in since `update` has the number that is to be given next."""
        return self._numbers.get(operation.name, len(self._numbers))
