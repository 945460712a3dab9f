"""The Windows console's input records, as the keys and clicks that the screen is given."""

import pytest

from glmon.tui.meanings import MouseReport, meaning_of
from glmon.tui.terminal.keyboard import Keyboard
from glmon.tui.terminal.windows_input import KEY, MOUSE, RECORD, RecordTranslator

LEFT_ALT, RIGHT_ALT, LEFT_CTRL, SHIFT, NUM_LOCK = 0x2, 0x1, 0x8, 0x10, 0x20


def key(virtual=0, text="\0", held=0, down=True, times=1):
    unit = text.encode("utf-16-le", "surrogatepass")
    return RECORD.pack(1, KEY.pack(down, times, virtual, unit, held))


def mouse(x, y, buttons=0, turn=0, held=0, flags=0):
    return RECORD.pack(2, MOUSE.pack(x, y, buttons, turn, held, flags))


def events(*records):
    """Each record comes in a read of its own."""
    translator, keyboard = RecordTranslator(), Keyboard()
    typed = [each for r in records for each in keyboard.feed(translator.translate(r)[0])]
    return [
        each if each.pasted else meaning_of(each.text) for each in [*typed, *keyboard.give_up()]
    ]


@pytest.mark.parametrize(
    ("records", "names"),
    [
        ([key(0x51, "q", NUM_LOCK), key(0x51, "q", down=False)], "q"),
        ([key(0x10, held=SHIFT), key(0x25, held=SHIFT)], "shift+left"),
        ([key(n) for n in range(0x21, 0x29)], "pageup pagedown end home left up right down"),
        ([key(0x27, held=LEFT_CTRL), key(0x2E), key(0x70)], "ctrl+right delete f1"),
        ([key(0x28, times=3)], "down down down"),
        ([key(9, "\t"), key(9, "\t", SHIFT), key(13, "\r")], "tab shift+tab enter"),
        (
            [key(8, "\b"), key(0x43, "\x03", LEFT_CTRL), key(0x1B, "\x1b")],
            "backspace ctrl+c escape",
        ),
        ([key(0, each) for each in "\x1b[1;2C"], "shift+right"),
        ([key(0x4D, "µ", RIGHT_ALT | LEFT_CTRL)], "µ"),
        ([key(0x12, held=LEFT_ALT), key(0x12, "é", down=False), key(0x12, down=False)], "é"),
        ([key(0, "\udc00"), key(0x41, "a")], "a"),
    ],
)
def test_keys(records, names):
    assert events(*records) == names.split()


def test_a_paste_with_a_character_in_two_halves_stays_a_paste():
    (paste,) = events(*(key(0, unit) for unit in "\x1b[200~q\ud83d\ude00\x1b[201~"))
    assert paste.text == "q😀"


def test_the_mouse_clicks_drags_and_turns_and_does_not_hover():
    found = events(
        mouse(1, 1, flags=1),
        mouse(4, 2, buttons=1),
        mouse(9, 2, buttons=1, flags=1),
        mouse(-3, 2),
        mouse(5, 5, buttons=2),
        mouse(5, 6, turn=120, flags=4),
        mouse(5, 6, turn=-120, held=SHIFT, flags=4),
        mouse(5, 6, turn=120, flags=8),
    )
    assert found == [
        MouseReport("push", 4, 2),
        MouseReport("drag", 9, 2),
        MouseReport("release", 0, 2),
        MouseReport("turn", 5, 6, -1),
        MouseReport("turn", 5, 6, 1, sideways=True),
        MouseReport("turn", 5, 6, 1, sideways=True),
    ]


def test_a_change_of_size_is_told_and_one_of_focus_is_not():
    translate = RecordTranslator().translate
    assert translate(RECORD.pack(4, b"") + key(0x41, "a")) == (b"a", True)
    assert translate(RECORD.pack(0x10, b"\1")) == (b"", False)
