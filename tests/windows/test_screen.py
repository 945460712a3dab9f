"""The screen in Wine's console, with keys and clicks that come through that console."""

import re

from tests.support.picture import render
from tests.support.tools import REPOSITORY
from tests.windows import bed
from tests.windows.screens import on_screen

BRAILLE = re.compile("[\u2801-\u28ff]+")


def is_on_alternate_screen(terminal):
    return terminal.run("display-message", "-p", "#{alternate_on}").strip() == "1"


def test_the_live_screen_draws_and_takes_keys_in_an_administrators_classic_console(folder):
    with on_screen(folder, "-i", "100ms", classic=True, elevated=True) as terminal:
        first = terminal.wait_for(re.compile(r"CPU load +[\d.]+%").search, "┌─ 1 CPU", "live")
        assert not BRAILLE.search(first)
        terminal.wait_for(lambda text: text != first)
        terminal.press("F1")
        assert "Ctrl-Z" not in terminal.wait_for("Help", "Ctrl-L")
        terminal.press("q", "m", *"Zoë")
        terminal.wait_for("Zoë")
        terminal.press("Enter", "Space")
        terminal.wait_for("paused")
        terminal.press("Space")
        terminal.press("p")
        terminal.wait_for("│ OpenCL is not traced: this terminal is elevated")
        terminal.press("p", "6", "e")
        terminal.wait_for("python.exe")
        terminal.press("Down")
        terminal.wait_for("k end")
        assert is_on_alternate_screen(terminal)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
        assert not is_on_alternate_screen(terminal)


def test_a_replay_draws_and_takes_keys_and_clicks(folder):
    with on_screen(folder, "replay", REPOSITORY / "examples" / "h200.glmon") as terminal:
        # The first frame has no energy yet, and its rows may still move.
        lines = terminal.wait_for("NVIDIA H200", "7,009", "kJ", BRAILLE.search).split("\n")
        colours = render(terminal.ansi(), 120, 1).getcolors(1 << 16)
        assert sum(count for count, (red, _, blue) in colours if abs(red - blue) > 80) > 10_000
        row = next(y for y, line in enumerate(lines, 1) if "9,650" in line)
        terminal.type(f"\x1b[<0;10;{row}M\x1b[<0;10;{row}m")
        terminal.wait_for("enter detail")
        terminal.press("Enter")
        terminal.wait_for("copy, all time")
        terminal.press("Left")
        terminal.wait_for("compute, all time")
        terminal.press("Escape")
        terminal.wait_for("esc clear")
        terminal.press(":")
        terminal.wait_for("Search for a command", "This help")
        terminal.press(*"this help", "Enter")
        terminal.wait_for("Ctrl-L")
        terminal.press("q")
        terminal.wait_for("esc clear")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0


def test_a_program_has_its_pane_and_is_typed_at_and_ended(folder):
    script = "import time; print('Hello,', input('Who? '), flush=True); time.sleep(600)"
    with on_screen(folder, "run", "--", "python", "-I", "-S", "-c", script) as terminal:
        terminal.wait_for("│ Who?")
        terminal.press("i")
        terminal.wait_for("stop typing")
        terminal.press(*"Zoë", "Enter")
        terminal.wait_for("│ Hello, Zoë")
        terminal.press("Escape")
        terminal.wait_for("q quit")
        terminal.press("q")
        terminal.wait_for("t Ctrl-Break")
        terminal.press("9")
        terminal.wait_for("python exited with 137")
        terminal.press("q")
        assert terminal.wait_for_exit() == 137
        terminal.wait_for("python ended with status")


def test_a_pipe_gets_no_screen():
    result = bed.glmon()
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("glmon: cannot show the screen: there is no terminal\n")
