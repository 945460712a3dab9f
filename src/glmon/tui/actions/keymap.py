"""Every action, once. Keys, the footer, the help and the command palette all read this table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from glmon.model.errors import GlmonError
from glmon.model.frozen import frozen
from glmon.model.text import capitalised
from glmon.tui.actions import commands, processes, travel
from glmon.tui.dialogs.dialog import MOVES
from glmon.tui.options import PANEL_KEYS
from glmon.tui.state.screen import ScreenState
from glmon.tui.terminal.system import Terminal

Run = Callable[[ScreenState], object]
When = Callable[[ScreenState], object]


def _always(_: ScreenState) -> bool:
    return True


@frozen
class Action:
    #: Printable characters, or Textual's names for keys.
    keys: tuple[str, ...]
    #: Its name in the command palette.
    name: str
    run: Run


@frozen
class HelpEntry:
    """A line of the help: actions that belong together."""

    written: str
    meaning: str
    actions: tuple[Action, ...]
    when: When = _always
    #: For keys that mean something else too: while this holds they do this, and otherwise never.
    takes_over: When | None = None


def _one(keys: str, meaning: str, run: Run, when: When = _always, written: str = "") -> HelpEntry:
    action = Action(tuple(keys.split()), capitalised(meaning), run)
    return HelpEntry(written or action.keys[0], meaning, (action,), when)


def _pair(
    written: str,
    meaning: str,
    run: Callable[[ScreenState, int], object],
    back: tuple[str, str],
    forth: tuple[str, str],
    when: When = _always,
) -> HelpEntry:
    """Two keys that do one thing in opposite directions. Each is given as its keys and its name."""

    def action(keys: str, name: str, direction: int) -> Action:
        return Action(tuple(keys.split()), name, lambda screen: run(screen, direction))

    return HelpEntry(written, meaning, (action(*back, -1), action(*forth, 1)), when)


def _help(screen: ScreenState) -> None:
    from glmon.tui.dialogs.help import Help

    groups = {name: [e for e in entries if e.when(screen)] for name, entries in KEYMAP.items()}
    keys = {name: [(e.written, e.meaning) for e in entries] for name, entries in groups.items()}
    screen.dialog = Help(screen, {name: lines for name, lines in keys.items() if lines})


def _live(screen: ScreenState) -> bool:
    return screen.live


def _on_host(screen: ScreenState) -> bool:
    return screen.host is not None


def _has_processes(screen: ScreenState) -> bool:
    return screen.live and _on_host(screen)


def _toggling(panel: str) -> Action:
    run = partial(commands.toggle_panel, panel=panel)
    return Action((PANEL_KEYS[panel],), f"Show or hide the {panel} panel", run)


_DIGITS = {panel: key for panel, key in PANEL_KEYS.items() if key.isdigit()}
_PANEL_DIGITS = ", ".join(f"{digit} {panel}" for panel, digit in _DIGITS.items())

# fmt: off
KEYMAP: dict[str, tuple[HelpEntry, ...]] = {
    "General": (
        _one("? f1", "this help", _help),
        _one("q", "quit", commands.leave),
        _one("ctrl+c", "interrupt the program, or else quit", commands.interrupt, written="Ctrl-C"),
        _one("d", "why metrics are missing, and other caveats", commands.open_explanations),
        _one("p", "start or stop the built-in OpenCL probe",
             lambda s: commands.monitor_of(s).toggle_probe(), lambda s: s.can_probe),
        _one("r", "start or stop recording, with the history so far",
             lambda s: commands.monitor_of(s).toggle_recording(), _live),
        _one("C", "start or stop reading the GPU's counters",
             lambda s: commands.monitor_of(s).toggle_counters(), _live),
        _one("m", "set a marker, with a note", commands.mark),
        _one("i", "type to the program", commands.type_to_program, lambda s: s.program_running),
        _one("t", "next theme", commands.next_theme),
        _one(": ctrl+p", "command palette", lambda s: s.open_palette(), written=": Ctrl-P"),
        _one("escape", "back out of a selection, filter, panel or host",
             commands.back_out, written="Esc"),
        # The terminal's driver takes these before they get here.
        HelpEntry("Ctrl-Z", "suspend glmon; fg brings it back", (), lambda _: Terminal.can_suspend),
        HelpEntry("Ctrl-L", "redraw", ()),
    ),
    "Time": (
        HelpEntry("Space", "pause or go on",
              (Action((" ",), "Pause or go on", travel.pause_or_resume),)),
        _pair("+ -", "zoom in and out", lambda s, way: s.viewport.zoom(inwards=way > 0),
              ("- _", "Zoom out"), ("+ =", "Zoom in")),
        _pair("← →", "go back and forward, or move the cursor", travel.go_sideways,
              ("left", "Go back in time"), ("right", "Go forward in time")),
        _pair("Home End", "go to the start, or follow the end",
              lambda s, way: s.viewport.follow() if way > 0 else s.viewport.go_to_start(),
              ("home", "Go to the start"), ("end", "Follow the end")),
        _one("z", "zoom to the selection, or to all there is", travel.zoom_to_fit),
        _one("g", "go to a time", travel.ask_for_time),
        _pair("[ ]", "previous and next marker", travel.go_to_marker,
              ("[", "Previous marker"), ("]", "Next marker")),
        _pair(", .", "step by one sample", lambda s, way: s.viewport.step(way),
              (",", "Step back a sample"), (".", "Step forward a sample")),
        _pair("< >", "play slower and faster, from 0.25 to 64 times",
              lambda s, way: s.viewport.change_speed(way),
              ("<", "Play slower"), (">", "Play faster"), lambda s: not s.live),
    ),
    "Inspect": (
        _one("c", "cursor: read every chart at one instant", travel.toggle_cursor, _on_host),
        _pair("Shift-← →", "select a range, and rank its kernels (also { })",
              lambda s, way: s.viewport.move_cursor(way, selecting=True),
              ("shift+left {", "Extend the selection back"),
              ("shift+right }", "Extend the selection forward"), _on_host),
        HelpEntry("↑ ↓", "choose a row; a chosen kernel is picked out in every chart", tuple(
            Action((key,), name, partial(commands.move_in_list, rows=MOVES[key]))
            for key, name in (("up", "Previous row"), ("down", "Next row"),
                              ("pageup", "Ten rows up"), ("pagedown", "Ten rows down")))),
        _one("enter", "open the chosen kernel, process or host", commands.open_row,
             written="Enter"),
        _one("f", "findings, and where the energy went", commands.open_findings, _on_host),
        _one("b", "plot memory against compute, by kernel", commands.open_bounds, _on_host),
        _pair("n N", "zoom to its next or previous launch", travel.go_to_launch,
              ("N", "Previous launch of the kernel"), ("n", "Next launch of the kernel"), _on_host),
        _pair("s S", "sort by the next column; reverse",
              lambda s, way: commands.sort_list(s, reverse=way < 0),
              ("S", "Reverse the order"), ("s", "Sort by the next column")),
        _one("/", "filter the list", commands.filter_list),
        _one("w", "count kernels in view, or over all time", commands.toggle_scope, _on_host),
    ),
    "Programs": (
        _one("x", "failed calls and crashes, with build logs", commands.open_failures, _on_host),
        _one("X", "go to the next failed call or crash", travel.go_to_failure, _on_host),
        _one("P", "time, kernels and energy by phase", commands.open_phases, _on_host),
        _one("B", "builds and waits, with their call sites", commands.open_host_calls, _on_host),
        _one("u", "programs, and the memory that they hold", commands.open_programs, _on_host),
        _one("v", "split the kernel table by program, or join it", commands.toggle_split, _on_host),
        _one("V", "show only the next program's kernels", commands.next_program, _on_host),
    ),
    "Processes": (
        _one("T", "list them as a tree, or flat", processes.toggle_tree, _has_processes),
        replace(_pair("← →", "in the tree: fold or unfold the chosen one", processes.fold_or_unfold,
                      ("left", "Fold the branch"), ("right", "Unfold the branch"), _has_processes),
                takes_over=processes.can_fold),
        _one("*", "fold or unfold every branch", processes.fold_or_unfold_all, _has_processes),
        _one("G", "list only those that use a GPU", processes.toggle_gpu_users, _has_processes),
        _one("k", "signal the chosen one, or on Windows end it",
             processes.ask_to_signal, _has_processes),
    ),
    "Layout": (
        HelpEntry("1 to 9, 0", f"show or hide: {_PANEL_DIGITS}",
                  tuple(map(_toggling, _DIGITS)), _on_host),
        HelpEntry("U", "show or hide the programs' charts", (_toggling("programs"),), _on_host),
        _pair("Tab", "move the focus, shown by an underlined title",
              lambda s, way: s.arrangement.focus_next(way, s.layout),
              ("shift+tab", "Focus the previous panel"), ("tab", "Focus the next panel"), _on_host),
        _one("e", "expand the panel with the focus", commands.toggle_expanded, _on_host),
        _one("a", "add any metric as a chart, or take one away",
             commands.open_picker, _on_host),
        _pair("h H", "next and previous host", commands.step_host,
              ("H", "Previous host"), ("h", "Next host"),
              lambda s: _on_host(s) and len(s.timelines) > 1),
    ),
}
# fmt: on


def actions_for(screen: ScreenState) -> list[Action]:
    """Of two with one key, the first has it."""
    entries = [entry for group in KEYMAP.values() for entry in group if entry.when(screen)]
    first = [entry for entry in entries if entry.takes_over and entry.takes_over(screen)]
    rest = [entry for entry in entries if not entry.takes_over]
    return [action for entry in first + rest for action in entry.actions]


def press(screen: ScreenState, key: str) -> None:
    screen.notice = None
    if screen.dialog and key != "ctrl+c":
        screen.dialog.press(key)
    elif action := next((each for each in actions_for(screen) if key in each.keys), None):
        perform(screen, action.run)


def perform(screen: ScreenState, run: Run) -> None:
    try:
        run(screen)
    except GlmonError as error:
        screen.notify(str(error))
