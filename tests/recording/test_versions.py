"""Files of format 1 open whole, and format 2 takes new kinds of fact without a new version."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import numpy as np
import pytest

from glmon.history import rows
from glmon.history.levels import Shape
from glmon.model.errors import GlmonError
from glmon.model.timeline import Losses
from glmon.recording import chunks, format_1, reader, schema, versions
from glmon.recording.reader import Recording
from glmon.recording.tables import TEXT, Table
from glmon.recording.versions import FORMATS, Format
from tests.support.recordings import (
    all_events,
    assert_same_contents,
    record,
    rewrite,
    traced,
    whole,
    work,
)
from tests.support.scenes import EPOCH, event, history_of
from tests.support.tools import REPOSITORY

FORMAT_1 = [
    *sorted(Path(__file__).with_name("formats").glob("1-*.glmon")),
    REPOSITORY / "examples" / "h200.glmon",
]
each_of_format_1 = pytest.mark.parametrize("old", FORMAT_1, ids=lambda path: path.name)


def query(path, sql):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(sql).fetchall()


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


def salvaged(path):
    warnings = []
    recording = Recording(path, warn=warnings.append)
    assert "Salvaged" in warnings[0]
    return recording


def assert_same_but_for_what_ran(expected, found):
    """A salvager does not believe a list of running commands, which may be from a stale page."""
    for name in ("operations", "queues", "metric_columns"):
        assert getattr(found, name) == getattr(expected, name)
    assert found.state().catalogue == expected.state().catalogue
    assert list(found.samples()) == list(expected.samples())
    assert all_events(found) == all_events(expected)


@each_of_format_1
def test_format_1_gives_every_name_that_it_holds_and_is_not_written_to(old, tmp_path):
    path = Path(shutil.copy(old, tmp_path))
    assert query(path, "PRAGMA user_version") == [(1,)]
    with whole(path, check=True) as recording:
        timeline = recording.timelines[0]
        operations = [item for item in timeline.operations.values() if item.id]
        queues = [item for item in timeline.queues.values() if item.id]
        catalogue = timeline.state().catalogue
    assert [(item.id, item.kind.value, item.name) for item in operations] == query(
        path, "SELECT operation, kind, name FROM operations WHERE host = 1"
    )
    assert {(q.id, q.pid, q.number, q.device and q.device.name) for q in queues} == set(
        query(path, "SELECT queue, pid, number, json_extract(device, '$.name') FROM queues")
    )
    assert {item.api for item in (*operations, *queues)} == {"opencl"}
    listed = {(m.id, m.label, m.unavailable and m.unavailable.summary) for m in catalogue.values()}
    assert listed <= set(query(path, "SELECT metric, label, summary FROM catalogue"))
    assert len(catalogue) >= 3
    assert os.listdir(tmp_path) == [old.name]
    assert path.read_bytes() == old.read_bytes()


@each_of_format_1
def test_a_cut_copy_of_format_1_gives_what_lies_before_the_cut_by_name(old, tmp_path):
    data, cut, saved = old.read_bytes(), tmp_path / "cut", []
    with whole(old) as recording:
        timeline = recording.timelines[0]
        events, samples = set(all_events(timeline)), list(timeline.samples())
        operations = timeline.operations
    for share in (0.6, 0.8, 0.999):
        cut.write_bytes(data[: int(share * len(data))])
        with suppress(GlmonError), salvaged(cut) as recording:
            found = recording.timelines[0]
            assert set(all_events(found)) <= events
            assert all(sample in samples for sample in found.samples())
            assert timeline.span()[0] <= found.span()[0] <= found.span()[1] <= timeline.span()[1]
            assert found.operations.items() <= operations.items()
            saved.append((len(all_events(found)) / len(events), found.operations == operations))
        assert cut.read_bytes() == data[: int(share * len(data))]
    assert saved == sorted(saved)
    assert saved[-1][0] > 0.7
    assert saved[-1][1]


@each_of_format_1
@pytest.mark.parametrize("version", [0, 2])
def test_format_1_is_salvaged_whole_when_its_header_gives_another_version(old, tmp_path, version):
    path = Path(shutil.copy(old, tmp_path))
    execute(path, f"PRAGMA user_version = {version}")
    with whole(old) as expected, salvaged(path) as found:
        assert found.command == expected.command
        assert_same_but_for_what_ran(expected.timelines[0], found.timelines[0])


def test_format_1_is_followed_while_an_earlier_glmon_records(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_FOLLOW_EVERY_S", 0)
    path = Path(shutil.copy(FORMAT_1[0], tmp_path))
    table = FORMATS[1].tables["operations"]
    with whole(path, follow=True) as recording:
        timeline = recording.timeline()
        number = len(timeline.operations)
        with closing(sqlite3.connect(path)) as connection, connection:
            row = (number, 1, number, "kernel", "late")
            connection.execute(table.insert, table.with_checksum(row))
        os.utime(path, (0, time.time() + 1))
        timeline.span()
        assert timeline.operations[number].name == "late"


def test_absurd_values_in_format_1_break_nothing(tmp_path):
    path, random = tmp_path / "r", Random(5)
    for name in format_1.DEFINITION_TABLES.values():
        table = FORMATS[1].tables[name]
        for column, kind in list(table.columns.items())[2:]:
            absurd = {"INTEGER": [-1, 2**62], "TEXT": ["", "[[1e999]]", "{"], "REAL": [1e308]}
            change = {column: random.choice(absurd[kind.split()[0]])}
            shutil.copy(FORMAT_1[1], path)
            rewrite(path, table, lambda row, change=change: row._replace(**change))
            with Recording(path, warn=lambda _: None) as recording:
                assert len(recording.events(host="one")) > 0


@pytest.mark.parametrize("name", format_1.DEFINITION_TABLES.values())
def test_a_query_on_a_table_of_format_1_gives_the_same_from_format_2(name, tmp_path):
    old, new = FORMAT_1[-1], tmp_path / "new"
    record(new, [])
    with closing(sqlite3.connect(new)) as connection, connection:
        for stored in query(old, f"SELECT * FROM {name}"):
            table, row = FORMATS[1].read(name, stored)
            connection.execute(table.insert, table.with_checksum(row))
    columns = f"SELECT name FROM pragma_table_info('{name}')"
    assert query(new, columns) == query(old, columns)

    def plain(path):
        return [
            [json.loads(v) if isinstance(v, str) and v[:1] in ("[", "{") else v for v in row[1:-1]]
            for row in query(path, f"SELECT * FROM {name} ORDER BY id")
        ]

    assert plain(new) == plain(old) != []


def with_later_facts(path, batches, monkeypatch):
    """As a later glmon might write them: each of the additions that docs/format.md allows."""
    with monkeypatch.context() as later:
        for shape in (Shape.EVENTS, Shape.LAUNCHES, Shape.ROLLUPS):
            later.setitem(chunks._FIELDS, shape, f"{chunks._FIELDS[shape]} phase:u4")
        later.setattr(chunks, "layout", chunks.layout.__wrapped__)
        record(path, batches)
    rewrite(
        path,
        schema.DEFINITIONS,
        lambda row: row._replace(value=row.value[:-1] + ',"build":{"registers":32}}'),
    )
    ranges = chunks.pack(Shape.LOSSES, np.array([(EPOCH, EPOCH, 1, 2, 3)], rows.LOSS))
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, values in (
            (schema.DEFINITIONS, (1, "rank", 1, None, '{"file":"train.py","line":7}')),
            (schema.STATES, (1, EPOCH, "peak_device_bytes", "4096")),
            (schema.CHUNKS, (1, "ranges", 0, EPOCH, EPOCH, 1 << 62, *ranges)),
            (schema.HOLES, (1, "ranges", 0, 0, 1 << 62)),
        ):
            (last,) = connection.execute(f"SELECT count(*) FROM {table.name}").fetchone()
            connection.execute(table.insert, table.with_checksum((last + 1, *values)))
    return path


def test_facts_that_a_later_glmon_adds_are_passed_over(tmp_path, monkeypatch):
    path, live = with_later_facts(tmp_path / "r", work(12), monkeypatch), history_of(work(12))
    assert query(path, "SELECT DISTINCT record_bytes FROM chunks WHERE shape = 'events'") == [(68,)]
    with whole(path, check=True) as recording:
        assert_same_contents(live, recording.timeline())
    execute(path, "DROP TABLE markers")
    with salvaged(path) as recording:
        assert_same_but_for_what_ran(live, recording.timeline())


def test_a_field_that_a_file_is_too_old_for_reads_as_zero(tmp_path, monkeypatch):
    batch = traced([event(0, 5)], lost=3, shed=4)
    with monkeypatch.context() as earlier:
        earlier.setitem(chunks._FIELDS, Shape.LOSSES, "lost:i8")
        earlier.setattr(chunks, "layout", chunks.layout.__wrapped__)
        record(tmp_path / "r", [batch])
    with whole(tmp_path / "r") as recording:
        assert recording.timeline().losses() == Losses(3, 0, 0)


@pytest.mark.parametrize("version", FORMATS)
def test_a_type_of_definition_that_a_file_is_too_old_for_has_no_rows(version):
    (path, *_) = Path(__file__).with_name("formats").glob(f"{version}-*.glmon")
    table, condition = FORMATS[version].definitions("site")
    assert query(path, f"SELECT * FROM {table.name} WHERE {condition}") == []


def test_rows_pass_through_every_later_versions_upgrade(monkeypatch):
    """With a format 3 that gives definitions another column."""
    wider = Table("definitions", **dict(list(schema.DEFINITIONS.columns.items())[1:]), note=TEXT)
    monkeypatch.setitem(versions._TODAY, "definitions", wider)
    upgrades = [format_1.upgrade, lambda table, row: (table, row | {"note": "new"})]
    (stored,) = query(FORMAT_1[-1], "SELECT * FROM operations LIMIT 1")
    table, row = Format(format_1.TABLES, upgrades).read("operations", stored)
    assert (table, row.note, json.loads(row.value)["name"]) == (wider, "new", stored[4])
