"""glmon on a real pty that shrinks, stalls, stops and vanishes."""

import os
import random
import re
import shlex
import signal
import sys
import termios
import time

import psutil
import pytest

from tests.support.pty_session import PtySession
from tests.support.tools import GLMON, require
from tests.support.waiting import wait_for

MONITOR = [*GLMON, "-i", "200ms"]
SAMPLED = re.compile(r"CPU load +[\d.]+%").search
# Fails to draw once a file appears.
CRASHING = """
import os, sys
from glmon.cli.main import main
from glmon.history import History
series = History.series
History.series = lambda *args: 1 / 0 if os.path.exists(sys.argv[1]) else series(*args)
sys.exit(main(["-i", "200ms"]))
"""
# After the first frame, holds up the event loop until a file appears.
SLOW_TO_START = """
import os, sys, time
from glmon.cli.main import main
from glmon.tui.terminal.system import Terminal

def attach_late(*arguments, attach=Terminal.attach):
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    attach(*arguments)

Terminal.attach = attach_late
sys.exit(main([]))
"""
# Prints with each frame, as a library's warning might.
PRINTING = """
import sys
from glmon.cli.main import main
from glmon.tui.frame import StateUpdater
StateUpdater.after_frame = lambda _: [print("stray", file=f) for f in (sys.stdout, sys.stderr)]
sys.exit(main(["-i", "200ms"]))
"""


def assert_restored(terminal):
    assert terminal.attributes() == terminal.first_attributes
    modes = dict(re.findall(rb"\x1b\[\?(\d+)([hl])", terminal.output))
    assert modes[b"1049"] == b"l"
    assert {mode for mode, state in modes.items() if state == b"h"} == {b"7", b"25"}


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_every_ending_restores_the_terminal(ending):
    with PtySession(MONITOR) as terminal:
        terminal.wait_for(SAMPLED)
        assert terminal.attributes() != terminal.first_attributes
        terminal.send(ending) if isinstance(ending, bytes) else os.kill(terminal.pid, ending)
        assert terminal.wait_for_exit() == 0
        assert_restored(terminal)


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM, signal.SIGINT])
def test_what_comes_before_the_loop_runs_is_kept(ending, tmp_path):
    with PtySession([sys.executable, "-c", SLOW_TO_START, tmp_path / "gate"]) as terminal:
        terminal.wait_for("glmon", "quit")
        terminal.send(ending) if isinstance(ending, bytes) else os.kill(terminal.pid, ending)
        (tmp_path / "gate").touch()
        assert terminal.wait_for_exit() == 0
        assert_restored(terminal)


def test_the_loop_takes_over_without_a_blink_and_at_the_size_of_the_moment(tmp_path):
    with PtySession([sys.executable, "-c", SLOW_TO_START, tmp_path / "gate"]) as terminal:
        terminal.wait_for("glmon", "quit")
        terminal.resize(130, 44)
        (tmp_path / "gate").touch()
        terminal.wait_for(SAMPLED, lambda text: "quit" in text.splitlines()[43])
        assert terminal.output.count(b"\x1b[?1049h") == 1
        top_rows = re.findall(rb"\x1b\[(?:1|1;1)?H(.{200})", terminal.output, re.DOTALL)
        assert len(top_rows) > 1
        assert all(b"glmon" in row for row in top_rows)


def test_the_command_palette_opens_without_a_blink_and_a_signal_ends_it():
    with PtySession(MONITOR) as terminal:
        terminal.wait_for(SAMPLED)
        terminal.send(b":pause\r:")
        terminal.wait_for("paused", "This help")
        top_rows = re.findall(rb"\x1b\[(?:1|1;1)?H(.{200})", terminal.output, re.DOTALL)
        assert all(b"glmon" in row for row in top_rows)
        os.kill(terminal.pid, signal.SIGTERM)
        assert terminal.wait_for_exit() == 0
        assert_restored(terminal)
        assert terminal.output.endswith(b"\x1b[?1049l")


def test_started_in_the_background_it_waits_for_fg():
    with PtySession([require("dash"), "-i"], env={"PS1": "ready> ", "ENV": None}) as terminal:
        terminal.wait_for("ready>")
        terminal.send(shlex.join(MONITOR).encode() + b" &\n")
        glmon = wait_for(lambda: terminal.text() and terminal.descendants())[0]
        wait_for(lambda: terminal.text() and glmon.status() == psutil.STATUS_STOPPED)
        assert b"\x1b[?1049h" not in terminal.output
        terminal.send(b"fg\n")
        terminal.wait_for(SAMPLED, "quit")
        terminal.send(b"q")
        wait_for(lambda: terminal.text() and gone(glmon))
        assert_restored(terminal)


def test_a_crash_restores_the_terminal_and_fails(tmp_path):
    with PtySession([sys.executable, "-c", CRASHING, tmp_path / "gate"]) as terminal:
        terminal.wait_for(SAMPLED)
        (tmp_path / "gate").touch()
        assert terminal.wait_for_exit() == 1
        assert_restored(terminal)
        assert b"ZeroDivisionError" in terminal.output.rpartition(b"\x1b[?1049l")[2]


def test_nothing_is_printed_over_the_screen():
    with PtySession([sys.executable, "-c", PRINTING]) as terminal:
        terminal.wait_for(SAMPLED)
        terminal.send(b"q")
        assert terminal.wait_for_exit() == 0
        assert b"stray" not in terminal.output


# A terminal that is not the controlling one sends no SIGHUP, as under `sudo su`.
@pytest.mark.parametrize("controlling", [True, False])
def test_a_lost_terminal_ends_glmon_and_its_agent_with_the_recording_closed(controlling, tmp_path):
    command = [*MONITOR, "--record", tmp_path / "lost.glmon"]
    with PtySession(command, controlling=controlling) as terminal:
        terminal.wait_for(SAMPLED)
        (agent,) = terminal.descendants()
        terminal.hang_up()
        assert terminal.wait_for_exit() == 0
    assert gone(agent)
    assert [path.name for path in tmp_path.iterdir()] == ["lost.glmon"]
    from glmon import open_recording

    with open_recording(tmp_path / "lost.glmon") as recording:
        assert len(recording.series("cpu.load").values)


def test_a_lost_terminal_hangs_up_on_the_program_as_it_would_without_glmon():
    command = [*GLMON, "run", "--", "sh", "-c", "echo ready; exec sleep 1000"]
    with PtySession(command, controlling=False) as terminal:
        terminal.wait_for("ready", "CPU load")
        started = terminal.descendants()
        terminal.hang_up()
        assert terminal.wait_for_exit() == 128 + signal.SIGHUP
    wait_for(lambda: all(map(gone, started)))


def test_any_number_of_hang_ups_reach_the_program_and_spare_glmon(tmp_path):
    script = f"trap '' HUP; echo ready; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 9"
    with PtySession([*GLMON, "run", "--", "sh", "-c", script]) as terminal:
        terminal.wait_for("ready", "CPU load")
        terminal.send(b" ")
        terminal.wait_for("paused")
        for _ in range(10_000):
            os.kill(terminal.pid, signal.SIGHUP)
            time.sleep(2e-5)
        (tmp_path / "go").touch()
        assert terminal.wait_for_exit() == 9


def test_it_survives_shrinking_to_one_cell_and_back():
    with PtySession(MONITOR) as terminal:
        terminal.wait_for(SAMPLED)
        for size in [(40, 10), (9, 30), (100, 2), (2, 2), (1, 1)]:
            written = len(terminal.output)
            terminal.resize(*size)
            terminal.wait_for(lambda _, written=written: len(terminal.output) > written)
        terminal.resize(170, 50)
        terminal.wait_for(SAMPLED, lambda text: "quit" in text.splitlines()[49])
        terminal.send(b"q")
        assert terminal.wait_for_exit() == 0


def test_no_bytes_crash_or_deafen_it(tmp_path):
    # Without the keys that quit, suspend, start the probe or record.
    noise = random.Random(8).randbytes(3000).translate(None, b"qQ\x03\x1a\x10pPrR:")
    tricks = b"\xff\xfe\x1b[99999999999u\x1b[<0;99999;99999M\x1b[48;0;0;0;0t\x1b[<1\x1b[200~"
    with PtySession(["env", "-C", tmp_path, *MONITOR]) as terminal:
        terminal.wait_for(SAMPLED)
        terminal.send(noise + tricks)

        # Typed until the paste that never ends is given up, and any dialog is closed.
        def ended():
            terminal.send(b"\x03")
            return wait_a_moment(terminal)

        wait_for(ended, describe=terminal.text)
        assert terminal.wait_for_exit() == 0
        assert_restored(terminal)


def wait_a_moment(terminal):
    """Whether it ends within a silence long enough to end a paste."""
    try:
        wait_for(lambda: terminal.text() and gone(psutil.Process(terminal.pid)), timeout_s=1.5)
    except AssertionError:
        return False
    return True


def test_ctrl_z_gives_the_shell_its_terminal_and_fg_redraws():
    with PtySession([require("dash"), "-i"], env={"PS1": "ready> ", "ENV": None}) as terminal:
        terminal.wait_for("ready>")
        terminal.send(shlex.join(MONITOR).encode() + b"\n")
        terminal.wait_for(SAMPLED)
        glmon = terminal.descendants()[0]
        terminal.send(b"\x1a")
        wait_for(lambda: terminal.text() and glmon.status() == psutil.STATUS_STOPPED)
        terminal.wait_for("Stopped")
        assert_restored(terminal)
        terminal.clear()
        terminal.send(b"fg\n")
        terminal.wait_for(SAMPLED, "quit")
        terminal.send(b"q")
        wait_for(lambda: terminal.text() and gone(glmon))
        assert_restored(terminal)


def test_the_shells_kill_ends_a_suspended_screen():
    with PtySession(
        [require("bash"), "--norc"], env={"PS1": "ready> ", "HISTFILE": ""}
    ) as terminal:
        terminal.wait_for("ready>")
        terminal.send(shlex.join(MONITOR).encode() + b"\n")
        terminal.wait_for(SAMPLED)
        family = terminal.descendants()
        terminal.send(b"\x1a")
        terminal.wait_for("Stopped")
        terminal.send(b"kill %1\n")
        wait_for(lambda: terminal.text() and all(map(gone, family)))


def test_a_stalled_link_blocks_nothing_and_catches_up():
    with PtySession([*GLMON, "-i", "50ms"], 200, 60) as terminal:
        terminal.wait_for(SAMPLED)
        far_end = os.open(f"/proc/{terminal.pid}/fd/0", os.O_RDWR | os.O_NOCTTY)
        termios.tcflow(far_end, termios.TCOOFF)
        terminal.clear()
        # A key is acted on while nothing can be written.
        terminal.send(b"?\x1b")
        terminal.send(b"p")
        wait_for(lambda: len(terminal.descendants()) > 1)
        terminal.send(b"p")
        termios.tcflow(far_end, termios.TCOON)
        os.close(far_end)
        terminal.wait_for(SAMPLED, "quit", "glmon")
