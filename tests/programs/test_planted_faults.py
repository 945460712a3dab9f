"""A C program and a pyopencl script with one of each fault, from `glmon run` to the report."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import tracing
from tests.support.marked_lines import marked_lines

SOURCES = {
    "C": tracing.NATIVE / "planted_faults.c",
    "Python": Path(__file__).with_name("planted_faults.py"),
}
GLMON = sys.executable, "-m", "glmon"
LEAKED = 256 << 10


@pytest.fixture(scope="module")
def pocl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pocl")
    caches = {"POCL_CACHE_DIR": folder / "cache", "XDG_CACHE_HOME": folder / "caches"}
    return tracing.only_driver(folder, "libpocl.so.2") | caches


def run(language, folder, variables, *arguments):
    source = SOURCES[language]
    command = [sys.executable, source]
    if language == "C":
        command = [
            tracing.compile_c(folder / "planted", "-O2", source, *tracing.nvtx_flags(), "-lOpenCL")
        ]
    result = subprocess.run(
        [*GLMON, "run", "--no-tui", "--record", folder / "run.glmon", "--", *command, *arguments],
        env=tracing.environment_with(variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 128 + signal.SIGSEGV, result.stderr
    report = subprocess.check_output([*GLMON, "report", "--json", folder / "run.glmon"])
    return SimpleNamespace(
        **json.loads(report),
        steps=int(result.stdout.split()[0]),
        summary=" ".join(result.stderr.split()),
        stored=(folder / "run.glmon").read_bytes(),
        at={mark: (str(source), line) for mark, line in marked_lines(source).items()},
    )


def place(site):
    return site["file"], site["line"]


def named(rows, key="name"):
    return {row[key]: row for row in rows}


@pytest.mark.parametrize("language", SOURCES)
def test_each_fault_is_named_with_its_line(language, tmp_path, pocl):
    seen = run(language, tmp_path, pocl, "4", "crash")
    at = seen.at

    errors = named(seen.errors)
    build, size = errors["CL_BUILD_PROGRAM_FAILURE"], errors["CL_INVALID_WORK_GROUP_SIZE"]
    assert (build["count"], place(build["site"])) == (1, at["failed build"])
    assert ("secret_name" in build["log"], b"secret_name * 2" in seen.stored) == (True, False)
    assert (build["options"].split()[0], "Options: -DWHY=1" in seen.summary) == ("-DWHY=1", True)
    assert (size["call"], size["code"], size["count"]) == ("clEnqueueNDRangeKernel", -54, 3)
    assert place(size["site"]) == at["bad size"]
    assert (size["probing"], errors["CL_DEVICE_NOT_FOUND"]["probing"]) == (False, True)

    (program,) = seen.programs
    assert (program["signal"], place(program["crash_site"])) == (signal.SIGSEGV, at["host crash"])
    assert program["unreleased_device_bytes"] == seen.steps * LEAKED + 4096 * 4
    assert program["peak_device_bytes"] == program["unreleased_device_bytes"] + LEAKED + (96 << 20)

    findings = named(seen.findings, "id")
    leak = findings["memory_growth"]
    assert (place(leak["site"]), leak["phases"]) == (at["leak"], ["steady"])
    assert [f["id"] for f in seen.findings].count("memory_growth") == 1
    transfer = findings.get("slow_transfer") or findings["transfers_dominate"]
    assert place(transfer["site"]) == at["slow transfer"]
    assert [place(site) for site in named(seen.transfers)["write buffer"]["sites"]] == [
        at["slow transfer"]
    ]
    assert place(named(seen.other)["finish"]["sites"][0]) == at["wait"]

    phases = {p["name"]: (p["count"], p["kernels"][0]["launches"]) for p in seen.phases}
    assert phases == {"warm-up": (1, 5), "steady": (seen.steps, seen.steps)}
    (scale,) = seen.kernels
    assert [place(site) for site in scale["sites"]] == [at["later launch"], at["first launch"]]
    builds = {build["options"].split()[0]: build["launches"] for build in scale["builds"]}
    assert builds == {"-DFACTOR=2": 5, "-DFACTOR=3": seen.steps}

    marks = "host crash", "failed build", "bad size", "later launch", "slow transfer", "leak"
    places = [seen.summary.find(f"{SOURCES[language].name}:{at[mark][1]}") for mark in marks]
    assert 0 < places[0] < places[1] < places[2] < min(places[3:])


@pytest.mark.parametrize("language", SOURCES)
def test_a_kernel_that_crashes_its_program_is_named_with_its_launch(language, tmp_path, pocl):
    seen = run(language, tmp_path, pocl, "0", "kernel-crash")
    (program,) = seen.programs
    command = program["unfinished"]
    assert (command["name"], place(command["site"])) == ("wild", seen.at["kernel crash"])
