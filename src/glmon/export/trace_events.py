"""The Trace Event Format, the JSON that Perfetto, chrome://tracing and others read."""

from __future__ import annotations

import json
from itertools import count
from typing import Any, TextIO

from glmon.export.writer import Details


class TraceEventWriter:
    """A `TraceWriter`, and a context manager.

    Its microseconds count from `origin_ns`: as Unix time, a double would drop the nanoseconds.
    """

    def __init__(self, output: TextIO, origin_ns: int) -> None:
        self._output, self._origin_ns = output, origin_ns
        self._numbers = count(1)
        self._groups: dict[int, int] = {}
        self._counter_names: dict[int, tuple[str, str]] = {}
        self._separator = "\n"

    def __enter__(self) -> TraceEventWriter:
        self._output.write('{"traceEvents":[')
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            origin = json.dumps({"origin_unix_ns": str(self._origin_ns)})
            self._output.write(f'\n],"displayTimeUnit":"ns","otherData":{origin}}}\n')

    def group(self, name: str) -> int:
        number = next(self._numbers)
        self._write(ph="M", name="process_name", pid=number, tid=number, args={"name": name})
        return number

    def track(self, group: int, name: str) -> int:
        number = self._member_of(group)
        self._write(ph="M", name="thread_name", pid=group, tid=number, args={"name": name})
        return number

    def counter(self, group: int, name: str, unit: str) -> int:
        number = self._member_of(group)
        self._counter_names[number] = name, unit or "value"
        return number

    def value(self, counter: int, time_ns: int, value: float) -> None:
        name, unit = self._counter_names[counter]
        self._write_on(self._groups[counter], time_ns, ph="C", name=name, args={unit: value})

    def instant(self, track: int, time_ns: int, name: str, details: Details) -> None:
        self._write_on(track, time_ns, ph="i", s="t", name=name, args=details)

    def slice(
        self, track: int, start_ns: int, end_ns: int, name: str, category: str, details: Details
    ) -> None:
        duration = (end_ns - start_ns) / 1000
        self._write_on(track, start_ns, ph="X", dur=duration, name=name, cat=category, args=details)

    def _member_of(self, group: int) -> int:
        number = next(self._numbers)
        self._groups[number] = group
        return number

    def _write_on(self, track: int, time_ns: int, **fields: Any) -> None:
        group = self._groups.get(track, track)
        self._write(**fields, pid=group, tid=track, ts=(time_ns - self._origin_ns) / 1000)

    def _write(self, **fields: Any) -> None:
        self._output.write(self._separator + json.dumps(fields))
        self._separator = ",\n"
