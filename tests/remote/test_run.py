"""glmon run --ssh."""

import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from glmon import __version__
from tests.support.sshd import COMPILER
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, glmon
from tests.support.waiting import wait_for

LAUNCHES = """
import os, sys, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
kernel = cl.Kernel(cl.Program(context, "kernel void far_away() {}").build(), "far_away")
for _ in range(int(sys.argv[1])):
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
queue.finish()
layer = os.environ["OPENCL_LAYERS"]
print(layer, oct(os.stat(os.path.dirname(layer)).st_mode & 0o777))
"""


def run_there(sshd, *command, host="box", options=()):
    return [*GLMON, "run", *options, *sshd.options(host), "--", *command]


@contextmanager
def running(command, **streams):
    streams = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    } | streams
    with subprocess.Popen(command, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def install_glmon(sshd, version=__version__):
    real = f'exec {sys.executable} -m glmon "$@"'
    sshd.add_script("glmon", f'[ "$1" = --version ] && exec echo glmon {version}\n{real}')


def launches_in(summary):
    return int(re.search(r"^far_away +(\d+) ", summary, re.MULTILINE)[1])


def test_arguments_streams_and_status_are_the_programs_own(sshd):
    words = [b"", b"a b", b"$HOME;`x`'\"\\!", b"\n\x1b\xff", b"--help", b"x" * 50_000]
    inherited = "$(ulimit -n) ${LC_CTYPE-}${MALLOC_ARENA_MAX-}"
    script = f'cat; printf "[%s]" "$@"; echo "err {inherited}" >&2; exit 7'
    given = os.urandom(3 << 20)
    command = run_there(sshd, "sh", "-c", script, "sh", *words)
    result = subprocess.run(command, input=given, capture_output=True)
    assert result.returncode == 7
    assert result.stdout == given + b"".join(b"[%s]" % word for word in words)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert b"\nerr %d \nglmon: sh ended with status 7" % limit in result.stderr


def test_the_layer_is_built_in_a_private_folder_that_is_removed(sshd):
    sshd.provide(*COMPILER)
    install_glmon(sshd, "0.0.1")
    result = glmon(*run_there(sshd, sys.executable, "-c", LAUNCHES, 1234)[len(GLMON) :])
    assert (result.returncode, launches_in(result.stderr)) == (0, 1234)
    assert re.fullmatch(rf"{sshd.tmp}/glmon-\w+/libglmon-layer.so 0o700\n", result.stdout)
    assert list(sshd.tmp.glob("glmon-*")) == []
    wait_for(lambda: not sshd.processes())
    assert list(sshd.rings.iterdir()) == []


def test_an_installed_glmon_is_used_and_a_slow_link_sheds_events_but_no_counts(sshd, link):
    install_glmon(sshd)
    sshd.provide("ld")  # PoCL's.
    link.bytes_per_second = 10_000
    options = ["--timing", "all", "-i", "250ms"]
    command = run_there(sshd, sys.executable, "-c", LAUNCHES, "30000", host="far", options=options)
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (result.returncode, launches_in(result.stderr)) == (0, 30_000)
    assert not result.stdout.startswith(str(sshd.tmp))
    assert "events were kept only as summaries" in result.stderr
    assert "dropped" not in result.stderr


def test_without_a_compiler_it_says_so_and_runs_the_program(sshd):
    result = glmon("run", *sshd.options(), "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "untraced: no C compiler there" in " ".join(result.stderr.splitlines()[-3:-1])
    assert result.stderr.endswith("Counts are incomplete: tracing was off.\n")
    assert list(sshd.tmp.iterdir()) == []


def test_a_program_that_cannot_be_run_is_explained(sshd):
    result = glmon("run", *sshd.options(), "clpeak")
    assert result.returncode == 1
    assert "cannot run 'clpeak' on box: not found on the PATH" in result.stderr
    assert str(sshd.bin) in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_it_even_while_nobody_reads_its_output(sshd, number):
    with running(run_there(sshd, "sh", "-c", "echo $$; exec yes")) as run:
        program = psutil.Process(int(run.stdout.readline()))
        run.send_signal(number)
        program.wait(60)
        assert number.name.encode() in run.communicate()[1]
        assert run.returncode == 128 + number


def test_a_reader_that_leaves_is_a_broken_pipe_to_it(sshd):
    with running(run_there(sshd, "yes")) as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait() == 128 + signal.SIGPIPE


def test_a_child_that_outlives_it_is_neither_waited_for_nor_harmed(sshd):
    child = "until [ -e $HOME/go ]; do sleep 0.05; done; echo late; echo >$HOME/survived"
    result = glmon("run", *sshd.options(), "sh", "-c", f"({child}) & echo early")
    assert (result.returncode, result.stdout) == (0, "early\n")
    wait_for(lambda: not sshd.agents())
    (sshd.home / "go").touch()
    wait_for((sshd.home / "survived").exists)


def test_a_lost_link_is_reported_and_the_program_runs_on_and_is_tidied_after(sshd, link):
    # It stands in for the compiler, which is not what this is about.
    sshd.add_script("cc", 'while [ "$1" != -o ]; do shift; done; echo >"$2"')
    script = "echo $$; until [ -e $HOME/go ]; do sleep 0.05; done; head -c 999999 /dev/zero"
    with running(
        run_there(sshd, "sh", "-c", f"{script} && echo >$HOME/survived", host="far")
    ) as run:
        pid = int(run.stdout.readline())
        link.cut()
        assert run.wait() == 255
        assert f"still be running there, as process {pid}" in run.stderr.read().decode()
    wait_for(lambda: not sshd.agents())
    assert len(list(sshd.tmp.iterdir())) == 1
    (sshd.home / "go").touch()
    wait_for(lambda: (sshd.home / "survived").exists() and not list(sshd.tmp.iterdir()))


def test_a_signal_ends_the_wait_on_a_frozen_link(sshd, link):
    script = "echo ready; sleep 1000"
    with running(run_there(sshd, "sh", "-c", script, host="far", options=["-i", "50ms"])) as run:
        run.stdout.readline()
        link.freeze()
        next(line for line in run.stderr if b"far is not answering" in line)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 255
        assert b"the link is not answering" in run.stderr.read()


def test_its_output_cannot_command_the_terminal(sshd):
    script = (
        r"printf '\033]0;owned\007\033[2J\033[31mred\302\233\033\n'; tty <&1; read a; echo got $a"
    )
    with Tmux(run_there(sshd, "sh", "-c", script, options=["--no-tui"])) as terminal:
        terminal.wait_for(r"red\x9b", "dev/pts/")
        terminal.type("it\n")
        assert terminal.wait_for_exit() == 0
        assert "got it" in terminal.text()
        assert "31m" not in terminal.ansi()
        assert "owned" not in terminal.run("display-message", "-p", "#{pane_title}")


def test_under_the_screen_it_has_a_terminal_a_log_and_ctrl_c(sshd, tmp_path):
    script = "tty; trap 'echo interrupted; exit 9' INT; echo ready; read a; echo got $a; sleep 1000"
    command = run_there(sshd, "sh", "-c", script, options=["--log", str(tmp_path / "log")])
    with Tmux(command) as terminal:
        terminal.wait_for("CPU", "/dev/pts/", "ready")
        terminal.press("q")
        terminal.wait_for("is still running")
        terminal.press("q")
        terminal.wait_for("waiting for sh")
        terminal.type("keys\n")
        terminal.wait_for("got keys")
        terminal.press("C-c")
        assert terminal.wait_for_exit() == 9
    assert re.search(
        r"ready\nkeys\ngot keys\n.*interrupted\n", (tmp_path / "log").read_text(), re.S
    )


def test_in_the_background_it_leaves_the_terminal_to_the_shell(sshd):
    script = "echo ready; until [ -e $HOME/go ]; do sleep 0.05; done"
    command = shlex.join(run_there(sshd, "sh", "-c", script, options=["--no-tui"]))
    with Tmux(["bash", "--norc", "-i"], columns=300, env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.type(f"{command} &\n")
        terminal.wait_for("ready\n")
        terminal.type(f"touch {sshd.home}/go; wait $!; echo status $?\n")
        terminal.wait_for("\nstatus 0")


def test_output_that_is_still_in_a_slow_filter_at_the_end_arrives(sshd):
    script = "exec > >(while read -r line; do sleep 0.1; echo $line; done)"
    script += "; for n in {1..15}; do echo $n; done; exit 4"
    result = glmon("run", *sshd.options(), "--", shutil.which("bash"), "-c", script)
    assert (result.returncode, result.stdout.split()) == (4, [str(n) for n in range(1, 16)])
    assert "discarded" not in result.stderr


def test_a_silent_child_is_not_waited_for_and_the_user_is_told(sshd):
    result = glmon("run", *sshd.options(), "--", "sh", "-c", "sleep 1000 & echo $!; exit 4")
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.returncode == 4
    assert "still has its output open" in result.stderr


def test_a_signal_ends_the_wait_for_a_child_that_goes_on_writing(sshd):
    script = "sh -c 'sleep 0.5; while echo $$; do sleep 0.05; done' & exit 4"
    with running(run_there(sshd, "sh", "-c", script)) as process:
        child = int(process.stdout.readline())
        try:
            process.terminate()
            _, errors = process.communicate(timeout=20)
        finally:
            os.kill(child, signal.SIGKILL)
    assert (process.returncode, b"is discarded" in errors) == (4, True)


def test_output_that_cannot_be_written_is_reported(sshd):
    with open("/dev/full", "w") as full, running(run_there(sshd, "echo", "a"), stdout=full) as run:
        assert b"output is lost: No space left on device" in run.communicate()[1]
