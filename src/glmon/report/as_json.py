"""A recording summed up as JSON. Its keys are a promise; what is unknown is null."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from glmon.analysis.kernels import OperationStats
from glmon.analysis.study import Study
from glmon.analysis.unexplained import Stall, longest_stalls
from glmon.export.selection import TIMING_NAMES
from glmon.model.batch import Outcome
from glmon.model.clock import SECOND
from glmon.model.events import Kind, Queue
from glmon.model.metrics import Metric
from glmon.report.explanation import explanation_json, kernel_json
from glmon.report.text import Origin, energy_j, markers_in, metrics_of, sampled_ns, unavailable_in

_MOST_STALLS = 100


def report_json(origin: Origin, studies: Sequence[Study]) -> dict[str, Any]:
    """The top level is of the first host with data, so it has the same keys with one or many."""
    first, *others = map(_host, sorted(studies, key=lambda s: not (s.summaries or s.stats)))
    recording = {
        "command": list(origin.command),
        "ending": origin.ending,
        "damaged": origin.damaged,
    }
    return {"recording": recording, **first, "other_hosts": others}


def _host(study: Study) -> dict[str, Any]:
    state, losses = study.state, study.timeline.losses(*study.limits)
    known, latest = study.timeline.span() is not None, study.timeline.state()
    return {
        "host": study.timeline.host,
        "platform": asdict(state.platform) if state.platform else None,
        "start_time": study.start_ns / SECOND if known else None,
        "end_time": study.end_ns / SECOND if known else None,
        "duration_s": study.length_ns / SECOND,
        "sampled_s": sampled_ns(study) / SECOND,
        "interval_s": state.interval_ns / SECOND if state.catalogue or study.summaries else None,
        "link": {"state": state.link.state.value, "message": state.link.message or None},
        "programs": [_program(outcome) for outcome in filter(None, [latest.outcome])],
        "counts_complete": not study.uncounted,
        "uncounted": [gap.cause for gap in study.uncounted],
        "unexplained_s": study.unexplained_ns / SECOND,
        "unexplained": [_stall(stall) for stall in longest_stalls(study, _MOST_STALLS)],
        "lost_events": losses.lost_events,
        "shed_events": losses.shed_events,
        "dropped_samples": losses.dropped_samples,
        "metrics": {name: _metric(study, name, m) for name, m in metrics_of(study).items()},
        "unavailable": [
            {
                "id": name,
                "reason": why.reason.value,
                "explanation": why.explanation,
                "evidence": list(why.evidence),
                "remedy": why.remedy,
            }
            for name, why in unavailable_in(study).items()
        ],
        "kernels": [_kernel(study, item) for item in study.of_kind(Kind.KERNEL)],
        "transfers": [
            _counted(item) | {"bytes": item.bytes or None} for item in study.of_kind(Kind.TRANSFER)
        ],
        "other": [
            _counted(item) | {"on_device": item.operation.kind.on_device}
            for item in study.of_kind(Kind.OTHER, Kind.BUILD, Kind.WAIT)
        ],
        "queues": [_queue(queue) for queue in study.timeline.queues.values() if queue.device],
        "trace_notice": state.trace_notice or None,
        "markers": [{"time": m.time_ns / SECOND, "note": m.note} for m in markers_in(study)],
        **explanation_json(study),
    }


def _program(outcome: Outcome) -> dict[str, Any]:
    return {key: getattr(outcome, key) for key in ("pid", "name", "exit_status", "signal")}


def _stall(stall: Stall) -> dict[str, Any]:
    return {
        "time": stall.start_ns / SECOND,
        "duration_s": stall.length_ns / SECOND,
        "pid": stall.queue and stall.queue.pid,
        "queue": stall.queue and stall.queue.number,
        "suspects": stall.operation.suspects,
    }


def _metric(study: Study, name: str, metric: Metric | None) -> dict[str, Any]:
    summary = study.summaries.get(name)
    return {
        "min": summary.minimum if summary else None,
        "mean": summary.mean if summary else None,
        "max": summary.maximum if summary else None,
        "samples": summary.samples if summary else 0,
        "unit": metric.unit.value if metric else None,
        "quality": metric.quality.value if metric and summary else None,
        "energy_j": energy_j(study, metric),
    }


def _kernel(study: Study, item: OperationStats) -> dict[str, Any]:
    return {
        "name": item.operation.name,
        "launches": item.launches,
        **_times(item, "total", "mean", "p50", "p95", "max"),
        **kernel_json(study, item.operation),
    }


def _queue(queue: Queue) -> dict[str, Any]:
    return {
        "pid": queue.pid,
        "program": queue.program,
        "queue": queue.number,
        "device": queue.device and queue.device.name,
        "timing": TIMING_NAMES[queue.timing],
        "clock_note": queue.clock_note or None,
    }


def _counted(item: OperationStats) -> dict[str, Any]:
    return {"name": item.operation.name, "count": item.launches, **_times(item, "total")}


def _times(item: OperationStats, *names: str) -> dict[str, Any]:
    seconds = {f"{n}_s": getattr(item, f"{n}_ns") / SECOND if item.timed else None for n in names}
    return {"timed": item.timed, "estimated": item.estimated, **seconds}
