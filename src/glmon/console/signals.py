"""Handling signals for a while."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

#: Those that ask a process to end. Windows has no SIGHUP.
ENDING = {getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)}


@contextmanager
def handling(handler: Callable[[int], None], numbers: Set[int] = ENDING) -> Iterator[None]:
    """One that is being ignored, as under nohup, stays ignored."""
    earlier = {
        number: signal.signal(number, lambda received, _frame: handler(received))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def unwind(number: int) -> None:
    """A handler that ends the process as the signal would, but lets every `finally` run first."""
    raise SystemExit(128 + number)
