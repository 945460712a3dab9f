"""What the traced programs did, as text: the end of a report, and the summary of `glmon run`."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TypeVar

from glmon.analysis.kernels import OperationStats
from glmon.model.quantities import short
from glmon.model.timeline import Timeline
from glmon.report import columns
from glmon.report.columns import COUNT, PLACE, TOTAL, ReportColumn, cells
from glmon.report.tables import spaced, table
from glmon.report.view import RunView

Row = TypeVar("Row", bound=OperationStats)

WIDTH = 96

_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=[^\W\d]{1,3}\b)")
_MOST_STALLS = 10
_MOST_SWEPT_KERNELS = 5
_KERNELS = [column for column in columns.KERNEL_COLUMNS if column is not columns.MEDIAN]


def summary_lines(timeline: Timeline) -> list[str]:
    return traced_lines(RunView(timeline))


def traced_lines(view: RunView) -> list[str]:
    """Blocks of lines, with an empty one before each."""
    return spaced(
        [
            _operations("Kernel", _KERNELS, view.kernels),
            _unexplained(view) if view.unexplained_ns else [],
            _operations("Transfer", columns.TRANSFER_COLUMNS, view.transfers),
            _operations("Other", (PLACE, COUNT, TOTAL), view.other_calls, text_columns=2),
            view.caveats,
            *_energy(view),
            *_work_sizes(view),
            _findings(view),
        ]
    )


def _operations(
    heading: str, shown: Sequence[ReportColumn[Row]], rows: Sequence[Row], text_columns: int = 1
) -> list[str]:
    name: ReportColumn[Row] = ReportColumn(heading, lambda row, _: row.operation.name)
    return table(cells((name, *shown), rows), text_columns) if rows else []


def _unexplained(view: RunView) -> list[str]:
    sentence, stalls = view.unexplained(_MOST_STALLS)
    return [sentence, *table(cells(columns.STALL_COLUMNS, stalls), 2)] if stalls else [sentence]


def _energy(view: RunView) -> Iterator[list[str]]:
    for device in view.attribution.devices:
        rows = [(short(name), *figures) for name, *figures in columns.energy_cells(device)]
        notes = [line for note in view.energy_notes(device) for line in _wrapped(note, "", "  ")]
        yield table(rows) + notes if device.rows else notes


def _work_sizes(view: RunView) -> Iterator[list[str]]:
    # Id 0 is many kernels under one name.
    swept = [row for row in view.kernels if row.operation.id and len(row.work_sizes) > 1]
    for row in swept[:_MOST_SWEPT_KERNELS]:
        title = f"{short(row.operation.name)} by work-group size"
        yield [title, *table(cells(columns.SIZE_COLUMNS, row.work_sizes))]


def _findings(view: RunView) -> list[str]:
    lines = []
    for number, finding in enumerate(view.findings, 1):
        lines += _wrapped(f"{finding.message} [{view.time_range(finding)}]", f"{number}. ", "   ")
        lines += [line for fact in finding.evidence for line in _wrapped(fact, "   - ", "     ")]
    return ["Findings", *lines] if lines else []


def _wrapped(text: str, first: str, later: str) -> list[str]:
    # Printable text has no NUL, so one can hold a number to its unit meanwhile.
    lines = textwrap.wrap(
        _BEFORE_A_UNIT.sub("\0", text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]
