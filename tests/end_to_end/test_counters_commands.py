"""--counters through the commands, with CUPTI's real host half over a stand-in for the GPU."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest

from glmon import open_recording
from tests.support.cupti import FakeCupti
from tests.support.sshd import Sshd
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, REPOSITORY, glmon, require
from tests.support.waiting import wait_for

HARDWARE_BUSY = 26


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = REPOSITORY / "tests/remote/one_gpu_nvml.c"
    library = folder / "libnvidia-ml.so.1"
    subprocess.run([require("cc"), "-shared", "-fPIC", source, "-o", library], check=True)
    return folder, FakeCupti(tmp_path_factory.mktemp("cupti"))


@pytest.fixture
def fake(built, monkeypatch):
    nvml, fake = built
    fake.reset(bus_address=b"0000:fe:00.0")
    variables = {"LD_LIBRARY_PATH": nvml, "PYTHONPATH": fake.folder, "CUDA_VISIBLE_DEVICES": "7"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    fake.variables = " ".join(f"{name}={value}" for name, value in variables.items())
    return fake


def by_name(entries, name):
    """The stand-in is on the last bus, so its number is the highest."""
    return entries[max(key for key in entries if key.startswith("gpu.") and key.endswith(name))]


def test_the_first_line_of_a_stream_has_reads_and_writes(fake):
    result = glmon("stream", "--counters", "--count=1", "-i", "200ms")
    values = json.loads(result.stdout)["metrics"]
    read, written = by_name(values, "memory_read"), by_name(values, "memory_write")
    assert read > 1e11
    assert by_name(values, "memory_bandwidth") == pytest.approx(read + written)
    assert 0 < by_name(values, "issue_active") <= 100


def test_doctor_tries_them_and_gives_the_obstacle(fake):
    fake.gpu.failing, fake.gpu.error = b"cuptiPmSamplingSetConfig", HARDWARE_BUSY
    report = json.loads(glmon("doctor", "--json", "--counters").stdout)
    entry = by_name({metric["id"]: metric for metric in report["metrics"]}, "memory_read")
    assert entry["summary"] == "another profiler has the counters"


@pytest.mark.parametrize("command", [("stream", "--count=3"), ("run", "--", "sleep", "0.5")])
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_command_says_once_if_they_give_nothing(fake, command, is_busy):
    if is_busy:
        fake.gpu.failing, fake.gpu.error = b"cuptiPmSamplingSetConfig", HARDWARE_BUSY
    said = glmon(command[0], "--counters", "-i", "100ms", *command[1:]).stderr
    assert said.count("--counters gives nothing") == is_busy
    assert ("another profiler has the counters" in said) == is_busy


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_run_is_counted_from_its_first_moment_to_its_last(fake, tmp_path, over_ssh):
    path = tmp_path / "run.glmon"
    program = sys.executable, "-c", "import time; print(time.time_ns())"
    with Sshd(variables=fake.variables) if over_ssh else nullcontext() as sshd:
        flags = ["--counters", "-i", "1h", "--record", path, *(sshd.options() if sshd else ())]
        result = glmon("run", *flags, "--", *program)
        wait_for(lambda: not (sshd and sshd.processes()))
    assert result.returncode == 0, result.stderr
    with open_recording(path) as recording:
        (timeline,) = recording.timelines
        metric = by_name(timeline.state().catalogue, "memory_read")
        times_ns, _ = timeline.bursts(metric.id)
    assert times_ns[0] < int(result.stdout) < times_ns[-1]
    assert len(times_ns) > 20


@pytest.mark.parametrize("over_ssh", [False, True])
def test_the_key_turns_them_on_and_off_between_samples(fake, over_ssh):
    with (
        Sshd(variables=fake.variables) if over_ssh else nullcontext() as sshd,
        Tmux([*GLMON, "-i", "1h", *(sshd.options() if sshd else ())], 160, 50) as terminal,
    ):
        terminal.wait_for("needs --counters")
        terminal.press("C")
        terminal.wait_for("GPU counters on")
        wait_for(lambda: fake.gpu.running)
        terminal.press("C")
        terminal.wait_for("GPU counters off")
        wait_for(lambda: not fake.gpu.enabled)
