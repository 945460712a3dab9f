"""Floods of launches with stalls among them, and what must be seen of each."""

import random
from typing import NamedTuple

from glmon.model.clock import MILLISECOND
from glmon.model.events import Kind, Operation
from tests.support.tracing import run_traced

BY_FINISH, BY_EVENT, BY_POLLING, BY_SLEEPING, OUT_OF_ORDER, OUT_OF_ORDER_POLLING = range(6)


class Mix(NamedTuple):
    """The arguments of the scenario `stalls`."""

    seed: int
    count: int
    length: int
    stall: int
    every: int
    at_random: int = 0
    kernels: int = 1
    queues: int = 1
    batch: int = 1000
    vary: int = 0
    waiting: int = BY_FINISH


class Stall(NamedTuple):
    kernel: str
    #: Among the scenario's own, from 0.
    queue: int
    enqueued_ns: int
    over_by_ns: int


def seeded_mix(seed):
    chance = random.Random(seed)
    waiting = (BY_FINISH, BY_FINISH, BY_EVENT, BY_POLLING, BY_SLEEPING)[seed % 5]
    length_ns = chance.choice([4000, 10_000, 20_000, 40_000])
    count = 600 * MILLISECOND // max(length_ns, 15_000)
    return Mix(
        seed,
        count,
        length_ns,
        stall=chance.choice([11, 15, 30, 60, 120]) * MILLISECOND,
        every=count // chance.randint(3, 12) | 1,
        at_random=seed % 2,
        kernels=(1, 1, 2, 4)[seed % 4],
        queues=(1, 2, 3)[seed % 3],
        batch=chance.choice([1000, 3000] if waiting == BY_SLEEPING else [100, 300, 1000, 3000]),
        vary=chance.randrange(2),
        waiting=waiting,
    )


def run_mix(program, variables, mix, timing="auto", **options):
    """What was seen, and the stalls that the program says it made."""
    seen = run_traced([program, "stalls", *mix], variables, timing=timing, live=True, **options)
    stalls, unfinished = [], []
    for word, *numbers in map(str.split, seen.stdout.splitlines()):
        *which, time_ns = map(int, numbers)
        time_ns += seen.clock.offset_ns
        if word == "stall":
            unfinished.append((f"spin_{which[0]}", which[1], time_ns))
        else:
            stalls += [Stall(*stall, time_ns) for stall in unfinished]
            unfinished = []
    return seen, stalls


def device_time_ns(seen):
    return sum(seen.total_ns(name) for name, kind in seen.kinds.items() if kind.on_device)


def unexplained_ns(seen):
    return sum(seen.total_ns(name) for name in seen.counts_of(Kind.UNEXPLAINED))


def shown_ns(seen, stall):
    """The longest event that could be the stall: on its queue, at its time, naming its kernel."""
    # The program's first queue is not the scenario's.
    (queue,) = [queue.id for queue in seen.device_queues if queue.number == stall.queue + 2]
    names = [
        name
        for name, kind in seen.kinds.items()
        if stall.kernel in (name, *Operation(0, kind, name).suspects)
    ]
    slack_ns = 3 * MILLISECOND
    lengths_ns = [
        event.end_ns - event.start_ns
        for name in names
        for event in seen.events[name]
        if event.queue == queue
        and stall.enqueued_ns + slack_ns < event.end_ns < stall.over_by_ns + slack_ns
    ]
    return max(lengths_ns, default=0)
