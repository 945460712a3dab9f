"""Sorts a host's catalogue into panels and charts by the ids alone, and shares rows among them.

Rows are given out in rounds: first a few to the charts that matter most, then more, then to others.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from glmon.model.device_metrics import DEVICE_METRIC, unescape_name
from glmon.model.frozen import frozen
from glmon.model.metrics import Metric, Quality
from glmon.model.program_metrics import PROGRAM_METRIC
from glmon.model.quantities import format_value
from glmon.model.text import printable
from glmon.model.timeline import HostState
from glmon.tui.panels.scene import Working
from glmon.tui.state.screen import OPTIONAL_PANELS, Arrangement


class Rank(IntEnum):
    """How soon a metric gets room."""

    MAIN = 0
    SECOND = 1
    THIRD = 2
    #: Its value is written in its panel's rule, unless the panel is expanded or room is spare.
    MINOR = 3
    #: One of many, such as a single CPU's. Only the picker charts it.
    DETAIL = 4


_RANKS = {
    "cpu.load": Rank.MAIN,
    "cpu.cgroup.load": Rank.MAIN,
    "cpu.cgroup.throttled": Rank.THIRD,
    "gpu.N.busy": Rank.MAIN,
    "gpu.N.power": Rank.MAIN,
    "gpu.N.memory_read": Rank.MAIN,
    "gpu.N.memory_write": Rank.MAIN,
    "gpu.N.issue_active": Rank.SECOND,
    "power.package.N": Rank.SECOND,
    "gpu.N.memory_bandwidth": Rank.SECOND,
    "memory.read": Rank.SECOND,
    "memory.write": Rank.SECOND,
    "cpu.frequency": Rank.THIRD,
    "memory.used": Rank.THIRD,
    "memory.cgroup.used": Rank.SECOND,
    "gpu.N.memory_used": Rank.THIRD,
    "gpu.N.frequency": Rank.THIRD,
    "cpu.cache_misses": Rank.THIRD,
    "gpu.N.eu_active": Rank.THIRD,
    "gpu.N.tensor_active": Rank.THIRD,
    "disk.read": Rank.THIRD,
    "disk.write": Rank.THIRD,
    "network.receive": Rank.THIRD,
    "network.transmit": Rank.THIRD,
    "cpu.temperature": Rank.MINOR,
    "gpu.N.temperature": Rank.MINOR,
}
#: Each of these makes way where its GPU has the metric named, which comes from its counters.
_MAKING_WAY = {
    "gpu.N.busy": ("issue_active", Rank.MINOR),
    "gpu.N.power": ("memory_read", Rank.SECOND),
    "gpu.N.memory_bandwidth": ("memory_read", Rank.MINOR),
    "gpu.N.memory_used": ("issue_active", Rank.MINOR),
    "gpu.N.frequency": ("issue_active", Rank.MINOR),
}
_LOADS = ("cpu.load", "cpu.cgroup.load", "gpu.N.busy")
_VIDEO = ("gpu.N.encoder_busy", "gpu.N.decoder_busy", "gpu.N.video_busy")
_ORDER = {pattern: index for index, pattern in enumerate(_RANKS)}
_PANELS = {"cpu": "cpu", "power": "power", "battery": "power", "memory": "memory", "gpu": "gpus"}
_PANELS |= {"disk": "disk", "network": "network"}
TITLES = {"cpu": "CPU", "power": "Power", "memory": "Memory", "gpus": "GPUs"}
TITLES |= {"disk": "Disk", "network": "Network", "added": "Added"}
#: More GPUs than this get a row each, not a panel each.
_FEW_GPUS = 2
#: Likewise for the disks or the interfaces of an expanded panel.
_FEW_DEVICES = 4
_NUMBER = re.compile(r"(?<=\.)\d{1,9}(?=\.|$)", re.ASCII)


@frozen
class Track:
    """A chart."""

    metric: Metric
    rank: Rank
    gpu: int | None = None
    #: Written beside it, where it stands for a whole GPU.
    beside: tuple[Metric, ...] | None = None
    #: In place of the metric's own, which would repeat its section's title.
    label: str = ""

    @property
    def is_load(self) -> bool:
        return pattern_of(self.metric.id) in _LOADS

    @property
    def is_video(self) -> bool:
        return pattern_of(self.metric.id) in _VIDEO

    @property
    def is_throttling(self) -> bool:
        return "throttl" in self.metric.id


class TrafficDevice(NamedTuple):
    """A disk or a network interface."""

    name: str
    #: In, and out.
    rates: tuple[Metric, Metric]
    busy: Metric | None


@dataclass
class Section:
    """What goes under one rule."""

    panel: str
    title: str
    subtitle: str = ""
    tracks: list[Track] = field(default_factory=list)
    #: Each CPU's number and its load.
    cores: list[tuple[int, Metric]] = field(default_factory=list)
    #: Whether it waits, rule and all, until the main charts are tall enough.
    spare: bool = False
    #: How many of its sort there are to show, of which some may get no room.
    among: int = 1
    #: Whether kernels are traced, and run on some other device.
    aside: bool = False
    #: Each may get a row, under the charts of their totals.
    devices: list[TrafficDevice] = field(default_factory=list)


def panel_of(metric_id: str) -> str:
    if PROGRAM_METRIC.match(metric_id):
        return "programs"
    return _PANELS.get(metric_id.partition(".")[0], "added")


def pattern_of(metric_id: str) -> str:
    return _NUMBER.sub("N", metric_id)


def number_in(metric_id: str) -> int | None:
    match = _NUMBER.search(metric_id)
    return int(match.group()) if match else None


def sections_of(
    state: HostState, arrangement: Arrangement, working: Working | None
) -> list[Section]:
    working = None if arrangement.expanded else working
    sections = {panel: Section(panel, title) for panel, title in TITLES.items()}
    by_gpu: dict[int, list[Track]] = {}
    for metric in state.catalogue.values():
        picked = arrangement.charts.get(metric.id)
        pattern, number = pattern_of(metric.id), number_in(metric.id)
        if pattern == "cpu.N.load" and number is not None:
            sections["cpu"].cores.append((number, metric))
        panel = panel_of(metric.id)
        # Which programs are charted depends on the view, so `programs.py` makes their sections.
        if (metric.unavailable and not picked) or panel == "programs":
            continue
        gpu = number if pattern.startswith("gpu.N.") else None
        rank = _rank(metric, pattern, panel, picked)
        if pattern in _MAKING_WAY and not picked:
            name, lower = _MAKING_WAY[pattern]
            if (other := state.catalogue.get(f"gpu.{gpu}.{name}")) and not other.unavailable:
                rank = max(rank, lower)
        if working and not (picked or (gpu is None and arrangement.asked.get(panel))):
            rank = max(rank, _beside_kernels(pattern, gpu, working))
        if rank is not Rank.DETAIL:
            tracks = sections[panel].tracks if gpu is None else by_gpu.setdefault(gpu, [])
            tracks.append(Track(metric, rank, gpu))
    for tracks in (*(section.tracks for section in sections.values()), *by_gpu.values()):
        tracks.sort(key=lambda track: _ORDER.get(pattern_of(track.metric.id), len(_ORDER)))
    sections["cpu"].cores.sort(key=lambda core: core[0])
    if (memory := state.catalogue.get("memory.used")) and memory.maximum:
        sections["memory"].subtitle = format_value(memory.maximum, memory.unit)

    if working:
        sections["cpu"].aside = bool(working.gpus) and not working.cpu
        memory_ranks = [track.rank for track in sections["memory"].tracks]
        is_lesser = min(memory_ranks, default=Rank.MAIN) >= Rank.THIRD
        sections["memory"].spare = is_lesser and not arrangement.asked.get("memory")

    ordered = []
    for panel, section in sections.items():
        if panel == "gpus":
            ordered += _gpu_sections(section, by_gpu, state, arrangement, working)
        elif section.tracks and panel in OPTIONAL_PANELS:
            ordered += _traffic_sections(section, state, arrangement)
        elif section.tracks:
            ordered.append(section)
    return [section for section in ordered if arrangement.allows(section.panel)]


def _rank(metric: Metric, pattern: str, panel: str, picked: bool | None) -> Rank:
    if picked:
        return Rank.MAIN
    one_of_many = pattern.startswith("cpu.N.") or (
        panel in ("disk", "network") and pattern.count(".") > 1
    )
    if one_of_many or panel == "added":
        return Rank.DETAIL
    if picked is False or metric.quality is Quality.NOMINAL:
        return Rank.MINOR
    return _RANKS.get(pattern, Rank.MINOR)


def _beside_kernels(pattern: str, gpu: int | None, working: Working) -> Rank:
    """The best rank that a metric can have while kernels are traced."""
    if gpu is None:
        lesser = pattern in ("cpu.frequency", "cpu.cache_misses", "memory.used")
        return Rank.MINOR if lesser and working.gpus and not working.cpu else Rank.MAIN
    # With no device known, any GPU may be the one.
    if gpu in working.gpus or not (working.gpus or working.cpu):
        return Rank.MAIN
    return Rank.THIRD if pattern in _LOADS else Rank.MINOR


def _gpu_sections(
    shared: Section,
    by_gpu: Mapping[int, list[Track]],
    state: HostState,
    arrangement: Arrangement,
    working: Working | None,
) -> list[Section]:
    names = {gpu.number: gpu.name for gpu in state.platform.gpus} if state.platform else {}
    apart = set(by_gpu)
    if len(by_gpu) > _FEW_GPUS and not arrangement.expanded:
        apart &= working.gpus if working and len(working.gpus) <= _FEW_GPUS else set()
    each = [Section("gpus", f"GPU {n}", names.get(n, ""), by_gpu[n]) for n in sorted(apart)]
    by_gpu = {number: tracks for number, tracks in by_gpu.items() if number not in apart}
    if not by_gpu:
        return [*each, shared] if shared.tracks else each
    shared.spare = bool(each)
    models = {names.get(number, "") for number in by_gpu}
    if len(models) == 1 and (model := models.pop()):
        shared.subtitle = f"{len(by_gpu)} × {model}"
    for number, tracks in sorted(by_gpu.items()):
        metrics = {track.metric.id: track.metric for track in tracks}
        wanted = (f"gpu.{number}.{name}" for name in ("power", "memory_used", "temperature"))
        beside = tuple(metrics[name] for name in wanted if name in metrics)
        shared.tracks.append(Track(tracks[0].metric, Rank.MAIN, number, beside))
        shared.tracks += [track for track in tracks[1:] if arrangement.charts.get(track.metric.id)]
    return [*each, shared]


def _traffic_sections(totals: Section, state: HostState, arrangement: Arrangement) -> list[Section]:
    by_name: dict[str, dict[str, Metric]] = {}
    for metric in state.catalogue.values():
        match = DEVICE_METRIC.fullmatch(metric.id)
        if match and match[1] == totals.panel and not metric.unavailable:
            by_name.setdefault(printable(unescape_name(match[2])), {})[match[3]] = metric
    inward, outward = ("read", "write") if totals.panel == "disk" else ("receive", "transmit")
    devices = [
        TrafficDevice(name, (own[inward], own[outward]), own.get("busy"))
        for name, own in by_name.items()
        if inward in own and outward in own
    ]
    if len(devices) == 1:
        totals.subtitle = devices[0].name
    if not (arrangement.expanded and 1 < len(devices) <= _FEW_DEVICES):
        # A lone device's row adds only its busy, so it waits to be asked for.
        adds_little = len(devices) == 1 and arrangement.is_optional(totals.panel)
        totals.devices = [] if adds_little else devices
        return [totals]
    totals.tracks = [track for track in totals.tracks if not DEVICE_METRIC.match(track.metric.id)]
    sections = [totals]
    for name, rates, busy in devices:
        tracks = [Track(metric, Rank.THIRD) for metric in rates]
        tracks += [Track(busy, Rank.MINOR)] if busy else []
        sections.append(Section(totals.panel, f"{totals.title} {name}", tracks=tracks))
    return sections


class Heights(NamedTuple):
    """The rows of one section, without its rule."""

    section: Section
    #: A chart with no rows has its value written in the rule.
    tracks: list[tuple[Track, int]]
    #: For meters or a heat strip, under the first chart.
    cores: int
    #: For disks or interfaces, under the last chart.
    devices: int = 0

    @property
    def total(self) -> int:
        return 1 + sum(rows for _, rows in self.tracks) + self.cores + self.devices


#: From this round on, a wish is granted only if it leaves this many rows over.
_SPARE_ROUND, _SLACK = 18, 4
# For each rank: in which round it grows to how many rows, and its part of what is left at the end.
_GROWTH = {
    Rank.MAIN: (((0, 1), (2, 2), (5, 3), (8, 4), (11, 6), (13, 9), (17, 13)), 3),
    Rank.SECOND: (((4, 2), (9, 3), (13, 4)), 2),
    Rank.THIRD: (((7, 2), (13, 3)), 1),
    Rank.MINOR: (((_SPARE_ROUND, 2),), 0),
}
#: For a GPU's reads and writes, which are tall enough to compare before lesser charts appear.
_GPU_TRAFFIC = (((0, 1), (2, 2), (5, 3), (6, 4), (11, 6), (13, 9), (17, 13)), 3)
#: A program's device memory comes before the host's lesser charts, and its other figures after.
_PROGRAM_GROWTH = {Rank.SECOND: (((2, 1), (4, 2), (12, 3)), 1), Rank.THIRD: (((6, 1), (14, 2)), 0)}
#: For the CPU's load while kernels run on a GPU.
_ASIDE = (((1, 1), (6, 2), (13, 3)), 0)
_SPARE_DELAY = 7
#: A GPU's lesser charts wait until its main ones are tall enough to show kernels' bands.
_LESSER_DELAY = 4
_GPU_ROW = (((0, 1),), 0)
_GPU_ROWS_TOGETHER = ((8, 2), (13, 3), (15, 4))
#: With room to spare, each CPU gets a chart instead of a meter.
_CORE_CHARTS = ((13, 2), (15, 3))
_SOONER_IF_EXPANDED = 4
_LEADER_STEPS = ((3, 2), (9, 3))
_ASKED_FOR = (((2, 2), (9, 3)), 1)
_EXPANDED_MINOR = (((10, 2),), 1)
_RULE_ROUND, _CORES_ROUND = 1, 6
#: How many rounds an optional panel's rule comes before its charts.
_RULE_LEAD = 3
#: Disk and network fill a screen that would be bare, and make way for kernels.
_OPTIONAL_ROUND, _OPTIONAL_ROUND_WITH_KERNELS = 12, 16
_ASIDE_CORES_ROUND = 12
#: In which round the rows of a panel's devices come, if it was asked for; and how many come first.
_DEVICES_ROUND, _FIRST_DEVICES = 2, 4
_CORES, _DEVICES = -1, -2
_READABLE_ROWS = {Rank.MAIN: 6, Rank.SECOND: 4, Rank.THIRD: 4}


class _Wish(NamedTuple):
    """A request for rows, granted whole or not at all."""

    round: int
    #: Indexes of tracks, `_CORES` or `_DEVICES`; none for the rule alone.
    places: tuple[int, ...]
    section: int
    height: int


def fewest_rows(sections: Sequence[Section]) -> int:
    """For one row of each main chart, under its rule."""
    mains = (sum(t.rank is Rank.MAIN for t in each.tracks) for each in sections if not each.spare)
    return sum(count + 1 for count in mains if count)


def rows_needed(sections: Sequence[Section], arrangement: Arrangement) -> int:
    """For every rule, and for a readable chart of each metric that is not minor."""
    rows = len(sections)
    for section in sections:
        if not arrangement.is_optional(section.panel):
            readable = sum(_READABLE_ROWS.get(track.rank, 0) for track in section.tracks)
            rows += min(readable, 2) if section.aside else readable
            rows += (1 if section.cores else 0) + min(len(section.devices), _FIRST_DEVICES)
    return rows


def share_rows(
    sections: Sequence[Section], rows: int, core_rows: int, arrangement: Arrangement, traced: bool
) -> list[Heights]:
    wishes: list[_Wish] = []
    weights: dict[tuple[int, int], int] = {}
    for at, section in enumerate(sections):
        growths = [_growth(t, i, section, arrangement) for i, t in enumerate(section.tracks)]
        first_devices = min(len(section.devices), _FIRST_DEVICES)
        if arrangement.is_optional(section.panel):
            charts = tuple(index for index, (steps, _) in enumerate(growths) if steps)
            turn = _OPTIONAL_ROUND_WITH_KERNELS if traced else _OPTIONAL_ROUND
            wishes += [_Wish(turn - _RULE_LEAD, (), at, 0), _Wish(turn, charts, at, 2)]
            wishes += [_Wish(turn + 3, charts, at, 3), _Wish(turn + 4, charts, at, 4)]
            if section.devices:
                wishes.append(_Wish(turn + 1, (_DEVICES,), at, first_devices))
            continue
        delay = _SPARE_DELAY if section.spare and not arrangement.expanded else 0
        wishes.append(_Wish(_RULE_ROUND + delay, (), at, 0))
        for count in range(1, len(section.devices) + 1):
            later = 0 if count <= first_devices else 1 if arrangement.expanded else _SPARE_DELAY
            wishes.append(_Wish(_DEVICES_ROUND + later, (_DEVICES,), at, count))
        if len(section.cores) > 1:
            turn = _ASIDE_CORES_ROUND if section.aside else _CORES_ROUND
            wishes.append(_Wish(turn, (_CORES,), at, core_rows))
            # Beside kernels they would only repeat the chart of all CPUs.
            for turn, each in _CORE_CHARTS if arrangement.expanded or not traced else ():
                turn -= _SOONER_IF_EXPANDED if arrangement.expanded else 0
                wishes.append(_Wish(turn, (_CORES,), at, each * len(section.cores)))
        if gpus := tuple(i for i, track in enumerate(section.tracks) if track.beside is not None):
            wishes += [_Wish(turn, gpus, at, height) for turn, height in _GPU_ROWS_TOGETHER]
        for index, (steps, weight) in enumerate(growths):
            weights[at, index] = weight
            lesser = traced and section.tracks[index].rank is Rank.THIRD and section.panel == "gpus"
            later = delay + (_LESSER_DELAY if lesser and not arrangement.expanded else 0)
            wishes += [_Wish(turn + later, (index,), at, height) for turn, height in steps]

    given: dict[tuple[int, int], int] = {}
    ruled: set[int] = set()
    for turn, places, at, height in sorted(wishes):
        cost = sum(height - given.get((at, index), 0) for index in places) + (at not in ruled)
        if cost + (_SLACK if turn >= _SPARE_ROUND else 0) <= rows:
            rows -= cost
            ruled.add(at)
            given |= {(at, index): height for index in places}

    growing = [key for key in given if weights.get(key)] or [k for k in given if k[1] >= 0]
    for _ in range(rows if growing else 0):
        given[min(growing, key=lambda key: (given[key] + 1) / (weights.get(key) or 1))] += 1
    return [_heights(section, at, given) for at, section in enumerate(sections) if at in ruled]


def _heights(section: Section, at: int, given: Mapping[tuple[int, int], int]) -> Heights:
    tracks = [(track, given.get((at, index), 0)) for index, track in enumerate(section.tracks)]
    core_rows = given.get((at, _CORES), 0)
    if (each := core_rows // max(len(section.cores), 1)) < 2:
        return Heights(section, tracks, core_rows, given.get((at, _DEVICES), 0))
    tracks[1:1] = [(Track(metric, Rank.DETAIL), each) for _, metric in section.cores]
    return Heights(section, tracks, 0)


def _growth(
    track: Track, index: int, section: Section, arrangement: Arrangement
) -> tuple[tuple[tuple[int, int], ...], int]:
    panel = section.panel
    if track.beside is not None:
        return _GPU_ROW
    if track.rank is Rank.MINOR:
        refused = arrangement.charts.get(track.metric.id) is False
        if refused or track.metric.quality is Quality.NOMINAL:
            return (), 0
        if arrangement.expanded:
            return _EXPANDED_MINOR
        return ((), 0) if track.is_video else _GROWTH[Rank.MINOR]
    if section.aside and track.is_load and not arrangement.charts.get(track.metric.id):
        return _ASIDE
    if panel == "programs" and track.rank is not Rank.MAIN and not arrangement.expanded:
        return _PROGRAM_GROWTH[track.rank]
    if panel in OPTIONAL_PANELS and track.rank is not Rank.MAIN:
        return _ASKED_FOR
    if pattern_of(track.metric.id) in ("gpu.N.memory_read", "gpu.N.memory_write"):
        return _GPU_TRAFFIC
    if index == 0 and track.rank is not Rank.MAIN:
        return _LEADER_STEPS, _GROWTH[track.rank][1]
    return _GROWTH[track.rank]
