import json
import os
import random
import subprocess
import sys

import pytest

from glmon.probe.check import STEPS
from glmon.probe.check_text import describe_probe
from glmon.probe.measure import find_steps
from tests.support.opencl_setups import POCL, bad_driver, with_drivers, with_meddling
from tests.support.tools import glmon

#: PoCL then reports 1 GiB, so the probe takes small buffers.
SMALL = {"POCL_MEMORY_LIMIT": "1"}
SIZES = sorted(size << shift for size in (4096, 6144) for shift in range(16))


def test_the_probe_measures_and_verifies_everything(tmp_path):
    run = glmon("probe", "--json", "--device", "cpu", env=with_drivers(tmp_path, pocl=POCL) | SMALL)

    assert run.returncode == 0, run.stderr
    assert [line.split("] ")[1] for line in run.stderr.splitlines()] == list(STEPS.values())
    result = json.loads(run.stdout)
    assert result["verified"]
    for section in ("launch", "transfer", "memory", "compute"):
        assert all(figure > 0 for figure in result[section].values()), section
    assert result["sweep"]["points"][-1]["bytes"] == result["memory"]["bytes"]
    clock = result["clock"]
    assert clock["base"].startswith("CLOCK_MONOTONIC")
    assert clock["stamps_in_order"]
    assert 0 < clock["duration_ratio"] < 1.01
    assert clock["timing"] == "aligned"
    assert "Every kernel's results were right" in describe_probe(result)[-1]


def test_wrong_results_fail_every_section(tmp_path):
    environ = with_meddling(tmp_path, "wrong reads") | SMALL | {"PYTHONIOENCODING": "ascii"}

    run = glmon("probe", env=environ)

    assert run.returncode == 1
    assert run.stderr.endswith("wrong results in: launch, transfer, memory, compute, sweep\n")
    assert run.stdout.count("WRONG RESULTS") == 5
    assert "were right" not in run.stdout
    assert "ns ?" in run.stdout  # A bar, in a locale that lacks its blocks.


@pytest.mark.slow
def test_a_clock_that_restarts_for_each_event_is_recognised(tmp_path):
    run = glmon("probe", "--json", env=with_meddling(tmp_path, "clock from zero") | SMALL)

    clock = json.loads(run.stdout)["clock"]
    assert (clock["base"], clock["drift_ppm"], clock["timing"]) == ("none", None, "anchored")


def test_what_was_measured_survives_a_driver_that_aborts(tmp_path):
    run = glmon("probe", "--json", env=with_meddling(tmp_path, "abort at map") | SMALL)

    assert run.returncode == 1
    assert "while measuring transfers, the OpenCL driver crashed (Aborted)" in run.stderr
    result = json.loads(run.stdout)
    assert result["launch"]["verified"]
    assert (result["transfer"], result["verified"]) == (None, False)
    assert "Launch latency" in describe_probe(result)


def test_a_driver_that_aborts_at_the_start_points_to_doctor(tmp_path):
    run = glmon("probe", env=with_drivers(tmp_path, bad=bad_driver(tmp_path, "ABORTS")))

    assert run.returncode == 1
    assert run.stderr.endswith("'glmon doctor' says which.\n")
    assert "\033" not in run.stderr


def test_devices_are_listed_and_chosen_by_number(tmp_path):
    environ = with_meddling(tmp_path, "abort at map") | SMALL | {"POCL_DEVICES": "basic pthread"}
    devices = json.loads(glmon("probe", "--list", "--json", env=environ).stdout)["devices"]

    chosen = json.loads(glmon("probe", "--json", "--device", 1, env=environ).stdout)["device"]

    assert chosen["name"] == devices[1]["name"] != devices[0]["name"]


@pytest.mark.parametrize("wanted", ["gpu", "17", "GeForce"])
def test_a_device_that_is_not_there_is_wrong_usage(tmp_path, wanted):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working folder was searched')")
    command = [os.path.join(os.path.dirname(sys.executable), "glmon"), "probe", "--device", wanted]

    run = subprocess.run(
        command, env=with_drivers(tmp_path, pocl=POCL), cwd=tmp_path, capture_output=True, text=True
    )

    assert run.returncode == 2
    assert run.stderr.startswith(f"glmon: no OpenCL device matches '{wanted}'\nChoose from 0 (")


def latency_with_caches(size, caches):
    return next((latency for limit, latency in caches.items() if size <= limit), 120)


@pytest.mark.parametrize("seed", range(5))
def test_caches_are_found_through_noise_and_disturbed_points(seed):
    caches = {32 << 10: 1.3, 512 << 10: 4, 24 << 20: 15}
    noise = random.Random(seed)
    points = [(s, latency_with_caches(s, caches) * noise.uniform(1, 1.1)) for s in SIZES]
    points[10] = (SIZES[10], 60)

    assert find_steps(points) == list(caches)


def test_a_flat_or_creeping_curve_has_no_cache():
    assert find_steps([(size, 100) for size in SIZES]) == []
    assert find_steps([(size, 1.05**index) for index, size in enumerate(SIZES)]) == []


def test_two_climbs_close_together_are_one_cache():
    caches = {8 << 10: 1.9, 32 << 10: 3.2, 1 << 20: 5}
    points = [(size, latency_with_caches(size, caches)) for size in SIZES]

    assert find_steps(points) == [32 << 10, 1 << 20]
