"""A metric's names and labels in Prometheus. They follow from its id, for plugins too."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from glmon.model.metrics import Unit

_SUFFIXES = {
    Unit.PERCENT: "ratio",
    Unit.BYTES_PER_SECOND: "bytes_per_second",
    Unit.EVENTS_PER_SECOND: "per_second",
}
#: Ids with parts that name a device, other than by a number after the kind of device.
_PATTERNS = (
    re.compile(r"(sensor)\.(?P<chip>[^.]+)\.(?P<sensor>[^.]+)\.(.+)"),
    re.compile(r"(battery)\.(?P<battery>[^.]+)\.(.+)"),
    re.compile(r"(power\.[^.]+)\.(?P<package>\d+)()"),
)
#: With the names of their parts, a sum over the labels would count everything twice.
_MEANS = {"cpu.load": "cpu.mean_load", "cpu.frequency": "cpu.mean_frequency"}
_BUSY = re.compile(r"(cpu)\.\d+\.load|(gpu)\.\d+\.busy")


class PrometheusNames(NamedTuple):
    gauge: str
    #: Of its integral over time, where that means something. Without the final "_total".
    counter: str | None
    labels: tuple[tuple[str, str], ...]
    #: From glmon's unit to Prometheus's.
    factor: float


@lru_cache(maxsize=16_384)
def names_of(metric_id: str, unit: Unit) -> PrometheusNames:
    words, labels = _split(_MEANS.get(metric_id, metric_id))
    counter = None
    if busy := _BUSY.fullmatch(metric_id):
        counter = _name([busy[1] or busy[2], "busy"], "seconds")
    elif unit is Unit.WATTS:
        counter = _name(["energy" if word == "power" else word for word in words], "joules")
    elif unit is Unit.BYTES_PER_SECOND:
        counter = _name(words, "bytes")
    elif unit is Unit.EVENTS_PER_SECOND:
        counter = _name(words, "")
    gauge = _name(words, _SUFFIXES.get(unit, unit.value))
    return PrometheusNames(
        gauge, counter, tuple(labels.items()), 0.01 if unit is Unit.PERCENT else 1.0
    )


def _split(metric_id: str) -> tuple[list[str], dict[str, str]]:
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(metric_id):
            return _words(f"{match[1]}.{match.groups()[-1]}"), match.groupdict()
    words: list[str] = []
    labels: dict[str, str] = {}
    for part in metric_id.split("."):
        label = words[-1] if words else ""
        if part.isdigit() and label[:1].isalpha() and label not in (*labels, "host"):
            labels[label] = part
        else:
            words += _words(part)
    return words, labels


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _name(words: list[str], suffix: str) -> str:
    name = "_".join(["glmon", *words])
    return name if not suffix or name.endswith(f"_{suffix}") else f"{name}_{suffix}"
