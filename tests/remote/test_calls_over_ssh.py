"""What a program's calls tell arrives from a host that has only Python 3.9."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import distribution

from glmon.model.program_metrics import FIGURES
from tests.remote.test_run import install_glmon
from tests.support.sshd import open_ssh_feed, until
from tests.support.tools import glmon
from tests.support.tracing import NATIVE, compile_c


def line_of(comment):
    lines = (NATIVE / "planted_faults.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


def test_failures_sites_phases_memory_metrics_and_markers_arrive(sshd, tmp_path):
    install_glmon(sshd)
    sshd.provide("ld", "addr2line", "nm")
    headers = distribution("nvidia-nvtx-cu12").locate_file("nvidia/nvtx/include")
    source = NATIVE / "planted_faults.c"
    program = compile_c(tmp_path / "planted", source, "-isystem", headers, "-lOpenCL", "-ldl")
    options = ["--record", tmp_path / "a.glmon", "-i", "50ms", *sshd.options()]
    ran = glmon("run", *options, "--", "sh", "-c", '"$0" 0.6 && glmon mark done', program)
    assert ran.returncode == 0, ran.stderr
    steps = int(ran.stdout.split()[0])
    report = json.loads(glmon("report", "--json", tmp_path / "a.glmon").stdout)

    errors = {error["name"]: error for error in report["errors"]}
    size, build = errors["CL_INVALID_WORK_GROUP_SIZE"], errors["CL_BUILD_PROGRAM_FAILURE"]
    assert (size["count"], size["site"]["line"]) == (3, line_of("bad size"))
    assert "secret_name" in "".join(build["log"])
    (scale,) = (kernel for kernel in report["kernels"] if kernel["name"] == "scale")
    assert line_of("later launch") in [site["line"] for site in scale["sites"]]
    assert sorted(each["options"] for each in scale["builds"]) == ["-DFACTOR=2", "-DFACTOR=3"]
    assert {p["name"]: p["count"] for p in report["phases"]} == {"warm-up": 1, "steady": steps}
    (planted,) = (each for each in report["programs"] if each["name"] == "planted")
    assert planted["unreleased_device_bytes"] == steps * (256 << 10) + 4096 * 4

    cpu, memory, held = (report["metrics"][f"program.0.{figure}"] for figure in FIGURES)
    assert held["program"] == {"name": "planted", "pid": planted["pid"]}
    assert 96 << 20 < held["max"] <= planted["peak_device_bytes"]
    assert (memory["max"] > 96 << 20, 0 < cpu["mean"] < 101 * os.cpu_count()) == (True, True)
    assert [marker["note"] for marker in report["markers"]] == ["done"]


def test_an_untraced_process_there_is_pointed_out_with_the_way_to_run_it_there(sshd):
    script = "import ctypes; ctypes.CDLL('libpocl.so.2'); print(flush=True); open(0).read()"
    command = ["ssh", "-F", sshd.config, "box", shlex.join([sys.executable, "-c", script])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as untraced:
        assert untraced.stdout.readline()
        with open_ssh_feed(sshd) as feed:
            notice = until(feed, lambda batch: batch.trace and batch.trace.notice).trace.notice
    assert notice.endswith("untraced: restart it with 'glmon run --ssh box -- COMMAND'")
