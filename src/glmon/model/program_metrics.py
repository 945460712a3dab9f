"""The metrics of single traced programs: `program.N.cpu`, `.memory` and `.device_memory`.

N is a *slot*, which a program has for as long as it lives. The labels say whose it is, so they
change when it is used again: ask the catalogue of the time in question. A program that has ended
stays in the catalogue, with no values and no reason, until its slot is needed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from glmon.model.metrics import Metric, Unit

#: Programs past this many at once wait for a slot.
MAX_SLOTS = 16

#: Gives the slot and the figure.
PROGRAM_METRIC = re.compile(r"program\.([0-9]{1,9})\.(cpu|memory|device_memory)\Z")

#: Each figure's unit, and what ends its label. CPU is in percent of one CPU, so it can pass 100.
FIGURES = {
    "cpu": (Unit.PERCENT, "CPU"),
    "memory": (Unit.BYTES, "memory"),
    "device_memory": (Unit.BYTES, "device memory"),
}

_LABEL = re.compile(r"(.*) \(pid ([0-9]{1,10})\) [A-Za-z ]+")


class Owner(NamedTuple):
    """The program that a metric is of."""

    name: str
    pid: int

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def program_metric(slot: int, figure: str, owner: Owner) -> Metric:
    """Labelled as in "train.py (pid 4242) device memory"."""
    unit, words = FIGURES[figure]
    return Metric(f"program.{slot}.{figure}", unit, f"{owner} {words}")


def owner_of(metric: Metric) -> Owner | None:
    """None for a metric that is not one program's."""
    match = _LABEL.fullmatch(metric.label) if PROGRAM_METRIC.match(metric.id) else None
    return Owner(match[1], int(match[2])) if match else None
