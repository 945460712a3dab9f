"""Gives kernels short names that differ from each other, at any width.

The first to come has the plainest, so a name never changes because another kernel has appeared.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest

from glmon.model.events import CUDA, Kind, Operation, unexplained_name
from glmon.model.quantities import LONGEST_IN_SENTENCES

#: Past this many tries at showing what sets a name apart, it gets a number.
_MOST_TRIES = 4
_LAST_WORD = re.compile(r"(?:[A-Z]?[a-z]*\d*|[A-Z\d]*)$")
_TELLING_ENDING = re.compile(r"(?:_[^\W_]{1,4}|(?<= )\(\S+\)|(?<= )#\d+)$")
_PARAMETERS = re.compile(r"[\w>]\(")
_NARROWEST_TELLING = 12
_LONGEST, _LONGEST_MARK = 200, 24


class Labeller:
    """Serves one list of operations, in order."""

    def __init__(self) -> None:
        #: By label, before that is cut to a length that a sentence can hold.
        self._owners: dict[str, Operation] = {}
        self._cutter = Cutter(LONGEST_IN_SENTENCES)
        self._by_name: dict[str, str] = {}
        self._repeats: Counter[str] = Counter()

    def labelled(self, operation: Operation) -> Operation:
        label = operation.name
        if operation.kind is Kind.KERNEL:
            label = self._by_name.get(label) or self._new_label(operation)
            self._by_name[operation.name] = label
        elif operation.kind is Kind.UNEXPLAINED and operation.api == CUDA:
            suspects = [self._by_name.get(name) or brief(name) for name in operation.suspects]
            label = unexplained_name(suspects)
        short = "" if label == operation.name else label
        return operation if short == operation.short_name else replace(operation, short_name=short)

    def _new_label(self, operation: Operation) -> str:
        is_cuda = operation.api == CUDA
        label = plain = _short_name(operation.name)[:_LONGEST] if is_cuda else operation.name
        marks: list[str] = []
        while (owner := self._owners.get(label)) is not None and len(marks) < _MOST_TRIES:
            if not (mark := _difference(operation, owner)):
                break
            marks.append(mark)
            label = f"{plain} ({','.join(marks)})"
        while label in self._owners:
            self._repeats[plain] += 1
            label = f"{plain} #{self._repeats[plain] + 1}"
        self._owners[label] = operation
        return self._cutter.cut(label) if is_cuda else label


class Labels(dict[str, str]):
    """By name, for the operations of several runs, which may each have used one label."""

    def __init__(self, operations: Iterable[Operation] = ()) -> None:
        labeller = Labeller()
        super().__init__((each.name, labeller.labelled(each).label) for each in operations)

    def __missing__(self, name: str) -> str:
        return name


class Cutter:
    """Cuts names to one width, each in a way that no earlier one was cut to."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._cuts: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        self._repeats = 1

    def cut(self, name: str) -> str:
        if name not in self._cuts:
            self._cuts[name] = self._free_cut(name)
            self._owners[self._cuts[name]] = name
        return self._cuts[name]

    def _free_cut(self, name: str) -> str:
        cut, width = cut_label(name, self._width), self._width
        if width < _NARROWEST_TELLING:
            return cut
        for _ in range(_MOST_TRIES):
            if (owner := self._owners.get(cut)) is None:
                return cut
            shared = _shared_start(name, owner)
            # From the start of the word in which they differ, if that is near.
            is_within_word = name[len(shared) :][:1].isalnum()
            word = _LAST_WORD.search(shared[-(width // 4) :]) if is_within_word else None
            start = len(shared) - (len(word[0]) if word else 0)
            rest = (name[start:].strip(" _…") or name[-4:])[: width // 3].rstrip(" _")
            cut = f"{name[: width - len(rest) - 1].rstrip(' …')}…{rest}"
        while cut in self._owners:
            self._repeats += 1
            cut = f"{_cut_end(name, width - len(str(self._repeats)) - 1)}#{self._repeats}"
        return cut


def cut_label(label: str, width: int) -> str:
    """What matters comes first, but for a last mark, number or layout: "(8)", "_12", "_TNT"."""
    ending = _TELLING_ENDING.search(label) if len(label) > width >= _NARROWEST_TELLING else None
    if not ending or len(ending[0]) > width // 3 or (ending[0][0] == "_" and " " in label):
        return _cut_end(label, width)
    return _cut_end(label, width - len(ending[0])) + ending[0]


def cut_labels(operations: Iterable[Operation], width: int) -> dict[str, str]:
    """By label, for CUDA's kernels. Give them in the timeline's order, and no cut ever changes."""
    cutter = Cutter(width)
    kernels = (each for each in operations if each.api == CUDA and each.kind is Kind.KERNEL)
    return {each.label: cutter.cut(each.label) for each in kernels}


def brief(name: str) -> str:
    """For a kernel of which only the name is known."""
    is_cpp = name.endswith(")") and _PARAMETERS.search(name)
    return cut_label(_short_name(name), LONGEST_IN_SENTENCES) if is_cpp else name


def label_of(name: str, operations: Mapping[int, Operation]) -> str:
    """Of the operation of that name. There may be none, as when its every launch failed."""
    known = (each.label for each in operations.values() if each.name == name)
    return next(known, None) or brief(name)


def _short_name(name: str) -> str:
    # Its many patterns would delay the first frame, and only CUDA's kernels need them.
    from glmon.model.short_names import short_name

    return short_name(name)


def _cut_end(text: str, width: int) -> str:
    return (
        text if len(text) <= width else text[: max(width - 1, 0)].rstrip(" …") + "…" * (width > 0)
    )


def _difference(operation: Operation, other: Operation) -> str:
    """The first word of its name that is not as in the other's. Empty if there is none."""
    from glmon.model.cpp_names import words
    from glmon.model.short_names import spelled_briefly

    if operation.api != other.api:
        return operation.api
    at = len(_shared_start(operation.name, other.name))
    near = [each.name[max(at - _LONGEST, 0) : at + _LONGEST] for each in (operation, other)]
    ours, theirs = map(words, near)
    if ours == theirs:  # They are in different namespaces.
        ours, theirs = (re.findall(r"\w+", text) for text in near)
    word = next((a for a, b in zip_longest(ours, theirs) if a != b), None)
    return _cut_end(spelled_briefly(word), _LONGEST_MARK) if word else ""


def _shared_start(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071 - they are no paths
