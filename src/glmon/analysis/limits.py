"""How near a kernel comes to its device's limits, and which of them binds it."""

from __future__ import annotations

from collections.abc import Mapping

from glmon.analysis.costs import NEAR_LIMIT, Bound, Cause, Estimate, Verdict
from glmon.model.quantities import format_rate, with_uncertainty

#: What limits compute, by the last part of its metric's id.
COMPUTE_UNITS = {
    "issue_active": "instruction issue",
    "tensor_active": "tensor cores",
    "fp64_active": "FP64 units",
    "integer_active": "integer units",
}
#: A kernel that keeps less of the device's execution units at work than this does not fill it.
_FILLED = 0.6
#: Below this share, which unit is the busiest is a matter of noise.
_AT_WORK = 0.02


def busiest_unit(activity: Mapping[str, Estimate]) -> tuple[Estimate | None, str]:
    """Its share of its peak rate, and its name. `activity` is by the last part of a metric's id."""
    if "issue_active" not in activity:
        return None, ""
    name = max((n for n in COMPUTE_UNITS if n in activity), key=lambda n: activity[n].value)
    if activity[name].value < _AT_WORK:
        name = "issue_active"
    share = activity[name]
    # A unit that seems less busy may in truth be the busier.
    highest = max(sum(activity[name]) for name in COMPUTE_UNITS if name in activity)
    return Estimate(share.value, highest - share.value), COMPUTE_UNITS[name]


def verdict_of(
    rate: Estimate | None, peak: float | None, activity: Mapping[str, Estimate]
) -> tuple[Verdict | None, str]:
    """Or why there is none. `rate` is its bandwidth, and `peak` the memory's."""
    memory = rate.scaled(1 / peak) if rate and peak else None
    compute, unit = busiest_unit(activity)
    evidence = []
    if memory and rate:
        evidence.append(
            f"It moves {with_uncertainty(rate, format_rate)}, which is {_percent(memory)} of the"
            f" memory's peak of {format_rate(peak)}."
        )
    if compute:
        evidence.append(f"Its busiest compute unit, {unit}, is at {_percent(compute)} of its peak.")
    shares = {b: s for b, s in ((Bound.MEMORY, memory), (Bound.COMPUTE, compute)) if s is not None}
    nearest = max(shares, key=lambda bound: shares[bound].value, default=None)
    if nearest and _is_near(shares[nearest]):
        return Verdict(nearest, tuple(evidence)), ""
    if not (memory and peak):
        return None, "its share of the memory's peak is not known"
    if not compute:
        return None, "its share of the compute units' peak is not known"
    if any(sum(share) >= NEAR_LIMIT + 0.05 for share in shares.values()):
        return None, "its figures are too uncertain"
    causes = _other_causes(activity, peak)
    return Verdict(Bound.NEITHER, (*evidence, *causes.values()), next(iter(causes), None)), ""


def _is_near(share: Estimate) -> bool:
    return share.value >= NEAR_LIMIT and share.value - share.uncertainty >= NEAR_LIMIT - 0.1


def _other_causes(activity: Mapping[str, Estimate], peak: float) -> dict[Cause, str]:
    """With the evidence of each, the surest first."""
    causes = {}
    if (units := activity.get("eu_active")) and sum(units) < _FILLED:
        causes[Cause.UNFILLED] = (
            f"Only {_percent(units)} of the execution units have work: it has too few work-groups"
            " to fill the device."
        )
    if (first := activity.get("l1_active")) and _is_near(first):
        causes[Cause.L1] = f"The L1 cache and local memory are at {_percent(first)} of their peak."
    if (second := activity.get("l2_bandwidth")) and second.value >= NEAR_LIMIT:
        causes[Cause.L2] = f"It moves {format_rate(second.value * peak)} through the L2 cache."
    return causes


def _percent(share: Estimate) -> str:
    if share.uncertainty >= share.value / 2 or share.value < 0.005:
        return f"under {max(sum(share), 0.01):.0%}"
    return f"{min(share.value, 1):.0%}"
