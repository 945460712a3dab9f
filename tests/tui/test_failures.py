"""Failed calls, crashes and the notice about tracing, on the screen."""

from dataclasses import replace

import pytest

from glmon.analysis.findings import Finding
from glmon.model.batch import Batch, Outcome
from glmon.model.calls import Count, Subjects
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Queue, Trace
from glmon.tui.draw.glyphs import ASCII
from glmon.tui.panels.axis import Gutter
from glmon.tui.state import calls
from tests.support import faults
from tests.support.scenes import EPOCH, event, sample_batch, trace_batch
from tests.tui import hosts
from tests.tui.driving import View

SMALL = 80, 24
FAILED_MS = [940, *(3_005 + 500 * step for step in range(faults.FIRST_FAILING_STEP, faults.STEPS))]
UNTRACED = "darktable (pid 31337) uses OpenCL untraced: restart it with 'glmon run -- COMMAND'"


def told(*subjects, history=None, **fields):
    """Each came up once, in the 15th second."""
    history, at_ns = history or hosts.vm(20), EPOCH + 15 * SECOND
    counts = tuple(Count(each.id, at_ns, at_ns, 1, queue=7) for each in subjects)
    known = Subjects.of([*faults.SITES.values(), *subjects])
    trace = Trace(queues=(Queue(7, 41, "demo", 0),), subjects=known, counts=counts, **fields)
    history.add(Batch(EPOCH + 20 * SECOND, trace=trace))
    return history


def marked_cells(view, mark):
    """On the axis, or just above its labels."""
    y, plot_x = view.find(" in view ─")[1], Gutter.for_width(view.size[0]).plot_x
    rows = (view.canvas.row_text(y - up)[plot_x:] for up in (0, 1))
    return {x for row in rows for x, glyph in enumerate(row) if glyph == mark}


def prose(view):
    return " ".join(view.text.replace("│", " ").split())


@pytest.mark.parametrize("size", [SMALL, (160, 48)])
def test_each_failed_call_and_crash_is_marked_where_it_happened_but_no_probing_one(faulty, size):
    view = View(faulty, replay=True, size=size)
    cell_at = view.viewport.cell_at
    crash = {cell_at(faults.SOLVER.end_ns)}
    assert marked_cells(view, "!") == crash
    assert (
        marked_cells(view, "×") == {cell_at(EPOCH + ms * MILLISECOND) for ms in FAILED_MS} - crash
    )
    assert f"× {len(FAILED_MS)} failed" in view.line("glmon")
    assert "08:00:10" in view.line(" in view ─")
    assert "crashed: SIGSEGV at solver.c:97 in relax" in view.line("solver (pid 4200)")


def test_the_count_stays_whatever_is_hidden_or_open_and_opens_the_list(faulty):
    view = View(faulty, size=SMALL, panels=["cpu"]).press("e", "?")
    assert "23 failed" in view.line("glmon")
    view.press("?").click(*view.find("23 failed"))
    assert "CL_INVALID_WORK_GROUP_SIZE" in view.text


def test_probing_alone_is_only_listed():
    view = View(told(faults.NO_DEVICE), size=SMALL)
    assert "fail" not in view.text
    assert not marked_cells(view, "×")
    assert "· clGetDeviceIDs" in view.press("x").line("CL_DEVICE_NOT_FOUND")


def test_the_list_has_each_failure_and_goes_to_it(faulty):
    view = View(faulty, replay=True).press("x")
    wanted = "× clEnqueueNDRangeKernel CL_INVALID_WORK_GROUP_SIZE 22 softmax train.py:74 in step"
    assert wanted + " train > step" in prose(view)
    assert "stencil is the oldest command" in view.text
    view.press("down")
    assert all(line in view.text for line in faults.BUILD_LOG)
    assert view.press("down", "l").viewport.cursor_ns == EPOCH + FAILED_MS[-1] * MILLISECOND
    view.press("x", "down", "down", "enter")
    assert view.viewport.cursor_ns == EPOCH + FAILED_MS[1] * MILLISECOND
    assert "× CL_INVALID_WORK_GROUP_SIZE" in view.line("at the cursor")


def test_one_key_visits_every_failure_and_crash_and_starts_again(faulty):
    view = View(faulty, replay=True, size=(300, 20), panels=[])
    view.viewport.show_range(EPOCH, EPOCH + SECOND)
    visited = [view.press("X").viewport.cursor_ns for _ in range(len(FAILED_MS) + 2)]
    times = sorted([faults.SOLVER.end_ns, *(EPOCH + ms * MILLISECOND for ms in FAILED_MS)])
    assert visited == [*times, times[0]]


def test_each_failed_build_can_be_chosen_for_its_own_log():
    logs = "error: in the first", "error: in the second"
    builds = (
        replace(faults.BAD_BUILD, id=number, build=f"{number:016x}", log=(log,))
        for number, log in enumerate(logs, 1)
    )
    view = View(told(*builds), size=SMALL, panels=["cpu"]).press("x")
    assert [log in view.text for log in logs] == [True, False]
    view.press("down")
    assert [log in view.text for log in logs] == [False, True]


def test_a_long_log_can_be_read_to_its_end_and_stays_text():
    log = (*(f"line {n} \x1b[2J" for n in range(40)), "the last line")
    view = View(told(replace(faults.BAD_BUILD, log=log)), size=SMALL).press("x")
    seen = "".join(view.text + view.press(" ").text for _ in range(3))
    assert all(rf"line {n} \x1b[2J" in seen for n in range(40))
    assert "the last line" in seen


@pytest.mark.parametrize("after_a_transfer", [False, True])
def test_with_no_kernels_the_table_names_a_failed_build(after_a_transfer):
    history = hosts.vm(20)
    if after_a_transfer:
        write = replace(faults.OPERATIONS["write buffer"], id=0)
        history.add(trace_batch([event(14 * SECOND, SECOND)], operations=(write,)))
    view = View(told(faults.BAD_LAUNCH, faults.BAD_BUILD, history=history), size=SMALL)
    wanted = f"A build failed at train.py:24 in compile_kernels: {faults.BUILD_LOG[1]}"
    assert wanted in prose(view)
    assert "No kernels yet" not in view.text


def test_a_message_does_not_cover_a_crash(faulty):
    view = View(faulty, size=SMALL)
    view.screen.notify("Recorded to run.glmon")
    assert view.draw().find("Recorded to")[1] + 1 == view.find("crashed: SIGSEGV")[1]


def test_a_signal_that_the_program_survived_is_no_crash():
    history = told(faults.SOLVER)
    view = View(history, replay=True)
    assert "1 crash" in view.text
    history.add(Batch(EPOCH + 20 * SECOND, outcome=Outcome("solver", 4200, exit_status=0)))
    assert "crash" not in view.draw().text


def test_a_monitor_stops_naming_a_crash_that_has_scrolled_away_but_goes_on_counting_it():
    view = View(told(faults.SOLVER, history=hosts.vm(200)))
    assert "1 crash" in view.text
    assert "crashed" not in view.text
    assert "crashed: SIGSEGV" in view.press("X").text


def test_a_fleet_counts_each_hosts_failures(faulty, vm):
    view = View(faulty, vm)
    assert "23 failed calls" in view.line("glmon")
    assert "! 23" in view.line(" box ")


def test_an_older_recording_does_not_claim_that_nothing_failed(workstation):
    assert "too old to tell" in prose(View(workstation, replay=True).press("x"))


def test_an_untraced_process_is_named_whole_where_there_is_room_and_else_leads_to_the_rest():
    assert UNTRACED in prose(View(told(notice=UNTRACED), size=SMALL))
    busy = told(history=hosts.workstation(20), notice=UNTRACED)
    assert UNTRACED in prose(View(busy, size=(100, 48)))
    view = View(busy, size=SMALL)
    assert "d darktable (pid 31337) uses OpenCL untraced" in view.text
    assert UNTRACED in prose(view.press("d", "end"))
    assert "d for more" in View(told(notice=UNTRACED * 5), size=SMALL).text


def test_a_finding_has_its_site_and_phases(faulty):
    view = View(faulty, replay=True)
    finding = Finding("leak", "It grows.", (), EPOCH, EPOCH + SECOND, 1)
    finding = replace(finding, site=faults.SITES["leak"], phases=("train", "step"))
    view.screen.inspection.findings = lambda *_: [finding]
    assert "f It grows. (train.py:70 in step)" in view.draw().text
    assert "at train.py:70 in step, in phase train > step" in view.press("f").text


def test_subjects_are_not_gone_through_again_once_the_programs_have_ended(monkeypatch):
    history, looks, facts = hosts.faulty(), [], calls._facts
    monkeypatch.setattr(calls, "_facts", lambda timeline: looks.append(1) or facts(timeline))
    view, counts = View(history, size=SMALL), []
    for second in range(20, 28):
        history.add(sample_batch(EPOCH + second * SECOND, {"cpu.load": 1.0}))
        view.draw()
        counts.append(len(looks))
    assert 0 < counts[3] == counts[-1]


@pytest.mark.parametrize("keys", ["", "x", "P", "u", "B", "v"])
def test_all_of_it_draws_at_any_size_and_in_ascii(faulty, keys):
    view = View(faulty, replay=True, size=SMALL, glyphs=ASCII, colours=None).press(*keys)
    spelled = ASCII.spell(view.text)
    assert spelled.count("?") == view.text.count("?")
    assert "x 23 failed" in spelled
    for size in [(12, 3), (13, 9), (20, 12), (39, 30), (64, 14), (220, 70)]:
        assert len(view.resize(*size).text.split("\n")) == size[1]
