"""--sudo, by a real unprivileged user and a root-only file."""

import json
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.agent import root_counters
from glmon.model.errors import GlmonError
from tests.support.tools import GLMON, REPOSITORY, glmon, require
from tests.support.unprivileged import ENERGY, USER_ID, as_unprivileged_user


def run(*command, may_sudo=True):
    for program in ("sudo", "unshare", "setpriv"):
        require(program)
    return subprocess.run(
        as_unprivileged_user(*command, may_sudo=may_sudo),
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        timeout=120,
    )


def printed(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_without_it_the_counter_is_denied():
    assert (
        printed(run(*GLMON, "stream", "--count=1", "-i", "50ms"))["metrics"]["power.package.0"]
        is None
    )


def test_with_it_the_counter_is_read_as_it_advances():
    command = as_unprivileged_user(*GLMON, "stream", "--sudo", "-i", "100ms")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as stream:
        try:
            watts = (json.loads(line)["metrics"]["power.package.0"] for line in stream.stdout)
            assert next(value for value in watts if value is not None) == 0
            assert Path(f"/proc/{stream.pid}").stat().st_uid != 0
            counter = Path(f"/proc/{stream.pid}/root{ENERGY}")
            counter.chmod(0o200)
            counter.write_text("3000000\n")
            assert 0 < next(value for value in watts if value) <= 2 / 0.05
        finally:
            stream.terminate()


WHAT_I_HOLD = """
import json, os, resource
links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
print(json.dumps([os.geteuid(), links, resource.getrlimit(resource.RLIMIT_NOFILE)[0]]))
"""


def test_the_traced_program_gains_nothing():
    command = *GLMON, "run", "--sudo", "--no-tui", "--", sys.executable, "-c", WHAT_I_HOLD
    user, held, limit = printed(run("prlimit", "--nofile=1000:", *command))
    assert (user, limit) == (USER_ID, 1000)
    assert not [path for path in held if "energy_uj" in path or "perf_event" in path]


def test_a_refusal_is_a_short_error():
    result = run(*GLMON, "stream", "--sudo", may_sudo=False)
    assert result.returncode == 1
    assert result.stderr.startswith("glmon: --sudo failed: sudo: ")
    assert len(result.stderr.splitlines()) == 2


AGENT_SIDE = f"""
import json, sys
sys.path.append({str(REPOSITORY)!r})
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from tests.support.clocks import ManualClock
clock = ManualClock()
sampler = Sampler(Settings(0, sudo=True), clock, pacing=clock)
(missing,) = (m.unavailable for m in sampler.describe().catalogue if m.id == "power.package.0")
print(json.dumps(missing and [missing.reason, missing.evidence]))
"""


def test_an_agent_can_run_the_opener_itself_and_carries_on_when_refused():
    assert printed(run(sys.executable, "-c", AGENT_SIDE)) is None
    reason, evidence = printed(run(sys.executable, "-c", AGENT_SIDE, may_sudo=False))
    assert reason == "permission"
    assert evidence[-1].startswith("--sudo failed here: sudo: ")


COUNTS_ENERGY_PMU = """
import json, sys, time
from glmon.agent.root_counters import run_opener
from glmon.providers.perf import Perf
from glmon.providers.sysroot import Sysroot
opened = run_opener(prompt=False, disabled=sys.argv[1:])
perf, rate = Perf(Sysroot(), opened), None
if any(key.startswith("perf:") for key in opened) and (pmu := perf.pmu("power")):
    counter = perf.open(pmu.event("energy-psys"), pmu.cpus()[0])
    counter.rate()
    time.sleep(0.1)
    rate = counter.rate()
print(json.dumps([list(opened), rate]))
"""


def test_the_opener_opens_nothing_for_disabled_providers():
    assert printed(run(sys.executable, "-c", COUNTS_ENERGY_PMU, "powercap", "rapl-pmu")) == [
        [],
        None,
    ]


def test_the_opener_hands_over_perf_counters_too():
    keys, nanoseconds_a_second = printed(run(sys.executable, "-c", COUNTS_ENERGY_PMU))
    assert [key for key in keys if not key.startswith("perf:")] == [ENERGY[1:]]
    # The stand-in for sudo gives no right to count.
    if os.geteuid() == 0:
        assert nanoseconds_a_second == pytest.approx(1e9, rel=0.2)


def test_a_password_is_asked_for_only_if_need_be_and_is_not_remembered(tmp_path, monkeypatch):
    sudo = tmp_path / "sudo"
    sudo.write_text(f'#!/bin/sh\nprintf "%s " "$1" >> {tmp_path}/flags\necho no >&2\nexit 1\n')
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GlmonError, match=r"^no$"):
        root_counters.run_opener(prompt=True)
    assert (tmp_path / "flags").read_text().split() == ["-n", "-k"]
    sudo.unlink()
    with pytest.raises(GlmonError, match="sudo cannot be run"):
        root_counters.run_opener(prompt=True)


def test_each_agent_gets_every_descriptor_from_a_private_folder():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    offered = {f"counter {n}": os.open(os.devnull, os.O_RDONLY) for n in range(450)}
    with root_counters.offering(offered) as path:
        assert stat.S_IMODE(os.stat(os.path.dirname(path)).st_mode) == 0o700
        for _ in range(2):
            fetched = root_counters.fetch(path)
            assert fetched.keys() == offered.keys()
            assert not any(map(os.get_inheritable, fetched.values()))
            for descriptor in fetched.values():
                os.close(descriptor)
    assert not os.path.exists(os.path.dirname(path))
    assert resource.getrlimit(resource.RLIMIT_NOFILE) == limits


def test_it_is_refused_with_a_sysroot(tree):
    result = glmon("doctor", "--sudo", "--sysroot", tree)
    assert (result.returncode, "--sysroot" in result.stderr) == (2, True)
