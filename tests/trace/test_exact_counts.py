"""Through the commands themselves: every launch is counted, or all that glmon writes says not."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from glmon.recording.reader import Recording
from tests.support import agents
from tests.support.slow_link import SlowLink
from tests.support.sshd import Sshd
from tests.support.tools import GLMON, glmon, require
from tests.support.tracing import environment_with, start_traced
from tests.support.waiting import wait_for

FILL = 'cat /dev/zero >"$GLMON_RING_DIR/filler" 2>/dev/null'
EMPTY = 'rm "$GLMON_RING_DIR/filler"'
#: Starts the program, then takes steps: a request for launches, or a shell command.
STEPS = """
import subprocess, sys
program = subprocess.Popen([sys.argv[1], "on_request"], stdin=-1, stdout=-1, text=True)
program.stdout.readline()
for step in sys.argv[2:]:
    if step[0].isdigit():
        print(step, file=program.stdin, flush=True)
        program.stdout.readline()
    else:
        subprocess.run(step, shell=True)
program.communicate()
"""
TAKE_STEPS = 'exec "$PYTHON" -c "$STEPS" "$0" "$@"'
AWAIT_NO_RINGS = (
    "timeout 60 sh -c 'while ls $GLMON_RING_DIR | grep -q .ring$; do sleep 0.05; done' || exit"
)
#: Followed by suspend or resume, for the agent of the glmon that runs the script.
AGENT = f'"$PYTHON" {shlex.quote(agents.__file__)} $PPID'


def reported(path):
    return json.loads(glmon("report", "--json", path).stdout)


def launches_in(host):
    return {kernel["name"]: kernel["launches"] for kernel in host["kernels"]}


def assert_exact(path, launches):
    host = reported(path)
    assert launches_in(host) == launches
    assert (host["counts_complete"], host["uncounted"]) == (True, [])
    return host


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.glmon"


@pytest.fixture
def run_in_folder_of(program, fake, path):
    """Records a script, in which $0 is the program, with a ring folder of that size."""

    def run(size, script, *arguments):
        mount = f'mount -t tmpfs -o size={size},mode=700 small "$GLMON_RING_DIR" && exec "$@"'
        command = [require("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        command += [*GLMON, "run", "--timing", "all", "--record", path, "--"]
        command += ["sh", "-c", script, program, *arguments]
        variables = fake | {"PYTHON": sys.executable, "STEPS": STEPS, "PROGRAM": program}
        result = subprocess.run(
            command, env=environment_with(variables), capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


def short_programs(count):
    return f'for i in $(seq {count}); do "$0" launch 10; done'


def test_more_short_programs_than_the_folder_holds(run_in_folder_of, path):
    # In waves, since a program never waits for the agent, which a busy machine may hold up.
    wave = f"{short_programs(150)}; {AWAIT_NO_RINGS}"
    run_in_folder_of("8m", f"for wave in $(seq 5); do {wave}; done")
    assert_exact(path, {"spin_0": 7500})


@pytest.mark.slow
def test_thousands_of_short_programs_without_a_pause(run_in_folder_of, path):
    run_in_folder_of("64m", short_programs(3000))
    assert_exact(path, {"spin_0": 30_000})


def test_short_programs_wait_in_the_folder_for_an_agent_that_is_held_up(run_in_folder_of, path):
    run_in_folder_of("16m", f"{AGENT} suspend; {short_programs(600)}; {AGENT} resume")
    assert assert_exact(path, {"spin_0": 6000})["kernels"][0]["timed"] == 6000


def test_those_that_do_not_fit_there_are_admitted_to_be_missing(run_in_folder_of, path):
    run_in_folder_of("4m", f"{AGENT} suspend; {short_programs(300)}; {AGENT} resume")
    host = reported(path)
    assert 1000 < launches_in(host)["spin_0"] < 3000
    assert not host["counts_complete"]
    assert "its folder was full" in host["uncounted"][0]


def test_a_flood_of_events_leaves_room_for_other_programs(run_in_folder_of, path):
    others = 'for i in $(seq 40); do "$PROGRAM" launch 10 & done; wait'
    run_in_folder_of("4m", TAKE_STEPS, "1 100000", others)
    assert_exact(path, {"spin_0": 400, "spin_1": 100_000})


def test_a_program_that_comes_and_goes_in_a_full_folder_is_counted(run_in_folder_of, path):
    run_in_folder_of("4m", f'"$0" launch 3; {FILL}; "$0" launch 20; {EMPTY}; "$0" launch 100')
    assert assert_exact(path, {"spin_0": 123})["kernels"][0]["timed"] == 123


# These folders are too small for a reserve.
def test_a_program_that_began_with_no_room_keeps_its_counts(run_in_folder_of, path):
    run_in_folder_of("1m", f"{FILL}; {TAKE_STEPS}", "0 7", "sleep 0.3", EMPTY, "0 30")
    assert_exact(path, {"spin_0": 37})


def test_so_does_one_whose_names_outgrow_a_full_folder(run_in_folder_of, path):
    names = [f"{number} 1" for number in range(4, 404)]
    steps = ["0 5", FILL, *names, "0 5", "sleep 0.3", EMPTY]
    run_in_folder_of("1m", TAKE_STEPS, *steps)
    assert_exact(path, {"spin_0": 10} | {f"spin_{number}": 1 for number in range(4, 404)})


def test_a_ring_that_once_could_not_grow_grows_later(run_in_folder_of, path):
    run_in_folder_of("1900k", TAKE_STEPS, "0 1", FILL, "0 1000", EMPTY, "sleep 0.1", "1 6000")
    host = assert_exact(path, {"spin_0": 1001, "spin_1": 6000})
    timed = {kernel["name"]: kernel["timed"] for kernel in host["kernels"]}
    assert timed["spin_1"] > 1000  # It was full at 64.
    assert sum(timed.values()) + host["lost_events"] >= 7001


def test_a_loss_is_in_everything_made_from_the_recording(run_in_folder_of, path, tmp_path):
    summary = run_in_folder_of("1m", f'{FILL}; "$0" launch 20; {EMPTY}; "$0" launch 100')
    said = "Counts are incomplete: a program's ring stayed empty"
    assert said in summary
    assert said in glmon("report", path).stdout
    host = reported(path)
    assert (launches_in(host), host["counts_complete"]) == ({"spin_0": 100}, False)
    for name, *options in (["a.jsonl"], ["a.json"], ["a.pftrace"], ["a.csv", "--rows", "events"]):
        assert said in glmon("export", path, "-o", tmp_path / name, *options).stderr
    glmon("export", path, "-o", tmp_path / "a.html")
    assert "Counts are incomplete: " in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('ulimit -f 8; "$0" launch 5', "limited in size"),
        ('"$0" launch 5; rm -r "$GLMON_RING_DIR"; "$0" launch 5', "removed"),
        ('mkfifo in out; "$0" two_bursts 5 <>in >out 2>&1 & echo $! >pid; read _ <out', "running"),
    ],
)
def test_other_losses_are_admitted(program, fake, path, tmp_path, script, cause):
    words = ["run", "--record", path, "--", "sh", "-c", script, program]
    glmon(*words, env=environment_with(fake), cwd=tmp_path)
    with suppress(FileNotFoundError):
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    (only,) = reported(path)["uncounted"]
    assert cause in only


class Recorder:
    """A `glmon record` that has started."""

    def __init__(self, path, cleanup, *options):
        self._path = path
        command = [*GLMON, "record", path, "-i", "50ms", *options]
        self.process = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        cleanup.callback(self.process.kill)
        self.process.stderr.readline()
        wait_for(lambda: self._timeline(lambda timeline: timeline.state().catalogue))

    def wait_for_launches(self, count):
        def counted(timeline):
            names, rows = timeline.operations, timeline.launches()
            return sum(r["launches"] for r in rows if "spin" in names[r["operation"]].name)

        wait_for(lambda: self._timeline(counted) >= count, 20)

    def kill_agent(self):
        (agent,) = agents.agents_of(self.process.pid)
        agent.kill()

    def finish(self):
        self.process.terminate()
        assert self.process.wait() == 0

    def _timeline(self, look):
        with Recording(self._path) as recording:
            return look(recording.timeline(recording.hosts[0]))


def request(process, line):
    print(line, file=process.stdin, flush=True)
    assert process.stdout.readline() == "paused\n"


@pytest.mark.parametrize("waits_for_the_next", [True, False])
def test_a_killed_agent_costs_no_launch_and_counts_none_twice(
    program, fake, path, cleanup, start_paused, waits_for_the_next
):
    worker = start_paused([program, "on_request"], fake)
    request(worker, "3 999")  # Before the recording.
    recorder = Recorder(path, cleanup)
    request(worker, "0 5")
    start_traced([program, "launch", 10], fake).communicate()
    recorder.wait_for_launches(15)
    recorder.kill_agent()
    request(worker, "0 200")
    start_traced([program, "launch", 3000], fake).communicate()
    if waits_for_the_next:
        recorder.wait_for_launches(3215)
    request(worker, "1 7")
    recorder.finish()
    host = assert_exact(path, {"spin_0": 3215, "spin_1": 7})
    assert sum(kernel["timed"] for kernel in host["kernels"]) == 3222
    assert [name.split("-")[0] for name in os.listdir(os.environ["GLMON_RING_DIR"])] == [
        str(worker.pid)
    ]


@pytest.fixture
def far(cleanup):
    sshd = cleanup.enter_context(Sshd())
    link = cleanup.enter_context(SlowLink(sshd.port))
    sshd.configure(f"Host far\n Port {link.port}")
    return sshd, link


def test_what_was_on_its_way_when_a_link_died_is_sent_again(
    program, fake, path, cleanup, start_paused, far
):
    sshd, link = far
    there = fake | {"GLMON_RING_DIR": sshd.rings}
    recorder = Recorder(path, cleanup, *sshd.options("far"))
    worker = start_paused([program, "on_request"], there)
    request(worker, "0 5")
    recorder.wait_for_launches(5)
    link.freeze()
    request(worker, "0 200")
    start_traced([program, "launch", 3000], there).communicate()
    (agent,) = sshd.agents()
    read_before = agent.io_counters().read_chars
    wait_for(lambda: agent.io_counters().read_chars > read_before + 3000 * 64)
    link.cut()
    link.thaw()
    recorder.wait_for_launches(3205)
    recorder.finish()
    assert_exact(path, {"spin_0": 3205})


def test_a_link_that_is_down_at_the_end_leaves_counts_incomplete(path, cleanup, far):
    sshd, link = far
    recorder = Recorder(path, cleanup, *sshd.options("far"))
    link.freeze()
    link.cut()
    recorder.finish()
    (only,) = reported(path)["uncounted"]
    assert "the agent was lost" in only
