"""The sentences around the kernels' figures: the answer before them, and the notes after."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence

from glmon.analysis.costs import IDLE, NEAR_LIMIT, Bound, Cause, DeviceCosts, Verdict
from glmon.analysis.scope import Scope
from glmon.model.clock import SECOND
from glmon.model.cuda_words import shared_api, worded
from glmon.model.events import Kind
from glmon.model.metrics import Metric, Unavailable
from glmon.model.quantities import counted, format_duration, format_energy, listed, short
from glmon.model.text import capitalised
from glmon.report import columns
from glmon.report.breakdown import LARGE_SHARE, Breakdown, CostRow
from glmon.report.columns import BARE, MODELLED, PLAIN, ReportColumn

VERDICTS = {
    Bound.MEMORY: "Bound by memory",
    Bound.COMPUTE: "Bound by compute",
    Bound.NEITHER: "Bound by neither",
}
#: What a verdict means for the programmer.
_ADVICE: dict[Bound | Cause, str] = {
    Bound.MEMORY: "Move fewer bytes, or reuse them from a cache.",
    Bound.COMPUTE: "Give the busiest unit less work.",
    Bound.NEITHER: "The limit is then usually a cache, or waiting for loads or barriers.",
    Cause.UNFILLED: "Split the work among more work-groups, to fill the device.",
    Cause.L1: "The L1 cache is at its limit: load less, or from neighbouring addresses.",
    Cause.L2: "Much goes through the L2 cache: reuse data from registers or local memory.",
}
MODELLED_NOTE = (
    f"{MODELLED} is modelled: the energy measured for kernels that run together, split by their"
    " counters."
)
SHARES_NOTE = (
    "Memory and Compute are shares of the peak bandwidth and of the busiest unit's peak rate."
    f" From {NEAR_LIMIT:.0%} on, that limit bounds a kernel."
)
WRITES_NOTE = (
    "A write counts when it leaves the cache, which for small data may be during a later kernel."
)
_MOST_NAMES = 3
#: Idle time's share of the energy is given if it is known to within this much of the whole.
_IDLE_KNOWN = 0.05
#: What is explained where it is missing, by the word for it.
_FIGURES = {
    columns.ENERGY: "energy",
    columns.BANDWIDTH: "bandwidth",
    columns.READ: "bytes",
    columns.WRITTEN: "bytes",
    columns.BOUND: "verdict",
}


def answer(scope: Scope, breakdown: Breakdown) -> list[str]:
    """Where the devices' time and energy went, which kernels matter, and what bounds them."""
    devices = [_device(scope, device) for device in breakdown.devices]
    devices += _untraced_traffic(scope, breakdown)
    return [*filter(None, (*devices, _main_kernels(breakdown))), *verdicts(breakdown)]


def verdicts(breakdown: Breakdown) -> list[str]:
    """A line for each kind and cause, the one with the most time first."""
    kinds: dict[Verdict, list[CostRow]] = {}
    for row in breakdown.large:
        if verdict := row.cost.verdict:
            kinds.setdefault(verdict._replace(evidence=()), []).append(row)
    lines = []
    for kind, rows in sorted(kinds.items(), key=lambda kind: -_share(kind[1])):
        names = listed([row.name for row in rows], _MOST_NAMES)
        units = list(dict.fromkeys(filter(None, (row.cost.compute_unit for row in rows))))
        more = advice(kind, rows)
        if kind.bound is Bound.COMPUTE and units:
            more = f"Busiest: {', '.join(units)}."
        lines.append(f"{VERDICTS[kind.bound]}, {_share(rows):.0%} of kernel time: {names}. {more}")
    return lines


def advice(verdict: Verdict, rows: Sequence[CostRow]) -> str:
    api = shared_api(row.operation.api for row in rows if row.operation)
    return worded(_ADVICE[verdict.cause or verdict.bound], api)


def cost_notes(breakdown: Breakdown, rows: Sequence[CostRow]) -> list[str]:
    """What the figures of these kernels are, and why any that matter are missing."""
    notes: list[str] = []
    if not rows:
        return notes
    if sensors := [
        i for d in breakdown.devices if d.whole.energy_j for i in d.hardware.power.metric_ids
    ]:
        notes.append(
            f"Energy is all of {' + '.join(sensors)} during a row's time; ± is a 95% interval."
        )
    elif columns.with_figures(_FIGURES, rows):
        notes.append("± is a 95% interval.")
    if any(row.has_energy and row.cost.modelled for row in (*rows, *breakdown.totals(rows))):
        notes.append(MODELLED_NOTE)
    notes += [group_note(group) for group in breakdown.groups_of([*rows, *breakdown.remainder])]
    for device in breakdown.devices:
        on = f" on {device.whole.name}" if len(breakdown.devices) > 1 else ""
        if not device.whole.energy_j:
            notes.append(f"No energy figures{on}. {capitalised(device.whole.why_no_energy)}.")
        if device.whole.why_no_bandwidth and device.rows:
            notes.append(f"No bandwidth figures{on}. {capitalised(device.whole.why_no_bandwidth)}.")
    return [*notes, *_lacking(breakdown, rows)]


def group_note(group: CostRow) -> str:
    names = listed([operation.label for operation in group.cost.operations], _MOST_NAMES + 1)
    return f"{capitalised(group.name.strip('()'))} is {names}: the readings cannot tell them apart."


def counters_remedy(breakdown: Breakdown, catalogue: Mapping[str, Metric]) -> str:
    """How to get bytes and verdicts, where a GPU has none and the catalogue knows a way."""
    why = _why_no_counters(breakdown, catalogue)
    if why is None or not why.remedy:
        return ""
    if why.needs_counters:
        return "--counters would give each kernel's bytes, and what bounds it."
    return f"No bytes or verdicts: {why.summary}. {why.remedy}"


NO_KERNEL_RAN = "No kernel ran in this time."


def why_no_points(breakdown: Breakdown, catalogue: Mapping[str, Metric]) -> str:
    """For a plot of memory against compute that is empty."""
    if not breakdown.main:
        return NO_KERNEL_RAN
    if why := _why_no_counters(breakdown, catalogue):
        cause = "" if why.needs_counters else f", which were not read: {why.summary}"
        return f"The plot needs the GPU's counters{cause}. {why.remedy or ''}".strip()
    first = breakdown.main[0]
    if first.cost.memory_share:
        return "No kernel's share of the compute limit is known, only that of the memory's."
    why_not = first.cost.why_no_bandwidth or "the memory's peak bandwidth is not known"
    return f"No kernel's share of the limits is known ({why_not})."


def _why_no_counters(breakdown: Breakdown, catalogue: Mapping[str, Metric]) -> Unavailable | None:
    lacking = (device for device in breakdown.devices if not device.whole.read_bytes)
    metrics = (catalogue.get(f"{device.hardware.prefix}.memory_read") for device in lacking)
    return next((metric.unavailable for metric in metrics if metric and metric.unavailable), None)


def _device(scope: Scope, device: DeviceCosts) -> str:
    durations, whole = scope.durations, CostRow("", device.whole)
    its = durations[
        scope.hardware_index(durations["queue"]) == scope.hardware.index(device.hardware)
    ]
    parts = []
    for kind, name in (Kind.KERNEL, "kernels"), (Kind.TRANSFER, "transfers"):
        if len(mine := its[scope.is_of_kind(its["operation"], kind)]):
            mark = PLAIN.mark if any(item.estimated for item in scope.of_kind(kind)) else ""
            parts.append(f"{name} for {mark}{format_duration(mine['total_ns'].sum())}")
    if not parts:
        return ""
    length = format_duration(scope.length_ns)
    if scope.unrecorded or scope.damaged:
        length = f"what was recorded of {length}"
    sentences = [f"In {length}, {short(device.whole.name)} ran {' and '.join(parts)}."]
    if energy := device.whole.energy_j:
        idle = next((row.energy_j for row in device.rows if row.name == IDLE), None)
        known = idle and energy.value and idle.uncertainty < _IDLE_KNOWN * energy.value
        part = f", {idle.value / energy.value:.0%} of that while idle" if idle and known else ""
        sentences.append(f"It used {format_energy(energy.value)}{part}.")
    if device.whole.read_bytes and device.whole.written_bytes:
        read, written = (c.text(whole, BARE) for c in (columns.READ, columns.WRITTEN))
        sentences.append(f"It read {read} and wrote {written}.")
    return " ".join(sentences)


def _untraced_traffic(scope: Scope, breakdown: Breakdown) -> Iterator[str]:
    """Counters see the work of every API, also on a GPU that ran no traced kernel."""
    platform, traced = scope.state.platform, {d.hardware.prefix for d in breakdown.devices}
    for number in (gpu.number for gpu in platform.gpus) if platform else ():
        ids = f"gpu.{number}.memory_read", f"gpu.{number}.memory_write"
        if f"gpu.{number}" not in traced and all(map(scope.varies, ids)):
            rates = [scope.summaries[metric_id] for metric_id in ids]
            read, written = (columns.format_bytes(r.mean * r.covered_ns / SECOND) for r in rates)
            length = format_duration(rates[0].covered_ns)
            yield f"In {length}, GPU {number} read {read} and wrote {written}, all untraced."


def _main_kernels(breakdown: Breakdown) -> str:
    timed = [row for row in breakdown.main if row.share]
    if breakdown.kernel_count < 2 or not timed:
        return ""
    first = timed[0]
    if first.share < LARGE_SHARE:
        kernels = counted(breakdown.kernel_count, "kernel")
        return f"None of the {kernels} takes as much as {LARGE_SHARE:.0%} of kernel time."
    sentence = f"{short(first.name)} takes the most kernel time, {first.share:.0%}"
    hungriest = max(timed, key=lambda row: columns.ENERGY.number(row) or 0)
    if all(columns.ENERGY.number(row) for row in breakdown.large):
        energy = format_energy(columns.ENERGY.number(hungriest))
        energy = f"about {energy}" if hungriest.cost.modelled else energy
        which = "and" if hungriest is first else f"and {short(hungriest.name)}"
        sentence += f", {which} the most energy, {energy}"
    if len(breakdown.main) == breakdown.kernel_count:
        return f"{sentence}."
    # Never rounded up to all of it.
    share = min(_share(timed), 0.99)
    verb = "takes" if len(timed) == 1 else "take"
    count = f"{len(timed)} of {counted(breakdown.kernel_count, 'kernel')}"
    return f"{sentence}. {count} {verb} {share:.0%} of that time."


def _lacking(breakdown: Breakdown, kernels: Sequence[CostRow]) -> Iterator[str]:
    """A line for each figure that some rows lack while others, or their device, have it."""
    shown = columns.with_figures(_FIGURES, [*kernels, *breakdown.remainder])
    rows = [*kernels, *(row for row in breakdown.remainder if row.cost.operations)]
    large = breakdown.large
    notes: dict[Hashable, tuple[str, dict[str, None]]] = {}
    for column in shown:
        # Only a large kernel is due a verdict.
        due = large if column is columns.BOUND else rows
        lacking = [row for row in due if _unexplained(column, row)]
        if not lacking or (column is columns.BANDWIDTH and columns.READ in shown):
            continue
        first, *others = lacking
        whose = f"{short(first.name)}: {column.why_none(first)}"
        if others:
            more = short(others[0].name) if len(others) == 1 else f"{len(others):,} more"
            whose = f"{short(first.name)} ({column.why_none(first)}), nor for {more}"
        # For small rows, one reason will do for all that they lack.
        key = whose if first in large else tuple(row.name for row in lacking)
        notes.setdefault(key, (whose, {}))[1][_FIGURES[column]] = None
    for whose, words in notes.values():
        yield f"No {listed(list(words), len(words), 'or')} for {whose}."


def _unexplained(column: ReportColumn[CostRow], row: CostRow) -> bool:
    """Whether neither the row nor its group has the figure, and there is a reason to give."""
    shown = columns.with_figures([column], [row, row.group or row])
    return not shown and bool(column.why_none(row))


def _share(rows: Sequence[CostRow]) -> float:
    return sum(row.share for row in rows)
