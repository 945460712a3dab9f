"""Runs asyncio inside the screen's own loop, on the same thread, while Textual needs it."""

from __future__ import annotations

import asyncio
import selectors
from collections.abc import Callable
from typing import Any


class GuestLoop(asyncio.SelectorEventLoop):
    """It hands control back wherever it would have waited."""

    def __init__(self, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when there is more to run."""
        self._wake_host, self._idle_selector = wake, _IdleSelector()
        super().__init__(self._idle_selector)

    def run_until_idle(self) -> float | None:
        """Returns how soon its next timer is due."""
        self._idle_selector.instead_of_waiting = self.stop
        try:
            self.run_forever()
        finally:
            self._idle_selector.instead_of_waiting = None
        return self._idle_selector.skipped_wait_s

    def call_soon_threadsafe(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        handle = super().call_soon_threadsafe(*arguments, **options)
        self._wake_host()
        return handle

    def cancel_tasks_and_close(self) -> None:
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks))
        self.run_until_complete(self.shutdown_asyncgens())
        self.close()


class _IdleSelector(selectors.DefaultSelector):
    instead_of_waiting: Callable[[], None] | None = None
    skipped_wait_s: float | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.instead_of_waiting is None or timeout == 0:
            return super().select(timeout)
        if not (ready := super().select(0)):
            self.skipped_wait_s = timeout
            self.instead_of_waiting()
        return ready
