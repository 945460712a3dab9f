"""Kernels' bytes, limits and verdicts on the screen, and the plot of memory against compute."""

import re

import pytest

from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.tui.actions.keymap import actions_for
from glmon.tui.draw.glyphs import ASCII
from glmon.tui.draw.scatter import SCALE_WIDTH, Dot, Scatter
from tests.support.fine_readings import counter_batches
from tests.support.given_costs import FOUR, GROUP, given_costs, program, stated
from tests.support.scenes import history_of
from tests.support.simulation import MS, Run
from tests.tui.driving import View


@pytest.fixture(scope="module")
def history():
    return program().history()


@pytest.fixture
def view(history):
    with given_costs(FOUR):
        yield View(history, replay=True, analyse=True)


def words(view):
    return " ".join(view.text.replace("│", " ").split())


def place_of(view, label):
    """The shares of compute and memory at which the plot has that dot, going by its scales."""
    lines = view.text.split("\n")
    top, foot = (next(y for y, line in enumerate(lines) if t in line) for t in ("100% ┤", " 0% ┤"))
    axis = lines[foot + 1]
    left, right = axis.index("└") + 1, axis.rindex("┬")
    y, found = next(
        (y, m) for y in range(top, foot + 1) if (m := re.search(label, lines[y][: right + 1]))
    )
    return (found.start(1) - left) / (right - left), (foot - y) / (foot - top)


def test_the_table_has_the_costs_and_sorts_by_them(view):
    row = " ".join(view.line(" a  reader").split())
    assert "≈2.00 kJ ≈500 W ≈2.51 GiB ≈858 MiB ≈900 GB/s ≈90% ≈10% memory" in row
    assert "*400 W" in view.line(" b  burner")
    assert "* modelled" in view.line("Kernels")
    x, y = view.find("compute  ")
    view.click(x, y)
    assert [line.split()[2] for line in view.text.split("\n")[y + 1 : y + 4]] == [
        *("burner", "writer", "chaser")
    ]


def test_a_narrow_table_keeps_the_verdict_and_energy(view):
    assert view.resize(80, 24).line("launches").split()[-3:-1] == ["energy", "bound"]


def test_the_detail_has_every_figure_and_the_verdicts_evidence(view):
    text = words(view.press("down", "down", "enter"))
    for part in (
        "energy *1.20 kJ ±2% power *400 W ±2% energy/launch *1.20 J ±2%",
        "read/launch <21.5 MiB",
        "memory 0% ±1 compute 95% ±1 busiest unit instruction issue",
        "Verdict bound by compute",
        "Memory is at 0%. Compute is at 95%.",
        "* is modelled",
    ):
        assert part in text
    assert "The limit is then usually a cache" in words(view.press("right"))


def test_the_findings_give_the_verdicts_and_fold_the_minor_kernels(view):
    text = words(view.press("f"))
    assert "Bound by memory, 50% of kernel time: reader and writer." in text
    assert "a reader 4.00 s 2.00 kJ ±2% 500 W ±2% 2.46 TiB ±1% 838 GiB ±1%" in text
    assert "(30 other kernels) 30.0 ms 6.00 J ±2%" in text


def test_a_kernel_in_a_group_names_it_and_has_its_figures_in_the_detail(history):
    grouped = dict.fromkeys(("reader", "writer"), stated(counted_in=GROUP))
    with given_costs(FOUR | grouped, group=stated(350, 0.5, 0.3)):
        view = View(history, replay=True, analyse=True)
        assert "group 1" in view.line(" a  reader")
        assert "No point for reader or writer" in words(view.press("b"))
        text = words(view.press("escape", "down", "enter"))
    assert "Group 1 energy 1.75 kJ ±2% power 350 W ±2%" in text
    assert "Group 1 is reader and writer" in text


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_the_plot_puts_each_kernel_at_its_shares(view, size):
    view.resize(*size).press("b")
    assert "more" not in view.text
    for label, shares in (
        ("(a)─? reader", (0.1, 0.9)),
        ("burner ─?(b)", (0.95, 0)),
        ("─(c)─+ chaser", (0.2, 0.3)),
        ("(d)─? writer", (0.4, 0.8)),
    ):
        assert place_of(view, label) == pytest.approx(shares, abs=0.05)
    assert view.line("70% ┤").count("·") > 10


def test_the_plot_picks_out_the_chosen_kernel_in_ascii_and_without_colour(history):
    with given_costs(FOUR):
        view = View(history, replay=True, analyse=True, size=(80, 24), glyphs=ASCII, colours=None)
        assert "[a]" in view.press("down", "b").text
        assert "burner: bound by compute Memory is at 0%." in words(view.press("down"))
        assert re.findall(r"\[\w\]", view.text) == ["[b]"]
        assert "?" not in ASCII.spell(view.text)
        assert "burner, all time" in view.press("enter").text


def test_a_minor_kernel_is_plotted_while_it_is_chosen(view):
    view.press(*["down"] * 5, "b")
    assert "[e]" in view.text
    assert "▶tiny0" in view.text


def test_kernels_far_from_both_limits_get_a_scale_that_spreads_them_out(history):
    low = {name: stated(100, 0.04 * n, 0.04) for n, name in enumerate(FOUR, 1)}
    with given_costs(low):
        view = View(history, replay=True, analyse=True).press("b")
    assert "root scale" in view.text
    assert place_of(view, "(d)─* writer") == pytest.approx((0.2, 0.4), abs=0.03)


def test_dots_at_one_place_all_show_and_stay_on_their_side_of_the_lines():
    scatter = Scatter(31, 11, 0.7, 1)
    scatter.plot([Dot((0.66, 0), (0.62, 0), letter, "", 0) for letter in "abcdefghijklmnopqrst"])
    lines = ["".join(text for text, _ in line)[SCALE_WIDTH:] for line in scatter.lines([0.7])]
    places = [(m.start(), y) for y, line in enumerate(lines) for m in re.finditer("[a-t]", line)]
    assert len(places) == 20
    assert all(x <= 21 and y >= 3 for x, y in places)


def test_an_empty_plot_says_why(vm):
    why = Unavailable(
        Reason.UNSUPPORTED, "needs --counters", remedy="Press C.", needs_counters=True
    )
    reads = Metric("gpu.0.memory_read", Unit.BYTES_PER_SECOND, "Reads", unavailable=why)
    run = Run().launch("a", MS, 2000)

    def plot(history):
        return words(View(history, analyse=True).press("b", "down"))

    assert "No kernel ran in this time." in plot(vm)
    assert "The plot needs the GPU's counters. Press C." in plot(run.history(catalogue=[reads]))
    assert "known (Bandwidth: not exposed in this virtual machine)." in plot(run.history())
    with given_costs({"a": stated(100, 0.5)}):
        assert "No kernel's share of the compute limit is known" in plot(run.history())


def test_with_no_kernel_the_plot_says_so_without_any_analysis(vm):
    assert "No kernel ran in this time." in View(vm, analyse=False).press("b").text


@pytest.mark.parametrize("keys", [("b", "down"), ("f",), ("down", "enter")])
def test_the_pages_of_costs_draw_at_any_size(view, keys):
    view.press(*keys)
    for size in [(12, 3), (13, 9), (20, 12), (30, 30), (73, 20), (74, 20), (300, 90)]:
        assert len(view.resize(*size).text.split("\n")) == size[1]


def test_the_plot_is_in_the_footer_the_help_and_the_palette(view):
    assert "b bounds" in view.text
    assert any(action.keys == ("b",) for action in actions_for(view.screen))
    assert "b plot memory against compute" in words(view.press("?"))


def test_the_header_says_whether_the_counters_that_were_asked_for_are_on(workstation):
    for history, status in (
        (history_of(counter_batches(3)), "counters on"),
        (workstation, "no counters"),
    ):
        view = View(history, size=(200, 48))
        assert (status in view.text, "C counters" in view.text) == (False, True)
        view.press("C")
        assert (status in view.text, "C stop counters" in view.text) == (True, True)
