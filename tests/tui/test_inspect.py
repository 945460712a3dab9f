"""Energy, the kernel's detail and findings, as the screen shows them."""

import threading

import pytest

from glmon.tui.state.background import Background, Listener
from tests.support.scenes import EPOCH, event, trace_batch
from tests.support.waiting import wait_for
from tests.tui import hosts
from tests.tui.driving import View


@pytest.fixture
def analysed(workstation):
    return View(workstation, replay=True, analyse=True)


def test_the_table_gives_each_kernel_its_power_and_sorts_by_energy(analysed):
    row = analysed.line(" c  pressure_solve")
    watts = float(row.split(" W")[0].split("≈")[-1])
    assert watts == pytest.approx(28 + 400 * 0.97, rel=0.05)
    assert analysed.find(" b  advect")[1] < analysed.find(" d  fft")[1]
    analysed.click(*analysed.find("energy"))
    assert analysed.find(" b  advect")[1] > analysed.find(" d  fft")[1]


def test_the_detail_shows_timings_by_work_group_size(analysed):
    text = analysed.press("down", "enter").text
    for part in ("2,800 times", "Launches by duration", "Duration over time", "mean 40.0 µs"):
        assert part in text
    assert analysed.line("fastest  ").split("│")[-3].split()[0] == "256"
    assert "advect_velocity, all time" in analysed.press("right").text


def test_without_a_sensor_there_is_no_energy_column_and_the_detail_says_why():
    history = hosts.vm(20)
    history.add(trace_batch([event(15 * 10**9, 10**9)]))
    view = View(history, analyse=True)
    assert "energy" not in view.text
    assert "no energy, bandwidth or bytes: the device matches none" in view.press("enter").text


def test_a_finding_is_hinted_at_listed_and_can_be_gone_to(analysed):
    assert " f pressure_solve is fastest" in analysed.text
    assert "1  pressure_solve is fastest" in analysed.resize(200, 60).text
    assert "1  pressure_solve is fastest" in analysed.resize(160, 48).press("f").text
    assert "(idle)" in analysed.press("end").text
    analysed.press("1")
    assert analysed.screen.chosen_operation.name == "pressure_solve"
    assert not analysed.viewport.whole
    assert analysed.viewport.start_ns < EPOCH + 10 * 10**9


@pytest.mark.parametrize("keys", [("down", "enter"), ("f",)])
def test_the_pages_draw_at_any_size(analysed, keys):
    analysed.press(*keys)
    for size in [(12, 3), (13, 9), (20, 12), (30, 30), (73, 20), (74, 20), (300, 90)]:
        assert len(analysed.resize(*size).text.split("\n")) == size[1]


def test_an_old_answer_stands_for_new_data_but_never_for_a_new_question():
    woken, release = threading.Event(), threading.Event()
    background = Background(Listener(lambda _: woken.set(), pytest.fail), rest=0)
    wait_for(lambda: background.ask("a", 1, lambda: "first"))
    woken.clear()
    assert background.ask("a", 2, lambda: release.wait() and "second") == "first"
    assert background.ask("b", 2, lambda: release.wait() and "other") is None
    release.set()
    assert woken.wait(60)
    assert wait_for(lambda: background.ask("b", 2, lambda: "again")) == "other"
