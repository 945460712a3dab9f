"""Small ids for operations and queues, which must last through any number of programs."""

from __future__ import annotations

from collections.abc import Hashable

from glmon.model.events import MAX_ID

#: Shared by everything that comes while all other ids are in use.
OVERFLOW_ID = MAX_ID - 1


class IdPool:
    """Gives each key one id for as long as anyone holds it.

    Ids go round in order, so a freed one is reused as late as possible.
    """

    def __init__(self) -> None:
        self._ids: dict[Hashable, int] = {}
        self._keys: dict[int, Hashable] = {}
        self._holders: dict[int, int] = {}
        self._last = 0

    def acquire(self, key: Hashable) -> tuple[int, bool]:
        """The key's id, and whether that is news."""
        known = self._ids.get(key)
        if known is not None:
            self._holders[known] += 1
            return known, False
        if len(self._ids) == OVERFLOW_ID - 1:
            return OVERFLOW_ID, True
        while True:
            self._last = self._last % (OVERFLOW_ID - 1) + 1
            if self._last not in self._keys:
                break
        self._ids[key], self._keys[self._last], self._holders[self._last] = self._last, key, 1
        return self._last, True

    def release(self, held: int) -> None:
        if held == OVERFLOW_ID:
            return
        self._holders[held] -= 1
        if self._holders[held] == 0:
            del self._holders[held], self._ids[self._keys.pop(held)]
