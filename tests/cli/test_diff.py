import itertools
import json
import os
import sys

import pytest

from glmon.cli.main import main
from tests.support.recordings import record
from tests.support.simulation import MS, Run
from tests.support.tools import REPOSITORY, glmon


def recorded(path, each_ms, name="saxpy"):
    run = Run().launch(name, each_ms * MS, 300, jitter=0.01).launch("read buffer", MS, 50, bytes=64)
    return str(record(path, list(run.batches({"cpu.load": lambda _: 50}))))


@pytest.fixture
def pair(tmp_path):
    return recorded(tmp_path / "a.glmon", 10), recorded(tmp_path / "b.glmon", 12.5)


def test_it_prints_the_change_and_fails_only_when_asked(pair, capsys):
    assert main(["diff", *pair]) == 0
    row = capsys.readouterr().out.splitlines()[1].split()
    assert row[:3] == ["saxpy", "slower", "300"]
    assert "+25%" in row
    assert main(["diff", *pair, "--fail-over", "10%"]) == 1
    assert capsys.readouterr().err == "glmon: slower by over 10%: saxpy (+25%)\n"
    assert main(["diff", *pair, "--fail-over", "30"]) == 0
    assert main(["diff", *reversed(pair), "--fail-over", "10%"]) == 0


def test_json(pair, capsys):
    assert main(["diff", *pair, "--json", "--fail-over", "10%"]) == 1
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    (kernel,), (transfer,) = result["kernels"], result["transfers"]
    assert (result["failed"], kernel["verdict"], transfer["verdict"]) == (
        True,
        "slower",
        "no change",
    )
    assert kernel["mean_s"]["b"] == pytest.approx(0.0125, rel=0.01)
    assert kernel["best_s"]["change"] == pytest.approx(0.25, abs=0.01)
    assert kernel["energy_j"]["a"] is None
    assert result["metrics"]["cpu.load"]["beyond_noise"] is False


def test_a_folder_is_repeated_runs(tmp_path, capsys):
    for side, times_ms in {"a": (10, 14, 8), "b": (12.5, 10, 15)}.items():
        (tmp_path / side).mkdir()
        for each_ms in times_ms:
            recorded(tmp_path / side / f"{each_ms}.glmon", each_ms)
    words = ["diff", str(tmp_path / "a"), str(tmp_path / "b"), "--fail-over", "10%"]
    assert main(words) == main([*words, "--fail-undecided"]) == 1
    capsys.readouterr()
    assert main([*words, "--no-fail-undecided"]) == 0
    printed = capsys.readouterr()
    assert "UNDECIDED: cannot tell whether saxpy is over 10% slower." in printed.out
    assert "To decide it: Record 5 or more runs" in printed.out
    assert printed.err.startswith("glmon: undecided: could not judge saxpy")
    for option, failed in (("--fail-undecided", True), ("--no-fail-undecided", False)):
        main([*words, option, "--json"])
        result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert (result["failed"], result["undecided"]) == (failed, ["saxpy"])
        assert "the runs of A disagree" in result["undecided_reasons"][0]["why"]


def test_a_gate_with_nothing_to_judge_does_not_pass(pair, tmp_path, capsys):
    empty = str(record(tmp_path / "empty.glmon", []))
    assert main(["diff", empty, empty]) == 0
    assert main(["diff", pair[0], empty, "--fail-over", "10%"]) == 1
    assert "empty.glmon: it is a run with no timed kernel" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["missing.glmon"], 1, "missing.glmon"),
        (["."], 1, ". is a folder with no *.glmon recording in it"),
        (["B", "--fail-over", "soon"], 2, "'soon' is not a percentage"),
        (["B", "--fail-undecided"], 2, "needs --fail-over"),
        (["B", "--no-fail-undecided"], 2, "--no-fail-undecided needs --fail-over"),
        (["B", "--fail-over", "nan"], 2, "'nan' is not a percentage"),
        (["B", "--fail-over", "0.1"], 2, "write 10% or 0.1%, not 0.1"),
    ],
)
def test_bad_input(pair, tmp_path, monkeypatch, capsys, words, status, message):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    assert main(["diff", pair[0], *words]) == status
    assert message in capsys.readouterr().err


def test_identical_real_runs_are_never_slower_and_a_quarter_slower_is(tmp_path):
    # One core and launches shorter than a time slice, so that this holds on a loaded machine.
    environ = os.environ | {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"}
    program = [sys.executable, REPOSITORY / "tests/analysis/steady_kernel.py"]
    paths = [str(tmp_path / f"{number}.glmon") for number in range(6)]
    for path, steps in zip(paths, [200_000] * 5 + [250_000], strict=True):
        result = glmon("run", "--no-tui", "--record", path, "--", *program, steps, env=environ)
        assert result.returncode == 0, result.stderr
    *identical, slower = paths
    pairs = itertools.combinations(identical, 2)
    # On a loaded machine the answer may rightly be undecided, but never wrong.
    gate = ["--fail-over", "10%", "--no-fail-undecided"]
    assert [main(["diff", *pair, *gate]) for pair in pairs] == [0] * 10
    assert [main(["diff", path, slower, *gate]) for path in identical] == [1] * 5
