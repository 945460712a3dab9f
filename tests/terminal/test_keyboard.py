from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS

from glmon.tui.actions.keymap import KEYMAP
from glmon.tui.meanings import MouseReport, meaning_of
from glmon.tui.terminal.keyboard import Keyboard
from glmon.tui.textual_internals import parsed_key


def heard(data, step=1000):
    keyboard = Keyboard()
    found = [e for n in range(0, len(data), step) for e in keyboard.feed(data[n : n + step])]
    found += keyboard.give_up()
    return list(filter(None, map(describe, found)))


def describe(typed):
    if typed.pasted:
        return f"paste {typed.text}"
    meaning = meaning_of(typed.text)
    if isinstance(meaning, MouseReport):
        return " ".join(map(str, meaning if meaning.direction else meaning[:3]))
    return meaning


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
        (b"\x1b[<0;5;7M\x1b[<65;1;1M", ["push 4 6", "turn 0 0 1 False"]),
        (b"\x1b[<68;1;1M\x1b[<67;1;1M", ["turn 0 0 -1 True", "turn 0 0 1 True"]),
        (b"\x1b[<32;2;1M\x1b[<35;3;1M\x1b[<0;4;1m", ["drag 1 0", "release 2 0", "release 3 0"]),
        (b"\x1b[<2;5;7M\x1b[<0;0;7M\x1b[<0;-3;7Mx", ["x"]),
        (b"\x1bOk\x1b[113u\x1b[99;5u\x1b[1;1A", ["+", "q", "ctrl+c", "up"]),
        (b"\x1b[200~q\x1b[Aq\x1b[201~x", ["paste q\x1b[Aq", "x"]),
        (b"\x1b[200~never ended", ["paste never ended"]),
        (b"\x1b[5 q\x1b[?1;2c\x1b[Mqqqx", ["x"]),
        (b"\x1b[99999999999u\x1b[48;0;0;0;0t\x1b[<0;1;1Mx", ["push 0 0", "x"]),
    ],
)
def test_bytes_mean_the_same_however_they_are_split(data, meaning, step):
    assert heard(data, step) == meaning


def test_the_keys_in_use_are_those_that_textuals_parser_finds():
    used = {key for entry in chain(*KEYMAP.values()) for a in entry.actions for key in a.keys}
    used |= {"backspace", *(f"ctrl+{letter}" for letter in "abcdefgjklnopqrstuvwxyz")}
    whole = [sent for sent in ANSI_SEQUENCES_KEYS if len(list(Keyboard().feed(sent.encode()))) == 1]
    parsed = {sent: parsed_key(sent) for sent in whole if parsed_key(sent) in used}
    assert {key for key in used if len(key) > 1} <= set(parsed.values())
    # The Linux console's Shift-Tab, which the parser takes for Home.
    assert {sent: meaning_of(sent) for sent in parsed} == parsed | {"\x1b[~": "shift+tab"}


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
    assert [describe(typed) for typed in keyboard.feed(b"q")] == ["q"]
