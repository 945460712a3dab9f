"""The metrics that have no value, each with its reason, in as few words as will do."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from glmon.model.metrics import ALWAYS_LISTED, Metric, Reason, Unavailable
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Span, line_width, mid_sentence, shorten, width_of
from glmon.tui.panels.sections import number_in, pattern_of

_EXPECTED = {pattern_of(metric.id) for metric in ALWAYS_LISTED}
_GPU_LABEL = re.compile(r"GPU \d+ ")
_PROMINENCE = {"gpu": 0, "power": 1, "memory": 2}
_GAP = "   "
_MARGIN = 2


def group_missing(catalogue: Mapping[str, Metric]) -> list[tuple[Unavailable, list[Metric]]]:
    """By reason. What the user can mend comes first."""
    groups: dict[str, tuple[Unavailable, list[Metric]]] = {}
    for metric in catalogue.values():
        if why := metric.unavailable:
            groups.setdefault(why.summary, (why, []))[1].append(metric)
    return sorted(groups.values(), key=lambda group: not _needs_attention(group[0]))


def name_metrics(metrics: Sequence[Metric], catalogue: Mapping[str, Metric]) -> str:
    """Whole GPUs and families of metrics are named once: "GPU, power, memory read/write"."""
    working = {number_in(m.id) for m in catalogue.values() if _is_gpu(m) and not m.unavailable}
    several = len({number_in(m.id) for m in catalogue.values() if _is_gpu(m)}) > 1
    families: dict[str, list[Metric]] = {}
    for metric in sorted(metrics, key=lambda m: _PROMINENCE.get(m.id.partition(".")[0], 9)):
        whole = _is_gpu(metric) and number_in(metric.id) not in working
        gpu = f"GPU {number_in(metric.id)}" if several else "GPU"
        families.setdefault(gpu if whole else pattern_of(metric.id), []).append(metric)
    names = [
        key if key.startswith("GPU") else _family_name(members, several)
        for key, members in families.items()
    ]
    return re.sub(r"([\w ]+) read, \1 write", r"\1 read/write", ", ".join(dict.fromkeys(names)))


def missing_lines(catalogue: Mapping[str, Metric], width: int, most: int) -> list[list[Span]]:
    """Only the metrics that users expect, and failures, are worth the first screen's room."""
    width -= _MARGIN
    entries = []
    for why, metrics in group_missing(catalogue):
        noted = [m for m in metrics if pattern_of(m.id) in _EXPECTED or why.reason is Reason.FAILED]
        if noted:
            ink = inks.WARNING if _needs_attention(why) else inks.TEXT
            entries.append((name_metrics(noted, catalogue), f": {why.summary}", ink))
    lines: list[list[Span]] = []
    for placed, (names, reason, ink) in enumerate(entries if most else ()):
        room = max(width - width_of(reason), width // 3)
        if width_of(names) > room and len(lines) + len(entries) - placed < most:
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
    return lines


def draw_missing(canvas: Canvas, area: Rect, lines: Iterable[Sequence[Span]]) -> None:
    for y, line in enumerate(lines, area.y):
        canvas.put_line(area.x + 1, y, line, area.width - _MARGIN)
    canvas.add_spot(area, "key", "d")


def _ending_with(line: list[Span], ending: str, width: int) -> list[Span]:
    room, kept = width - len(ending), []
    for text, ink in line:
        kept.append((shorten(text, room), ink))
        room -= width_of(kept[-1][0])
    return [*kept, (ending, inks.ACCENT)]


def _family_name(members: Sequence[Metric], several_gpus: bool) -> str:
    label = members[0].label
    if pattern_of(members[0].id) == "power.package.N":
        return "power"
    if len(members) > 1:
        label = re.sub(r" \d+\b", "", label, count=1)
    elif not several_gpus:
        label = _GPU_LABEL.sub("GPU ", label)
    return mid_sentence(label)


def _is_gpu(metric: Metric) -> bool:
    return metric.id.startswith("gpu.")


def _needs_attention(why: Unavailable) -> bool:
    return why.remedy is not None or why.reason is Reason.FAILED
