"""A program's own profiler gets from CUPTI exactly what it would have had without glmon."""

import shutil
import subprocess

import pytest

from tests.support.cuda_fakes import TRITONS_CUPTI
from tests.support.tracing import environment_with


@pytest.fixture(scope="module")
def profilers(cuda):
    bindings = "now", "lazy", "by path"
    return {how: cuda.build_profiler(f"libprofiler-{how[:2]}.so", how) for how in bindings}


def run_both_ways(cuda, scenario, variables, **options):
    environ = environment_with(cuda.variables | variables)
    untraced = subprocess.check_output(cuda.command(scenario), env=environ, text=True)
    assert untraced.count("record: during 2000\n") == 6
    seen = cuda.run(scenario, variables | {"FAKE_CUDA_TRUTH": None}, **options)
    assert (seen.stdout, seen.stderr) == (untraced, "")
    return seen


def assert_stepped_aside(seen, library):
    assert seen.kernels == {"before": 5, "node": 2, "in_flight": 1}
    assert (len(seen.events["before"]), seen.life.unfinished) == (5, "")
    assert f"started {library}, so glmon stepped aside" in seen.notice
    assert "stepped aside" in seen.uncounted[0].cause


@pytest.mark.parametrize(
    ("binding", "when", "variables"),
    [
        ("now", "loaded", {}),
        ("now", "loaded 1", {"PROFILERS_ACTIVITY_FIRST": 1, "FAKE_CUPTI_DELAY_US": 5000}),
        ("lazy", "loaded", {}),
        ("by path", "late", {}),
        ("now", "late", {}),
    ],
)
def test_one_that_starts_later_takes_over(cuda, profilers, binding, when, variables):
    variables = variables | {"PROFILERS_CUPTI": cuda.cupti}
    seen = run_both_ways(cuda, f"profile {profilers[binding]} {when}", variables)
    assert_stepped_aside(seen, f"the profiler in libprofiler-{binding[:2]}.so")


def test_no_sampled_call_of_another_thread_leaves_it_a_record(cuda, profilers):
    variables = {"PROFILERS_ACTIVITY_FIRST": 1, "FAKE_CUPTI_DELAY_US": 5000}
    seen = run_both_ways(cuda, f"profile {profilers['now']} loaded 1", variables, timing="auto")
    assert_stepped_aside(seen, "the profiler in libprofiler-no.so")


def test_no_stream_is_asked_after_once_its_end_would_go_unseen(cuda, profilers):
    # The driver aborts if one is.
    seen = cuda.run(f"slow_handover {profilers['now']}")
    assert (seen.kernels["busy"], seen.stderr) == (1, "")
    assert "glmon stepped aside" in seen.notice


def test_one_that_brings_another_copy_of_cupti_takes_over(cuda, profilers, tmp_path):
    given = shutil.copy(cuda.cupti, tmp_path)
    seen = run_both_ways(cuda, f"profile {profilers['now']} late", {"GLMON_CUPTI": given})
    assert_stepped_aside(seen, "the profiler in libprofiler-no.so")


def test_tritons_takes_over_through_its_own_copy(cuda, cupti_12, profilers, tmp_path):
    tritons = tmp_path / "site-packages" / TRITONS_CUPTI
    tritons.parent.mkdir(parents=True)
    shutil.copy(cupti_12, tritons)
    proton = shutil.copy(profilers["by path"], tmp_path / "site-packages/triton/libproton.so")
    seen = run_both_ways(cuda, f"profile {proton} loaded", {"PROFILERS_CUPTI": tritons})
    assert_stepped_aside(seen, "Triton's Proton")


@pytest.mark.parametrize("binding", ["now", "by path"])
def test_one_that_started_earlier_is_left_alone(cuda, profilers, binding):
    scenario = f"profile {profilers[binding]} started"
    seen = run_both_ways(cuda, scenario, {"PROFILERS_CUPTI": cuda.cupti})
    assert (seen.kernels, seen.life.cupti) == ({}, None)
    assert "another tool had CUPTI" in seen.notice
