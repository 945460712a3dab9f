"""`frozen` must behave as `dataclass(frozen=True)` does, so each test runs on both."""

import copy
import inspect
from dataclasses import KW_ONLY, FrozenInstanceError, asdict, dataclass, field, replace

import pytest

from glmon.model.frozen import frozen


@pytest.fixture(params=[frozen, dataclass(frozen=True)], ids=["frozen", "dataclass"])
def decorate(request):
    return request.param


@pytest.fixture
def reading(decorate):
    @decorate
    class Reading:
        name: str
        value: int = 0
        notes: list = field(default_factory=list, compare=False, repr=False)

    return Reading


def test_fields_take_arguments_or_their_defaults(reading):
    assert asdict(reading("a")) == {"name": "a", "value": 0, "notes": []}
    assert asdict(reading("a", notes=[1], value=2)) == {"name": "a", "value": 2, "notes": [1]}
    assert reading("a").notes is not reading("a").notes
    assert list(inspect.signature(reading).parameters) == ["name", "value", "notes"]


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ("abcd", {}), ("a", {"name": "b"}), ("a", {"colour": 1})]
)
def test_wrong_arguments_are_refused(reading, values, named):
    with pytest.raises(TypeError, match=r"Reading\.__init__"):
        reading(*values, **named)


def test_it_can_be_copied_but_not_changed(reading):
    first = reading("a", 1)
    for name in "value", "other":
        with pytest.raises(FrozenInstanceError):
            setattr(first, name, 2)
    with pytest.raises(FrozenInstanceError):
        del first.name
    assert replace(first, value=2) == reading("a", 2) != first == copy.deepcopy(first)


def test_equality_hash_and_text_go_by_the_chosen_fields(reading):
    assert len({reading("a", 1, [1]), reading("a", 1, [2]), reading("a", 2)}) == 2
    assert reading("a", 1) != ("a", 1)
    assert repr(reading("a", 1, [1])).endswith(".Reading(name='a', value=1)")


def test_a_subclass_adds_fields_and_equals_no_parent(decorate, reading):
    @decorate
    class Same(reading):
        pass

    @decorate
    class Timed(reading):
        _: KW_ONLY
        time_ns: int

    assert reading("a") != Same("a") == Same("a")
    assert Timed("a", time_ns=1) != Timed("a", time_ns=2)
    with pytest.raises(TypeError):
        Timed("a", 0, [], 1)


def test_a_class_needs_no_fields_and_keeps_its_own_methods(decorate):
    @decorate
    class Empty:
        def __repr__(self):
            return "nothing"

    assert str({Empty(), Empty()}) == "{nothing}"


@pytest.mark.parametrize(
    "members",
    [{"__post_init__": print}, {"__annotations__": {"made": int}, "made": field(init=False)}],
)
def test_a_class_that_needs_more_of_its_init_is_refused(members):
    with pytest.raises(TypeError, match="needs dataclass"):
        frozen(type("Derived", (), members))
