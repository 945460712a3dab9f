"""Whether two sets of runs show B to be no slower than A, within a limit. Nothing else passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import field
from statistics import fmean
from typing import NamedTuple

from glmon.analysis.change import Time
from glmon.analysis.comparison import NOTABLE_CONTENTION, Comparison, OperationChange, Times
from glmon.analysis.profile import Contention, Profile
from glmon.analysis.scope import Scope
from glmon.analysis.study import Origin
from glmon.model.endings import describe_outcome
from glmon.model.events import Flag, Kind
from glmon.model.frozen import frozen
from glmon.model.labels import Labels
from glmon.model.quantities import counted, format_duration, listed

#: Less of the device's time than this is judged only as a part of the whole.
LEAST_SHARE = 0.02
WHOLE = "the device's work as a whole"
_ENOUGH_RUNS = 5
#: A longest launch this many times A's is worth naming.
_STALL = 5
_TIME_ALL = "Record both sides with --timing all."
_SAME_WORK = "Give both sides the same work, or if the change is meant, record a new baseline."
_ENDINGS = {
    None: "it has not been closed: it is still being written, or its recorder was killed",
    "closed": "",
    "rotated": "it holds only part of a run, which goes on in the next numbered file",
}


class GateFailure(NamedTuple):
    name: str
    #: 0.25 is a quarter slower.
    change: float
    detail: str = ""


class Doubt(NamedTuple):
    name: str
    #: A clause, with no full stop.
    why: str
    #: A sentence that says what would decide it.
    remedy: str


@frozen
class Judgement:
    limit: float
    #: Why the runs cannot be compared at all.
    faults: Sequence[str]
    #: What is slower by more than the limit, and by more than noise.
    failures: list[GateFailure]
    #: What could be.
    doubts: list[Doubt]
    fail_undecided: bool
    #: What is slower by more than the limit, but has too little of the device's time to fail.
    spared: Sequence[GateFailure] = ()
    labels: Labels = field(default_factory=Labels)

    @property
    def failed(self) -> bool:
        return bool(self.faults or self.failures or (self.doubts and self.fail_undecided))


def run_faults(scope: Scope, origin: Origin) -> list[str]:
    """Why a recording is not the whole of a healthy run. Each is a clause, with no full stop."""
    cut_off = _ENDINGS.get(origin.ending, f"its recording stopped early: {origin.ending}")
    if origin.continues and not cut_off:
        cut_off = "it holds only the last part of a run, which began in an earlier numbered file"
    faults, outcome = [cut_off], scope.timeline.state().outcome
    # Of a recording that was cut off, "still running" would be the same fault again.
    if outcome and not outcome.succeeded and (outcome.signal or outcome.exit_status or not cut_off):
        faults.append(describe_outcome(outcome))
    faults += [f"its counts are incomplete: {gap.cause}" for gap in scope.uncounted]
    if abandoned := scope.timeline.state().abandoned:
        faults.append(f"a program ended with {counted(abandoned, 'command')} unfinished")
    if failed := _failed_commands(scope):
        faults.append(f"{counted(failed.total(), 'command')} failed, of {listed(list(failed))}")
    if not any(item.total_ns and item.operation.kind.on_device for item in scope.stats):
        no_work = "it is a run with no timed kernel or transfer; 'glmon report' says why"
        narrowed = scope.timeline is not scope.whole
        faults.append("it has no timed kernel or transfer in that phase" if narrowed else no_work)
    return ["it is damaged"] if origin.damaged else list(filter(None, faults))


def judge(
    comparison: Comparison, limit: float, faults: Sequence[str] = (), *, fail_undecided: bool = True
) -> Judgement:
    """`faults` are the `run_faults` of single runs."""
    faults = list(dict.fromkeys(faults)) or _nothing_in_common(comparison)
    major = [item for item in comparison.operations if item.share >= LEAST_SHARE]
    failures = [found for item in major if (found := _failure(item, limit))]
    failures += _stalls(comparison, limit)
    failed = {failure.name for failure in failures}
    doubts = [
        doubt
        for item in comparison.operations
        if item.share >= LEAST_SHARE or _suspected_share(comparison, item) >= LEAST_SHARE
        if item.name not in failed and (doubt := _doubt(comparison, item, limit))
    ]
    if not failures:
        failures += _more_work(comparison, limit)
    if not failures and not doubts:
        doubts += _doubts_of_whole(comparison, limit)
    doubts += _blind_spots(comparison, limit)
    minor = (item for item in comparison.operations if item.share < LEAST_SHARE)
    spared = [found for item in minor if (found := _failure(item, limit))]
    doubts = [] if faults else doubts
    return Judgement(limit, faults, failures, doubts, fail_undecided, spared, comparison.labels)


def _nothing_in_common(comparison: Comparison) -> list[str]:
    """Transfers alone will do only where neither side has a kernel."""
    kernels = [item for item in comparison.operations if item.kind is Kind.KERNEL]
    items = kernels or comparison.operations
    if any(item.launches.a and item.launches.b for item in items):
        return []
    labels = comparison.labels
    ours, theirs = (listed([labels[i.name] for i in items if i.launches[side]]) for side in (0, 1))
    what = "kernel" if kernels else "kernel or transfer"
    return [f"A and B have no {what} in common: A ran {ours or 'none'}, and B {theirs or 'none'}"]


def _failure(item: OperationChange, limit: float) -> GateFailure | None:
    slowdown = (1 + (item.slowdown or 0)) / item.merged - 1
    if slowdown <= limit:
        return None
    before_ns, after_ns = item.longest_ns.a or 0, item.longest_ns.b or 0
    if item.best.change.rose_over(limit) or after_ns < _STALL * before_ns:
        return GateFailure(item.name, slowdown)
    longest = f"{format_duration(after_ns)}, against {format_duration(before_ns)}"
    return GateFailure(item.name, slowdown, f"its longest launch took {longest}")


def _stalls(comparison: Comparison, limit: float) -> Iterator[GateFailure]:
    """Unexplained time that is too much for all of its suspects together."""
    unexplained = comparison.unexplained.change
    suspects = [item for item in comparison.operations if item.suspected_ns.b]
    before_ns = sum(item.total_ns.a or 0 for item in suspects) + (unexplained.a or 0)
    after_ns = sum(item.total_ns.b or 0 for item in suspects) + (unexplained.b or 0)
    grown_ns = min((unexplained.b or 0) - (unexplained.a or 0), after_ns - before_ns)
    least_ns = max(limit * before_ns, LEAST_SHARE * (comparison.device_total.change.b or 0))
    if before_ns and grown_ns > max(least_ns, unexplained.noise):
        name = listed(sorted(comparison.labels[item.name] for item in suspects), 3, "or")
        detail = f"{format_duration(unexplained.b)} went in launches that were not timed"
        yield GateFailure(name, grown_ns / before_ns, detail)


def _more_work(comparison: Comparison, limit: float) -> Iterator[GateFailure]:
    changes = comparison.device_best.change, comparison.device_total.change
    risen = [change.relative or 0 for change in changes if change.rose_over(limit)]
    if risen and not _stopped_by_timer(comparison):
        yield GateFailure(WHOLE, max(risen))


def _stopped_by_timer(comparison: Comparison) -> bool:
    """If so, more launches may mean that the host was quicker."""
    before, after = (fmean(run.working_ns for run in side) for side in (comparison.a, comparison.b))
    return abs(after - before) < 0.1 * before and any(
        item.share >= LEAST_SHARE and (item.launches.relative or 0) > LEAST_SHARE
        for item in comparison.operations
    )


def _suspected_share(comparison: Comparison, item: OperationChange) -> float:
    """How much more of the device's time is unexplained in B, and could be this operation's."""
    grown_ns = (item.suspected_ns.b or 0) - (item.suspected_ns.a or 0)
    return grown_ns / (comparison.device_total.change.a or 1)


def _doubt(comparison: Comparison, item: OperationChange, limit: float) -> Doubt | None:
    if item.verdict == "removed":
        return Doubt(item.name, "B never ran it", _SAME_WORK)
    if item.work_done < 1 - max(limit, LEAST_SHARE):
        key = item.kind, item.name
        run = min(
            comparison.b, key=lambda r: key in r.operations and r.operations[key].stats.launches
        )
        who = run.path if len(comparison.b) > 1 else "B"
        return Doubt(item.name, f"{who} ran it only {item.work_done:.0%} as much as A", _SAME_WORK)
    if (item.launches.a and not item.mean.a) or not item.mean.b:
        why = f"none of its launches was timed in {'A' if item.mean.b else 'B'}"
        return Doubt(item.name, why, "Record again, and have the program wait for its commands.")
    if item.verdict == "added":
        return None
    if item.worst is None:
        why = "the device timed it in some runs, and only the host in others"
        return Doubt(item.name, why, "Record both sides with the same driver.")
    worst = (1 + item.worst) / item.merged - 1
    seen = max(item.best.change.relative or 0, item.mean.change.relative or 0)
    share_in_a = (item.total_ns.a or 0) / (comparison.device_total.change.a or 1)
    # Transfers differ so much between identical runs that a small one would never pass.
    looks_slower = seen > limit and item.kind is Kind.KERNEL and item.share >= LEAST_SHARE
    if worst <= limit or (not looks_slower and (worst - limit) * share_in_a < LEAST_SHARE):
        return None
    if abs(_suspected_share(comparison, item)) >= max(LEAST_SHARE, worst * share_in_a / 2):
        why = "time that no timed launch accounts for could be its own"
        return Doubt(item.name, why, _TIME_ALL)
    times = item.best if (item.best.worst or 0) >= item.worst else item.mean
    if busy := _busy_doubt(item.name, times, item.contention):
        return busy
    if times is item.mean and item.thinly_sampled:
        longest = format_duration(max(item.longest_ns.a or 0, item.longest_ns.b or 0))
        why = f"its launches vary too much, up to {longest}, for the sample that was timed"
        return Doubt(item.name, why, _TIME_ALL)
    return _chance_doubt(comparison, item.name, times, worst)


def _doubts_of_whole(comparison: Comparison, limit: float) -> Iterator[Doubt]:
    before_ns = comparison.device_total.change.a or 1
    undone_ns = sum(
        (item.total_ns.a or 0) * max(1 - item.work_done, 0) for item in comparison.operations
    )
    times = max(comparison.device_best, comparison.device_total, key=lambda t: t.worst or 0)
    worst = times.worst or 0
    if undone_ns > max(limit, LEAST_SHARE) * before_ns:
        yield Doubt(WHOLE, f"B left out {undone_ns / before_ns:.0%} of A's work", _SAME_WORK)
    elif worst > limit and _stopped_by_timer(comparison) and times.change.rose_over(0):
        why = "B launched more in the same time, as a quicker host would under a timer"
        yield Doubt(WHOLE, why, _SAME_WORK)
    elif worst > limit:
        busy = _busy_doubt(WHOLE, times, comparison.contention)
        yield busy or _chance_doubt(comparison, WHOLE, times, worst)


def _chance_ns(times: Times) -> float:
    a, b = times.a or Time(0), times.b or Time(0)
    return max(a.margin_below, b.margin_above, a.inflation - a.busy_inflation)


def _busy_doubt(
    name: str, times: Times, contention: tuple[Contention | None, Contention | None]
) -> Doubt | None:
    """If other work on the machine is the largest part of the noise."""
    (a, b), (first, second) = times, contention
    if not (a and b and first and second):
        return None
    busy_ns = {"A": a.busy_inflation, "B": min(b.busy_below, b.value - a.value)}
    if second.mean <= first.mean:
        del busy_ns["B"]
    side = max(busy_ns, key=busy_ns.__getitem__)
    if busy_ns[side] <= _chance_ns(times):
        return None
    why = f"tasks waited for a CPU {first.mean:.0%} of the time in A and {second.mean:.0%} in B"
    sides = "both sides" if min(first.mean, second.mean) > NOTABLE_CONTENTION else side
    return Doubt(name, why, f"Record {sides} again on a quieter machine.")


def _chance_doubt(comparison: Comparison, name: str, times: Times, worst: float) -> Doubt:
    could = f"it could be up to {worst:.0%} slower" if worst < 1 else "it could be much slower"
    runs = min(len(comparison.a), len(comparison.b))
    several = f"{_ENOUGH_RUNS} or more runs" if runs < _ENOUGH_RUNS else "more runs"
    remedy = f"Record {several} into a folder for each side, and compare the folders."
    first, second = (time.spread if time else 0 for time in times)
    if max(first, second) >= _chance_ns(times) > 0:
        side, profiles = ("A", comparison.a) if first > second else ("B", comparison.b)
        odd = _oddest(profiles).path
        most = f", {odd} the most" if odd and len(profiles) > 2 else ""
        could = f"the runs of {side} disagree{most}, so {could}"
    return Doubt(name, could, remedy)


def _oddest(runs: Sequence[Profile]) -> Profile:
    usual_ns = fmean(run.device_ns for run in runs)
    return max(runs, key=lambda run: abs(run.device_ns - usual_ns))


def _blind_spots(comparison: Comparison, limit: float) -> Iterator[Doubt]:
    """Where a slowdown could lie that is in none of the figures."""
    ours, theirs = comparison.devices
    if ours != theirs:
        why = f"A ran on {listed(ours)}, and B on {listed(theirs)}"
        yield Doubt(WHOLE, why, "Record both sides on the same device.")
    for side, runs in (("A", comparison.a), ("B", comparison.b)):
        if lost := sum(run.lost_events for run in runs):
            why = f"{side} lost {counted(lost, 'timed event')}"
            yield Doubt(WHOLE, why, f"Record {side} again, with --timing auto on a quiet machine.")
    before_ns, after_ns = (fmean(r.stray_ns for r in side) for side in (comparison.a, comparison.b))
    if after_ns - before_ns > max(limit, LEAST_SHARE) * (comparison.device_total.change.a or 0):
        why = f"{format_duration(after_ns)} that no timed launch accounts for could be the phase's"
        yield Doubt(WHOLE, why, _TIME_ALL)
    longest = {(item.kind, item.name): item.longest_ns.a or 0 for item in comparison.operations}
    for run in comparison.b:
        for key, lasted_ns in run.unfinished_ns.items():
            known = longest.get(key, 0), *(r.unfinished_ns.get(key, 0) for r in comparison.a)
            overrun_ns = lasted_ns - (1 + limit) * max(known)
            if key[0].on_device and overrun_ns > LEAST_SHARE * run.device_ns:
                why = f"a launch in B had not ended after {format_duration(lasted_ns)}"
                yield Doubt(key[1], why, "Record B until its commands have ended.")
    if any(p.stats.estimated for run in comparison.b for p in run.operations.values()):
        before_ns, after_ns = (
            fmean(max(run.waited_ns - run.device_ns, 0) for run in side)
            for side in (comparison.a, comparison.b)
        )
        # Waits take in the driver's overheads, which vary far more than kernels do.
        device_ns = comparison.device_total.change.a or 0
        if after_ns - 2 * before_ns > max(limit, LEAST_SHARE) * device_ns:
            why = (
                f"B waited {format_duration(after_ns - before_ns)} longer than its timed"
                " launches account for"
            )
            yield Doubt(WHOLE, why, _TIME_ALL)


def _failed_commands(scope: Scope) -> Counter[str]:
    failed: Counter[str] = Counter()
    # A failed command is counted and not timed, so most runs need not be read through.
    if any(item.estimated for item in scope.stats):
        for chunk in scope.timeline.events(*scope.limits):
            numbers = chunk["operation"][chunk["flags"] & Flag.FAILED.value != 0]
            # Not builds: a program may try one that fails, to learn what the compiler can do.
            numbers = numbers[scope.on_device(numbers)].tolist()
            failed.update(scope.timeline.operations[number].label for number in numbers)
    return failed
