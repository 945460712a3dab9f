from array import array

from hypothesis import given
from hypothesis import strategies as st

from glmon.model.events import EVENT, Event
from glmon.trace.ring.columns import Vector, column, look_up, set_column

edges = st.sampled_from([-(2**63), -1, 0, 1, 2**63 - 1])
pairs = st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1) | edges] * 2), min_size=1)


def vectors(rows):
    return (Vector.of(array("q", side)) for side in zip(*rows, strict=True))


@given(pairs)
def test_vectors_add_as_64_bit_integers_do(rows):
    left, right = vectors(rows)
    assert list((left + right).values()) == [(a + b + 2**63) % 2**64 - 2**63 for a, b in rows]


@given(pairs)
def test_vectors_compare_element_by_element(rows):
    left, right = vectors(rows)
    expected = [index for index, (a, b) in enumerate(rows) if not 0 <= a <= b]
    assert list(left.where_above(right)) == expected
    assert left.is_anywhere_above(right) == bool(expected)


def test_looking_up():
    assert list(look_up(bytes([1, 0, 1, 2]), [-5, 2**62], "q")) == [2**62, -5, 2**62, 0]


def test_each_field_is_read_and_written_alone():
    original = Event(*range(1, len(Event._fields) + 1))
    for field in Event._fields:
        packed = bytearray(EVENT.pack(*original) * 2)
        assert list(column(packed, field)) == [getattr(original, field)] * 2
        set_column(packed, field, [98, 99])
        changed = [original._replace(**{field: value}) for value in (98, 99)]
        assert list(EVENT.iter_unpack(packed)) == changed
