import json
from dataclasses import replace

import pytest

from glmon.model.batch import Batch, Link, LinkState
from glmon.model.clock import SECOND
from glmon.model.events import Tally, Timing
from glmon.model.metrics import Quality
from glmon.report.as_json import report_json
from glmon.report.html.sections import host_section
from glmon.report.text import report_lines
from glmon.report.view import RunView
from tests.support.recordings import CATALOGUE, QUEUES, opening, traced, work
from tests.support.reports import origin
from tests.support.scenes import EPOCH, event, history_of, sample_batch


def as_json(batches, *limits):
    report = report_json(origin(), [RunView(history_of(batches), *limits)])
    return json.loads(json.dumps(report, allow_nan=False))


def as_text(batches, ending="closed"):
    """With single spaces, so that tests do not depend on the widths of columns."""
    return [
        " ".join(line.split())
        for line in report_lines(origin(ending), [RunView(history_of(batches))])
    ]


def test_json_follows_the_contract():
    report = as_json([*work(4), traced([event(0, 1, operation=3, queue=1)], lost=5)])
    assert (report["duration_s"], report["lost_events"]) == (4, 5)
    power = {"min": 100, "mean": 150, "max": 200, "samples": 4, "energy_j": 600}
    assert report["metrics"]["gpu.0.power"].items() >= power.items()
    required = "name launches timed total_s mean_s p50_s p95_s max_s energy_j by_work_size"
    assert all(set(kernel) >= set(required.split()) for kernel in report["kernels"])
    assert {k["name"]: k["launches"] for k in report["kernels"]} == {"saxpy": 20, "reduce": 20}
    (transfer,) = report["transfers"]
    assert (transfer["name"], transfer["count"], transfer["bytes"]) == ("read buffer", 20, 81920)
    assert all({"id", "message", "evidence"} <= set(finding) for finding in report["findings"])
    assert report["markers"] == [{"time": 1_800_000_002, "note": "warm"}]


def test_what_is_unknown_is_null_and_has_its_reason():
    report = as_json([opening(), traced([], EPOCH + SECOND, tallies=(Tally(0, 0, 3),))])
    assert set(report["metrics"]["power.package.0"].values()) == {None, 0, "watts"}
    assert [(m["id"], m["reason"]) for m in report["unavailable"]] == [
        ("power.package.0", "permission")
    ]
    (kernel,) = report["kernels"]
    assert (kernel["launches"], kernel["timed"], kernel["total_s"]) == (3, 0, None)


def test_a_range_cuts_everything():
    report = as_json(work(6), EPOCH + 3 * SECOND, EPOCH + 4 * SECOND)
    assert (report["duration_s"], report["markers"]) == (1, [])
    assert report["metrics"]["gpu.0.power"]["energy_j"] == 200
    assert [kernel["launches"] for kernel in report["kernels"]] == [5, 5]


def test_a_gap_adds_no_energy_and_is_told():
    batches = [
        opening(),
        *(sample_batch(EPOCH + n * SECOND, {"gpu.0.power": 50.0}) for n in (0, 9)),
    ]
    assert as_json(batches)["metrics"]["gpu.0.power"]["energy_j"] == 100
    assert "Gaps no samples for 8.00 s" in as_text(batches)


def test_a_nominal_power_gives_no_energy():
    nominal = Batch(EPOCH, catalogue=(replace(CATALOGUE[1], quality=Quality.NOMINAL),))
    report = as_json([nominal, sample_batch(EPOCH, {"gpu.0.power": 50.0})])
    assert report["metrics"]["gpu.0.power"]["energy_j"] is None


def test_the_text_has_each_part():
    lines = as_text(work(4))
    for line in (
        "Command glmon run -- 'my prog'",
        "GPU 0 Test GPU",
        "gpu.0.power 100 W 150 W 200 W 4 600 J",
        "permission: only root may read it",
        "Remedy: Run with --sudo.",
        "warm 2.000s",
    ):
        assert line in lines
    assert all(any(line.startswith(s) for line in lines) for s in ("saxpy 20", "read buffer 20"))


def test_a_large_servers_single_cpus_are_left_to_the_json():
    batches = [sample_batch(EPOCH, {"cpu.load": 1.0} | {f"cpu.{n}.load": 1.0 for n in range(256)})]
    assert "--json also has 256 metrics of single CPUs." in as_text(batches)
    assert len(as_text(batches)) < 20
    assert len(as_json(batches)["metrics"]) == 257


@pytest.mark.parametrize(
    ("ending", "words"), [(None, "has not been closed"), ("disk full", "stopped early: disk full")]
)
def test_an_untidy_ending_is_told(ending, words):
    assert any(words in line for line in as_text([], ending))


def test_each_queues_clock_is_labelled():
    queues = (replace(QUEUES[0], timing=Timing.ANCHORED, clock_note="it restarts"), QUEUES[1])
    (queue,) = as_json([traced([event(0, 1)], queues=queues)])["queues"]
    assert (queue["device"], queue["timing"], queue["clock_note"]) == (
        "Test GPU",
        "anchored",
        "it restarts",
    )


def test_a_dead_host_does_not_take_the_top_level():
    dead = history_of([Batch(EPOCH, link=Link(LinkState.DOWN, "refused"))])
    report = report_json(origin(), [RunView(dead), RunView(history_of(work(2)))])
    (other,) = report["other_hosts"]
    assert report["metrics"]["cpu.load"]["samples"] == 2
    assert (other["interval_s"], other["link"]["message"]) == (None, "refused")


def test_part_of_a_sampled_run_never_claims_exact_counts():
    events = [event(second * SECOND, 1000, weight=100) for second in range(4)]
    history = history_of([traced(events, tallies=(Tally(0, 0, 400),))])

    whole, part = RunView(history), RunView(history, EPOCH + SECOND // 2)

    assert "Counts are exact" in whole.caveats[0]
    assert "Counts are exact" not in part.caveats[0]
    assert "their counts are estimates too" in part.caveats[0]


def test_a_damaged_file_never_claims_exact_counts():
    history = history_of([traced([event(0, 1)], tallies=(Tally(0, 0, 3),))])
    whole, damaged = origin(), origin()
    damaged.damaged = True

    def text_and_page(recording):
        view = RunView(history, origin=recording)
        return "".join(report_lines(recording, [view])), host_section(view)

    assert all("Counts are exact" in shown for shown in text_and_page(whole))
    for shown in text_and_page(damaged):
        assert "Counts are exact" not in shown
        assert "only of what survived" in shown
