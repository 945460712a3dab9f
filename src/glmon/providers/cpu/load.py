"""CPU load from /proc/stat."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from weakref import WeakKeyDictionary

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import Metric, Reason, Unavailable, Unit
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.machine import Machine
from glmon.providers.reasons import unreadable

LOAD = Spec(
    "cpu.load",
    Unit.PERCENT,
    "CPU load",
    "Share of all online CPUs' time that was neither idle nor waiting for I/O.",
)
CPU_LOAD = Spec(
    "cpu.{}.load",
    Unit.PERCENT,
    "CPU {} load",
    "Share of one CPU's time that was neither idle nor waiting for I/O.",
)
STEAL = Spec(
    "cpu.steal",
    Unit.PERCENT,
    "CPU steal",
    "Time that the hypervisor gave to others while this guest wanted to run. Part of the load.",
)
IOWAIT = Spec("cpu.iowait", Unit.PERCENT, "CPU I/O wait", "Idle time with disk I/O outstanding.")

#: Stands for the line of all CPUs, among the numbers of single ones.
_ALL = -1
# Guest time, in the columns after these eight, is already counted in user and nice.
_COLUMNS = 8
_IDLE, _IOWAIT, _STEAL = 3, 4, 7
_TICKS_A_SECOND = 100
# A guest that was paused is charged for that time afterwards, so steal can outrun its own clock.
_LONGEST_PAUSE_S = 3600
_NOT_COUNTED = Unavailable(
    Reason.VIRTUAL,
    "not counted in this sandbox",
    ("every count in /proc/stat is 0",),
    detail="A sandbox such as gVisor stands in for the kernel here, and counts no CPU time.",
)

_Ticks = list[int]

# What `CpuLoad` last read, and when. A cpuset's load is taken from it within the same sample.
_last_read: WeakKeyDictionary[Machine, tuple[int, dict[int, _Ticks]]] = WeakKeyDictionary()
_SAME_SAMPLE_NS = 20 * MILLISECOND


class LoadMeter:
    """The ticks that each line of /proc/stat has gained since it was last read."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._file = machine.root.file("proc/stat")
        self._last: dict[int, _Ticks] = {}
        self._read_ns = machine.clock.now_ns()

    def spent(self, ticks: dict[int, _Ticks]) -> dict[int, _Ticks]:
        """By the file's numbers. `ticks` is what `read` gave."""
        spent = {}
        last_ns, self._read_ns = self._read_ns, self._machine.clock.now_ns()
        most_stolen = _TICKS_A_SECOND * ((self._read_ns - last_ns) / SECOND + _LONGEST_PAUSE_S)
        for number, now in ticks.items():
            last = self._last.get(number)
            self._last[number] = now
            if last is not None and not _restarted(now, last):
                # Single columns do step back, iowait and steal above all.
                gained = [new - old if new > old else 0 for new, old in zip(now, last)]
                cpus = len(ticks) if number == _ALL else 1
                # Nothing is gained within one tick. After a migration, steal can leap by years.
                if any(gained) and gained[_STEAL] <= most_stolen * cpus:
                    spent[number] = gained
        return spent

    def mean_load(self, cpus: Collection[int]) -> float | None:
        """Of some CPUs, by the kernel's numbers. Raises OSError."""
        read_ns, ticks = _last_read.pop(self._machine, (0, {}))
        if not 0 <= self._machine.clock.now_ns() - read_ns <= _SAME_SAMPLE_NS:
            ticks = self.read()
        spent, numbers = self.spent(ticks), self._machine.numbering.of(_cpus_in(ticks))
        # CPUs that are made up are all the container's.
        lines = [listed for listed, n in numbers.items() if n in cpus] if numbers else [_ALL]
        if not lines or not all(line in spent for line in lines):
            return None
        return _load([sum(column) for column in zip(*(spent[line] for line in lines))])

    def read(self) -> dict[int, _Ticks]:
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
            if len(words) > _IOWAIT and words[0].startswith(b"cpu"):
                try:
                    number = int(words[0][3:] or _ALL)
                    columns = list(map(int, words[1 : _COLUMNS + 1]))
                except ValueError:
                    continue
                ticks[number] = columns + [0] * (_COLUMNS - len(columns))
        return ticks

    @property
    def stands_at_zero(self) -> bool:
        return _ALL in self._last and not any(self._last[_ALL])


class CpuLoad(Provider):
    name = "cpu-load"
    source = "/proc/stat"
    specs = (LOAD, CPU_LOAD, STEAL, IOWAIT)
    checked = Checked.HARDWARE
    synthetic_only = "gVisor"

    def discover(self) -> Iterator[Metric]:
        self._meter = LoadMeter(self.machine)
        self._listed: list[int] = []
        self._ids = {_ALL: LOAD.id}
        try:
            self._listed = _cpus_in(self._meter.read())
        except OSError:
            yield LOAD.metric()
            return
        is_partial = self.machine.is_masked("proc/stat")
        yield LOAD.metric(note="of this container's CPUs, not of the host" if is_partial else "")
        for listed, number in self.machine.numbering.of(self._listed).items():
            self._ids[listed] = CPU_LOAD.id_of(number)
            yield CPU_LOAD.metric(number)
        yield STEAL.metric()
        yield IOWAIT.metric()

    def sample(self) -> Readings:
        try:
            counts = self._meter.read()
        except OSError as error:
            return dict.fromkeys(self._ids.values(), unreadable(error))
        _last_read[self.machine] = self.machine.clock.now_ns(), counts
        spent = self._meter.spent(counts)
        if self._meter.stands_at_zero:
            return dict.fromkeys((*self._ids.values(), STEAL.id, IOWAIT.id), _NOT_COUNTED)
        self.outdated = bool(counts) and _cpus_in(counts) != self._listed
        readings: dict[str, Reading] = {
            metric_id: _load(spent[listed])
            for listed, metric_id in self._ids.items()
            if listed in spent
        }
        if ticks := spent.get(_ALL):
            readings[STEAL.id] = 100 * ticks[_STEAL] / sum(ticks)
            readings[IOWAIT.id] = 100 * ticks[_IOWAIT] / sum(ticks)
        return readings


def _cpus_in(ticks: dict[int, _Ticks]) -> list[int]:
    return [number for number in ticks if number != _ALL]


def _load(ticks: _Ticks) -> float:
    whole = sum(ticks)
    return 100 * (whole - ticks[_IDLE] - ticks[_IOWAIT]) / whole


def _restarted(now: _Ticks, last: _Ticks) -> bool:
    """User and idle time step back together only when the counts have begun anew."""
    return now[0] < last[0] and now[_IDLE] < last[_IDLE]
