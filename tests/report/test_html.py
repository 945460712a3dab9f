import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from glmon.analysis.costs import NEAR_LIMIT
from glmon.cli.main import main
from glmon.history import History
from glmon.model.batch import Batch, Marker
from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Unit
from glmon.report.html import charts, html_page
from glmon.report.html.sections import host_section
from glmon.report.view import RunView
from glmon.tui.draw import ink
from glmon.tui.state.legend import Legend
from tests.support.browser import chromium, visit
from tests.support.fine_readings import counter_batches, readings_in
from tests.support.given_costs import FOUR, given_costs, program, stated
from tests.support.recordings import record
from tests.support.scenes import EPOCH, history_of
from tests.support.simulation import GPU, MS, Run, Sensor
from tests.support.tools import REPOSITORY

MARKUP = '</script><img src=x onerror=alert(1)><a href="x">%{y}$title'
POWER = Sensor({"idle": 100, "hot": 600, "cool": 300}, burst_ms=20, noise=0.02)
RANGE = "document.querySelector('.timeline').layout.xaxis.range"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def write(path, *histories):
    path.write_text(html_page(list(map(RunView, histories)), title=MARKUP), "utf-8")
    return path


def overlay_colours(page, *shares):
    """The colours behind the first chart at those shares of its width, by name."""
    script = """async (shares) => {
        const image = new Image();
        image.src = document.querySelector('.timeline').layout.images[1].source;
        await image.decode();
        const pen = new OffscreenCanvas(image.width, 1).getContext('2d');
        pen.drawImage(image, 0, 0);
        const pixels = pen.getImageData(0, 0, image.width, 1).data;
        const places = shares.map((share) => 4 * Math.floor(share * image.width));
        return places.map((at) => Array.from(pixels.slice(at, at + 4)));
    }"""
    pixels = page.evaluate(script, shares)
    return ["none" if not a else "blue" if b > r else "orange" for r, _, b, a in pixels]


def test_a_recording_becomes_a_page_that_works(tmp_path, browser):
    run = Run().rest(2 * SECOND).launch("hot", 10 * MS, 400).rest(2 * SECOND)
    for size in (8, 16):
        run.launch("cool", size * MS, 100, local_x=size)
    for number in range(12):
        run.launch(f"minor{number}", MS, 1 + number)
    recording = record(tmp_path / "run.glmon", list(run.batches({"gpu.0.power": POWER})))
    assert main(["export", str(recording), "-o", str(tmp_path / "run.html")]) == 0
    seen = visit(browser, tmp_path / "run.html")
    page = seen.page

    words = page.inner_text("body")
    assert "cool is fastest with work-groups of 8" in words
    assert "(idle)" in words
    assert "not exposed in this virtual machine" in words
    assert overlay_colours(page, 0.1, 0.4, 0.65, 0.9) == ["none", "blue", "none", "orange"]

    page.locator(".timeline").scroll_into_view_if_needed()
    plot = page.locator(".timeline .nsewdrag").last.bounding_box()
    middle = plot["y"] + plot["height"] / 2
    page.mouse.move(plot["x"] + 0.3 * plot["width"], middle)
    page.wait_for_selector(".hoverlayer :text('hot 100%')")
    page.mouse.down()
    page.mouse.move(plot["x"] + 0.5 * plot["width"], middle, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {RANGE}[0] > 3 && {RANGE}[1] < 5.5")
    page.wait_for_function("() => document.querySelector('.timeline').layout.images[1].x > 3")
    assert overlay_colours(page, 0.1, 0.9) == ["blue", "blue"]
    page.click(".finding:has-text('is fastest with') button")
    page.wait_for_function(f"() => {RANGE}[0] > 7.5")
    page.click(".modebar-btn[data-title='Reset axes']")
    page.wait_for_function(f"() => {RANGE}[0] === 0")

    page.click(".chooser button")
    page.wait_for_selector(".timeline :text('GPU 0 power')", state="detached")
    page.click(".kernels th:text('Mean')")
    assert page.inner_text(".kernels tbody td") == "cool"
    page.fill("input", "MINOR1")
    assert page.locator(".kernels tbody tr:visible").count() == 3
    page.wait_for_selector(".timings .legend :text('16')")
    assert seen.trouble == []


def test_names_stay_text(tmp_path, browser):
    run = Run(replace(GPU, name=MARKUP)).launch(MARKUP, MS, 3000, jitter=0.5)
    metric = Metric("cpu.load", Unit.PERCENT, MARKUP)
    history = run.history({"cpu.load": lambda _: 50}, catalogue=[metric])
    history.add(Batch(EPOCH + SECOND, markers=(Marker(EPOCH + SECOND, MARKUP),)))
    seen = visit(browser, write(tmp_path / "page.html", history))
    page = seen.page

    assert page.title() == page.inner_text(".kernels tbody td") == MARKUP
    assert MARKUP in page.locator(".timeline .annotation-text").all_text_contents()
    page.locator(".timeline .nsewdrag").last.hover(force=True)
    page.wait_for_selector(".hoverlayer .legendtext")
    assert page.text_content(".hoverlayer").count(MARKUP) == 2
    assert page.locator("img, a[href='x'], svg a").count() == 0
    assert seen.trouble == []


def test_a_long_run_beside_an_empty_host(tmp_path, browser, monkeypatch):
    monkeypatch.setattr(charts, "_MOST_POINTS", 100)
    monkeypatch.setattr(charts, "_MOST_SPANS", 100)
    run = Run().launch("hot", SECOND, 700).rest(200 * SECOND).launch("cool", SECOND, 100)
    history = run.history({"cpu.load": lambda second: second % 100}, 2000)
    seen = visit(browser, write(tmp_path / "page.html", history, History("silent")), width=400)

    assert overlay_colours(seen.page, 0.3, 0.8, 0.95) == ["blue", "none", "orange"]
    assert seen.page.locator(".host").count() == 2
    assert seen.page.evaluate("document.documentElement.scrollWidth") <= 400
    assert seen.trouble == []


def test_a_short_range_can_be_zoomed_to_each_fine_reading(tmp_path, browser):
    batches = list(counter_batches(3))
    seen = visit(browser, write(tmp_path / "page.html", history_of(batches)))
    line = """async (range) => {
        const chart = document.querySelector('.timeline');
        const [start, end] = range ?? [];
        if (range) await Plotly.relayout(chart, {'xaxis.range[0]': start, 'xaxis.range[1]': end});
        const title = chart.layout.annotations.find((a) => a.text === 'GPU 0 memory read');
        return chart.data.findLast((trace) => trace.yaxis === title.yref.split(' ')[0]);
    }"""
    times, values = readings_in(batches)
    # Too many to tell apart are drawn as their mean.
    whole = np.array(seen.page.evaluate(line, None)["y"], float)
    assert len(whole) < len(values)
    assert np.nanmean(whole) == pytest.approx(values.mean() / 1e12, rel=0.01)
    drawn = seen.page.evaluate(line, [1.5, 1.7])
    at = np.searchsorted(drawn["x"], (times[1:] - EPOCH) / SECOND - 1e-6)
    np.testing.assert_allclose(np.array(drawn["y"], float)[at], values[1:] / 1e12, rtol=1e-3)
    assert seen.trouble == []


def test_past_the_pages_room_the_lesser_metrics_have_bands_instead(monkeypatch):
    monkeypatch.setattr(charts, "_MOST_READINGS_IN_ALL", 15_000)
    batches = list(counter_batches(10))
    drawn = {m["id"]: m for m in charts.host_charts(RunView(history_of(batches)))["metrics"]}
    whole = {name for name, chart in drawn.items() if "highs" not in chart}
    assert whole == {"gpu.0.power", "gpu.0.memory_read", "gpu.0.memory_write"}
    highest = max(filter(None, drawn["gpu.0.l1_active"]["highs"]))
    assert highest == pytest.approx(readings_in(batches, "gpu.0.l1_active")[1].max(), rel=1e-3)


def test_kernels_have_the_colours_that_the_screen_gives_them():
    history = Run().launch("finish", MS).launch("first", MS).launch("busiest", 9 * MS).history()
    legend = Legend()
    legend.update(history)
    colours = charts.coloured(RunView(history))
    assert [*map(legend.colour, colours)] == [*map(ink.kernel, colours.values())] != []
    style = (REPOSITORY / "src/glmon/report/html/page.css").read_text()
    themes = ((REPOSITORY / f"themes/{name}.toml").read_text() for name in ("light", "dark"))
    palettes = "".join(re.search(r"(?s)kernels = \[.*?\]", theme)[0] for theme in themes)
    assert re.findall(r"--colour-\d+: (#\w+)", style) == re.findall(r"#\w+", palettes)


def test_without_the_chart_library_it_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    recording = record(tmp_path / "run.glmon", [])
    assert main(["export", str(recording), "-o", str(tmp_path / "run.html")]) == 1
    assert "pip install plotly" in capsys.readouterr().err
    assert not (tmp_path / "run.html").exists()


def test_a_range_leaves_out_what_is_outside_it():
    history = Run().launch("early", MS, 1000).rest(SECOND).launch("late", MS, 1000).history()
    own = html_page([RunView(history, EPOCH + 1500 * MS)]).partition("<script>")[0]
    assert ">late<" in own
    assert "early" not in own.partition("</style>")[2]


def test_the_page_plots_memory_against_compute_and_folds_minor_kernels(tmp_path, browser):
    history = program(minor=3).launch(MARKUP, MS, 500).history()
    with given_costs(FOUR | {MARKUP: stated(300, 0.5, 0.6)}):
        seen = visit(browser, write(tmp_path / "page.html", history))
    page = seen.page
    assert "Bound by compute, 29% of kernel time: burner." in page.inner_text("body")
    assert "Compute is at 95%." in page.inner_text(".verdict:has-text('burner')")

    page.wait_for_selector(".bounds .point")
    traces, lines = page.eval_on_selector(".bounds", "plot => [plot.data, plot.layout.shapes]")
    places = [(trace["x"][0], trace["y"][0]) for trace in traces]
    assert places == [(0.1, 0.9), (0.95, 0), (0.2, 0.3), (0.4, 0.8), (0.6, 0.5)]
    assert traces[2]["error_y"]["array"] == pytest.approx([0.1])
    assert (lines[0]["x0"], lines[1]["y0"]) == (NEAR_LIMIT, NEAR_LIMIT)
    sizes = [trace["marker"]["size"] for trace in traces]
    assert sizes == sorted(set(sizes), reverse=True)
    assert page.locator(".bounds .textpoint").all_text_contents()[:4] == list(FOUR)
    points = page.locator(".bounds .scatterlayer .point")
    swatch = page.locator(".kernels tr:has-text('burner') .swatch")
    colour = swatch.evaluate("swatch => getComputedStyle(swatch).backgroundColor")
    assert points.nth(1).evaluate("point => point.style.fill") == colour

    points.first.hover(force=True)
    page.wait_for_selector(".bounds .hoverlayer :text('Read/launch: 2.51 GiB ±1%')")
    points.last.hover(force=True)
    page.wait_for_selector(".bounds .hoverlayer :text('Memory: 50% ±1')")
    assert MARKUP in page.text_content(".bounds .hoverlayer")
    assert page.locator("img, a[href='x'], svg a").count() == 0

    def names():
        return page.locator(".traffic tr:visible td:first-child").all_text_contents()

    assert names() == [*FOUR, MARKUP, "(3 other kernels)", "(idle)", "(whole)"]
    page.check("section:has(.traffic) .unfold input")
    assert (len(names()), "(3 other kernels)" in names()) == (10, False)
    assert seen.trouble == []


def test_a_minor_kernel_has_no_table_of_work_groups_on_the_page():
    run = Run().launch("speck", 1000, 5, local_x=8).launch("speck", 1000, 5, local_x=16)
    run.launch("swept", MS, 50, local_x=32).launch("swept", MS, 50, local_x=64)
    shown = host_section(RunView(run.history()))
    assert re.findall(r"<tr><td>(\d+)</td>", shown) == ["32", "64"]
