"""CPU load from /proc/stat."""

from __future__ import annotations

from collections.abc import Iterator

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.reasons import unreadable

LOAD = Spec(
    "cpu.load",
    Unit.PERCENT,
    "CPU load",
    "Share of all online CPUs' time that was neither idle nor waiting for I/O.",
)
CPU_LOAD = Spec("cpu.{}.load", Unit.PERCENT, "CPU {} load", "The same for one CPU.")
STEAL = Spec(
    "cpu.steal",
    Unit.PERCENT,
    "CPU steal",
    "Time that the hypervisor gave to others while this guest wanted to run. Part of the load.",
)
IOWAIT = Spec("cpu.iowait", Unit.PERCENT, "CPU I/O wait", "Idle time with disk I/O outstanding.")

_ALL = b"cpu"
# Guest time, in the columns after these eight, is already counted in user and nice.
_COLUMNS = 8
_IDLE, _IOWAIT, _STEAL = 3, 4, 7


class CpuLoad(Provider):
    name = "cpu-load"
    source = "/proc/stat"
    specs = (LOAD, CPU_LOAD, STEAL, IOWAIT)
    checked = Checked.HARDWARE

    def discover(self) -> Iterator[Metric]:
        self._file = self.machine.root.file("proc/stat")
        self._last: dict[bytes, list[int]] = {}
        self._ids = {_ALL: LOAD.id}
        yield LOAD.metric()
        try:
            ticks = self._read()
        except OSError:
            return
        for name in ticks:
            if name != _ALL:
                self._ids[name] = CPU_LOAD.id_of(int(name[3:]))
                yield CPU_LOAD.metric(int(name[3:]))
        yield STEAL.metric()
        yield IOWAIT.metric()

    def sample(self) -> Readings:
        try:
            ticks = self._read()
        except OSError as error:
            return dict.fromkeys(self._ids.values(), unreadable(error))
        if not ticks:  # Caught half rewritten.
            return {}
        self.outdated = ticks.keys() != self._ids.keys()
        readings: dict[str, Reading] = {}
        for name, now in ticks.items():
            last = self._last.get(name)
            if last is not None and name in self._ids:
                # Single columns do step back, iowait and steal above all.
                spent = [new - old if new > old else 0 for new, old in zip(now, last)]
                whole = sum(spent)
                if not whole and now == last:  # Within one tick: leave it to the next sample.
                    continue
                if whole and not _restarted(now, last):
                    readings[self._ids[name]] = (
                        100 * (whole - spent[_IDLE] - spent[_IOWAIT]) / whole
                    )
                    if name == _ALL:
                        readings[STEAL.id] = 100 * spent[_STEAL] / whole
                        readings[IOWAIT.id] = 100 * spent[_IOWAIT] / whole
            self._last[name] = now
        return readings

    def _read(self) -> dict[bytes, list[int]]:
        """Nothing where the file ends in the middle of a line."""
        ticks = {}
        content = self._file.read()
        # The interrupt counts that follow can be a hundred times as long.
        end = content.find(b"\n", content.rfind(b"cpu"))
        lines = content[: end if end >= 0 else None].splitlines()
        if end < 0 and lines and len(lines[-1].split()) <= _COLUMNS:
            return {}
        for line in lines:
            words = line.split()
            if len(words) > _IOWAIT and (words[0] == _ALL or words[0][3:].isdigit()):
                try:
                    columns = list(map(int, words[1 : _COLUMNS + 1]))
                except ValueError:
                    continue
                ticks[words[0]] = columns + [0] * (_COLUMNS - len(columns))
        return ticks


def _restarted(now: list[int], last: list[int]) -> bool:
    """User and idle time step back together only when the counts have begun anew."""
    return now[0] < last[0] and now[_IDLE] < last[_IDLE]
