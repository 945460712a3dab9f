"""Whatever ran and whatever range is asked about, the answers hold together."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmon.analysis.comparison import compare
from glmon.analysis.gate import judge
from glmon.analysis.profile import profile_of
from glmon.model.clock import SECOND
from glmon.report.comparison import comparison_json, comparison_lines
from glmon.report.html.charts import host_charts
from glmon.report.html.sections import host_section
from glmon.report.summary import traced_lines
from glmon.report.view import RunView
from tests.support.reports import json_of
from tests.support.scenes import EPOCH
from tests.support.simulation import CPU, GPU, MS, Run, Sensor

STEP = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["a", "b", "read buffer", "build program", "finish"]),
        "duration_ns": st.sampled_from([0, 1, 3000, MS, 20 * MS]),
        "count": st.sampled_from([1, 3, 120]),
        "gap_ns": st.sampled_from([0, 5000, 10 * MS]),
        "jitter": st.sampled_from([0, 0.5]),
        "delay_ns": st.sampled_from([None, 0]),
        "local_x": st.sampled_from([0, 8, 65535]),
        "flags": st.sampled_from([0, 0, 0, 1, 2]),
    }
)
LIMIT = st.none() | st.integers(EPOCH - SECOND, EPOCH + 5 * SECOND)


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(
    st.lists(STEP, min_size=1, max_size=5),
    st.sampled_from([GPU, CPU]),
    st.sampled_from([(50, 0), (1000, 0), (1000, 20)]),
    st.sampled_from([1, 16]),
    st.tuples(LIMIT, LIMIT),
)
def test_any_run(steps, device, periods_ms, timed_one_in, limits):
    run = Run(device)
    for step in steps:
        run.launch(**step)
    power = Sensor({"idle": 50, "a": 300}, noise=0.05, burst_ms=periods_ms[1])
    metrics = {"gpu.0.power": power, "power.package.0": power}
    for name in ("gpu.0.frequency", "cpu.frequency", "pressure.cpu", "cpu.cache_misses"):
        metrics[name] = lambda second: int(second * 7) % 3 * 40
    history = run.history(metrics, periods_ms[0], timed_one_in)
    study = RunView(history, *limits)

    for costs in study.attribution.devices:
        if costs.whole.energy_j:
            joules = [row.energy_j.value for row in costs.rows]
            assert min(joules) >= 0
            assert sum(joules) == pytest.approx(costs.whole.energy_j.value)
    assert all(finding.evidence for finding in study.findings)
    assert "nan" not in " ".join(traced_lines(study)).split()
    assert host_section(study).count('class="timings"') == len(host_charts(study)["details"])

    itself, whole = profile_of(study), profile_of(RunView(history))
    assert judge(compare([itself], [itself]), 0).failures == []
    comparison = compare([itself], [whole])
    judgement = judge(comparison, 0.1)
    assert not {"nan", "inf"} & set(
        re.findall("[a-z]+", str(comparison_lines(comparison, judgement)))
    )
    shown = json_of(study), host_charts(study), comparison_json(comparison, judgement)
    json.dumps(shown, allow_nan=False)
