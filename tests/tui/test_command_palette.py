"""Textual's command palette, over the screen's own loop."""

import gc
import re
import weakref

import pytest

from glmon.model.clock import SECOND
from glmon.tui import command_palette
from glmon.tui.actions.keymap import actions_for
from glmon.tui.draw.glyphs import ASCII
from tests.support.scenes import EPOCH, sample_batch
from tests.tui import hosts
from tests.tui.driving import state_for
from tests.tui.running import running


@pytest.mark.parametrize("key", [":", "ctrl+p"])
def test_it_has_every_action_and_runs_one(vm, key):
    screen = state_for(vm, glyphs=ASCII, colours=None)
    with running(screen) as user:
        user.press(key)
        user.wait_for("This help")
        listed = user.app.command_palette.app.screen.query_one("CommandList")
        user.wait_for(lambda: listed.option_count > len(actions_for(screen)))
        assert user.terminal.sent.isascii()
        assert not re.search(r"[\[;][34]8;\d+;", user.terminal.sent)
        user.press("down")
        user.wait_for(lambda: "Quit" in user.terminal.underlined())
        user.press(*"zoomout")
        user.wait_for("!This help")
        user.wait_for("Zoom out")
        user.press("enter")
        user.wait_for("1m 44s in view")


def test_the_charts_go_on_under_it_and_the_terminal_is_exact_once_it_closes():
    history = hosts.vm(5)
    screen = state_for(history)
    with running(screen) as user:
        user.press(":")
        user.wait_for("This help")
        history.add(sample_batch(EPOCH + 5 * SECOND, {"cpu.load": 99.3}))
        screen.monitor.changed()
        user.wait_for("99.3%")
        assert user.sees("This help")
        user.resize(100, 30)
        user.wait_for(lambda: "quit" in user.text().split("\n")[29] and user.sees("This help"))
        user.terminal.screen().erase_in_display(2)
        user.press("ctrl+l")
        user.wait_for(lambda: user.sees("This help") and user.sees("quit"))
        user.press("ctrl+c")
        assert not user.app.has_ended
        assert user.terminal.text() == user.app.canvas.text()


def test_keys_typed_ahead_go_to_it_until_it_closes_and_then_to_the_screen():
    history = hosts.vm(5)
    with running(state_for(history)) as user:
        user.send(":set a marker\rone\r:qq\x1bmtwo\r:no such thing\r\x03:\x1b[200~quit\x1b[201~")
        assert [marker.note for marker in history.markers()] == ["one", "two"]
        assert not user.app.has_ended
        user.press("enter")
        assert user.app.has_ended


def test_a_click_chooses_a_command_or_outside_closes_it(vm):
    with running(state_for(vm)) as user:
        user.press(":")
        user.wait_for("This help")
        user.send("\x1b[<0;2;40M\x1b[<0;2;40m")
        assert user.app.command_palette is None
        user.press(":")
        user.wait_for("This help")
        row = next(y for y, line in enumerate(user.text().split("\n"), 1) if "This help" in line)
        user.send(f"\x1b[<0;60;{row}M\x1b[<0;60;{row}m")
        user.wait_for("Ctrl-L")


def test_nothing_keeps_its_app_once_it_has_closed(vm):
    with running(state_for(vm)) as user:
        user.press(":")
        app = weakref.ref(user.app.command_palette.app)
        user.press("z", "down", "ctrl+c")
        user.wait_for(lambda: gc.collect() is not None and app() is None)


def test_a_failure_in_it_ends_the_application(vm, monkeypatch):
    monkeypatch.setattr(command_palette, "rows_of", lambda *_: 1 / 0)
    with running(state_for(vm)) as user, pytest.raises(ZeroDivisionError):  # noqa: PT012
        user.press(":")
        user.wait_for(lambda: False)
