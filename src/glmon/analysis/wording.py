"""Small pieces of sentences."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glmon.model.quantities import UNKNOWN

_LONGEST_NAME = 60


def listed(names: Sequence[str], most: int = 3, last: str = "and") -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    shown = [short(name) for name in names]
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return f" {last} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def times(ratio: float) -> str:
    """As in "2.4 times", "130 times"."""
    return f"{ratio:.1f} times" if ratio < 9.95 else f"{ratio:,.0f} times"


def with_uncertainty(estimate: tuple[float, float] | None, spell: Callable[[float], str]) -> str:
    """As in "412 W ±3%"; or "<20 GB/s" for a figure that cannot be told from nothing."""
    if estimate is None:
        return UNKNOWN
    value, uncertainty = estimate
    if not uncertainty:
        return spell(value)
    if uncertainty >= value:
        return f"<{spell(value + uncertainty)}"
    return f"{spell(value)} ±{max(uncertainty / value, 0.01):.0%}"
