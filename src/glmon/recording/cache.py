"""Decoded rows, kept within a budget."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable

from glmon.history.rows import Rows

# What an array and its place here cost, apart from the rows.
_ENTRY_BYTES = 600


class Cache:
    """Forgets what was used longest ago. Safe from any thread."""

    def __init__(self, budget_bytes: int) -> None:
        self._room = budget_bytes
        self._entries: OrderedDict[Hashable, Rows] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Rows | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: Rows) -> Rows:
        value.flags.writeable = False
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value
                self._room -= value.nbytes + _ENTRY_BYTES
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1].nbytes + _ENTRY_BYTES
        return value
