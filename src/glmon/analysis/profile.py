"""One run boiled down to the figures that are compared, each with its noise."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.costs import Bound, Cost, Estimate
from glmon.analysis.failures import FailedCalls
from glmon.analysis.kernels import OperationStats, Rows, total_ns
from glmon.analysis.launches import Launches, local_keys, reading_of, work_items
from glmon.analysis.program_slots import comparable_names, with_true_owners
from glmon.analysis.readings import Floats
from glmon.analysis.scope import DEVICE_WORK, Scope
from glmon.analysis.study import Study
from glmon.model.clock import MILLISECOND
from glmon.model.events import MAX_ID, Device, Flag, Kind, Operation, Timing
from glmon.model.frozen import frozen
from glmon.model.metrics import Unit
from glmon.model.timeline import Window

Key = tuple[Kind, str]

#: Past this many, operations are judged by their means alone.
_MOST_READ = 100
_MOST_SHAPES = 256
_BLOCKS = 5
#: The share of launches taken to have run undisturbed.
_FASTEST = 0.1
_FEW_LAUNCHES = 0.1


class _BetweenRuns(NamedTuple):
    """What differs between runs and never shows within one: where memory landed, heat."""

    most: float
    usual: float
    #: Added to `most` for a lone launch.
    alone: float = _FEW_LAUNCHES


_GPU_KERNEL = _BetweenRuns(0.02, 0.01)
_CPU_KERNEL = _BetweenRuns(0.04, 0.02)
#: The host does much of a transfer. Identical runs on an H200 differed by up to 19%; and
#: clpeak's one write, which faults its pages in, took 0.65 s in one run and 1.31 s in the next.
_TRANSFER = _BetweenRuns(0.15, 0.05, alone=0.5)
#: It takes in the driver's own gaps.
_UNEXPLAINED = _BetweenRuns(0.15, 0.05)
#: What caches spare a kernel depends on where its memory landed.
_BYTES_BETWEEN_RUNS = 0.02
_MOST_LUCK = 0.3
_THIN_SAMPLE = 0.05
_TIMER_NS = 1000
_HITCH_GPU_NS = MILLISECOND // 5
_HITCH_CPU_NS = 5 * MILLISECOND
#: A thread that needs less than this usually gets it in one piece, however busy the machine.
TIME_SLICE_NS = 2 * MILLISECOND
_METRIC_COLUMNS = 8


class Figure(NamedTuple):
    """Nanoseconds a launch, and how far another run on as busy a machine could be from that."""

    value: float
    above: float
    below: float
    #: The usual error either way, for which a pass must leave room.
    margin: float
    #: What few launches may have added. In a baseline, it hides a slowdown.
    hitch: float


class LaunchTime(NamedTuple):
    #: The mean if each had been as quick as the fastest tenth of those like it. None where too
    #: few single launches were kept to tell.
    best: Figure | None
    mean: Figure
    #: The mean in each fifth of the run, the least first. Empty if `best` is None.
    fifths: tuple[float, ...]
    #: Whether another sample of the same launches could have had a quite different mean.
    thinly_sampled: bool
    #: Whether other work on the CPU can slow some launches; and whether even the fastest.
    on_host: bool
    exposed: bool
    #: The driver's clock was useless, so these are bounds that take in the launch's overheads.
    from_host: bool


class Contention(NamedTuple):
    """The share of time in which a task waited for a CPU, or the hypervisor had taken it."""

    #: During the calmest quarter of the launches, from which the best come.
    best: float
    mean: float


class LaunchCost(NamedTuple):
    """Of one launch. Each interval takes in what differs between identical runs."""

    energy_j: Estimate | None
    modelled: bool
    read_bytes: Estimate | None
    written_bytes: Estimate | None
    memory_share: Estimate | None
    compute_share: Estimate | None
    bound: Bound | None


@frozen
class OperationProfile:
    stats: OperationStats
    #: None if no launch was timed.
    timing: LaunchTime | None
    #: While it ran. None where the host does not tell.
    contention: Contention | None
    #: Over all of its launches.
    energy_j: Estimate | None
    cost: LaunchCost


class MetricProfile(NamedTuple):
    unit: Unit | None
    mean: Estimate
    #: The mean in each eighth of the run, or NaN.
    course: Floats
    samples: int


@frozen
class Profile:
    #: Of its recording.
    path: str
    length_ns: int
    #: From the first command to the last.
    working_ns: int
    #: For which the host was blocked on the device.
    waited_ns: float
    devices: frozenset[str]
    contention: Contention | None
    #: All that took the device's time, `Kind.UNEXPLAINED` too.
    operations: dict[Key, OperationProfile]
    lost_events: int
    #: For how long each operation that never ended had run.
    unfinished_ns: dict[Key, int]
    energy_j: dict[str, Estimate]
    metrics: dict[str, MetricProfile]
    #: The phase that all of the above is narrowed to, and its `Study.stray_ns`.
    phase: str | None = None
    stray_ns: float = 0
    #: By call and error code, without those that only probe. None if the recording does not tell.
    failures: dict[tuple[str, int], FailedCalls] | None = None
    #: The most that any one program held, at any time.
    peak_device_bytes: int | None = None

    @property
    def host_timed(self) -> bool:
        return any(
            p.timing and p.timing.from_host and kind is not Kind.UNEXPLAINED
            for (kind, _), p in self.operations.items()
        )

    @property
    def device_ns(self) -> float:
        return sum(p.stats.total_ns or 0 for p in self.operations.values())


def profile_of(study: Study, path: str = "") -> Profile:
    stats = study.of_kind(*DEVICE_WORK)
    commands = study.durations[study.on_device(study.durations["operation"])]
    working_ns = int(commands["end_ns"].max() - commands["start_ns"].min()) if len(commands) else 0
    ran = study.launches.where(study.on_device(study.launches.events["operation"]))
    # Other work on the machine slows a phase's commands whichever phase its readings lie in.
    overall, unread = (
        _contention(study.surroundings, ran),
        ran.where(np.zeros(len(ran.events), np.bool_)),
    )
    homes = _home_queues(commands)
    hardware = study.hardware_index(np.array(list(homes.values()), np.int64)).tolist()
    devices = {number: study.hardware[i].device for number, i in zip(homes, hardware, strict=True)}
    losses = study.losses
    operations = {}
    for rank, item in enumerate(stats):
        number = item.operation.id
        launches = ran.of(number) if rank < _MOST_READ else unread
        # Shedding keeps the longest events, so the fastest of those kept are not the fastest.
        if losses.shed_events and launches.events["weight"].sum() < (1 - _FASTEST) * item.launches:
            launches = unread
        timing = None
        if number in homes:
            queue = study.timeline.queues.get(homes[number])
            bounded = queue is not None and queue.timing is Timing.HOST
            timing = _timing(item, launches, devices[number], bounded=bounded)
        cost = study.attribution.of(item.operation)
        slack = timing.mean.above / timing.mean.value if timing else 0
        energy = cost.energy_j and _widened(cost.energy_j, slack)
        contention = _contention(study.surroundings, launches) if len(launches.events) else overall
        operations[_key(item.operation)] = OperationProfile(
            item, timing, contention, energy, _launch_cost(cost, item.launches_in_total, slack)
        )
    wholes = [device.whole for device in study.attribution.devices]
    return Profile(
        path,
        study.length_ns,
        min(working_ns, study.length_ns) if study.phase_time else working_ns,
        total_ns(study.of_kind(Kind.WAIT)),
        frozenset(whole.name for whole in wholes),
        overall,
        operations,
        losses.lost_events,
        _unfinished(study),
        {w.name: _widened(w.energy_j, _CPU_KERNEL.most) for w in wholes if w.energy_j},
        _metrics(study),
        study.phase,
        study.stray_ns,
        _failures(study),
        max((n for life in study.lives if (n := life.peak_device_bytes) is not None), default=None),
    )


def _unfinished(study: Study) -> dict[Key, int]:
    running, end_ns = study.state.running, study.end_ns
    if study.phase_time:
        # The phase of a running command is not known. It may be this one, if a launch is missing.
        ended = np.bincount(study.durations["operation"], study.durations["weight"], MAX_ID)
        missing = {s.operation.id for s in study.stats if s.launches > ended[s.operation.id]}
        running = tuple(r for r in study.timeline.state().running if r.operation in missing)
        end_ns = study.last_ns
    return {
        _key(study.timeline.operations[item.operation]): end_ns - item.since_ns
        for item in sorted(running, key=lambda item: -item.since_ns)
    }


def _failures(study: Study) -> dict[tuple[str, int], FailedCalls] | None:
    found: dict[tuple[str, int], FailedCalls] = {}
    for each in (each for each in study.failures if not each.failure.probing):
        first = found.get(key := (each.failure.call, each.failure.code))
        found[key] = first._replace(calls=first.calls + each.calls) if first else each
    return found if study.timeline.subjects else None


def _key(operation: Operation) -> Key:
    return operation.kind, operation.name


def _home_queues(durations: Rows) -> dict[int, int]:
    """For each operation that was timed, the queue on which most of its time went."""
    keys = durations["operation"].astype(np.int64) << 32 | durations["queue"]
    pairs, pair_of_row = np.unique(keys, return_inverse=True)
    busiest_last = pairs[np.argsort(np.bincount(pair_of_row, durations["total_ns"]))]
    return dict(divmod(pair, 1 << 32) for pair in busiest_last.tolist())


def _widened(estimate: Estimate, share: float) -> Estimate:
    return Estimate(estimate.value, math.hypot(estimate.uncertainty, share * estimate.value))


def _launch_cost(cost: Cost, launches: float, slack: float) -> LaunchCost:
    """`slack` is the share by which another run's launches could take longer or less long."""

    def each(total: Estimate | None, share: float) -> Estimate | None:
        return total and _widened(total.scaled(1 / launches), share)

    return LaunchCost(
        each(cost.energy_j, slack),
        cost.modelled,
        each(cost.read_bytes, _BYTES_BETWEEN_RUNS),
        each(cost.written_bytes, _BYTES_BETWEEN_RUNS),
        cost.memory_share and _widened(cost.memory_share, slack),
        cost.compute_share and _widened(cost.compute_share, slack),
        cost.verdict.bound if cost.verdict else None,
    )


def _timing(
    stats: OperationStats, launches: Launches, device: Device, *, bounded: bool
) -> LaunchTime | None:
    """`launches` may be none, or only some: the mean comes from totals, which leave out nothing."""
    if not stats.mean_ns:
        return None
    measured = launches.events["flags"] & Flag.INFERRED.value == 0
    if measured.any():
        bounded = bool(np.mean(launches.events["timing"][measured] == Timing.HOST.value) > 0.5)
    kind = stats.operation.kind
    shapes = _by_shape(launches, measured) if kind is not Kind.UNEXPLAINED else []
    on_host = device.is_cpu or bounded or kind in (Kind.TRANSFER, Kind.OTHER)
    between = _CPU_KERNEL if on_host else _GPU_KERNEL
    if kind is not Kind.KERNEL:
        between = _UNEXPLAINED if kind is Kind.UNEXPLAINED else _TRANSFER

    # With few launches of each size, even the fastest may have met with a hitch.
    count, sizes = len(launches.events) if shapes else stats.timed, max(len(shapes), 1)
    scarcity = sizes / count
    hitch_ns = (_HITCH_CPU_NS if on_host else _HITCH_GPU_NS) * scarcity**3

    def figure(value_ns: float, error_ns: float, *, above: float, below: float) -> Figure:
        share = between.most + between.alone * scarcity
        noise = math.hypot(share * value_ns + hitch_ns + _TIMER_NS, error_ns)
        # A coarse timer rounds launches both ways, so their mean is finer than it is.
        margin = math.hypot(between.usual * value_ns + _TIMER_NS / count**0.5, error_ns)
        hitch = (_FEW_LAUNCHES * scarcity * value_ns + hitch_ns / sizes) / 2
        return Figure(value_ns, math.hypot(noise, above), math.hypot(noise, below), margin, hitch)

    if not shapes:
        mean = figure(stats.mean_ns, 0, above=0, below=0)
        exposed = on_host and kind is not Kind.UNEXPLAINED
        return LaunchTime(None, mean, (), False, on_host, exposed, bounded)

    # Of all launches, and then of each block of them.
    bests, block_means, sampling_variance = np.zeros(1 + _BLOCKS), np.zeros(_BLOCKS), 0.0
    total_weight = sum(weights.sum() for _, weights in shapes)
    for durations, weights in shapes:
        share = weights.sum() / total_weight
        blocks = np.array_split(durations, _BLOCKS) if len(durations) >= _BLOCKS else []
        parts = durations, *(blocks or [durations] * _BLOCKS)
        bests += share * np.array([np.quantile(part, _FASTEST) for part in parts])
        block_means += share * _block_means(durations, weights)
        deviations = durations - np.average(durations, weights=weights)
        sampling_variance += float(np.sum(weights * (weights - 1) * deviations**2))
    best_ns, *block_bests = bests.tolist()

    # A speed that most of the run never reached again may not be reached by the next run at all.
    luck_ns = float(np.clip(np.median(block_bests) - best_ns, 0, _MOST_LUCK * best_ns))
    uneven_ns = 2 * float(np.std(block_means, ddof=1))
    sampling_ns = 2 * math.sqrt(sampling_variance) / float(total_weight)
    return LaunchTime(
        figure(best_ns, 0, above=luck_ns, below=luck_ns),
        # A stall makes a run uneven, and on a GPU that must not be its own excuse.
        figure(stats.mean_ns, sampling_ns, above=uneven_ns, below=uneven_ns * on_host),
        tuple(sorted(block_means.tolist())),
        sampling_ns > _THIN_SAMPLE * stats.mean_ns,
        on_host,
        on_host and (device.compute_units != 1 or best_ns > TIME_SLICE_NS),
        bounded,
    )


def _block_means(durations: Floats, weights: Floats) -> Floats:
    """Each block stands for as many launches, however many of them were timed."""
    launches, times = (np.append(0, np.cumsum(part)) for part in (weights, weights * durations))
    edges = np.linspace(0, launches[-1], _BLOCKS + 1)
    means: Floats = np.diff(np.interp(edges, launches, times)) / np.diff(edges)
    return means


def _by_shape(launches: Launches, measured: NDArray[np.bool_]) -> list[Floats]:
    """For each work size, a row of its durations in time order and a row of their weights."""
    events = launches.events
    if not measured.any():
        return []
    amounts = np.rint(4 * np.log2(work_items(events) + events["bytes"])).astype(np.int64)
    for keys in (local_keys(events) << 10 | amounts, amounts):
        shapes, shape_of_measured, counts = np.unique(
            keys[measured], return_inverse=True, return_counts=True
        )
        if len(shapes) <= _MOST_SHAPES:
            break
    # Nobody saw the size of an inferred launch.
    shape_of_event = np.full(len(events), counts.argmax())
    shape_of_event[measured] = shape_of_measured
    rows = np.stack((np.maximum(launches.durations_ns, 1), np.maximum(events["weight"], 1)))
    return [rows[:, shape_of_event == i] for i in range(len(shapes))]


def _contention(study: Scope, launches: Launches) -> Contention | None:
    if "pressure.cpu" not in study.summaries:
        return None
    metric_ids = {"pressure.cpu", "cpu.steal"} & set(study.summaries)
    if not len(launches.events):
        share = min(sum(study.summaries[metric_id].mean for metric_id in metric_ids) / 100, 1)
        return Contention(share, share)
    shares = np.zeros(len(launches.events))
    for metric_id in metric_ids:
        readings = study.readings(metric_id)
        percents = np.append(readings.values, study.summaries[metric_id].mean)
        shares += percents[reading_of(launches, readings)] / 100
    times = np.maximum(launches.durations_ns * launches.events["weight"], 1)
    best, mean = np.clip((np.quantile(shares, 0.25), np.average(shares, weights=times)), 0, 1)
    return Contention(float(best), float(mean))


def _metrics(study: Study) -> dict[str, MetricProfile]:
    window = Window(study.start_ns, max(study.length_ns // _METRIC_COLUMNS, 1), _METRIC_COLUMNS)
    columns = {} if study.phase_time else study.timeline.series(list(study.summaries), window)
    found = {}
    catalogue = with_true_owners(study, study.state.catalogue)
    for metric_id, name in comparable_names(study, study.summaries).items():
        summary, metric = study.summaries[metric_id], catalogue.get(metric_id)
        if study.varies(metric_id):
            unit = metric.unit if metric else None
            floor = 2.0 if unit in (Unit.PERCENT, Unit.CELSIUS) else 0.03 * abs(summary.mean)
            mean = Estimate(summary.mean, floor)
            course = (
                columns[metric_id].mean if columns else _course(study.readings(metric_id).values)
            )
            found[name] = MetricProfile(unit, mean, course, summary.samples)
    return found


def _course(values: Floats) -> Floats:
    """Of a phase, whose readings need not follow each other in time."""
    if not len(values):
        return np.full(_METRIC_COLUMNS, np.nan)
    parts = np.repeat(values, _METRIC_COLUMNS).reshape(_METRIC_COLUMNS, -1)
    means: Floats = parts.mean(1)
    return means
