"""Drawing reads the state and reports a layout. It changes nothing, and decides nothing."""

from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import pytest

from glmon.model.clock import SECOND
from glmon.model.events import Kind, Operation, Queue
from glmon.tui import frame
from glmon.tui.draw import ink as inks
from glmon.tui.draw.table import Column
from glmon.tui.panels import processes
from glmon.tui.panels.screen import draw_frame
from glmon.tui.state.legend import Legend
from tests.support.scenes import EPOCH, event, sample_batch, trace_batch
from tests.tui import hosts
from tests.tui.driving import StandInMonitor, StandInProgram, View

#: What feeds the screen, and the caches.
NOT_STATE = {"timelines", "monitor", "_program", "memo", "inspection", "_looks", "_changes"}
#: Every method of the monitor and the program, but the one that reads its output.
REQUESTS = [
    (owner, name)
    for owner in (StandInMonitor, StandInProgram)
    for name, member in vars(owner).items()
    if callable(member) and name not in ("__init__", "lines")
]


def frozen(value):
    """A deep copy that can be compared."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, set):
        return set(value)
    if isinstance(value, str) or callable(value):
        return value
    if hasattr(value, "__iter__"):
        return [frozen(item) for item in value]
    if hasattr(value, "__dict__"):
        skipped = {*NOT_STATE, "screen", "__objclass__"}
        return {name: frozen(item) for name, item in vars(value).items() if name not in skipped}
    return value


@pytest.fixture
def checked(monkeypatch):
    """Holds each frame to the rule, and lists them."""
    frames = []

    def draw_and_check(screen, *size):
        before = frozen(screen), screen.inspection.all_time
        with ExitStack() as patches:
            for owner, name in REQUESTS:
                patches.enter_context(mock.patch.object(owner, name, side_effect=AssertionError))
            canvas, again = draw_frame(screen, *size), draw_frame(screen, *size)
        assert (frozen(screen), screen.inspection.all_time) == before
        assert (again.changed_rows(canvas), again.layout) == ([], canvas.layout)
        frames.append(canvas)
        return canvas

    monkeypatch.setattr(frame, "draw_frame", draw_and_check)
    return frames


@pytest.mark.parametrize(
    "keys",
    [
        ["6", "s", "S", "pagedown", "/", "z", "escape", "e", "tab", "tab", "escape", "6"],
        ["+", "left", "c", "w", "down", "pagedown", "n", "z", "1", "7", "0", "t"],
        ["i", "x", "escape", "pageup", "pageup", "pageup", "q", "end", "escape"],
        ["?", "end", "?", "d", "end", "d", "a", "end", "g", "enter", "escape", "g", "m"],
        ["+", "+", "left", "c", "{", "z"],
        ["down", "enter", "end", "right"],
        ["f", "end", "1"],
    ],
)
def test_drawing_a_host_leaves_the_state_as_it_was(checked, workstation, keys):
    program = StandInProgram(f"line {n}" for n in range(15))
    view = View(workstation, program=program, size=(100, 30), analyse="f" in keys)
    view.press(*keys).resize(200, 60).resize(5, 2)
    assert len(checked) == len(keys) + 3


def test_drawing_programs_and_their_dialogs_leaves_the_state_as_it_was(checked, faulty):
    keys = ["x", "down", " ", "enter", "P", "enter", "B", "right", "B", "u", "enter", "v", "X"]
    View(faulty, replay=True, size=(80, 20)).press(*keys)
    assert len(checked) == len(keys) + 1


@pytest.mark.parametrize("replay", [False, True])
def test_drawing_a_fleet_leaves_the_state_as_it_was(checked, fleet, replay):
    View(*fleet, replay=replay, size=(120, 7)).press("pagedown", "s", "enter", "h", "escape")
    assert len(checked) == 6


def test_new_kernels_and_larger_values_are_taken_in_outside_drawing(checked):
    history = hosts.vm(20)
    view = View(history)
    history.add(trace_batch([event(15 * SECOND, SECOND)], names=("fresh",)))
    history.add(sample_batch(EPOCH + 20 * SECOND, {"disk.read": 7e9}))
    assert " a  fresh" in view.draw().text
    assert view.screen.scales["vm"]["disk.read"] == 8e9


def test_a_list_that_empties_loses_its_rows_outside_drawing(checked):
    history = hosts.vm(20)
    history.add(trace_batch([event(2 * SECOND, SECOND)]))
    view = View(history)
    assert view.screen.tables["kernels"].identities
    assert not view.press("c", "{").screen.tables["kernels"].identities


def test_processes_are_scanned_while_the_layout_has_their_panel(workstation):
    view = View(workstation).press("6")
    watched = view.screen.monitor.watched
    assert ("processes" in view.canvas.layout.panels, watched) == (True, {"workstation"})
    view.resize(80, 8)
    assert ("processes" in view.canvas.layout.panels, watched) == (False, set())


def test_a_wait_is_known_by_its_kind_whatever_its_colour():
    history = hosts.vm(20)
    operations = Operation(0, Kind.KERNEL, "solve"), Operation(1, Kind.WAIT, "finish")
    queues = Queue(0, 7, "demo", 1), Queue(1, 7, "demo", 0)
    events = [event(10 * SECOND, 8 * SECOND, operation=n, queue=n) for n in range(2)]
    history.add(trace_batch(events, operations=operations, queues=queues))
    usual = View(history).press("c").text
    assert "······" in usual
    assert "at the cursor: solve 100% ─" in usual
    for colour in (inks.BORDER, inks.kernel(0)):
        with mock.patch.object(Legend, "colour", return_value=colour):
            assert View(history).press("c").text == usual


def test_the_first_order_of_processes_does_not_depend_on_a_heading(workstation, monkeypatch):
    def reworded(*arguments, **options):
        column = Column(*arguments, **options)
        return replace(column, heading=column.heading.swapcase())

    monkeypatch.setattr(processes, "Column", reworded)
    view = View(workstation).press("6")
    assert view.find("▾cpu")[1] < view.find("firefox")[1] < view.find("Xorg")[1]
