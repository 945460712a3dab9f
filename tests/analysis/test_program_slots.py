"""A slot's values are never put down to a program that they are not of."""

import pytest

from glmon import open_recording
from glmon.analysis.comparison import compare
from glmon.analysis.profile import profile_of
from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.model.program_metrics import Owner, owner_of, program_metric
from glmon.report.view import RunView
from tests.support.recordings import record
from tests.support.reports import json_of
from tests.support.scenes import EPOCH, history_of
from tests.support.slots import slot_batches

FIRST, SECOND_ONE, STEADY = ("first", 1, 10.0), ("second", 2, 90.0), ("steady", 3, 50.0)


@pytest.fixture(scope="module", params=["live", "recorded"])
def reused(request, tmp_path_factory):
    stretches = (300, {1: STEADY}), (2, {0: FIRST, 1: STEADY}), (300, {0: SECOND_ONE}), (9, {})
    batches = list(slot_batches(*stretches))
    if request.param == "live":
        yield history_of(batches)
        return
    path = record(tmp_path_factory.mktemp("slots") / "a.glmon", batches, batches_a_commit=999)
    with open_recording(path) as recording:
        yield recording.timelines[0]


@pytest.mark.parametrize(
    ("seconds", "labels"),
    [
        ((None, None), ["Several programs (slot 0) CPU", "steady (pid 3) CPU"]),
        ((0, 301.5), ["first (pid 1) CPU", "steady (pid 3) CPU"]),
        ((301.5, 302.5), ["Several programs (slot 0) CPU", "steady (pid 3) CPU"]),
        ((302, 302.5), ["second (pid 2) CPU"]),
        ((302, None), ["second (pid 2) CPU"]),
        ((603, None), []),
    ],
)
def test_the_report_labels_a_slot_by_who_had_it_in_the_range(reused, seconds, labels):
    view = RunView(reused, *(None if s is None else EPOCH + int(s * SECOND) for s in seconds))
    assert [row.metric.label for row in view.metrics if row.metric.id != "cpu.load"] == labels


def test_json_names_a_slots_program_only_if_it_had_one(reused):
    metrics = json_of(RunView(reused))["metrics"]
    assert metrics["program.0.cpu"]["program"] is None
    assert metrics["program.1.cpu"]["program"] == {"name": "steady", "pid": 3}


def compared(a, b):
    sides = ([profile_of(Study(history_of(slot_batches(*side))))] for side in (a, b))
    changes = compare(*sides).metrics
    return {name: (c.a, c.b) for name, (_, c) in changes.items() if name != "cpu.load"}


def test_diff_pairs_programs_by_name_whatever_their_slots():
    swapped = {0: ("second", 8, 90.0), 1: ("first", 9, 20.0)}
    assert compared([(9, {0: FIRST, 1: SECOND_ONE})], [(9, swapped)]) == {
        "program.first.cpu": (10, 20),
        "program.second.cpu": (90, 90),
    }


def test_diff_leaves_out_a_slot_or_a_name_that_several_programs_had():
    run = [(5, {0: FIRST, 1: STEADY, 2: ("steady", 4, 1.0)}), (5, {0: SECOND_ONE})]
    assert compared(run, run) == {}


def test_a_label_gives_back_any_name():
    owner = Owner("a (pid 1) CPU", 2)
    assert owner_of(program_metric(3, "device_memory", owner)) == owner
