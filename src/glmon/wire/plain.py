"""The model's types to JSON's and back, led by their annotations.

Everything read is checked, and its text made printable, so nothing past this point need distrust
it. A missing field takes its default and an unknown one is passed over, which lets the model grow.
"""

from __future__ import annotations

import dataclasses
import json
import math
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any, TypeVar

from glmon.model.text import printable
from glmon.wire.frames import WireError

T = TypeVar("T")
_Reader = Callable[[Any], Any]

MAX_ITEMS = 1 << 17
# Leaves room to add and subtract any two in 64 bits.
_MAX_INTEGER = (1 << 62) - 1


def dumps(value: object) -> bytes:
    """Fields at their defaults are left out."""
    return json.dumps(value, default=_fields_of, separators=(",", ":")).encode()


def loads(kind: type[T], text: bytes | str) -> T:
    try:
        value: T = _reader(kind)(json.loads(text))  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise WireError(f"a message is malformed: {printable(str(error), 200)}") from None
    return value


def _fields_of(value: Any) -> dict[str, Any]:
    pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: item for field, item in pairs if item != field.default}


@cache
def _reader(kind: Any) -> _Reader:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:  # Text, with a limit of its own.
        return lambda value: printable(_expect(value, str), arguments[1])
    if type(None) in arguments:
        read = _reader(arguments[0])
        return lambda value: None if value is None else read(value)
    if origin is tuple:
        read = _reader(arguments[0])
        return lambda value: tuple(map(read, _expect(value, list)))
    if dataclasses.is_dataclass(kind):
        return _dataclass_reader(kind)
    if kind in _SCALARS:
        return _SCALARS[kind]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind
    if isinstance(kind, type) and issubclass(kind, tuple):
        readers = [_reader(hint) for hint in typing.get_type_hints(kind).values()]
        return lambda value: kind(
            *[read(part) for read, part in zip(readers, _expect(value, list))]
        )
    return _refuse


def _dataclass_reader(kind: Any) -> _Reader:
    hints = typing.get_type_hints(kind, include_extras=True)
    # Each at its first use: the first frame waits for a batch, which has few of its many parts.
    reader_of = cache(lambda name: _reader(hints[name]))

    def read(value: Any) -> Any:
        items = _expect(value, dict).items()
        return kind(**{name: reader_of(name)(item) for name, item in items if name in hints})

    return read


def _expect(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    if isinstance(value, list) and len(value) > MAX_ITEMS:
        raise ValueError(f"a list of {len(value)} items is too long")
    return value


def _integer(value: Any) -> int:
    if abs(number := _expect(value, int)) > _MAX_INTEGER:
        raise ValueError("a number is too large")
    return number


def _real(value: Any) -> float:
    number = float(value) if type(value) is int else _expect(value, float)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


def _refuse(value: Any) -> None:
    raise TypeError("samples and events do not travel as JSON")


_SCALARS: dict[Any, _Reader] = {
    int: _integer,
    float: _real,
    bool: lambda value: _expect(value, bool),
    str: lambda value: printable(_expect(value, str)),
}
