"""The metrics that have no value, each with its reason, in as few words as will do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from glmon.model.metrics import ALWAYS_LISTED, Metric, Reason, Unavailable
from glmon.report.missing import Same, group_missing
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Span, line_width, mid_sentence, shorten, width_of
from glmon.tui.panels.sections import number_in, pattern_of

_EXPECTED = {pattern_of(metric.id) for metric in ALWAYS_LISTED}
_GPU_LABEL = re.compile(r"GPU \d+ ")
_PROMINENCE = {"gpu": 0, "power": 1, "memory": 2}
_GAP = "   "
_MARGIN = 2
#: These say something of the machine. The others mostly say that a file or a driver is absent.
_RANKS = {Reason.PERMISSION: 0, Reason.FIRMWARE: 1, Reason.HARDWARE: 2, Reason.FAILED: 3}


def name_metrics(metrics: Sequence[Metric], catalogue: Mapping[str, Metric]) -> str:
    """Whole GPUs and families of metrics are named once: "GPU, power, memory read/write"."""
    listed = Counter(number_in(m.id) for m in catalogue.values() if _is_gpu(m))
    given = Counter(number_in(m.id) for m in metrics if _is_gpu(m))
    families: dict[str, list[Metric]] = {}
    names: dict[str, str] = {}
    for metric in sorted(metrics, key=_prominence):
        number, family = number_in(metric.id), pattern_of(metric.id)
        if _is_gpu(metric) and given[number] > listed[number] / 2:
            family = f"GPU {number}" if len(listed) > 1 else "GPU"
            names[family] = family if given[number] == listed[number] else f"most {family} metrics"
        families.setdefault(family, []).append(metric)
    if "power.package.N" in families:
        gpu_power = catalogue.get("gpu.0.power")
        apart = "gpu.N.power" in families or (gpu_power and not gpu_power.unavailable)
        names["power.package.N"] = "CPU power" if apart else "power"
    if any(m.id.endswith(".memory_read") and not m.unavailable for m in catalogue.values()):
        # Under a GPU's charts of the same name, these would seem to deny them.
        names |= {f"memory.{way}": f"system memory {way}" for way in ("read", "write")}
    words = (
        names.get(key) or _family_name(each, len(listed) > 1) for key, each in families.items()
    )
    return re.sub(r"([\w ]+) read, \1 write", r"\1 read/write", ", ".join(dict.fromkeys(words)))


def ranked_groups(metrics: Iterable[Metric], same: Same) -> list[tuple[Unavailable, list[Metric]]]:
    """First what the user can mend, and then what the machine itself withholds."""
    groups = group_missing(metrics, same)
    return sorted(groups, key=lambda g: (g[0].remedy is None, _RANKS.get(g[0].reason, len(_RANKS))))


class MissingLine(NamedTuple):
    spans: list[Span]
    #: Whether it only names metrics, and their reason is on the next line.
    leads_in: bool = False


def missing_lines(catalogue: Mapping[str, Metric], width: int, most: int) -> list[MissingLine]:
    width -= _MARGIN
    entries = list(_entries(catalogue))
    lines: list[list[Span]] = []
    lead_ins = set()
    for placed, (names, reason, ink) in enumerate(entries if most else ()):
        room = max(width - width_of(reason), width // 3)
        if width_of(names) > room and len(lines) + len(entries) - placed < most:
            lead_ins.add(len(lines))
            lines += [[(names + ":", ink)], [(" " + reason[1:], inks.MUTED)]]
            continue
        entry = [(shorten(names, room), ink), (reason, inks.MUTED)]
        if lines and line_width(lines[-1]) + len(_GAP) + line_width(entry) <= width:
            lines[-1] += [(_GAP, inks.MUTED), *entry]
        elif len(lines) < most:
            lines.append(entry)
        else:
            lines[-1] = _ending_with(lines[-1], f"  +{len(entries) - placed} more", width)
            break
    return [MissingLine(line, index in lead_ins) for index, line in enumerate(lines)]


def draw_missing(canvas: Canvas, area: Rect, lines: Iterable[MissingLine]) -> None:
    for y, (line, leads_in) in enumerate(lines, area.y):
        canvas.put_line(area.x + 1, y, line, area.width - _MARGIN)
        if leads_in:
            canvas.add_spot(Rect(area.x, y, area.width, 1), "lead-in")
    canvas.add_spot(area, "key", "d")


def _entries(catalogue: Mapping[str, Metric]) -> Iterator[tuple[str, str, Ink]]:
    """By reason. Only the metrics that users expect, and failures, are worth the room."""
    shown = [
        metric
        for metric in catalogue.values()
        if (why := metric.unavailable)
        and (pattern_of(metric.id) in _EXPECTED or why.reason is Reason.FAILED)
    ]
    for why, metrics in ranked_groups(sorted(shown, key=_prominence), Same.SUMMARY):
        ink = inks.WARNING if why.remedy is not None or why.reason is Reason.FAILED else inks.TEXT
        yield name_metrics(metrics, catalogue), f": {why.summary}", ink


def _prominence(metric: Metric) -> int:
    return _PROMINENCE.get(metric.id.partition(".")[0], len(_PROMINENCE))


def _ending_with(line: list[Span], ending: str, width: int) -> list[Span]:
    room, kept = width - len(ending), []
    for text, ink in line:
        kept.append((shorten(text, room), ink))
        room -= width_of(kept[-1][0])
    return [*kept, (ending, inks.ACCENT)]


def _family_name(members: Sequence[Metric], several_gpus: bool) -> str:
    label = members[0].label
    if len(members) > 1:
        label = re.sub(r" \d+\b", "", label, count=1)
    elif not several_gpus:
        label = _GPU_LABEL.sub("GPU ", label)
    return mid_sentence(label)


def _is_gpu(metric: Metric) -> bool:
    return metric.id.startswith("gpu.")
