"""What glmon draws with, on the terminals and in the locales that people have."""

import re

import pytest

from tests.support.launcher import LAUNCHER
from tests.support.pty_session import PtySession
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, require

BRAILLE = re.compile("[\u2800-\u28ff]")
SAMPLED = re.compile(r"CPU load +[\d.]+%").search
NO_LOCALE = {"LC_ALL": None, "LC_CTYPE": None, "LANG": None}


def drawn(*flags, **env):
    """All that a session writes, with a kernel on the screen and the help opened."""
    command = [*GLMON, "run", "-i", "100ms", *flags, "--", *LAUNCHER, "k_drawn", "3"]
    with PtySession(command, env=env) as terminal:
        terminal.wait_for(SAMPLED, "k_drawn", "finished")
        terminal.send(b"?")
        terminal.wait_for("Ctrl")
        return terminal.output


def colour_codes(output):
    codes = b";".join(re.findall(rb"\x1b\[([\d;]*)m", output)).decode()
    depths = {"true": r"[34]8;2;\d+;\d+;\d+", "256": r"[34]8;5;\d+", "16": r"\b(3|4|9|10)[0-7]\b"}
    found = set()
    for depth, pattern in depths.items():
        codes, count = re.subn(pattern, "", codes)
        found |= {depth} if count else set()
    return found


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--ascii"], {}),
        ([], {"LC_ALL": "C", "PYTHONUTF8": "0"}),
        ([], NO_LOCALE | {"LANG": "xx_BROKEN.UTF-8"}),
    ],
)
def test_ascii_is_pure(flags, env):
    assert drawn(*flags, **env).isascii()


def test_the_linux_console_gets_blocks_and_sixteen_colours():
    output = drawn(TERM="linux")
    assert not BRAILLE.search(output.decode())
    assert re.search("[█▄▀]", output.decode())
    assert colour_codes(output) == {"16"}


@pytest.mark.parametrize(
    ("env", "expected", "allowed"),
    [
        ({"COLORTERM": "truecolor"}, {"true"}, {"true", "256", "16"}),
        ({}, {"256"}, {"256", "16"}),
        ({"NO_COLOR": "1", "COLORTERM": "truecolor"}, set(), set()),
    ],
)
def test_colour_is_as_deep_as_the_terminal_allows(env, expected, allowed):
    output = drawn(**env)
    assert expected <= colour_codes(output) <= allowed
    assert BRAILLE.search(output.decode())


def test_it_runs_inside_gnu_screen(tmp_path):
    (sockets := tmp_path / "s").mkdir(0o700)
    command = [require("screen"), "-U", "-c", "/dev/null", *GLMON, "-i", "200ms"]
    with Tmux(command, env={"SCREENDIR": sockets, "COLORTERM": None}) as terminal:
        terminal.wait_for(SAMPLED, BRAILLE.search)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
