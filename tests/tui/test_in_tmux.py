"""What a real terminal makes of the screen's bytes."""

import sys

from rich.ansi import AnsiDecoder
from rich.console import Console

from tests.support.tmux import Tmux
from tests.support.tools import REPOSITORY
from tests.support.waiting import wait_for
from tests.tui import hosts
from tests.tui.driving import View

REPLAY = """
from glmon.tui.start import run_replay
from glmon.tui.options import ScreenOptions
from tests.tui.hosts import vm
raise SystemExit(run_replay([vm(name="漢字 e\\u0301")], "run.glmon", ScreenOptions()))
"""


def looks(ansi):
    """Each character with what can be seen of its style."""
    return [
        (character, style.bgcolor, character != " " and (style.color, bool(style.bold)))
        for line in AnsiDecoder().decode(ansi.removesuffix("\n"))
        for text, style, _ in line.render(Console())
        for character in text
    ]


def test_after_partial_redraws_the_terminal_holds_exactly_the_frame():
    view = View(hosts.vm(name="漢字 e\u0301"), replay=True, size=(100, 30))
    with Tmux([sys.executable, "-c", REPLAY], 100, 30, {"TZ": "UTC"}, REPOSITORY) as terminal:
        for key in "+?qc1":
            wait_for(lambda: looks(terminal.ansi()) == looks(view.ansi()), describe=terminal.text)
            terminal.type(key)
            view.press(key)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
