"""What a launch cost on each side of a comparison. The gate reads none of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glmon.analysis.change import Change, estimated_change, pooled
from glmon.analysis.costs import Bound, Estimate
from glmon.analysis.profile import LaunchCost
from glmon.model.frozen import frozen


class Estimates(NamedTuple):
    a: Estimate | None
    b: Estimate | None

    @property
    def change(self) -> Change:
        return estimated_change([self.a], [self.b])


@frozen
class CostChange:
    #: For one launch.
    energy_j: Estimates
    read_bytes: Estimates
    written_bytes: Estimates
    #: Whether the energy of A, and of B, is from a model.
    modelled: tuple[bool, bool]
    memory_share: Estimates
    compute_share: Estimates
    #: None for a side with no verdict, or whose runs disagree.
    bounds: tuple[Bound | None, Bound | None]

    @property
    def bound_changed(self) -> bool:
        """A share that lies near the threshold can cross it by chance, which is no change."""
        shares = {Bound.MEMORY: self.memory_share, Bound.COMPUTE: self.compute_share}
        moved = any(share.change.real for bound, share in shares.items() if bound in self.bounds)
        return all(self.bounds) and self.bounds[0] is not self.bounds[1] and moved


def cost_change(a: Sequence[LaunchCost], b: Sequence[LaunchCost]) -> CostChange:
    """Each side has one for each of its runs in which the operation ran."""

    def both(figure: str) -> Estimates:
        return Estimates(*(pooled(getattr(run, figure) for run in side) for side in (a, b)))

    return CostChange(
        both("energy_j"),
        both("read_bytes"),
        both("written_bytes"),
        (any(run.modelled for run in a), any(run.modelled for run in b)),
        both("memory_share"),
        both("compute_share"),
        (_agreed(a), _agreed(b)),
    )


def _agreed(runs: Sequence[LaunchCost]) -> Bound | None:
    bounds = {run.bound for run in runs if run.bound}
    return bounds.pop() if len(bounds) == 1 else None
