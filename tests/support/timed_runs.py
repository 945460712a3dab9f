"""What a program's events claim to know of its queues, against what the fake driver really ran."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from glmon.model.events import Flag, Timing


class Command(NamedTuple):
    """A line of $FAKE_ICD_LOG."""

    queue: int
    start_ns: int
    end_ns: int


def read_log(path):
    return [Command(*map(int, line.split())) for line in path.read_text().splitlines()]


def is_exact(event):
    return event.timing == Timing.ALIGNED and not event.flags & (Flag.SUMMARY | Flag.INFERRED)


def is_flagged(event):
    return bool(event.flags & Flag.AFTER_UNTIMED)


def exact_events(seen):
    return sorted(event for events in seen.events.values() for event in events if is_exact(event))


def match(seen, commands):
    """Each command's exact event, where it has one: the nearest command of the same length."""
    by_length = defaultdict(list)
    for command in commands:
        by_length[command.end_ns - command.start_ns].append(command)
    matched = {}
    for event in exact_events(seen):
        start_ns = event.start_ns - seen.clock.offset_ns
        alike = by_length[event.end_ns - event.start_ns]
        command = min(alike, key=lambda each: abs(each.start_ns - start_ns))
        assert command not in matched
        matched[command] = event
    return matched


def unknown_stretches(timed):
    """From one queue's commands that have events, each with whether that is flagged."""
    stretches, latest_end_ns = [], 0
    for command, flagged in sorted(timed):
        if flagged:
            stretches.append((min(latest_end_ns, command.start_ns), command.end_ns))
        latest_end_ns = max(latest_end_ns, command.end_ns)
    merged = []
    for start_ns, end_ns in sorted([*stretches, (latest_end_ns, 1 << 62)]):
        if merged and start_ns <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end_ns)
        else:
            merged.append([start_ns, end_ns])
    return merged


def hidden_commands(commands, matched):
    """Those with no event that ran at a time which their queue's events claim to know."""
    hidden = []
    for queue in {command.queue for command in commands}:
        timed = [(c, is_flagged(event)) for c, event in matched.items() if c.queue == queue]
        starts, ends = zip(*unknown_stretches(timed), strict=True)
        for command in commands:
            if command.queue == queue and command not in matched:
                at = bisect_right(starts, command.start_ns) - 1
                if at < 0 or bisect_left(ends, command.end_ns) != at:
                    hidden.append(command)
    return hidden


def unbroken_runs(events, least=200):
    """Of events in order of their start, those stretches of so many with no flag."""
    runs = [[]]
    for event in events:
        if is_flagged(event):
            runs.append([])
        else:
            runs[-1].append(event)
    return [run for run in runs if len(run) >= least]
