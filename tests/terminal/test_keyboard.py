import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from textual import events

from glmon.tui.terminal.keyboard import Keyboard
from glmon.tui.textual_internals import event_of


def heard(data, step=1000):
    keyboard = Keyboard()
    found = [e for n in range(0, len(data), step) for e in keyboard.feed(data[n : n + step])]
    found += keyboard.give_up()
    return [describe(event) for event in map(event_of, found) if event]


def describe(event):
    if isinstance(event, events.Key):
        return event.key
    if isinstance(event, events.Paste):
        return f"paste {event.text}"
    return f"{type(event).__name__} {event.x},{event.y}"


@pytest.mark.parametrize("step", [1, 3, 1000])
@pytest.mark.parametrize(
    ("data", "meaning"),
    [
        (b"q\r\x7f\x03", ["q", "enter", "backspace", "ctrl+c"]),
        (b"\x1b[A\x1bOB\x1b[1;2D\x1b[5~\x1b[[A", ["up", "down", "shift+left", "pageup", "f1"]),
        (b"\x1b", ["escape"]),
        (b"\x1b\x1b[Cx", ["escape", "right", "x"]),
        ("é行".encode(), ["é", "行"]),
        (b"\xff\xc3a", ["a"]),
        (b"\x1b[<0;5;7M\x1b[<65;1;1M", ["MouseDown 4,6", "MouseScrollDown 0,0"]),
        (b"\x1b[200~q\x1b[Aq\x1b[201~x", ["paste q\x1b[Aq", "x"]),
        (b"\x1b[200~never ended", ["paste never ended"]),
        (b"\x1b[5 q\x1b[?1;2c\x1b[Mqqqx", ["x"]),
        (b"\x1b[99999999999u\x1b[48;0;0;0;0t\x1b[<0;1;1Mx", ["MouseDown 0,0", "x"]),
    ],
)
def test_bytes_mean_the_same_however_they_are_split(data, meaning, step):
    assert heard(data, step) == meaning


fragments = st.sampled_from(
    [b"\x1b", b"\x1b[", b"\x1b[<", b"\x1b[200~", b"\x1b]", b";", b":", b"9999999", b"u", b"~", b"M"]
)


@settings(max_examples=500)
@given(st.lists(fragments | st.binary(max_size=3), max_size=12))
def test_no_bytes_leave_it_deaf(pieces):
    keyboard = Keyboard()
    for piece in pieces:
        list(keyboard.feed(piece))
    if keyboard.patience_s:
        list(keyboard.give_up())
    assert [describe(event_of(typed)) for typed in keyboard.feed(b"q")] == ["q"]
