"""glmon in a control group that the test makes, below its own so that no limit is escaped.

Under cgroup v2 a group that holds processes cannot hand on its controllers. Name an empty one that
can in GLMON_TEST_CGROUP.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.tools import GLMON
from tests.support.waiting import wait_for

TOP = Path("/sys/fs/cgroup")
MEBIBYTE = 1 << 20
# Takes memory and CPU time, says how much of the latter, and stays. It reads its file again and
# again, since the system may drop the cache at any time.
WORKER = """
import select, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
with open(sys.argv[2], "wb") as file:
    file.write(held)
while time.process_time() < 0.8:
    pass
print(time.process_time(), flush=True)
while not select.select([sys.stdin], [], [], 0.1 if held else None)[0]:
    with open(sys.argv[2], "rb") as file:
        while file.read(1 << 16):
            pass
"""


def parent_for(controller):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        if controller in names.split(","):
            return (TOP / controller / path.lstrip("/")).resolve(), False
    return Path(os.environ.get("GLMON_TEST_CGROUP") or TOP / path.lstrip("/")), True


@pytest.fixture
def confine():
    """Takes each version's files by controller. Gives the words that run a command in there."""
    with ExitStack() as stack:

        def confine(**controllers):
            folders = set()
            try:
                for controller, versions in controllers.items():
                    parent, is_v2 = parent_for(controller)
                    job = parent / f"glmon-test-{os.getpid()}"
                    # As under Slurm, the limit is above the group that holds the processes.
                    for folder in (job, job / "task"):
                        if not folder.exists():
                            folder.mkdir()
                            stack.callback(wait_for, lambda folder=folder: removed(folder))
                        if folder == job or (controller == "cpuset" and not is_v2):
                            for name, value in versions[is_v2].items():
                                (folder / name).write_text(str(value))
                    folders.add(job / "task")
            except OSError as error:
                pytest.skip(f"this machine allows no such control group: {error}")
            moves = "".join(f"echo $$ >{folder}/cgroup.procs && " for folder in folders)
            return ["sh", "-c", moves + 'exec "$@"', "sh"]

        yield confine


def removed(folder):
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def doctor(inside, *options):
    return subprocess.check_output([*inside, *GLMON, "doctor", *options], text=True, timeout=120)


def watch_a_worker(inside, mebibytes, path, has_settled=lambda samples: True):
    """The sample before it, each one until it is done and has settled, and its CPU time."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*inside, *GLMON, "stream", "-i", "0.5"], **pipes) as stream:
        try:
            samples = [json.loads(stream.stdout.readline()) for _ in range(2)][1:]
            command = [*inside, sys.executable, "-c", WORKER, str(mebibytes), str(path)]
            with subprocess.Popen(command, **pipes) as worker:
                cpu_s, done = float(worker.stdout.readline()), time.time()
                while samples[-1]["time"] < done + 0.2:
                    samples.append(json.loads(stream.stdout.readline()))
                while not has_settled(samples) and samples[-1]["time"] < done + 20:
                    samples.append(json.loads(stream.stdout.readline()))
        finally:
            stream.terminate()
    return samples, cpu_s


def grown(samples):
    """The MiB that are used and that are cache."""
    before, after = samples[0]["metrics"], samples[-1]["metrics"]
    return [
        (after[k] - before[k]) / MEBIBYTE for k in ("memory.cgroup.used", "memory.cgroup.cache")
    ]


def test_a_memory_limit(confine, tmp_path):
    limit = 512 * MEBIBYTE
    inside = confine(memory=({"memory.limit_in_bytes": limit}, {"memory.max": limit}))
    # The file is cache, unless it lies in a tmpfs.
    in_memory = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path]) == b"tmpfs\n"

    def is_as_charged(samples):
        used, cache = grown(samples)
        return 200 <= used + cache < 230 and (cache < 10 if in_memory else 100 <= used < 125)

    samples, _ = watch_a_worker(inside, 100, tmp_path / "written", is_as_charged)
    assert is_as_charged(samples), grown(samples)
    report = json.loads(doctor(inside, "--json"))
    maxima = {metric["id"]: metric["maximum"] for metric in report["metrics"]}
    assert report["platform"]["limits"]["memory_bytes"] == maxima["memory.cgroup.used"] == limit
    assert maxima["memory.used"] > limit


def test_a_cpu_quota(confine, tmp_path):
    v1 = {"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": 30_000}
    inside = confine(cpu=(v1, {"cpu.max": "30000 100000"}), cpuacct=({}, {}))
    samples, cpu_s = watch_a_worker(inside, 0, tmp_path / "written")
    spans = [(b["time"] - a["time"], b["metrics"]) for a, b in pairwise(samples)]
    counted_s = sum(span * metrics["cpu.cgroup.load"] / 100 * 0.3 for span, metrics in spans)
    # glmon is in the group as well.
    assert cpu_s * 0.98 < counted_s < cpu_s * 1.25
    assert max(metrics["cpu.cgroup.throttled"] for _, metrics in spans) > 0
    assert max(metrics["cpu.cgroup.throttled_periods"] for _, metrics in spans) > 0


def test_a_cpuset(confine, tmp_path):
    *others, cpu = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("this machine allows no such control group: it has one CPU")
    inside = confine(cpuset=({"cpuset.cpus": cpu, "cpuset.mems": 0}, {"cpuset.cpus": cpu}))
    samples, _ = watch_a_worker(inside, 0, tmp_path / "written")
    pairs = [(s["metrics"]["cpu.cgroup.load"], s["metrics"][f"cpu.{cpu}.load"]) for s in samples]
    assert [ours for ours, _ in pairs] == pytest.approx([its for _, its in pairs], abs=5)
    assert max(pairs)[0] > 70
    assert f"Limits     cpuset {cpu}" in doctor(inside)
