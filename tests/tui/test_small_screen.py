"""What must not be lost, or mislead, at 80x24."""

import re
import signal
from dataclasses import replace

import pytest

from glmon.analysis.findings import Finding
from glmon.history import History
from glmon.model.batch import Batch
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Kind, Operation
from glmon.model.metrics import ALWAYS_LISTED, Reason, Unavailable
from glmon.tui.draw.times import STEPS_NS
from tests.support.scenes import EPOCH, event, sample_batch, trace_batch
from tests.tui import hosts
from tests.tui.driving import StandInProgram, View


def small(*timelines, **options):
    return View(*timelines, size=(80, 24), **options)


def traced(events, **fields):
    history = hosts.vm(20)
    history.add(trace_batch(events, **fields))
    return history


def old_laptop():
    """Only the clock can be read, and each reason is different."""
    no_rapl = Unavailable(Reason.DRIVER, "the RAPL driver is not loaded", remedy="Load it.")
    reasons = {
        "cpu.frequency": None,
        "power.package.0": no_rapl,
        "gpu.0.power": no_rapl,
        "gpu.0.eu_active": Unavailable(Reason.FIRMWARE, "behind a BIOS option"),
    }
    catalogue = []
    for number, metric in enumerate(ALWAYS_LISTED):
        kind = Reason.FAILED if number % 2 else Reason.DRIVER
        absent = Unavailable(kind, f"file {number % 6} is missing from its folder", ("a", "b"))
        catalogue.append(replace(metric, unavailable=reasons.get(metric.id, absent)))
    history = History("laptop")
    history.add(sample_batch(EPOCH, {"cpu.frequency": 1e9}, catalogue=tuple(catalogue)))
    return history


def test_missing_metrics_get_the_rows_that_charts_do_not_need():
    text = small(old_laptop()).text
    assert all(f"file {number} is missing" in text for number in range(6))
    assert "1.00 GHz" in text


@pytest.mark.parametrize("keys", ["", "d"])
def test_what_the_machine_withholds_comes_before_absent_files(keys):
    text = small(old_laptop()).press(*keys).text.lower()
    assert text.index("rapl driver") < text.index("bios option") < text.index("is missing from")


def test_the_two_powers_are_told_apart():
    assert "GPU power, CPU power: the RAPL" in small(old_laptop()).text


def test_a_notice_never_reads_as_a_reason(vm):
    view = small(vm)
    assert view.line("cache misses").endswith(":")
    view.screen.notify("Recorded to run.glmon")
    assert "cache misses" not in view.draw().text


@pytest.mark.parametrize("replay", [False, True])
def test_sampled_timing_is_said_after_the_program_has_gone(replay):
    events = [event(15 * SECOND + n * MILLISECOND, 1000, weight=n * 128 or 2) for n in range(2)]
    view = small(traced(events), replay=replay)
    assert "timing 1 in 65" in view.line("Kernels")
    assert "1 in 65 was timed" in view.press("d", "end").text


def test_lost_events_are_not_called_sampled_timing():
    assert "timing" not in small(traced([event(15 * SECOND, 1000)], lost=500)).text


def test_a_share_is_of_the_kernels_time_as_in_a_report():
    kinds = {"long": Kind.KERNEL, "short": Kind.KERNEL, "copy": Kind.TRANSFER}
    operations = tuple(Operation(n, kind, name) for n, (name, kind) in enumerate(kinds.items()))
    events = [event((12 + 2 * n) * SECOND, (2, 1, 1)[n] * SECOND, operation=n) for n in range(3)]
    view = small(traced(events, operations=operations), analyse=True)
    assert "66.7%" in view.line(" a  long")
    assert "%" not in view.line(" c  copy")
    assert "share 66.7%" in view.press("down", "enter").text


def test_the_process_panel_has_several_rows(workstation):
    text = small(workstation).press("6").text
    assert all(name in text for name in ("firefox", "Xorg", "systemd", "pressure_solve"))


def test_an_empty_output_panel_gives_its_rows_to_the_kernels():
    events = [event((14 + n) * SECOND, SECOND, operation=n) for n in range(3)]
    view = small(traced(events, names=("one", "two", "three")), program=StandInProgram())
    assert "Output" in view.text
    assert " of 3" not in view.text


@pytest.mark.parametrize("cell_ns", [step for step in STEPS_NS if 10**6 <= step <= 60 * SECOND])
def test_the_axis_has_two_labels_wherever_the_ticks_fall(vm, cell_ns):
    view = small(vm)
    view.viewport.chosen_cell_ns = cell_ns
    for cells in range(0, 30, 2):
        view.viewport.end_ns = EPOCH + cells * cell_ns
        assert len(re.findall(r"\d\d:[\d:.]+", view.draw().line("in view"))) >= 2, view.text


def test_the_header_keeps_the_guest_before_the_container():
    history = hosts.vm(3)
    history.add(Batch(EPOCH, platform=replace(history.state().platform, container="Docker")))
    for width in range(40, 100):
        header = View(history, size=(width, 24), program=StandInProgram()).line("glmon")
        assert "KVM guest" in header or not ("Docker" in header or "EPYC" in header or width == 80)


def test_the_probe_is_not_offered_on_another_machine(vm):
    view = small(vm)
    assert "probe" in view.text
    view.screen.monitor.remote = True
    assert "probe" not in view.draw().text


@pytest.mark.parametrize(("count", "hint"), [(0, "close  ↑↓"), (1, " 1 go to"), (3, " 1-3 go to")])
def test_only_the_digits_of_findings_are_offered(workstation, count, hint):
    view = small(workstation)
    finding = Finding("gaps", "The queue is often idle.", (), EPOCH, EPOCH + SECOND, 1)
    view.screen.inspection.findings = lambda *_: [finding] * count
    assert hint in view.press("f").line("esc close")


def test_a_filter_that_matches_nothing_says_so(workstation):
    assert "No match for zz" in small(workstation).press("/", "z", "z", "enter").text


@pytest.mark.parametrize(("key", "number"), [("t", signal.SIGTERM), ("9", signal.SIGKILL)])
def test_a_program_that_ignores_interrupts_can_be_ended(vm, key, number):
    program = StandInProgram()
    view = small(vm, program=program).press("q")
    assert f"{key} {number.name}" in view.text
    view.press(key)
    assert (program.signals, view.quits, view.screen.dialog) == ([number], 0, None)
