"""What `glmon diff` says of a launch's energy, bytes and verdict, and which kernels it folds."""

import json

import pytest

from glmon.analysis.comparison import compare
from glmon.analysis.gate import judge
from glmon.analysis.profile import profile_of
from glmon.analysis.study import Study
from glmon.cli.main import main
from glmon.report.comparison import comparison_json, comparison_lines
from tests.support.given_costs import FOUR, given_costs, program, stated
from tests.support.recordings import record
from tests.support.simulation import MS, Run


def profile(costs, run=None):
    with given_costs(costs):
        return profile_of(Study((run or program(0)).history()))


def shown(a, b, limit=None):
    """The text with single spaces, and each kernel's JSON by its name."""
    comparison = compare(a, b)
    judgement = None if limit is None else judge(comparison, limit)
    whole = json.loads(json.dumps(comparison_json(comparison, judgement), allow_nan=False))
    text = " ".join(" ".join(comparison_lines(comparison, judgement)).split())
    return text, {kernel["name"]: kernel for kernel in whole["kernels"]}


def test_changed_costs_are_told_and_never_fail_the_gate():
    a, b = profile(FOUR), profile(FOUR | {"reader": stated(600, 0.45, 0.9, modelled=True)})
    text, kernels = shown([a], [b], 0.1)
    assert "reader energy 2.00 J *2.40 J +20% ±4% higher" in text
    assert "bytes read 2.51 GiB 1.26 GiB -50% ±3% lower" in text
    assert "bound memory compute changed memory share 90% ±2 45% ±1" in text
    assert "Nothing is over 10% slower." in text
    reader = kernels["reader"]
    assert reader["bound"] == {"a": "memory", "b": "compute", "changed": True}
    written = reader["written_bytes_per_launch"]
    assert (written["a"], written["change"]) == pytest.approx((0.9e9, -0.5))
    assert (written["beyond_noise"], reader["energy_j_per_launch"]["modelled"]) == (True, True)
    assert kernels["writer"]["bound"]["changed"] is False


def test_more_launches_of_the_same_cost_are_no_change():
    a, b = (profile(FOUR, Run().launch("reader", MS, count)) for count in (1000, 3000))
    reader = shown([a], [b])[1]["reader"]
    assert reader["energy_j"]["beyond_noise"]
    for key in "energy_j", "read_bytes", "written_bytes":
        assert reader[f"{key}_per_launch"]["change"] == pytest.approx(0)


def test_a_change_within_the_uncertainties_is_none():
    a, b = (profile({"reader": stated(500, share, 0.1, error=0.05)}) for share in (0.72, 0.68))
    text, kernels = shown([a], [b])
    assert "bound memory neither unclear" in text
    assert kernels["reader"]["bound"]["changed"] is False
    assert kernels["reader"]["read_bytes_per_launch"]["beyond_noise"] is False


def test_bytes_that_were_next_to_none_rise_by_no_percentage():
    a, b = (profile({"reader": stated(500, share, 0.1)}) for share in (0.001, 0.5))
    assert "bytes read <31.5 MiB 1.40 GiB higher" in shown([a], [b])[0]


def test_a_side_whose_runs_disagree_or_that_lacks_counters_has_no_verdict():
    runs = [profile({"reader": stated(500, share, 0.1)}) for share in (0.9, 0.3)]
    assert shown(runs, runs[:1])[1]["reader"]["bound"] == {
        "a": None,
        "b": "memory",
        "changed": None,
    }
    text, kernels = shown([profile(dict.fromkeys(FOUR, stated(500)))], runs[:1])
    assert "bytes read" not in text
    assert kernels["reader"]["read_bytes_per_launch"]["a"] is None


def test_among_many_kernels_only_those_whose_costs_changed_are_listed():
    run = Run()
    for number in range(10):
        run.launch(f"k{number}", MS, 200)
    text, _ = shown([profile({}, run)], [profile({"k7": stated(300, 0.1, 0.1)}, run)])
    assert "Change k7 energy 200 mJ 300 mJ" in text
    assert text.count("bytes read") == 2
    assert "For 9 other kernels, nothing beyond noise changed in a launch's energy," in text


def test_minor_kernels_are_folded_unless_the_gate_names_them_or_all_are_asked_for(tmp_path, capsys):
    runs = program().launch("speck", MS, 20), program().launch("speck", 2 * MS, 20)
    paths = [str(record(tmp_path / f"{n}.glmon", list(r.batches()))) for n, r in enumerate(runs)]

    def table(*options):
        assert main(["diff", *paths, *options]) == 0
        *rows, last = capsys.readouterr().out.split("\n\n")[0].splitlines()[1:]
        return [row.split()[0] for row in rows], last

    assert table() == (
        list(FOUR),
        "31 other kernels took 50.0 ms in A and 70.0 ms in B. --all-kernels lists them.",
    )
    assert table("--fail-over", "10%")[0] == [*FOUR, "speck"]
    assert len(table("--all-kernels")[0]) + 1 == 35


def test_it_says_which_side_had_no_counters():
    counted, plain = profile(FOUR), profile({name: stated(400) for name in FOUR})
    assert "Only B has bytes by kernel" in shown([plain], [counted])[0]
    assert "has bytes by kernel" not in shown([plain], [plain])[0] + shown([counted], [counted])[0]
