"""Costs that a test states, in place of the analysis, for what is done with them afterwards."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from glmon.analysis.costs import IDLE, NEAR_LIMIT, Bound, Cost, DeviceCosts, Estimate, Verdict
from glmon.model.clock import SECOND
from tests.support.simulation import MS, PEAK_BANDWIDTH, Run

IDLE_WATTS = 100
GROUP = "several together"


def sure(value, share=0.02):
    return None if value is None else Estimate(value, share * value)


def stated(watts=None, memory=None, compute=None, reads=0.75, error=0.01, **fields):
    """`memory` and `compute` are shares of the limits, each known to within `error`."""
    shares = {Bound.MEMORY: memory, Bound.COMPUTE: compute}
    verdict = None
    if None not in shares.values():
        bound = max(shares, key=shares.get)
        evidence = (f"Memory is at {memory:.0%}.", f"Compute is at {compute:.0%}.")
        verdict = Verdict(bound if shares[bound] >= NEAR_LIMIT else Bound.NEITHER, evidence)

    def over(name, busy_ns):
        seconds = busy_ns / SECOND
        memory_share, compute_share = (
            None if share is None else Estimate(share, error) for share in shares.values()
        )
        rate = memory_share and memory_share.scaled(PEAK_BANDWIDTH)
        power = watts if isinstance(watts, Estimate) else sure(watts)
        cost = Cost(
            name,
            busy_ns,
            watts=power,
            energy_j=power and power.scaled(seconds),
            why_no_energy="" if power else "the sensor is too slow",
            bytes_per_second=rate,
            why_no_bandwidth="" if rate else "the counters are too slow",
            read_bytes=rate and rate.scaled(seconds * reads),
            written_bytes=rate and rate.scaled(seconds * (1 - reads)),
            why_no_bytes="" if rate else "the counters are too slow",
            memory_share=memory_share,
            compute_share=compute_share,
            compute_unit="instruction issue" if compute_share else "",
            verdict=verdict,
            why_no_verdict="" if verdict else "a share is not known",
        )
        return replace(cost, **fields)

    return over


FOUR = {
    "reader": stated(500, 0.9, 0.1),
    "burner": stated(400, 0.0, 0.95, modelled=True),
    "chaser": stated(300, 0.3, 0.2, error=0.1),
    "writer": stated(450, 0.8, 0.4, reads=0),
}


def program(minor=30):
    """Four kernels of 4, 3, 2 and 1 s, which `FOUR` gives costs, and so many tiny ones."""
    run = Run().rest(SECOND)
    for name, each_ms in zip(FOUR, (4, 3, 2, 1), strict=True):
        run.launch(name, each_ms * MS, 1000)
    for number in range(minor):
        run.launch(f"tiny{number}", MS // 10, 5, local_x=8).launch(f"tiny{number}", MS // 10, 5)
    return run.rest(SECOND)


@contextmanager
def given_costs(by_name, others=None, group=None):
    """Each is made by `stated`. `group` is the cost of those that are `counted_in=GROUP`."""
    others = others or stated(200, 0.1, 0.1)

    def attribute(scope, _):
        stats = {s.operation: s.total_ns or 0 for s in scope.stats if s.operation.kind.on_device}
        costs = {
            operation.id: replace(
                by_name.get(operation.name, others)(operation.name, busy_ns),
                operations=(operation,),
            )
            for operation, busy_ns in stats.items()
        }

        def together(operations, name, cost=others):
            made = cost(name, sum(map(stats.get, operations)))
            return replace(made, operations=tuple(operations), verdict=None)

        grouped = [cost.operations[0] for cost in costs.values() if cost.counted_in]
        rows = [cost for cost in costs.values() if not cost.counted_in]
        rows += [together(grouped, GROUP, group)] if grouped else []
        rows.append(stated(IDLE_WATTS)(IDLE, scope.length_ns - sum(stats.values())))

        def total(figure):
            known = [getattr(row, figure).value for row in rows if getattr(row, figure)]
            return sure(sum(known)) if known else None

        whole = Cost(
            scope.hardware[0].device.name,
            scope.length_ns,
            watts=total("energy_j").scaled(SECOND / scope.length_ns),
            **{figure: total(figure) for figure in ("energy_j", "read_bytes", "written_bytes")},
        )
        return SimpleNamespace(
            devices=(DeviceCosts(scope.hardware[0], whole, tuple(rows)),),
            energy_j=whole.energy_j.value,
            of=lambda operation: costs[operation.id],
            together=together,
        )

    with mock.patch("glmon.analysis.study.attribute", attribute):
        yield
