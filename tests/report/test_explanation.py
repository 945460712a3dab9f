import re

import pytest

from glmon.model.clock import SECOND
from glmon.model.quantities import format_share, listed, with_uncertainty
from glmon.report.summary import traced_lines
from glmon.report.view import RunView
from tests.support.reports import json_of
from tests.support.scenes import EPOCH
from tests.support.simulation import MS, Run, Sensor

POWER = {"gpu.0.power": Sensor({"idle": 100, "a": 500, "b": 300, "c": 200}, burst_ms=20)}


@pytest.fixture(scope="module")
def study():
    run = (
        Run().rest(SECOND).launch("a", 10 * MS, 200, local_x=8).launch("a", 20 * MS, 50, local_x=64)
    )
    for _ in range(1000):
        run.launch("b", MS).launch("c", MS)
    return RunView(run.rest(SECOND).history(POWER))


def test_the_text_has_rows_that_add_up_and_says_what_is_missing(study):
    text = "\n".join(" ".join(line.split()) for line in traced_lines(study))
    assert re.search(r"\na 250 3.00 s 60.0% .* 1.50 kJ ±2% 500 W ±2%\n", text)
    assert re.search(r"\nb 1000 1.00 s 20.0% .* group 1 group 1\n", text)
    assert re.search(r"\(group 1\) 2.00 s (499|50[01]) J", text)
    assert "(whole) 7.00 s 2.20 kJ" in text
    assert "Group 1 is b and c: the readings cannot tell them apart." in text
    assert "No bandwidth figures. Bandwidth: not exposed in this virtual machine." in text
    assert "64 50 20.0 ms 2.0 " in text
    assert "1. a is fastest with work-groups of 8" in text
    assert "[1.0s to 4.0s]" in text


def test_json_has_null_and_a_reason_for_what_is_unknown(study):
    whole = json_of(study)
    kernels = {kernel["name"]: kernel for kernel in whole["kernels"]}
    assert kernels["a"]["energy_j"] == pytest.approx(1500, rel=0.01)
    assert kernels["a"]["why_no_energy"] is None
    assert [size["local_size"] for size in kernels["a"]["by_work_size"]] == [[8], [64]]
    assert (kernels["b"]["energy_j"], kernels["b"]["by_work_size"][0]["local_size"]) == (None, None)
    assert "cannot tell it from c" in kernels["b"]["why_no_energy"]

    (device,) = whole["energy"]
    assert [row["operations"] for row in device["rows"]] == [["a"], ["b", "c"], []]
    assert sum(row["energy_j"] for row in device["rows"]) == pytest.approx(device["energy_j"])
    finding = whole["findings"][0]
    assert (finding["id"], finding["operation"]) == ("work_group_size", "a")
    assert finding["start_time"] == EPOCH / SECOND + 1


def test_wording():
    assert [listed("abcde"[:n]) for n in (1, 2, 3, 5)] == [
        "a",
        "a and b",
        "a, b and c",
        "a, b and 3 more",
    ]
    spelled = [with_uncertainty(e, "{:g} W".format) for e in (None, (200, 10), (1, 9), (0, 0))]
    assert spelled == ["-", "200 W ±5%", "<10 W", "0 W"]
    marked = [with_uncertainty(e, "{:g} W".format, "≈") for e in (None, (200, 10), (1, 9), (0, 0))]
    assert marked == ["-", "≈200 W", "<10 W", "0 W"]
    assert with_uncertainty((100, 91), "{:g} B".format) == "<191 B"
    shares = [format_share(e) for e in (None, (0.954, 0.021), (0.001, 0.002))]
    assert shares == ["-", "95% ±2", "0% ±1"]
