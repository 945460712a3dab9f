"""Work that is kept from one frame to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


class Memo:
    """One value for each name. Keys are compared, not hashed, so a catalogue can be one."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Any]] = {}

    def get(self, name: str, key: object, compute: Callable[[], Value]) -> Value:
        kept = self._kept.get(name)
        if kept is None or kept[0] != key:
            kept = self._kept[name] = key, compute()
        return cast("Value", kept[1])
