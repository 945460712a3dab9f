"""Why a recording is not the whole of a healthy run, and so can show nothing to be no slower."""

from __future__ import annotations

from collections import Counter

from glmon.analysis.scope import Scope
from glmon.analysis.study import Origin
from glmon.model.endings import describe_outcome
from glmon.model.events import Flag
from glmon.model.quantities import counted, listed

_ENDINGS = {
    None: "it has not been closed: it is still being written, or its recorder was killed",
    "closed": "",
    "rotated": "it holds only part of a run, which goes on in the next numbered file",
}


def run_faults(scope: Scope, origin: Origin) -> list[str]:
    """Each is a clause, with no full stop."""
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
        faults.append("it is a run with no timed kernel or transfer; 'glmon report' says why")
    return ["it is damaged"] if origin.damaged else list(filter(None, faults))


def _failed_commands(scope: Scope) -> Counter[str]:
    failed: Counter[str] = Counter()
    # A failed command is counted and not timed, so most runs need not be read through.
    if any(item.estimated for item in scope.stats):
        for chunk in scope.timeline.events(*scope.limits):
            numbers = chunk["operation"][chunk["flags"] & Flag.FAILED.value != 0]
            # Not builds: a program may try one that fails, to learn what the compiler can do.
            numbers = numbers[scope.on_device(numbers)].tolist()
            failed.update(scope.timeline.operations[number].name for number in numbers)
    return failed
