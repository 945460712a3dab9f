"""Advice that an agent gives, and that the monitor adapts to the host that it came from."""

from __future__ import annotations


def how_to_trace(destination: str = "") -> str:
    """An agent does not know by what name ssh reaches it."""
    return f"'glmon run {f'--ssh {destination} ' if destination else ''}-- COMMAND'"
