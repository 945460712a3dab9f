"""`diff --fail-over` passes what it has shown to be no slower, and says why of all else."""

import json
import os
import re
import sys
from dataclasses import replace
from itertools import count

import pytest

from glmon.cli.main import main
from glmon.model.batch import Batch, Outcome
from glmon.model.events import Device, Flag, Operation, Running, Tally, Trace, Uncounted
from tests.support.recordings import record
from tests.support.scenes import EPOCH
from tests.support.simulation import GPU, MS, Run
from tests.support.tools import REPOSITORY, glmon

US = 1000
CORES = Device("Test CPU", is_cpu=True, compute_units=8)
UNEXPLAINED = "unexplained: a, b"


def rounds(*steps, device=GPU, seed=0, times=10):
    """Each step is the arguments of `Run.launch`, with any fields last."""
    run = Run(device, seed)
    for _ in range(times):
        for name, duration_ns, launches, *fields in steps:
            run.launch(name, duration_ns, launches, jitter=0.01, **dict(*fields))
    return run


def steady(**options):
    return rounds(("k", MS, 100), **options)


def as_the_layer_tells(batch):
    """Unexplained time is of its own kind, and is no launch."""
    if not batch.trace:
        return batch
    ids = {item.id for item in batch.trace.operations if item.name == UNEXPLAINED}
    operations = tuple(
        Operation.unexplained(item.id, "ab") if item.id in ids else item
        for item in batch.trace.operations
    )
    tallies = tuple(tally for tally in batch.trace.tallies if tally.operation not in ids)
    return replace(batch, trace=replace(batch.trace, operations=operations, tallies=tallies))


@pytest.fixture
def save(tmp_path):
    numbers = count()

    def save(run, *, pressure=1, one_in=1, ending="closed", outcome=None, to="", **last_trace):
        metrics = {"pressure.cpu": pressure if callable(pressure) else lambda _: pressure}
        batches = list(map(as_the_layer_tells, run.batches(metrics, 100, one_in)))
        trace = Trace(**last_trace) if last_trace else None
        batches.append(Batch(EPOCH + run.now_ns, outcome=outcome, trace=trace))
        (tmp_path / to).mkdir(exist_ok=True)
        path = tmp_path / to / f"{next(numbers)}.glmon"
        return record(path, batches, batches_a_commit=1000, ending=ending)

    return save


@pytest.fixture
def gate(save, capsys):
    """Gives "pass", or what it said on standard error; and checks that all else agrees."""

    def gate(a, b):
        paths = [str(save(side) if isinstance(side, Run) else side) for side in (a, b)]
        words = ["diff", *paths, "--fail-over", "10%"]
        status, (table, said) = main(words), capsys.readouterr()
        assert status == bool(said)
        passed = "Nothing is over 10% slower." in table or "work is not over 10% slower" in table
        assert passed == (not said)
        assert ("To decide it: " in table) == said.startswith("glmon: undecided")
        for change, noise in re.findall(r"([-+]\d+)% ±(\d+)%", table):
            assert int(noise) < 100
            assert int(change) - int(noise) >= -100
        assert main([*words, "--json"]) == status
        assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["failed"] == status
        lenient = main([*words, "--no-fail-undecided"])
        assert lenient == (status and not said.startswith("glmon: undecided"))
        capsys.readouterr()
        return said.removeprefix("glmon: ").strip() or "pass"

    return gate


def with_stalls(name, stall_ns, flags=Flag.INFERRED, seed=0, kernels="k"):
    """Two seconds of 20 µs launches, and ten stalls."""
    steps = [(kernel, 20 * US, 10_000 // len(kernels)) for kernel in kernels]
    return rounds(*steps, *[(name, stall_ns, 1, {"flags": flags})] * bool(stall_ns), seed=seed)


def sampled_run(run):
    """The same run, in which one short launch in 40 is timed and each stall has weight 1."""

    class Sampled(Run):
        def _trace(self, events, timed_one_in, runs_ms):
            long = events["end_ns"] - events["start_ns"] > MS
            sampled = super()._trace(events[~long], 40, runs_ms)
            whole = super()._trace(events[long], 1, runs_ms)
            tallies = sampled.tallies + whole.tallies
            return replace(sampled, events=sampled.events + whole.events, tallies=tallies)

    return Sampled(run.device, run.seed, run.now_ns, run.ids, run.pieces)


HEALTHY = {
    "steady": lambda seed: steady(seed=seed),
    "on a CPU": lambda seed: steady(seed=seed, device=CORES),
    "a sampled storm": lambda seed: sampled_run(with_stalls("k", 0, seed=seed)),
    "tiny launches": lambda seed: rounds(("k", 3 * US, 2000), seed=seed),
    "one long launch": lambda seed: rounds(("k", 400 * MS, 1), times=1, seed=seed),
    "a cold start": lambda seed: Run(seed=seed).launch("k", 900 * MS).launch("k", MS, 500),
    "growing launches": lambda seed: Run(seed=seed).launch("k", MS, 99).launch("k", 9 * MS, 99),
    "uneven launches": lambda seed: Run(seed=seed).launch("k", MS, 3000, jitter=0.5),
    "mostly transfers": lambda seed: rounds(
        ("write buffer", 9 * MS, 3, {"bytes": 1 << 20}), ("k", MS, 3), seed=seed
    ),
    "only transfers": lambda seed: rounds(("write buffer", 9 * MS, 3), seed=seed),
    "its own stalls": lambda seed: sampled_run(with_stalls("k", 200 * MS, seed=seed)),
    "its own unexplained stalls": lambda seed: sampled_run(
        with_stalls(UNEXPLAINED, 200 * MS, seed=seed, kernels="ab")
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_of_the_same_thing_pass(gate, name):
    assert gate(HEALTHY[name](1), HEALTHY[name](2)) == "pass"


def test_what_is_faster_or_within_the_limit_passes(gate, save):
    finished = Outcome("app", 7, exit_status=0)
    assert gate(steady(), save(rounds(("k", 1.07 * MS, 100)), outcome=finished)) == "pass"
    assert gate(steady(), rounds(("k", MS / 2, 200))) == "pass"
    assert gate(steady(), rounds(("k", MS, 95))) == "pass"
    assert gate(steady(), rounds(("k", MS, 100), ("new", MS, 3))) == "pass"
    assert gate(steady(device=CORES), save(steady(device=CORES), pressure=90)) == "pass"


def test_the_same_bytes_in_fewer_transfers_pass_and_fewer_bytes_do_not(gate):
    def run(each_ms, transfers, size):
        return rounds(("k", MS, 20), ("read buffer", each_ms * MS, transfers, {"bytes": size}))

    assert gate(run(1, 20, 1000), run(9, 2, 10_000)) == "pass"
    assert gate(run(1, 20, 1000), run(15, 2, 10_000)).startswith("slower by over 10%: read buffer")
    assert gate(run(1, 20, 1000), run(2, 10, 1000)).startswith("slower by over 10%: read buffer")


def test_twice_as_slow_in_a_benchmark_of_fixed_length(gate):
    assert gate(steady(), rounds(("k", 2 * MS, 50))) == "slower by over 10%: k (+100%)"


def test_more_launches_in_the_same_time(gate):
    before, after = Run().launch("k", MS, 300, gap_ns=3 * MS), Run().launch("k", MS, 600, gap_ns=MS)
    assert "B launched more in the same time" in gate(before, after)


def test_a_change_that_noise_could_take_past_the_limit(gate):
    assert "it could be up to 11% slower" in gate(steady(), rounds(("k", 1.095 * MS, 100)))


@pytest.mark.parametrize("flags", [Flag.INFERRED, Flag.SUMMARY, 0])
def test_stalls(gate, flags):
    said = gate(sampled_run(with_stalls("k", 0)), sampled_run(with_stalls("k", 200 * MS, flags)))
    assert re.match(r"slower by over 10%: k \(\+(99|10[01])%: its longest launch took 20. ms", said)


def test_one_stall(gate):
    after = Run().launch("k", MS, 500).launch("k", 300 * MS).launch("k", MS, 499)
    assert gate(steady(), after).startswith("slower by over 10%: k (+30%: its longest launch took")


def test_stalls_in_a_kernel_that_otherwise_hardly_counts(gate):
    def run(stall_ns):
        return rounds(("k", MS, 100), ("tiny", US, 99), ("tiny", stall_ns, 1))

    assert gate(run(US), run(8 * MS)).startswith("slower by over 10%: tiny")


def test_unexplained_stalls(gate):
    def run(stall_ns):
        return sampled_run(with_stalls(UNEXPLAINED, stall_ns, kernels="ab"))

    said = gate(run(0), run(200 * MS))
    assert re.match(r"slower by over 10%: a or b \(\+(99|10[01])%: \S+ s went in", said)
    assert gate(run(50 * MS), run(200 * MS)).startswith("slower")
    # It is 8% of the two together, and would be 16% of either.
    assert "a: time that no timed launch accounts for could be its own" in gate(
        run(0), run(16 * MS)
    )
    assert gate(run(200 * MS), run(0)) == "pass"


def test_unexplained_time_on_both_sides_hides_no_slowdown(gate):
    def run(slow_ms):
        steps = ("a", MS, 50), ("b", MS, 15), ("b", slow_ms * MS, 5)
        return rounds(*steps, (UNEXPLAINED, 200 * MS, 1, {"flags": Flag.INFERRED}))

    assert gate(run(1), run(3)).startswith("slower by over 10%: b")


def test_a_kernel_known_only_from_summaries_is_judged_by_its_mean(gate):
    def run(each_ms):
        return rounds(("k", each_ms * MS, 100, {"flags": Flag.SUMMARY}))

    assert gate(steady(), run(1)) == "pass"
    assert gate(steady(), run(2)) == "slower by over 10%: k (+100%)"


def test_shedding_keeps_the_longest_which_are_not_the_best(gate, save):
    before = rounds(("k", MS, 95), ("k", 2 * MS, 5))
    after = rounds(("k", MS, 95, {"flags": Flag.SUMMARY}), ("k", 2 * MS, 5))
    assert gate(before, save(after, shed=950)) == "pass"


def test_a_stall_that_shows_only_in_the_waits(gate, save):
    def run(stall_ns):
        run = Run()
        for _ in range(10):
            began_ns = run.now_ns
            run.launch("k", 20 * US, 5000).rest(stall_ns)
            waited_ns, run.now_ns = run.now_ns - began_ns, began_ns
            run.launch("finish", waited_ns)
        return save(run, one_in=40)

    assert gate(run(0), run(0)) == "pass"
    assert "B waited 1.00 s longer than its timed launches" in gate(run(0), run(100 * MS))


def test_a_stall_in_the_baseline_hides_no_slowdown(gate):
    before = Run().launch("k", 20_000 * MS).launch("k", MS, 999)
    assert "k: it could be" in gate(before, rounds(("k", MS, 50), ("k", 2 * MS, 50)))
    assert gate(before, steady()) == "pass"


@pytest.mark.parametrize(("each_ms", "pressure"), [(1.6, 45), (3.03, 70), (3.03, 99), (40, 100)])
def test_a_busier_machine_is_undecided(gate, save, each_ms, pressure):
    busy = save(rounds(("k", each_ms * MS, 20), device=CORES), pressure=pressure)
    said = gate(rounds(("k", MS, 20), device=CORES), busy)
    assert f"k: tasks waited for a CPU 1% of the time in A and {pressure}% in B." in said
    assert said.endswith("To decide it: Record B again on a quieter machine.")


def test_a_machine_that_was_busy_for_one_kernel_or_for_every_run(gate, save, tmp_path):
    def run(slow_ms):
        return Run(CORES).launch("early", MS, 3000).launch("late", slow_ms * MS, 100)

    busy = save(run(9), pressure=lambda second: 99 * (second > 3))
    assert gate(run(3), busy).startswith("undecided: could not judge late\n")
    for seed in range(5):
        save(steady(device=CORES, seed=seed), to="a")
        save(rounds(("k", 2 * MS, 100), device=CORES, seed=seed), pressure=60, to="b")
    assert gate(tmp_path / "a", tmp_path / "b").startswith("undecided")


def test_a_busy_baseline_shows_nothing(gate, save):
    said = gate(save(steady(device=CORES), pressure=25), steady(device=CORES))
    assert said.endswith("Record A again on a quieter machine.")


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ({"outcome": Outcome("app", 7, exit_status=3)}, "app exited with status 3"),
        ({"outcome": Outcome("app", 7, signal=9)}, "app was ended by SIGKILL"),
        ({"outcome": Outcome("app", 7, loss="no route")}, "app was not seen to end: no route"),
        ({"outcome": Outcome("app", 7)}, "app was still running"),
        ({"ending": None}, "it has not been closed"),
        ({"ending": "rotated"}, "it holds only part of a run"),
        ({"ending": "disk full"}, "its recording stopped early: disk full"),
        (
            {"uncounted": (Uncounted(EPOCH, EPOCH, "no room"),)},
            "its counts are incomplete: no room",
        ),
    ],
)
def test_a_run_that_is_not_whole(gate, save, capsys, fault, why):
    good, bad = save(steady()), save(steady(), **fault)
    assert gate(good, bad).startswith(f"cannot judge: {bad}: {why}")
    assert gate(bad, good).startswith(f"cannot judge: {bad}: {why}")
    assert main(["diff", str(good), str(bad)]) == 0
    assert why in capsys.readouterr().err


def test_a_damaged_recording(gate, save):
    bad = save(rounds(("k", MS, 1000)))
    os.truncate(bad, bad.stat().st_size - 4096)
    assert f"cannot judge: {bad}: it is damaged" in gate(rounds(("k", MS, 1000)), bad)


def test_commands_that_failed(gate):
    after = rounds(("k", MS, 99), ("k", US, 1, {"flags": Flag.FAILED}))
    assert gate(steady(), after).endswith("10 commands failed, of k")


def test_a_build_that_failed_is_no_fault(gate):
    after = sampled_run(with_stalls("k", 0).launch("build program", 2 * MS, flags=Flag.FAILED))
    assert gate(with_stalls("k", 0), after) == "pass"


def test_one_transfer_that_took_twice_as_long_is_undecided(gate):
    before, after = (steady().launch("write buffer", ms * MS) for ms in (654, 1310))
    assert gate(before, after).startswith("undecided: could not judge write buffer")


def test_less_work_with_no_outcome_to_tell_why(gate):
    assert "k: B ran it only 25% as much as A." in gate(steady(), rounds(("k", MS, 25)))


def test_kernels_that_are_gone_or_renamed(gate):
    before = rounds(("k", MS, 100), ("old", MS, 5))
    assert "old: B never ran it." in gate(before, steady())
    assert "old: B never ran it." in gate(before, rounds(("k", MS, 100), ("new", 2 * MS, 5)))
    small = [(f"small{n}", MS, 1) for n in range(30)]
    assert "B left out 23% of A's work" in gate(rounds(("k", MS, 100), *small), steady())


def test_no_kernel_in_common(gate):
    before, transfers = rounds(("k", MS, 1), ("read buffer", MS, 99)), ("read buffer", MS, 99)
    why = "cannot judge: A and B have no kernel in common: A ran k, and B "
    assert gate(steady(), rounds(("z", MS, 100))) == why + "z"
    assert gate(before, rounds(("z", MS, 1), transfers)) == why + "z"
    assert gate(before, rounds(transfers)) == why + "none"


def test_what_was_not_timed_or_never_ended(gate, save):
    def run(**trace):
        after = steady().rest(500 * MS)
        after.ids["late"] = 1
        return save(after, **trace)

    assert "late: none of its launches was timed" in gate(steady(), run(tallies=(Tally(1, 1, 1),)))
    hung = run(running=(Running(0, 1, EPOCH + 1000 * MS),))
    assert "k: a launch in B had not ended after 500 ms" in gate(steady(), hung)
    assert gate(hung, hung) == "pass"
    assert "B lost 40 timed events" in gate(steady(), run(lost=40))


def test_another_device(gate):
    assert "A ran on Test CPU, and B on Test GPU" in gate(steady(device=CORES), steady())


@pytest.mark.parametrize(
    ("run", "fault", "why"),
    [
        (steady(), {}, "pass"),
        (steady(), {"outcome": Outcome("app", 7, signal=11)}, "{}: app was ended by SIGSEGV"),
        (rounds(("k", MS, 80)), {}, "{} ran it only 80% as much as A"),
        (rounds(("z", MS, 100)), {}, "{} ran it only 0% as much as A"),
        (rounds(("k", 2 * MS, 100)), {}, "the runs of B disagree, {} the most"),
    ],
)
def test_one_bad_run_in_a_folder(gate, save, tmp_path, run, fault, why):
    for seed in range(4):
        save(steady(seed=seed), to="a")
        save(steady(seed=seed + 4), to="b")
    odd = save(run, to="b", **fault)
    assert why.format(odd) in gate(tmp_path / "a", tmp_path / "b")


def test_format_1_has_no_outcome_and_that_is_no_fault(gate):
    assert gate(*[REPOSITORY / "examples/h200.glmon"] * 2) == "pass"


def test_a_real_program_that_aborts_after_all_its_work(gate, tmp_path):
    program = [sys.executable, REPOSITORY / "tests/analysis/steady_kernel.py", 100]
    glmon("run", "--record", tmp_path / "r", "--", "sh", "-c", '"$@"; kill -9 $$', "sh", *program)
    assert gate(tmp_path / "r", tmp_path / "r").endswith("r: sh was ended by SIGKILL")


def test_a_pass_names_a_slower_kernel_that_is_too_small_to_fail(save, capsys):
    a, b = (save(rounds(("k", MS, 100), ("small", us * US, 3))) for us in (100, 500))
    assert main(["diff", str(a), str(b), "--fail-over", "10%"]) == 0
    assert re.search(r"each has under 2% of its time: small .*\d+%", capsys.readouterr().out)


def test_exports_hold_the_reason_why_counts_are_incomplete(save, tmp_path):
    path = save(steady(), uncounted=(Uncounted(EPOCH, EPOCH + MS, "no room at all"),))
    for name in "out.jsonl", "out.json", "out.pftrace", "out.csv":
        rows = ["--rows", "events"] * name.endswith("csv")
        assert main(["export", str(path), "-o", str(tmp_path / name), *rows]) == 0
        assert b"no room at all" in (tmp_path / name).read_bytes()
