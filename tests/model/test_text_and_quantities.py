import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.metrics import Unit
from glmon.model.quantities import format_duration, format_value, parse_duration, parse_size
from glmon.model.text import printable


@given(st.binary() | st.text(st.characters(codec=None, exclude_categories=())))
def test_printable_text_has_no_controls_and_stays_as_it_is(text):
    shown = printable(text, 40)
    assert len(shown) <= 40
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in shown)
    assert printable(shown.encode(), 40) == shown


def test_printable_spells_out_what_a_terminal_would_obey():
    assert printable(b"[b]k\x1b[2J\xff") == "[b]k\\x1b[2J\ufffd"
    assert printable("a\u202eb 行列") == "a\\u202eb 行列"


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (None, Unit.WATTS, "-"),
        (float("nan"), Unit.PERCENT, "-"),
        (0, Unit.WATTS, "0 W"),
        (99.96, Unit.PERCENT, "100%"),
        (2.445e9 + 1e6, Unit.HERTZ, "2.45 GHz"),
        (999.7e6, Unit.BYTES_PER_SECOND, "1.00 GB/s"),
        (1536, Unit.BYTES, "1.50 KiB"),
    ],
)
def test_values_for_people(value, unit, shown):
    assert format_value(value, unit) == shown


def test_durations_for_people():
    shown = map(format_duration, (0, 999.6, 12.34e6, 61e9, 125e9, 7260e9))
    assert list(shown) == ["0 ns", "1.00 µs", "12.3 ms", "61.0 s", "2m 05s", "2h 01m"]


def test_what_people_type():
    typed = ("250ms", "1S", ".5", " 2 s", "1h30m")
    assert list(map(parse_duration, typed)) == [25e7, 1e9, 5e8, 2e9, 5400e9]
    assert list(map(parse_size, ("10", "1kB", "1K", "1.5 MiB"))) == [10, 1000, 1024, 1.5 * 2**20]


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1e3", "1,5", "5 parsecs", "1 2", "9" * 40]
)
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match=r"not a duration|too large"):
        parse_duration(text)
