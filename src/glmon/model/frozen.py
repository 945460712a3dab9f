"""Frozen dataclasses that cost little to define.

`dataclass(frozen=True)` compiles six methods for each class as its module loads. That would be a
fifth of the monitor's work before its first frame, and a third of the agent's. Here only `__init__`
is compiled, and only when it is first used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        """It is for type checkers alone, and `typing` has it only from Python 3.11."""
        return lambda decorator: decorator


_Instance = TypeVar("_Instance")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_Instance]) -> type[_Instance]:
    """As `dataclass(frozen=True)`, for a class whose `__init__` need only store its arguments."""
    # Without a docstring, `dataclass` would work one out from the signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    made: Any = dataclass(init=False, eq=False, repr=False)(cls)
    if hasattr(cls, "__post_init__") or not all(each.init for each in fields(made)):
        raise TypeError(f"{cls.__name__} needs dataclass(frozen=True)")
    compared = [each.name for each in fields(made) if each.compare]
    values: Callable[[object], object] = attrgetter(*compared) if compared else lambda _: ()

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    methods = {
        "__init__": _InitAtFirstUse(cls),
        "__eq__": equals,
        "__hash__": lambda self: hash(values(self)),
        "__repr__": _spell,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


class _InitAtFirstUse:
    """Puts the method in its own place. It is compiled so that Python checks the arguments."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        scope: dict[str, Any] = {"_store": object.__setattr__, "_MISSING": MISSING}
        positional, named, body = ["self"], ["*"], ["pass"]
        for each in fields(self._cls):
            name = parameter = value = each.name
            if each.default is not MISSING:
                scope[f"_default_{name}"], parameter = each.default, f"{name}=_default_{name}"
            elif each.default_factory is not MISSING:
                scope[f"_make_{name}"], parameter = each.default_factory, f"{name}=_MISSING"
                value = f"_make_{name}() if {name} is _MISSING else {name}"
            # Python 3.9 has no such fields.
            (named if getattr(each, "kw_only", False) else positional).append(parameter)
            body.append(f"_store(self, {name!r}, {value})")
        parameters = positional + named if named[1:] else positional
        exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
        method = self._cls.__init__ = scope["__init__"]
        method.__qualname__ = f"{self._cls.__qualname__}.__init__"
        return method if instance is None else method.__get__(instance, owner)


def _spell(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(_self: object, name: str, *_value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")
