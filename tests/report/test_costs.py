"""The summary's answer, its folding of minor kernels, and the costs in text and JSON."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from glmon.analysis.costs import Estimate
from glmon.cli.main import main
from glmon.model.batch import Batch
from glmon.model.clock import SECOND
from glmon.model.events import Queue, Running, Tally, Trace
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.report.breakdown import how_many_matter
from glmon.report.summary import traced_lines
from glmon.report.view import RunView
from tests.support.given_costs import FOUR, GROUP, given_costs, program, stated
from tests.support.recordings import record
from tests.support.reports import json_of
from tests.support.scenes import EPOCH, history_of
from tests.support.simulation import CPU, MS, Run, Sensor

RECORDINGS = Path(__file__).parents[3] / "shared/cases/recordings"


def summary(history, **options):
    return traced_lines(RunView(history), **options)


def prose(lines):
    return " ".join(" ".join(lines).split())


def rows(lines, heading="Kernel"):
    """Each row's cells after its name, by that name. The heading is a row too."""
    block = next(b for b in "\n".join(lines).split("\n\n") if b.startswith(f"{heading}  "))
    split = (re.split(" {2,}", line) for line in block.splitlines())
    return {name: cells for name, *cells in split}


def test_the_answer_comes_before_any_table():
    with given_costs(FOUR):
        lines = summary(program().history())
    assert prose(lines[1 : lines.index("", 1)]) == (
        "In 12.0 s, Test GPU ran kernels for 10.0 s. It used 4.46 kJ, 4% of that while idle."
        " It read 2.87 TiB and wrote 1.68 TiB."
        " reader takes the most kernel time, 40%, and the most energy, 2.00 kJ."
        " 4 of 34 kernels take 99% of that time."
        " Bound by memory, 50% of kernel time: reader and writer."
        " Move fewer bytes, or reuse them from a cache."
        " Bound by compute, 30% of kernel time: burner. Busiest: instruction issue."
        " Bound by neither, 20% of kernel time: chaser."
        " The limit is then usually a cache, or waiting for loads or barriers."
    )


def test_each_kernel_has_its_energy_bytes_limits_and_verdict():
    with given_costs(FOUR):
        lines = summary(program().history(), whole=True)
    times, traffic = rows(lines), rows(lines, "Memory and compute")
    assert times["reader"][-3:] == ["2.00 kJ ±2%", "500 W ±2%", "memory"]
    assert times["burner"][-3:] == ["*1.20 kJ ±2%", "*400 W ±2%", "compute"]
    assert traffic["reader"][:4] == ["2.46 TiB ±1%", "2.51 GiB", "838 GiB ±1%", "858 MiB"]
    assert traffic["chaser"][-2:] == ["30% ±10", "20% ±10"]
    assert traffic["burner"][:2] == ["<21.0 GiB", "<21.5 MiB"]
    assert prose(lines).count("* is modelled") == 1
    assert "burner: bound by compute Memory is at 0%. Compute is at 95%." in prose(lines)
    assert max(map(len, lines)) <= 100


def test_minor_kernels_are_one_row_with_its_own_figures_unless_all_are_asked_for(tmp_path, capsys):
    path = str(record(tmp_path / "run.glmon", list(program().batches())))

    def report(*options):
        with given_costs(FOUR):
            assert main(["report", path, *options]) == 0
        return capsys.readouterr().out

    folded, every = report(), report("--all-kernels")
    table = rows(folded.splitlines())
    assert list(table) == ["Kernel", *FOUR, "(30 other kernels)", "(idle)", "(whole)"]
    assert table["(30 other kernels)"][:3] == ["300", "30.0 ms", "0.3%"]
    assert table["(30 other kernels)"][-2:] == ["6.00 J ±2%", "200 W ±2%"]
    assert ("--all-kernels" in folded, "tiny" in folded) == (True, False)
    assert len(rows(every.splitlines())) == 3 + 34
    assert not re.search("other kernels|--all-kernels|work-group size", every)
    assert len(json.loads(report("--json"))["kernels"]) == 34


@pytest.mark.parametrize(
    ("shares", "count"),
    [
        ([], 0),
        ([0.99, 0.005, 0.005], 3),
        ([0.985, 0.005, 0.005, 0.005], 1),
        ([0.5, 0.385, *[0.005] * 23], 5),
        ([0.002] * 500, 20),
        ([0.0005] * 2000, 1),
    ],
)
def test_how_many_kernels_matter(shares, count):
    assert how_many_matter(shares) == count


def test_the_answer_says_so_if_no_kernel_is_large():
    run = Run()
    for number in range(200):
        run.launch(f"k{number}", MS, 10)
    assert "None of the 200 kernels takes as much as 1% of kernel time." in summary(run.history())


@pytest.mark.parametrize("running", [False, True])
def test_a_kernel_that_was_never_timed_is_folded_unless_it_has_not_ended(running):
    run = program(minor=4)
    number = run.ids.setdefault("stuck", len(run.ids))
    history = run.history()
    unended = (Running(number, 1, EPOCH + SECOND),) * running
    history.add(
        Batch(EPOCH + 13 * SECOND, trace=Trace(tallies=(Tally(number, 1, 1),), running=unended))
    )
    table = rows(summary(history))
    assert ("stuck" in table, "(4 other kernels)" in table) == (running, running)


def test_work_group_tables_are_of_large_kernels_and_mark_launches_that_are_estimates():
    run = Run().launch("speck", 1000, 5, local_x=8).launch("speck", 1000, 5, local_x=16)
    run.launch("swept", MS // 4, 4000, local_x=8).launch("swept", MS // 3, 6000, local_x=16)
    exact, sampled = (summary(run.history(timed_one_in=n)) for n in (1, 10))
    assert [line for line in exact if line.endswith("work-group size")] == [
        "swept by work-group size"
    ]
    assert "Relative p5 p95 Max 8 4000 250 µs" in prose(exact)
    (count,) = re.findall(r"Relative p5 p95 Max 8 ~(\d+) 250 µs", prose(sampled))
    assert int(count) == pytest.approx(4000, abs=10)


@pytest.mark.parametrize("watts", [Estimate(726, 660), Estimate(100, 308)])
def test_a_useless_estimate_of_power_is_left_out_and_the_note_says_so(watts):
    with given_costs(FOUR | {"writer": stated(watts, 0.8, 0.4)}):
        lines = summary(program().history())
    assert rows(lines)["writer"][-3:] == ["-", "-", "memory"]
    assert "No energy for writer: it is known too roughly." in lines


def test_kernels_without_figures_are_shown_as_a_group_and_explained_once():
    grouped = dict.fromkeys(("chaser", "writer"), stated(counted_in=GROUP))
    with given_costs(FOUR | grouped, group=stated(350, 0.5, 0.3)):
        view = RunView(program().history())
        lines = traced_lines(view)
    times, traffic = rows(lines), rows(lines, "Memory and compute")
    assert times["chaser"][-3:] == times["writer"][-3:] == ["group 1", "group 1", "-"]
    assert times["(group 1)"] == ["3.00 s", "1.05 kJ ±2%", "350 W ±2%"]
    assert (set(traffic["chaser"]), traffic["(group 1)"][0]) == ({"group 1"}, "1.02 TiB ±2%")
    assert [line for line in lines if line.startswith(("Group", "No "))] == [
        "Group 1 is chaser and writer: the readings cannot tell them apart.",
        "No verdict for chaser (a share is not known), nor for writer.",
    ]
    assert [k["counted_in"] for k in json_of(view)["kernels"][:4]] == [None, None, GROUP, GROUP]


def test_many_kernels_that_lack_a_figure_share_one_note():
    with given_costs({"reader": FOUR["reader"]}, others=stated()):
        notes = [line for line in summary(program().history()) if line.startswith("No ")]
    assert notes == [
        "No energy for burner (the sensor is too slow), nor for 3 more.",
        "No bytes for burner (the counters are too slow), nor for 3 more.",
        "No verdict for burner (a share is not known), nor for 2 more.",
    ]


def test_a_device_with_bytes_and_no_compute_share_has_no_such_column():
    with given_costs({}, others=stated(50, 0.5)):
        lines = summary(replace(program(), device=CPU).history())
    assert rows(lines, "Memory and compute")["Memory and compute"][-2:] == ["Bandwidth", "Memory"]
    assert not re.search("Bound by|Compute", prose(lines))


@pytest.mark.parametrize(
    ("why", "notes"),
    [
        (
            Unavailable(
                Reason.UNSUPPORTED,
                "needs --counters",
                remedy="Run with --counters.",
                needs_counters=True,
            ),
            ["--counters would give each kernel's bytes, and what bounds it."],
        ),
        (
            Unavailable(Reason.DEPENDENCY, "no CUPTI", remedy="Install it."),
            ["No bytes or verdicts: no CUPTI. Install it."],
        ),
        (Unavailable(Reason.HARDWARE, "this GPU has no counters"), []),
    ],
)
def test_counters_are_offered_only_where_they_would_help(why, notes):
    reads = Metric("gpu.0.memory_read", Unit.BYTES_PER_SECOND, "Reads", unavailable=why)
    on_gpu, on_cpu = (
        [line for line in summary(run.history(catalogue=[reads])) if "bytes" in line]
        for run in (program(0), replace(program(0), device=CPU))
    )
    assert (on_gpu, on_cpu) == (notes, [])


def test_json_has_each_figure_with_its_uncertainty_and_null_for_the_unknown():
    with given_costs(FOUR | {"writer": stated()}):
        reader, burner, _, writer = json_of(RunView(program(0).history()))["kernels"]
    expected = {
        "read_bytes": 2.7e12,
        "read_uncertainty_bytes": 3e10,
        "written_bytes": 0.9e12,
        "written_uncertainty_bytes": 1e10,
        "read_bytes_per_launch": 2.7e9,
        "written_bytes_per_launch": 0.9e9,
        "energy_j_per_launch": 2,
        "memory_share": 0.9,
        "memory_share_uncertainty": 0.01,
        "compute_share": 0.1,
        "compute_share_uncertainty": 0.01,
        "compute_unit": "instruction issue",
        "bound": "memory",
        "energy_modelled": False,
    }
    assert {key: reader[key] for key in expected} == pytest.approx(expected)
    assert {writer[key] for key in expected} == {None}
    assert burner["energy_modelled"] is True
    assert burner["bound_evidence"] == ["Memory is at 0%.", "Compute is at 95%."]
    assert (reader["why_no_bytes"], writer["why_no_bytes"]) == (None, "the counters are too slow")
    assert (reader["why_no_bound"], writer["why_no_bound"]) == (None, "a share is not known")


def test_the_rows_of_the_folded_table_add_up_to_the_whole():
    run = Run().rest(SECOND).launch("a", MS, 3000).launch("read buffer", MS, 1000, bytes=9)
    for number in range(10):
        run.launch(f"tiny{number}", MS, 25)
    levels = {"idle": 100, "a": 500, "read buffer": 200} | dict.fromkeys(list(run.ids)[2:], 300)
    history = run.rest(SECOND).history({"gpu.0.power": Sensor(levels, burst_ms=20)})
    breakdown = RunView(history).breakdown
    listed = [*breakdown.kernels, *breakdown.totals(breakdown.kernels)]
    assert {row.name: row.cost.energy_j.value for row in listed} == pytest.approx(
        {"a": 1500, "(10 other kernels)": 75, "(transfers)": 200, "(idle)": 200, "(whole)": 1975},
        rel=0.05,
    )


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the shared recordings are not here")
@pytest.mark.parametrize("name", ["tinygrad-h200", "short-turns-h100", "four-kernels-h100"])
def test_a_real_gpus_summary_is_short_and_narrow_and_has_no_useless_figure(name, capsys):
    main(["report", str(RECORDINGS / f"{name}.glmon")])
    text = capsys.readouterr().out.partition("\nMetric ")[0]
    assert max(map(len, text.splitlines())) <= 100
    assert len(rows(text.splitlines())) <= 20
    assert not re.search(r"<[\d.]+ [mk]?[WJ]\b|±[5-9]\d%|by work-group size", text)


def test_each_device_has_its_own_sentence_and_totals():
    run = Run().rest(SECOND).launch("on_gpu", MS, 2000).launch("on_cpu", MS, 1000, queue=2)
    run.rest(SECOND)
    sensors = {
        "gpu.0.power": Sensor({"idle": 100, "on_gpu": 500}, burst_ms=20),
        "power.package.0": Sensor({"idle": 10, "on_cpu": 60}, burst_ms=20),
    }
    first, *rest = run.batches(sensors)
    second_device = Batch(EPOCH, trace=Trace(queues=(Queue(2, 77, "demo", 2, CPU),)))
    lines = summary(history_of([first, second_device, *rest]))
    assert "In 5.00 s, Test GPU ran kernels for 2.00 s. It used 1.30 kJ" in prose(lines)
    assert "In 5.00 s, Test CPU ran kernels for 1.00 s. It used 100 J" in prose(lines)
    assert list(rows(lines))[3:] == ["(cpu idle)", "(cpu whole)", "(gpu.0 idle)", "(gpu.0 whole)"]
