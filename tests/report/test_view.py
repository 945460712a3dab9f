"""The text, the JSON, the page and the screen show one view, and so agree."""

import re
import subprocess
import sys
from enum import Enum

import pytest

from glmon.export.selection import kind_name
from glmon.model.events import Kind, Operation
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.report.html.charts import host_charts
from glmon.report.html.sections import host_section
from glmon.report.missing import Same, group_missing
from glmon.report.summary import traced_lines
from glmon.report.tables import table
from glmon.report.view import RunView
from glmon.tui.draw import ink as inks
from glmon.tui.panels.missing import _entries
from tests.support.reports import json_of
from tests.support.scenes import event, history_of, trace_batch
from tests.support.simulation import MS, Run
from tests.tui.driving import View


def shares_shown(history, name):
    """In the text, on the page and on the screen; None where there is no figure."""
    view = RunView(history)
    rows = (
        next(line for line in traced_lines(view) if line.startswith(f"{name}  ")),
        re.search(f"</span>{name}</td>.*?</tr>", host_section(view))[0],
        View(history, replay=True).line(f"  {name} "),
    )
    return [found and found[0] for found in (re.search(r"[\d.]+%", row) for row in rows)]


def test_a_share_is_of_the_kernels_time_alone():
    run = Run().launch("big", MS, 30).launch("small", MS, 10).launch("read buffer", MS, 60)
    history = run.launch("build program", 500 * MS).history()
    assert shares_shown(history, "big") == ["75.0%"] * 3
    assert [row.share for row in RunView(history).calls] == [None, None]


def test_a_kernel_that_took_no_time_has_a_share_of_nothing():
    history = Run().launch("big", MS, 30).launch("instant", 0, 5).rest(MS).history()
    assert shares_shown(history, "instant") == ["0.0%"] * 3


def test_there_is_no_share_of_no_time():
    history = Run().launch("instant", 0, 5, gap_ns=MS).rest(MS).history()
    assert shares_shown(history, "instant") == [None] * 3


@pytest.mark.parametrize(("best_ns", "relative"), [(MS, [1, 3]), (0, [None, None])])
def test_sizes_are_compared_with_the_fastest_if_that_took_any_time(best_ns, relative):
    history = Run().launch("a", best_ns, 9, local_x=8).launch("a", 3 * MS, 9, local_x=64).history()
    (kernel,) = RunView(history).kernels
    assert [size.relative for size in kernel.work_sizes] == relative
    detail = View(history, replay=True).press("down", "enter").text
    assert "work-group size" in detail
    assert re.findall(r"[\d,.]+×", detail) == (["3.00×"] if best_ns else [])


def test_a_kernel_names_its_api_where_that_is_known():
    operations = Operation(0, Kind.KERNEL, "a", "opencl"), Operation(1, Kind.KERNEL, "b")
    batch = trace_batch([event(0, 9), event(9, 1, operation=1)], operations=operations)
    view = RunView(history_of([batch]))
    assert [(k["name"], k["api"]) for k in json_of(view)["kernels"]] == [
        ("a", "opencl"),
        ("b", None),
    ]


def test_a_later_kind_is_neither_device_work_nor_a_host_call():
    class LaterKind(str, Enum):
        NOTE = "note"
        on_device = property(lambda _: False)

    history = Run().launch("a", MS, 5).launch("remark", MS).history()
    (note,) = (o for o in history.operations.values() if o.name == "remark")
    object.__setattr__(note, "kind", LaterKind.NOTE)
    view = RunView(history)
    assert [row.operation.name for row in (*view.kernels, *view.calls)] == ["a"]
    assert [lane["name"] for lane in host_charts(view)["lanes"]] == ["a"]
    assert [kind_name(kind) for kind in (note.kind, Kind.WAIT)] == ["note", "other"]


def missing(metric_id, **cause):
    why = Unavailable(**{"reason": Reason.DRIVER, "summary": "not offered"} | cause)
    return Metric(metric_id, Unit.RATIO, metric_id, unavailable=why)


@pytest.mark.parametrize(
    ("same", "groups"),
    [(Same.SUMMARY, "abc d e"), (Same.EXPLANATION, "ab c d e"), (Same.EVIDENCE, "a b c d e")],
)
def test_missing_metrics_are_grouped_as_far_as_their_causes_agree(same, groups):
    metrics = [
        missing("a"),
        Metric("present", Unit.RATIO, "present"),
        missing("b", evidence=("no such file",)),
        missing("c", detail="It is too old."),
        missing("d", remedy="Load it."),
        missing("e", reason=Reason.FAILED),
    ]
    found = ["".join(m.id for m in members) for _, members in group_missing(metrics, same)]
    assert found == groups.split()


def test_the_screen_highlights_what_can_be_mended_beside_what_cannot():
    metrics = missing("gpu.0.busy"), missing("memory.read", remedy="Load it.")
    entries = [(names, ink) for names, _, ink in _entries({m.id: m for m in metrics})]
    assert entries == [("memory.read", inks.WARNING), ("GPU", inks.TEXT)]


def test_a_table_lines_up_by_cells_and_not_by_characters():
    rows = [("名前", "1"), ("e\u0301", "22")]
    assert table(rows) == ["名前   1", "e\u0301     22"]
    assert table([("a", "b")], least_widths=[3, 2]) == ["a     b"]


def test_the_screen_loads_no_view_or_columns_until_there_is_a_kernel():
    code = "import sys, glmon.tui.panels.kernels, glmon.tui.panels.missing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith("glmon.report.")] == ["glmon.report.missing"]
