"""Each check runs on a recording from a real GPU, and on a new one where there is an NVIDIA GPU."""

import json
import shutil
from importlib.util import find_spec

import pytest

from tests.analysis import counter_truth
from tests.analysis.kinds_of_kernel import BYTES, FOUR
from tests.support.tools import REPOSITORY, glmon

RECORDED = REPOSITORY / "tests/analysis/data"
ON_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU, Turing or later"
    ),
]


@pytest.fixture(scope="module", params=["recorded", pytest.param("gpu", marks=ON_GPU)])
def run(request, tmp_path_factory):
    """Gives a case's report, its kernels by name, and the truth."""
    known = {}

    def report(case):
        if case not in known:
            if request.param == "recorded":
                folder = REPOSITORY / "examples" if case == "tinygrad" else RECORDED
                path = folder / f"{case}.glmon"
            elif case == "tinygrad" and not find_spec("tinygrad"):
                pytest.skip("needs tinygrad 0.14")
            else:
                path = counter_truth.measure(case, tmp_path_factory.mktemp(case))
            found = json.loads(glmon("report", path, "--json").stdout)
            kernels = {kernel["name"]: kernel for kernel in found["kernels"]}
            known[case] = found, kernels, json.loads(path.with_suffix(".json").read_text())
        return known[case]

    return report


def moved(kernel):
    return kernel["read_bytes"], kernel["written_bytes"]


def assert_near_its_power_alone(kernel, watts, tolerance):
    assert kernel["power_w"] == pytest.approx(watts, rel=tolerance), kernel["name"]
    assert abs(kernel["power_w"] - watts) <= kernel["power_uncertainty_w"], kernel["name"]


@pytest.mark.parametrize("case", ["long-turns", "shortest-turns"])
def test_bytes_are_those_that_the_program_counted(run, case):
    report, kernels, truth = run(case)
    read, written, filled = (truth["launches"][n] * BYTES for n in ("reader", "writer", "fill"))
    (device,) = report["energy"]
    assert moved(device) == pytest.approx((read, written + filled), rel=0.01)
    wanted = {"reader": (read, 0), "writer": (0, written), "cached": (0, 0), "burner": (0, 0)}
    for name, amounts in wanted.items():
        assert moved(kernels[name]) == pytest.approx(amounts, rel=0.03, abs=0.01 * read), name


def test_each_kernel_gets_the_verdict_that_it_was_written_for(run):
    kernels = run("rotation")[1] | run("mixed-rotation")[1]
    bounds = {name: kernel["bound"] for name, kernel in kernels.items() if name != "fill"}
    assert bounds == {
        **dict.fromkeys(("reader", "writer", "copy", "mixed"), "memory"),
        **dict.fromkeys(("burner", "hash", "level1"), "compute"),
        **dict.fromkeys(("cached", "gather", "narrow"), "neither"),
    }


def test_power_in_turns_of_a_few_milliseconds_needs_no_counters(run):
    _, kernels, truth = run("turns-without-counters")
    for name in FOUR:
        assert not kernels[name]["energy_modelled"]
        assert_near_its_power_alone(kernels[name], truth["watts_alone"][name], 0.05)


@pytest.mark.parametrize("case", ["rotation", "mixed-rotation"])
def test_power_in_a_fixed_rotation_is_modelled(run, case):
    _, kernels, truth = run(case)
    for name, watts in truth["watts_alone"].items():
        assert kernels[name]["energy_modelled"]
        assert_near_its_power_alone(kernels[name], watts, 0.15)


def test_nine_tenths_of_a_training_steps_time_have_bytes_and_energy(run):
    _, kernels, _ = run("tinygrad")
    known = [k for k in kernels.values() if None not in (*moved(k), k["energy_j"], k["bound"])]
    assert len(kernels) > 30
    assert sum(k["total_s"] for k in known) >= 0.9 * sum(k["total_s"] for k in kernels.values())


def test_a_training_steps_largest_kernels_cost_what_they_cost_alone(run):
    _, kernels, truth = run("tinygrad")
    for name in list(kernels)[:3]:
        kernel, alone = kernels[name], truth["alone"][name]
        read, written = (amount / kernel["launches"] for amount in moved(kernel))
        assert read == pytest.approx(alone["read"], rel=0.15), name
        # A write counts when it leaves the cache, which may be during the next kernel.
        assert written == pytest.approx(alone["write"], abs=20e6), name
        assert_near_its_power_alone(kernel, alone["watts"], 0.15)
