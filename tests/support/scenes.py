"""Synthetic batches."""

from glmon.history import History
from glmon.model.batch import Batch
from glmon.model.clock import SECOND
from glmon.model.events import EVENT, Event, Kind, Operation, Queue, Tally, Trace
from glmon.model.metrics import Sample

#: A multiple of every level's width.
EPOCH = 1_800_000_000 * SECOND


def sample_batch(start_ns, values, interval_ns=SECOND, **fields):
    end_ns = start_ns + interval_ns
    return Batch(end_ns, sample=Sample(start_ns, end_ns, values), **fields)


def trace_batch(events, time_ns=None, names=("a", "b", "c"), **fields):
    """Operation N is the kernel `names[N]`; each queue is named; tallies match the weights."""
    counts = {}
    for event in events:
        launches, size = counts.get((event.operation, event.queue), (0, 0))
        counts[event.operation, event.queue] = launches + event.weight, size + event.bytes
    trace = {
        "operations": tuple(Operation(n, Kind.KERNEL, name) for n, name in enumerate(names)),
        "queues": tuple(Queue(q, 77, "demo", q + 1) for q in sorted({e.queue for e in events})),
        "events": b"".join(EVENT.pack(*event) for event in events),
        "tallies": tuple(Tally(*key, *count) for key, count in counts.items()),
    }
    return Batch(time_ns or max(event.end_ns for event in events), trace=Trace(**trace | fields))


def event(start_ns, duration_ns, **fields):
    """Starts `start_ns` after `EPOCH`."""
    return Event(EPOCH + start_ns, EPOCH + start_ns + duration_ns, **fields)


def history_of(batches, **options):
    history = History("box", **options)
    for batch in batches:
        history.add(batch)
    return history
