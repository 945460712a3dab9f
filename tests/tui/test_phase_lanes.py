"""Phases on the screen: their lane, the cursor and their dialog."""

import numpy as np

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import PHASES_API, Kind, Operation, Queue, Running
from glmon.tui.draw import ink as inks
from tests.support.scenes import EPOCH, event, trace_batch
from tests.tui import hosts
from tests.tui.driving import View

MS = MILLISECOND


def with_ranges(*ranges, opened=()):
    """Each is a name, a depth, a start and a length. Each open one is a name and a start."""
    names = list(dict.fromkeys(each[0] for each in (*ranges, *opened)))
    operations = tuple(Operation(n, Kind.PHASE, name, PHASES_API) for n, name in enumerate(names))
    events = [event(*times, operation=names.index(n), global_x=d) for n, d, *times in ranges]
    running = tuple(Running(names.index(name), 0, EPOCH + start) for name, start in opened)
    fields = {"operations": operations, "queues": (Queue(0, 7, "demo", 0, api=PHASES_API),)}
    history = hosts.vm(20)
    history.add(trace_batch(events, EPOCH + 20 * SECOND, running=running, **fields))
    return history


def rows_of(view, *names):
    top = view.find("phases │")[1]
    lines = view.text.split("\n")[top:]
    return [next(y for y, line in enumerate(lines) if name in line) for name in names]


def test_nested_ranges_have_a_row_each_or_share_one_by_their_path(faulty):
    view = View(faulty, replay=True)
    assert rows_of(view, "warm-up", " train  ", "step ×32") == [0, 0, 1]
    assert rows_of(view.press(*"+++"), " train  ", " step  ") == [0, 1]
    assert "train > step" in view.resize(80, 24).line("phases │")


def test_depth_is_kept_where_ranges_are_too_short_and_sparse_to_show_it():
    steps = [
        (name, depth, start + after, length)
        for start in range(0, 20 * SECOND, 20 * MS)
        for name, depth, after, length in (
            ("step", 0, 0, 6 * MS),
            ("forward", 1, 0, 3 * MS),
            ("backward", 1, 3 * MS, 2 * MS),
        )
    ]
    view = View(with_ranges(*steps), replay=True).press("c")
    assert rows_of(view, "step ×1.00k", "forward ×1.00k", "backward ×1.00k") == [0, 1, 1]
    assert "in step 3" in view.line("at the cursor: idle")


def test_ranges_of_unknown_depth_do_not_hide_each_other():
    ranges = ("load", 0, 2 * SECOND, 9 * SECOND), ("solve", 0, 4 * SECOND, 14 * SECOND)
    assert rows_of(View(with_ranges(*ranges)), "solve", "load") == [0, 1]
    opened = ("run", SECOND), ("epoch", 12 * SECOND)
    view = View(with_ranges(("setup", 1, 2 * SECOND, 5 * SECOND), opened=opened))
    assert rows_of(view, "run", "setup", "epoch") == [0, 1, 1]
    assert view.line("phases │").endswith("▶")
    assert "running" not in view.line("Queues")


def test_another_threads_range_is_not_taken_for_one_around_or_inside():
    names = "train", "epoch 12", "load"
    operations = tuple(Operation(n, Kind.PHASE, name, PHASES_API) for n, name in enumerate(names))
    events = [
        event(0, 20 * SECOND, operation=0, global_y=2),
        event(14 * SECOND, 2 * SECOND, operation=1, global_x=1, global_y=2),
        event(0, 20 * SECOND, operation=2, global_y=1),
    ]
    history, queue = hosts.vm(20), Queue(0, 7, "demo", 0, api=PHASES_API)
    history.add(trace_batch(events, operations=operations, queues=(queue,)))
    view = View(history, replay=True).press("c")
    assert "in train > epoch 12 · in load" in view.line("at the cursor")
    assert "e…12" in view.resize(80, 24).line("phases │")


def test_an_outer_range_is_shown_before_it_ends():
    view = View(hosts.faulty(9))
    assert rows_of(view, "warm-up", " train  ", "step ×12") == [0, 0, 1]


def test_a_short_range_that_stands_alone_is_named_beside_it():
    view = View(with_ranges(("checkpoint\x1b", 0, 10 * SECOND, MS)))
    assert r"▁checkpoint\x1b" in view.line("phases │")


def test_phases_are_no_commands_and_colour_nothing(vm):
    plain = View(hosts.vm(20), panels=["cpu", "kernels"])
    view = View(with_ranges(("solve", 0, 0, 20 * SECOND)), panels=["cpu", "kernels"])
    assert view.text.count("solve") == 1
    assert "No kernels yet" in view.text
    x, y = view.find("CPU load")
    assert np.array_equal(*(each.canvas.inks[y, x:] & inks.INDEX_MASK for each in (view, plain)))
    assert "at the cursor: idle · in solve ─" in view.press("c").text


def test_the_dialog_gives_each_phase_its_time_and_kernels_and_goes_to_its_ranges(faulty):
    view = View(faulty, replay=True, size=(80, 24)).press("P", "end")
    assert view.line("  step").split()[1:-1] == [
        "step",
        "gemm",
        "(91%)",
        "32",
        "9.60",
        "s",
        "768",
        "9.22",
        "s",
    ]
    assert view.line(" b  relu").split()[3:6] == ["384", "768", "ms"]
    middles = [view.press("enter").viewport.cursor_ns]
    middles.append(view.press("P", "end", "enter").viewport.cursor_ns)
    assert middles == [EPOCH + 3_150 * MS, EPOCH + 3_650 * MS]


def test_without_phases_the_dialog_says_how_to_name_them(vm):
    assert "nvtx.annotate" in View(vm).press("P").text
