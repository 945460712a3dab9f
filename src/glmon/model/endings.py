"""How a program ended, in words."""

from __future__ import annotations

import signal

from glmon.model.batch import Outcome
from glmon.model.calls import Life

_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
#: The signals that a fault of the program's own raises.
CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")


def signal_name(number: int) -> str:
    return _SIGNAL_NAMES.get(number, f"signal {number}")


def has_crashed(life: Life) -> bool:
    """Whether a fault of its own ended it, and not a signal that it was sent."""
    return life.signal is not None and signal_name(life.signal) in CRASHES


def describe_outcome(outcome: Outcome) -> str:
    """A sentence with no full stop, of the last outcome in a recording."""
    if outcome.signal is not None:
        return f"{outcome.name} was ended by {signal_name(outcome.signal)}"
    if outcome.exit_status is not None:
        return f"{outcome.name} exited with status {outcome.exit_status}"
    if outcome.loss:
        return f"{outcome.name} was not seen to end: {outcome.loss}"
    return f"{outcome.name} was still running at the end of the recording"
