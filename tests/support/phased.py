"""A simulated run with phases, whose true energy is known for each.

A command's name is "gemm@train/step": its kernel, and the phases that it is enqueued in. Sensors
have a level for each such name, so a kernel can draw more in one phase than in another.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from glmon.history import rows
from glmon.model.clock import SECOND
from glmon.model.events import PHASES_API, Kind, Operation, Queue, Tally, Timing, Variant
from tests.support.scenes import EPOCH, event
from tests.support.simulation import Run

_PHASES_QUEUE = Queue(2, 77, "demo", 0, api=PHASES_API)
_FIRST_PHASE_ID = 10_000


@dataclass
class PhasedRun(Run):
    #: Those open now, the outermost first.
    open: list = field(default_factory=list)
    #: Each is a name, the phases around it, a start, an end or None, and a thread.
    ranges: list = field(default_factory=list)
    #: One range in this many has an event.
    ranges_one_in: int = 1

    @contextmanager
    def phase(self, name, open_ns=None, ends=True):
        """With `open_ns`, the range ends so soon, and its commands go on running."""
        start_ns, around = self.now_ns, tuple(dict.fromkeys(self.open))
        first = len(self.pieces)
        self.open.append(name)
        yield self
        self.open.pop()
        for events in self.pieces[first:] if open_ns else ():
            events["queued_ns"] = EPOCH + start_ns
        end_ns = self.now_ns if open_ns is None else start_ns + open_ns
        self.ranges.append((name, around, start_ns, end_ns if ends else None, 1))

    def launch(self, name, *arguments, **options):
        path = "/".join(dict.fromkeys(self.open))
        options.setdefault("delay_ns", 10_000)
        return super().launch(f"{name}@{path}" if path else name, *arguments, **options)

    def work_j(self, levels, phase):
        """The true energy of that phase's commands."""
        events = self.events
        seconds = np.bincount(events["operation"], events["end_ns"] - events["start_ns"]) / SECOND
        return sum(levels[n] * seconds[i] for n, i in self.ids.items() if phase in _phases(n))

    def batches(self, *arguments, **options):
        paths = [*map(_phases, self.ids), *(around for _, around, *_ in self.ranges)]
        variants = {path: n for n, path in enumerate(dict.fromkeys([(), *paths]))}
        variant_of = np.array([variants[_phases(name)] for name in self.ids])
        in_order = sorted(self.ranges, key=lambda each: each[2])
        ids = {name: 0 for name, *_ in in_order}
        ids = {name: _FIRST_PHASE_ID + n for n, name in enumerate(ids)}
        counted, ended = self._range_rows(ids, variants)
        previous_ns = -1
        for batch in super().batches(*arguments, **options):
            if not (trace := batch.trace):
                yield batch
                continue
            now_ns = batch.time_ns
            events = np.frombuffer(trace.events, rows.EVENT).copy()
            events["variant"] = variant_of[events["operation"]]
            own = ended[(ended["end_ns"] > previous_ns) & (ended["end_ns"] <= now_ns)]
            counts = Counter(key for time_ns, key in counted if previous_ns < time_ns <= now_ns)
            trace = replace(
                trace,
                operations=(
                    *(replace(o, name=o.name.partition("@")[0]) for o in trace.operations),
                    *(Operation(i, Kind.PHASE, name, PHASES_API) for name, i in ids.items()),
                ),
                queues=(*trace.queues, _PHASES_QUEUE),
                variants=tuple(Variant(n, path) for path, n in variants.items() if n),
                events=events.tobytes() + own.tobytes(),
                tallies=(
                    *(t._replace(variant=int(variant_of[t.operation])) for t in trace.tallies),
                    *(Tally(i, _PHASES_QUEUE.id, n, 0, v) for (i, v), n in counts.items()),
                ),
            )
            yield replace(batch, trace=trace)
            previous_ns = now_ns

    def _range_rows(self, ids, variants):
        counted, alike = [], {}
        for name, around, start_ns, end_ns, thread in self.ranges:
            key = ids[name], variants[around]
            if end_ns is not None:
                counted.append((EPOCH + end_ns, key))
                who = {"operation": key[0], "variant": key[1], "queue": _PHASES_QUEUE.id}
                place = {"global_x": len(around), "global_y": thread, "timing": Timing.HOST}
                alike.setdefault(key, []).append(event(start_ns, end_ns - start_ns, **who, **place))
        ended = [
            events[at]._replace(weight=min(self.ranges_one_in, len(events) - at))
            for events in alike.values()
            for at in range(0, len(events), self.ranges_one_in)
        ]
        return counted, np.array([tuple(each) for each in ended], rows.EVENT)


def _phases(name):
    return tuple(filter(None, name.partition("@")[2].split("/")))
