"""Time that went to something other than kernels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glmon.analysis.detail import shape_keys
from glmon.analysis.findings.clues import Clues, Finding, Pace, extent
from glmon.analysis.kernels import OperationStats, Rows, total_ns
from glmon.analysis.launches import weighted_quantiles
from glmon.model.clock import MILLISECOND
from glmon.model.events import Kind
from glmon.model.metrics import Unit
from glmon.model.quantities import (
    counted,
    format_duration,
    format_rate,
    format_value,
    listed,
    short,
)

#: Less time than this is nobody's problem.
_WORTH_SAYING_NS = 50 * MILLISECOND
#: No driver takes this long over a launch, so a longer gap is the program's own doing.
_LONGEST_OVERHEAD_NS = 200_000
_SMALL_TRANSFER_BYTES = 64 * 1024
_BLOCK = 32


def device_waited(clues: Clues) -> Iterator[Finding]:
    for pace in clues.paces:
        events = pace.commands.events
        waited_ns = pace.unfed_ns.sum() - pace.untimed_ns.sum()
        share = waited_ns / max(pace.span_ns, 1)
        if len(events) < 10 or share < 0.4 or waited_ns < _WORTH_SAYING_NS:
            continue
        start_ns, end_ns = extent(events)
        (typical_ns,) = weighted_quantiles(pace.unfed_ns, pace.unfed_ns, 0.5)
        long_gaps = int((pace.unfed_ns >= typical_ns).sum())
        evidence = [
            f"Its queues were empty for {format_duration(waited_ns)} of"
            f" {format_duration(pace.span_ns)}{_among(clues)}, not counting program builds."
        ]
        if not pace.untimed_ns.any():
            evidence.append(
                f"Half of that is in {counted(long_gaps, 'gap')} of {format_duration(typical_ns)}"
                " or more."
            )
        waits = clues.scope.is_of_kind(pace.host_calls["operation"], Kind.WAIT)
        blocked = int(pace.host_calls["weight"][waits].sum())
        commands = int(events["weight"].sum())
        if 4 * blocked >= commands:
            often = "nearly every command" if blocked >= 0.8 * commands else "every few commands"
            evidence.append(f"The program stops to wait for the device after {often}.")
        message = (
            f"The device waited for the host {share:.0%} of the time: {short(pace.program)} had"
            " enqueued nothing for it to do."
        )
        stake_ns = share * (end_ns - start_ns)
        yield Finding("device_waited", message, tuple(evidence), start_ns, end_ns, stake_ns)


def small_launches(clues: Clues) -> Iterator[Finding]:
    kernels = {item.operation.id: item for item in clues.scope.of_kind(Kind.KERNEL)}
    for pace in clues.paces:
        overhead_ns = _overhead_ns(pace)
        if overhead_ns is None or overhead_ns > _LONGEST_OVERHEAD_NS:
            continue
        events, durations = pace.commands.events, pace.commands.durations_ns
        # An empty kernel's own few microseconds are overhead too.
        limit_ns = max(overhead_ns, min(4 * overhead_ns, 10_000))
        ids = [i for i, item in kernels.items() if item.p50_ns and item.p50_ns <= limit_ns]
        small = np.isin(events["operation"], ids) & (durations <= 2 * limit_ns)
        weights = events["weight"][small]
        count, work_ns = int(weights.sum()), float(weights @ durations[small])
        lost_ns = count * overhead_ns
        if count < 500 or lost_ns < max(0.2 * pace.span_ns, _WORTH_SAYING_NS / 5):
            continue
        ranked = np.bincount(events["operation"][small], weights)
        culprits = [kernels[i].operation for i in np.argsort(-ranked)[: np.count_nonzero(ranked)]]
        message = (
            f"Launches of {listed([kernel.name for kernel in culprits])} are too small to pay for"
            f" themselves: each runs for {format_duration(work_ns / count)}, and the next starts"
            f" {format_duration(overhead_ns)} later. Give each launch more work."
        )
        share = min(lost_ns / pace.span_ns, 1)
        about = "About " if count > len(weights) else ""
        evidence = (
            f"{about}{count:,} such launches{_among(clues)} ran for"
            f" {format_duration(work_ns)} in all.",
            f"The gaps between them add up to about {format_duration(lost_ns)}, of the"
            f" {format_duration(pace.span_ns)} that {short(pace.program)} used the device for.",
        )
        start_ns, end_ns = extent(events[small])
        stake_ns = share * (end_ns - start_ns)
        yield Finding("small_launches", message, evidence, start_ns, end_ns, stake_ns, culprits[0])


def transfers_dominate(clues: Clues) -> Iterator[Finding]:
    transfers, kernels = clues.scope.of_kind(Kind.TRANSFER), clues.scope.of_kind(Kind.KERNEL)
    moving_ns, computing_ns = total_ns(transfers), total_ns(kernels)
    if not computing_ns or moving_ns < max(computing_ns, _WORTH_SAYING_NS):
        return
    share = moving_ns / (moving_ns + computing_ns)
    message = (
        f"Transfers take {share:.0%} of the device's working time: {format_duration(moving_ns)},"
        f" against {format_duration(computing_ns)} for kernels."
    )
    main = transfers[:1] + [t for t in transfers[1:3] if (t.total_ns or 0) >= moving_ns / 10]
    if 0 < main[0].bytes < _SMALL_TRANSFER_BYTES * main[0].launches:
        message += " They are small, so fewer and larger ones would be quicker."
    when = extent(_rows_of(clues, transfers))
    evidence = tuple(map(_describe_transfer, main))
    yield Finding("transfers_dominate", message, evidence, *when, moving_ns, main[0].operation)


def builds_dominate(clues: Clues) -> Iterator[Finding]:
    scope = clues.scope
    builds = [item for item in scope.of_kind(Kind.BUILD) if item.total_ns]
    if not builds:
        return
    stalls = [stall for pace in clues.paces for stall in _first_launch_stalls(pace)]
    building_ns = total_ns(builds) + sum(stalls)
    working_ns = total_ns(scope.of_kind(Kind.KERNEL, Kind.TRANSFER, Kind.OTHER))
    first_ns, last_ns = extent(scope.durations)
    if building_ns < max(working_ns, 0.2 * (last_ns - first_ns), 2 * _WORTH_SAYING_NS):
        return
    evidence = [
        f"{item.operation.name}: {counted(item.launches, 'call')},"
        f" {format_duration(item.total_ns)} in all, the longest {format_duration(item.max_ns)}."
        for item in builds
    ]
    if stalls:
        evidence.append(
            f"{counted(len(stalls), 'first launch', 'first launches')} of a kernel or work-group"
            f" size waited {format_duration(sum(stalls))} on an idle device, as when a driver"
            " compiles late. That is counted in."
        )
    message = (
        f"Building programs took longer than running them: {format_duration(building_ns)} against"
        f" {format_duration(working_ns)}. Build once, or keep the binaries."
    )
    when = extent(_rows_of(clues, builds))
    yield Finding("builds_dominate", message, tuple(evidence), *when, building_ns)


def _overhead_ns(pace: Pace) -> float | None:
    """The usual idle time for each launch. By blocks, since sampled timing hides single gaps."""
    blocks = len(pace.gaps_ns) // _BLOCK
    if blocks < 3:
        return None
    idle, launches = (
        values[: blocks * _BLOCK].reshape(blocks, _BLOCK).sum(1)
        for values in (pace.gaps_ns - pace.untimed_ns, pace.commands.events["weight"])
    )
    return max(weighted_quantiles(idle / launches, launches, 0.5)[0], 0)


def _first_launch_stalls(pace: Pace) -> list[float]:
    events = pace.commands.events
    if not pace.commands.complete:
        return []
    held_ns = np.minimum(pace.gaps_ns, events["start_ns"] - events["queued_ns"])
    held_ns[0] = events["start_ns"][0] - events["queued_ns"][0]
    held_ns[(events["queued_ns"] == 0) | (events["global_x"] == 0)] = 0
    firsts = held_ns[np.unique(shape_keys(events), return_index=True)[1]]
    return [float(ns) for ns in firsts[firsts > max(10 * MILLISECOND, 20 * np.median(held_ns))]]


def _describe_transfer(item: OperationStats) -> str:
    text = (
        f"{item.operation.name}: {counted(item.launches, 'call')}, {format_duration(item.total_ns)}"
    )
    if item.bytes_per_second:
        size = format_value(item.bytes / item.launches, Unit.BYTES)
        text += f", {size} each at {format_rate(item.bytes_per_second)}"
    return text + "."


def _rows_of(clues: Clues, stats: list[OperationStats]) -> Rows:
    durations = clues.scope.durations
    return durations[np.isin(durations["operation"], [item.operation.id for item in stats])]


def _among(clues: Clues) -> str:
    return "" if clues.launches.complete else " in excerpts from across the run"
