"""How one list is sorted, filtered and scrolled."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass


@dataclass
class TableState:
    sorted_by: str = ""
    reverse: bool = False
    filter: str = ""
    #: A row's identity, so that the choice stays with it as the order changes.
    chosen: Hashable | None = None
    first: int = 0
    #: As last drawn.
    identities: Sequence[Hashable] = ()
    sortable: Sequence[str] = ()

    @property
    def chosen_index(self) -> int | None:
        return self.identities.index(self.chosen) if self.chosen in self.identities else None

    def matches(self, *texts: str) -> bool:
        wanted = self.filter.casefold()
        return any(wanted in text.casefold() for text in texts)

    def move(self, rows: int) -> None:
        if self.identities:
            index = self.chosen_index
            index = 0 if index is None else min(max(index + rows, 0), len(self.identities) - 1)
            self.chosen = self.identities[index]

    def sort_by(self, heading: str) -> None:
        """Choosing the same column again turns the order round."""
        self.reverse = heading == self.sorted_by and not self.reverse
        self.sorted_by, self.first = heading, 0

    def sort_by_next(self) -> None:
        if self.sortable:
            index = self.sortable.index(self.sorted_by) if self.sorted_by in self.sortable else -1
            self.sort_by(self.sortable[(index + 1) % len(self.sortable)])
