"""One run boiled down to the figures that are compared, each with its noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmon.analysis.detail import local_keys
from glmon.analysis.kernels import OperationStats
from glmon.analysis.launches import Launches, reading_of, work_items
from glmon.analysis.metering import Estimate
from glmon.analysis.readings import Floats
from glmon.analysis.study import Study
from glmon.model.clock import MILLISECOND
from glmon.model.events import Kind, Timing
from glmon.model.metrics import Unit
from glmon.model.timeline import Window

#: Past this many, operations are counted and totalled but not judged.
_MOST_JUDGED = 100
_MOST_SHAPES = 256
_BLOCKS = 5
#: The share of launches taken to have run undisturbed.
_FASTEST = 0.1
#: What differs between runs and never shows within one: where memory landed, heat, neighbours.
_BETWEEN_RUNS_GPU = 0.02
_BETWEEN_RUNS_CPU = 0.04
#: The host does much of a transfer. Identical runs on an H200 differed by 19%.
_BETWEEN_RUNS_TRANSFER = 0.15
_MOST_LUCK = 0.3
_FEW_LAUNCHES = 0.1
_TIMER_NS = 1000
_HITCH_GPU_NS = MILLISECOND // 5
_HITCH_CPU_NS = 5 * MILLISECOND
#: A thread that needs less than this usually gets it in one piece, however busy the machine.
_TIME_SLICE_NS = 2 * MILLISECOND
_METRIC_COLUMNS = 8


class LaunchTime(NamedTuple):
    """Nanoseconds a launch."""

    #: The mean if each had been as quick as the fastest tenth of those like it.
    best: Estimate
    mean: Estimate
    #: Whether other work on the CPU can slow even the fastest launches.
    exposed: bool
    #: The driver's clock was useless, so these are bounds that take in the launch's overheads.
    from_host: bool


class Contention(NamedTuple):
    """The share of time in which a task waited for a CPU, or the hypervisor had taken it."""

    #: During the calmest quarter of the launches, from which the best come.
    best: float
    mean: float


@dataclass(frozen=True)
class OperationProfile:
    stats: OperationStats
    timing: LaunchTime | None
    energy_j: Estimate | None


class MetricProfile(NamedTuple):
    unit: Unit | None
    mean: Estimate
    #: The mean in each eighth of the run, or NaN.
    course: Floats
    samples: int


@dataclass(frozen=True)
class Profile:
    length_ns: int
    #: From the first command to the last.
    working_ns: int
    devices: frozenset[str]
    contention: Contention | None
    operations: dict[tuple[Kind, str], OperationProfile]
    energy_j: dict[str, Estimate]
    metrics: dict[str, MetricProfile]

    @property
    def host_timed(self) -> bool:
        return any(p.timing.from_host for p in self.operations.values() if p.timing)


def profile_of(study: Study) -> Profile:
    stats = study.of_kind(Kind.KERNEL, Kind.TRANSFER, Kind.OTHER)
    commands = study.durations[study.on_device(study.durations["operation"])]
    working_ns = int(commands["end_ns"].max() - commands["start_ns"].min()) if len(commands) else 0
    contention = _contention(study)
    operations = {}
    for rank, item in enumerate(stats):
        timing = _timing(study, item, contention) if rank < _MOST_JUDGED else None
        energy = study.attribution.of(item.operation).energy_j
        if energy and timing:
            energy = _widened(energy, timing.mean.uncertainty / timing.mean.value)
        operations[item.operation.kind, item.operation.name] = OperationProfile(
            item, timing, energy
        )
    devices = [device.whole for device in study.attribution.devices]
    return Profile(
        study.length_ns,
        working_ns,
        frozenset(whole.name for whole in devices),
        contention,
        operations,
        {w.name: _widened(w.energy_j, _BETWEEN_RUNS_CPU) for w in devices if w.energy_j},
        _metrics(study),
    )


def _widened(estimate: Estimate, share: float) -> Estimate:
    return Estimate(estimate.value, math.hypot(estimate.uncertainty, share * estimate.value))


def _timing(
    study: Study, stats: OperationStats, contention: Contention | None
) -> LaunchTime | None:
    launches = study.launches.of(stats.operation.id)
    count = len(launches.events)
    if not count or not stats.mean_ns:
        return None
    # Rows: the fastest tenth, and the mean. Columns: all launches, then each block of them.
    figures = np.zeros((2, 1 + _BLOCKS))
    shapes = _by_shape(launches)
    for share, durations in shapes:
        blocks = (
            np.array_split(durations, _BLOCKS)
            if len(durations) >= _BLOCKS
            else [durations] * _BLOCKS
        )
        for column, part in enumerate((durations, *blocks)):
            figures[:, column] += share * np.array((np.quantile(part, _FASTEST), part.mean()))
    (best_ns, *block_bests), (_, *block_means) = figures.tolist()

    device = study.hardware_running(stats.operation.id).device
    on_cpu, floor = device.is_cpu, _BETWEEN_RUNS_CPU if device.is_cpu else _BETWEEN_RUNS_GPU
    if stats.operation.kind is not Kind.KERNEL:
        on_cpu, floor = True, _BETWEEN_RUNS_TRANSFER
    # With few launches of each size, even the fastest may have met with a hitch.
    scarcity = len(shapes) / count
    floor += _FEW_LAUNCHES * scarcity
    least_ns = _TIMER_NS + (_HITCH_CPU_NS if on_cpu else _HITCH_GPU_NS) * scarcity**3
    # A speed that most of the run never reached again may not be reached by the next run at all.
    luck_ns = np.clip(np.median(block_bests) - best_ns, 0, _MOST_LUCK * best_ns)
    best_noise = math.hypot(floor * best_ns + least_ns, luck_ns)
    mean_noise = math.hypot(floor * stats.mean_ns + least_ns, 2 * np.std(block_means, ddof=1))
    if on_cpu:
        # All that lies above the best may be the machine's doing, unless it is known to be calm.
        excess_ns = max(stats.mean_ns - best_ns, 0)
        suspect = 1 if contention is None else min(5 * contention.mean, 1)
        mean_noise += suspect * excess_ns
    exposed = on_cpu and (device.compute_units != 1 or best_ns > _TIME_SLICE_NS)
    from_host = bool(np.mean(launches.events["timing"] == Timing.HOST.value) > 0.5)
    best, mean = Estimate(best_ns, best_noise), Estimate(stats.mean_ns, mean_noise)
    return LaunchTime(best, mean, exposed, from_host)


def _by_shape(launches: Launches) -> list[tuple[float, Floats]]:
    """Each work size's share of the launches, and its durations in time order."""
    events = launches.events
    amounts = np.rint(4 * np.log2(work_items(events) + events["bytes"])).astype(np.int64)
    for keys in (local_keys(events) << 10 | amounts, amounts):
        shapes, shape_of_event = np.unique(keys, return_inverse=True)
        if len(shapes) <= _MOST_SHAPES:
            break
    shares = np.bincount(shape_of_event, events["weight"]) / events["weight"].sum()
    durations = np.maximum(launches.durations_ns, 1)
    return [(share, durations[shape_of_event == i]) for i, share in enumerate(shares.tolist())]


def _contention(study: Study) -> Contention | None:
    launches = study.launches.where(study.on_device(study.launches.events["operation"]))
    if "pressure.cpu" not in study.summaries or not len(launches.events):
        return None
    shares = np.zeros(len(launches.events))
    for metric_id in {"pressure.cpu", "cpu.steal"} & set(study.summaries):
        readings = study.readings(metric_id)
        percents = np.append(readings.values, study.summaries[metric_id].mean)
        shares += percents[reading_of(launches, readings)] / 100
    return Contention(min(float(np.quantile(shares, 0.25)), 1), min(float(shares.mean()), 1))


def _metrics(study: Study) -> dict[str, MetricProfile]:
    window = Window(study.start_ns, max(study.length_ns // _METRIC_COLUMNS, 1), _METRIC_COLUMNS)
    columns = study.timeline.series(list(study.summaries), window)
    found = {}
    for metric_id, summary in study.summaries.items():
        metric = study.state.catalogue.get(metric_id)
        if study.varies(metric_id):
            unit = metric.unit if metric else None
            floor = 2.0 if unit in (Unit.PERCENT, Unit.CELSIUS) else 0.03 * abs(summary.mean)
            mean = Estimate(summary.mean, floor)
            found[metric_id] = MetricProfile(unit, mean, columns[metric_id].mean, summary.samples)
    return found
