import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.launch.output import MAX_LINES, Transcript


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"a\r\nb", ["a", "b"]),
        (b"\x1b[1;31mred\x1b[0m [b]x[/b]\n", ["red [b]x[/b]"]),
        (b"\x1b]0;title\x07text\x1b(B\x07\n", ["text"]),
        (b" 10% done\r100%\n", ["100% done"]),
        (b"a long line\r\x1b[Kshort\n", ["short"]),
        (b"ab\x08\x08c\td\n", ["c       d"]),
        (b"\xff \xe8\xa1\x8c\n", ["\ufffd 行"]),
    ],
)
@pytest.mark.parametrize("step", [1, 1000])
def test_output_reads_as_a_terminal_would_show_it(written, shown, step):
    output = Transcript(io.BytesIO())
    for start in range(0, len(written), step):
        output.add(written[start : start + step])
        output.lines()
    assert output.lines() == shown


@given(st.lists(st.binary() | st.sampled_from([b"\x1b", b"[", b"]", b"\r", b"\n", b"\xc2\x9b"])))
def test_no_bytes_get_a_control_character_through(pieces):
    output = Transcript(io.BytesIO())
    for piece in pieces:
        output.add(piece)
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for line in output.lines() for c in line)


def test_a_flood_keeps_its_end():
    output = Transcript(io.BytesIO())
    for n in range(200_000):
        output.add(b"line %d\n" % n)
    assert (len(output.lines()), output.lines()[-1]) == (MAX_LINES, "line 199999")
