"""Samples as lines of text, as they come."""

from __future__ import annotations

import csv
import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from glmon.model.batch import Marker
from glmon.model.clock import SECOND
from glmon.model.metrics import Sample

_STARTS_A_FORMULA = ("=", "+", "-", "@")
#: Of a host that is down, and so has no sample to carry them.
_MAX_WAITING_MARKERS = 10_000


class JsonLines:
    def __init__(self, output: TextIO) -> None:
        self._output = output
        self._catalogues: dict[str, Sequence[str]] = {}
        self._markers: dict[str, deque[Marker]] = defaultdict(
            lambda: deque(maxlen=_MAX_WAITING_MARKERS)
        )

    def describe(self, host: str, metric_ids: Sequence[str]) -> None:
        self._catalogues[host] = metric_ids

    def mark(self, host: str, marker: Marker) -> None:
        """It goes in that host's next line, so that every line is still a sample."""
        self._markers[host].append(marker)

    def write(self, host: str, sample: Sample) -> None:
        line = sample_json(host, sample, self._catalogues.get(host, ()))
        if markers := self._markers.pop(host, None):
            line["markers"] = [{"time": _seconds(m.time_ns), "note": m.note} for m in markers]
        self._output.write(json.dumps(line) + "\n")


class CsvLines:
    """The columns are those known at the first sample, and never move."""

    def __init__(self, output: TextIO, warn: Callable[[str], None]) -> None:
        self._writer = csv.writer(output, lineterminator="\n")
        self._warn = warn
        self._known: dict[str, None] = {}
        self._columns: list[str] | None = None

    def describe(self, host: str, metric_ids: Sequence[str]) -> None:
        new = [name for name in metric_ids if name not in self._known]
        self._known |= dict.fromkeys(new)
        if new and self._columns is not None:
            self._warn(f"{host}: no column for {', '.join(new)}; --format jsonl has every metric")

    def mark(self, host: str, marker: Marker) -> None:
        self._warn(f"{host}: marker at {_seconds(marker.time_ns)}: {marker.note}")

    def write_heading(self) -> list[str]:
        """Fixes the columns, if the first sample has not, and returns them."""
        if self._columns is None:
            self._columns = list(self._known)
            self._writer.writerow(["time", "host", *map(text_cell, self._columns)])
        return self._columns

    def write(self, host: str, sample: Sample) -> None:
        values = map(sample.values.get, self.write_heading())
        self._writer.writerow([_seconds(sample.end_ns), text_cell(host), *values])


def sample_json(host: str, sample: Sample, metric_ids: Sequence[str]) -> dict[str, Any]:
    metrics = dict.fromkeys(metric_ids) | sample.values
    return {"time": _seconds(sample.end_ns), "host": host, "metrics": metrics}


def text_cell(text: str) -> str:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip().startswith(_STARTS_A_FORMULA) else text


def _seconds(time_ns: int) -> float:
    return round(time_ns / SECOND, 3)
