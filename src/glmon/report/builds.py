"""Each build of a kernel, with the sizes that it ran with and what the driver tells of it."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmon.analysis.builds import BuildStats, build_label, build_numbers
from glmon.analysis.detail import Size, size_label
from glmon.analysis.kernels import Rows
from glmon.analysis.study import Study
from glmon.model.cuda_words import grid_and_block
from glmon.model.events import CUDA, Build, Event, Flag, Operation
from glmon.model.quantities import UNKNOWN, counted, format_duration
from glmon.report.columns import LAUNCHES, MEAN, TOTAL, Notation, ReportColumn, format_bytes

#: A build keeps this many sizes of each sort.
_MOST_SIZES = 16
_MOST_ROWS = 6
_GLOBAL = "global_x", "global_y", "global_z", "bytes", "flags"
_LOCAL = "local_x", "local_y", "local_z"
_BOTH = (*_GLOBAL, *_LOCAL)


class BuildRow(NamedTuple):
    stats: BuildStats
    #: The most used first. Only timed launches tell theirs, so there may be none.
    global_sizes: tuple[Size, ...] = ()
    #: An empty one was left to the driver.
    local_sizes: tuple[Size, ...] = ()
    api: str = ""
    #: Of CUDA: pairs of a grid and a block, of three numbers each, the most used first.
    shapes: tuple[tuple[Size, Size], ...] = ()

    @property
    def grids(self) -> list[Size]:
        return list(dict.fromkeys(grid for grid, _ in self.shapes))

    @property
    def blocks(self) -> list[Size]:
        return list(dict.fromkeys(block for _, block in self.shapes))

    @property
    def build(self) -> Build:
        return self.stats.build

    @property
    def label(self) -> str:
        return build_label(self.build) or UNKNOWN

    @property
    def estimated(self) -> bool:
        return self.stats.timed < self.stats.launches


_Built = tuple[Operation, list[BuildRow]]


def build_rows(study: Study) -> dict[int, list[BuildRow]]:
    """By operation id, the largest total first."""
    if not study.builds:
        return {}
    variants = np.arange(max(study.timeline.variants) + 1)
    numbers = build_numbers(study.timeline, variants).tolist()
    global_sizes = _sizes(study, study.launches.events, _GLOBAL)
    local_sizes = _sizes(study, study.durations, _LOCAL)
    apis = {operation: study.timeline.operations[operation].api for operation in study.builds}
    both = _sizes(study, study.launches.events, _BOTH) if CUDA in apis.values() else {}

    def row(operation: int, stats: BuildStats) -> BuildRow:
        key = operation, numbers[stats.variants[0]]
        wide = (Event(0, 0, **dict(zip(_GLOBAL, s, strict=True))) for s in global_sizes[key])
        return BuildRow(
            stats,
            tuple(size for event in wide if (size := tuple(filter(None, event.global_size)))),
            tuple(tuple(filter(None, size)) for size in local_sizes[key]),
            apis[operation],
            tuple(_shapes(both.get(key, ()) if apis[operation] == CUDA else ())),
        )

    return {key: [row(key, stats) for stats in its] for key, its in study.builds.items()}


def _shapes(sizes: Iterable[Size]) -> Iterator[tuple[Size, Size]]:
    for size in sizes:
        event = Event(0, 0, **dict(zip(_BOTH, size, strict=True)))
        grid, block = grid_and_block(event.global_size, size[len(_GLOBAL) :])
        if grid and block:
            yield tuple(grid), tuple(block)


def dimensions(size: Size) -> Size:
    """Of a grid or a block, without the last ones that are 1."""
    return dimensions(size[:-1]) if size[1:] and size[-1] == 1 else size


def _sizes(study: Study, rows: Rows, fields: Sequence[str]) -> dict[tuple[int, int], list[Size]]:
    """By operation and build number, the values of those fields that most launches had."""
    rows = rows.compress(np.isin(rows["operation"], list(study.builds)))
    values = np.column_stack([rows[name].astype(np.int64) for name in fields])
    if "flags" in fields:
        values[:, fields.index("flags")] &= Flag.WIDE.value
    keys = np.column_stack(
        (rows["operation"], build_numbers(study.timeline, rows["variant"]), values)
    )
    order = np.lexsort(keys.T)
    firsts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(1))
    weights = (
        np.add.reduceat(rows["weight"][order].astype(np.int64), firsts) if len(rows) else firsts
    )
    found: dict[tuple[int, int], list[Size]] = defaultdict(list)
    for operation, build, *size in keys[order[firsts]][
        np.argsort(-weights, kind="stable")
    ].tolist():
        if len(sizes := found[operation, build]) < _MOST_SIZES:
            sizes.append(tuple(size))
    return found


def main_builds(rows: Sequence[BuildRow]) -> tuple[list[BuildRow], BuildRow | None]:
    """Of many, those with the shortest launches and those with the most time; and the rest as one.

    A tuner's user wants the first, and anyone else the second.
    """
    ranked = by_mean(rows)
    if len(rows) <= _MOST_ROWS + 1:
        return ranked, None
    most_time = rows[: _MOST_ROWS // 2]
    chosen = [*most_time, *[row for row in ranked if row not in most_time][: _MOST_ROWS // 2]]
    rest = [row.stats for row in rows if row not in chosen]
    times = [(each.total_ns, each.mean_ns) for each in rest if each.total_ns and each.mean_ns]
    total_ns = sum(total for total, _ in times) if times else None
    mean_ns = total_ns and total_ns / sum(total / mean for total, mean in times)
    counts = sum(each.launches for each in rest), sum(each.timed for each in rest)
    return by_mean(chosen), BuildRow(BuildStats(Build(""), (), *counts, total_ns, mean_ns))


def by_mean(rows: Sequence[BuildRow]) -> list[BuildRow]:
    return sorted(rows, key=lambda row: (row.stats.mean_ns is None, row.stats.mean_ns))


def options_apart(rows: Sequence[BuildRow]) -> tuple[str, dict[Build, str]]:
    """The options that all have, and the others of each."""
    each = {row.build: _options(row.build.options) for row in rows}
    uses = Counter(option for options in each.values() for option in set(options))
    common = [option for option in each[rows[0].build] if uses[option] == len(each)]
    own = {b: " ".join(o for o in options if uses[o] < len(each)) for b, options in each.items()}
    return " ".join(common), own


def alike_options(common: str, own: Mapping[Build, str]) -> str:
    """A sentence about what `options_apart` gives, if there is anything to say."""
    if any(own.values()):
        return common and f"All also have the options {common}"
    if len({build.digest for build in own}) < len(own) or len({b.options for b in own}) > 1:
        return common and f"All have the options {common}"
    return "They differ in their code." + (common and f" All have the options {common}")


def _options(text: str) -> list[str]:
    """Each with its value, as in "-D TILE=8"."""
    try:
        words = shlex.split(text, posix=False)
    except ValueError:
        words = text.split()
    options: list[str] = []
    for word in words:
        if options and not word.startswith("-"):
            options[-1] += f" {word}"
        else:
            options.append(word)
    return options


def builds_title(name: str, count: int) -> str:
    return f"{name} has {counted(count, 'build')}"


def _time(heading: str, read: Callable[[BuildRow], float | None]) -> ReportColumn[BuildRow]:
    def text(row: BuildRow, notation: Notation) -> str:
        marked = row.estimated and read(row) is not None
        return notation.mark * marked + format_duration(read(row))

    return ReportColumn(heading, text, read)


def _size(heading: str, read: Callable[[BuildRow], Sequence[Size]]) -> ReportColumn[BuildRow]:
    """The most used. A "+" says that there were others."""

    def text(row: BuildRow, _: Notation) -> str:
        sizes = read(row)
        return size_label(sizes[0]) + "+" * (len(sizes) > 1) if sizes else UNKNOWN

    return ReportColumn(
        heading, text, lambda row: float(np.prod(read(row)[0], dtype=float)) if read(row) else None
    )


def _fact(heading: str, field: str, spell: Callable[[int], str] = str) -> ReportColumn[BuildRow]:
    def number(row: BuildRow) -> int | None:
        value: int | None = getattr(row.build, field)
        return value

    return ReportColumn(
        heading, lambda row, _: UNKNOWN if (v := number(row)) is None else spell(v), number
    )


TIME_COLUMNS: tuple[ReportColumn[BuildRow], ...] = (
    ReportColumn(
        LAUNCHES.heading, lambda r, n: n.whole_number(r.stats.launches), lambda r: r.stats.launches
    ),
    _time(TOTAL.heading, lambda row: row.stats.total_ns),
    _time(MEAN.heading, lambda row: row.stats.mean_ns),
)
_FACT_COLUMNS = (
    _size("Global", lambda row: row.global_sizes),
    _size("Work-group", lambda row: row.local_sizes),
    _fact("Local", "local_memory_bytes", format_bytes),
    _fact("Private", "private_memory_bytes", format_bytes),
    _fact("Registers", "registers"),
    _fact("Spills", "spill_bytes", format_bytes),
    _fact("Multiple", "work_group_multiple"),
)
_CUDA_FACT_COLUMNS = (
    _size("Grid", lambda row: list(map(dimensions, row.grids))),
    _size("Block", lambda row: list(map(dimensions, row.blocks))),
    _fact("Registers", "registers"),
    _fact("Shared", "local_memory_bytes", format_bytes),
    _fact("Local", "private_memory_bytes", format_bytes),
)
_CUDA_FACTS_NOTE = (
    "Shared is a block's shared memory at the first launch. Registers and Local memory are a"
    " thread's. + is for a size that is only the most used."
)
_FACTS_NOTE = (
    "Local is a work-group's local memory, and Private a work-item's. Work-groups should be a"
    " multiple of Multiple. + is for a size that is only the most used."
)


def fact_columns(rows: Sequence[BuildRow]) -> list[ReportColumn[BuildRow]]:
    """Those that are known of any. The rows are all of one API."""
    columns = _CUDA_FACT_COLUMNS if rows and rows[0].api == CUDA else _FACT_COLUMNS
    return [c for c in columns if any(c.number(row) is not None for row in rows)]


def facts_note(api: str) -> str:
    return _CUDA_FACTS_NOTE if api == CUDA else _FACTS_NOTE


def by_api(kernels: Iterable[_Built]) -> list[list[_Built]]:
    """CUDA's apart from the others, since "local" means something else there."""
    groups: dict[bool, list[_Built]] = {}
    for kernel, rows in kernels:
        groups.setdefault(kernel.api == CUDA, []).append((kernel, rows))
    return list(groups.values())
