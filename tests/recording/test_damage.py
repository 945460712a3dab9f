"""No traceback, no hang and no silent loss, whatever the file."""

import io
import json
import os
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from random import Random

import pytest

from glmon.export import records, tracks
from glmon.export.perfetto import PerfettoWriter
from glmon.export.selection import Selection
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import GlmonError
from glmon.model.timeline import Window
from glmon.recording import burst_chunks, chunks, reader, schema
from glmon.recording.reader import Recording, RecordingWarning
from glmon.recording.tables import DamageError
from glmon.report.as_json import report_json
from glmon.report.text import report_lines
from glmon.report.view import RunView
from tests.support.recordings import all_events, assert_same_contents, record, rewrite, whole, work
from tests.support.scenes import EPOCH, history_of
from tests.support.tools import glmon

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return record(tmp_path_factory.mktemp("small") / "r", work(6)).read_bytes()


@pytest.fixture
def path(tmp_path, small):
    (tmp_path / "r").write_bytes(small)
    return tmp_path / "r"


def use_in_every_way(recording):
    for timeline in recording.timelines:
        for column_ns in (MILLISECOND, 10 * MILLISECOND, SECOND, 100 * SECOND):
            timeline.activity(Window(EPOCH, column_ns, 40))
            timeline.series(list(timeline.metric_columns), Window(EPOCH, column_ns, 40))
        timeline.state(EPOCH + 3 * SECOND)
    views = [RunView(timeline, origin=recording) for timeline in recording.timelines]
    report_json(recording, views)
    text = io.StringIO()
    records.write_json_lines(Selection(recording.timelines), text)
    records.write_csv(Selection(recording.timelines, rows="readings"), text)
    tracks.draw(Selection(recording.timelines), PerfettoWriter(io.BytesIO()))
    return "\n".join(report_lines(recording, views))


def test_a_cut_at_any_offset_gives_what_lies_before_it_and_says_so(tmp_path):
    batches = work(40, events_a_second=600)
    live, data = history_of(batches), record(tmp_path / "whole", batches).read_bytes()
    events, samples = set(all_events(live)), list(live.samples())
    random, saved = Random(1), []
    for size in sorted([1, 16, 99, 100, 4096, len(data) - 1, *random.sample(range(len(data)), 24)]):
        (tmp_path / "cut").write_bytes(data[:size])
        warnings = []
        try:
            with Recording(tmp_path / "cut", warn=warnings.append) as recording:
                found = all_events(recording.timeline())
                assert set(found) <= events
                assert all(sample in samples for sample in recording.timeline().samples())
                assert recording.timeline().durations()["timed"].sum() <= len(events)
        except GlmonError as error:
            found, warnings = [], [str(error)]
        assert "cut short" in warnings[0] or size < 16
        saved.append(len(found) / len(events))
        empty_size = 32 * schema.PAGE_BYTES
        assert saved[-1] >= (size - empty_size) / (len(data) - empty_size) - 0.1
    assert saved == sorted(saved)


@pytest.mark.parametrize("checked_first", [True, False])
def test_flipped_bytes_are_harmless_or_reported(path, small, monkeypatch, checked_first):
    if not checked_first:
        monkeypatch.setattr(reader, "_ALWAYS_CHECKED_BYTES", 0)
    live, random, reported = history_of(work(6)), Random(2), 0
    in_use = [at for at, byte in enumerate(small) if byte]
    for _ in range(40):
        data = bytearray(small)
        for at in random.sample(in_use, random.choice([1, 1, 3, 40])):
            data[at] ^= 1 << random.randrange(8)
        path.write_bytes(data)
        warnings = []
        with suppress(GlmonError), Recording(path, warn=warnings.append) as recording:
            use_in_every_way(recording)
            if checked_first and not warnings:
                assert_same_contents(live, recording.timeline())
        reported += bool(warnings)
    assert reported > 15


def test_a_damaged_chunk_of_a_large_file_is_reported_when_it_is_reached(path, monkeypatch):
    monkeypatch.setattr(reader, "_ALWAYS_CHECKED_BYTES", 0)
    with closing(sqlite3.connect(path)) as connection, connection:
        last = "SELECT max(id) FROM chunks WHERE shape = 'events'"
        connection.execute(f"UPDATE chunks SET count = count + 1 WHERE id = ({last})")
    with Recording(path) as recording, pytest.warns(RecordingWarning, match="fails its checksum"):
        assert len(recording.events()) == 100


def test_chunks_that_were_tampered_with_under_a_good_checksum_break_nothing(path, small):
    random = Random(3)

    def tamper(row):
        metrics = burst_chunks.metrics_in(row)
        header = 3 + 2 * len(metrics) if metrics else 4
        body = bytearray(zlib.decompress(row.data[header:]))
        if random.random() < 0.3:
            body[random.randrange(len(body))] = random.choice([0, 1, 0x7F, 0x80, 0xFF])
        return row._replace(data=row.data[:header] + zlib.compress(body))

    for _ in range(20):
        path.write_bytes(small)
        rewrite(path, schema.CHUNKS, tamper)
        rewrite(path, schema.OUTLINES, tamper)
        with Recording(path, warn=lambda _: None) as recording:
            assert "cpu.load" in use_in_every_way(recording) or recording.damaged


@pytest.mark.parametrize("table", schema.TABLES[:-1], ids=lambda table: table.name)
def test_absurd_values_under_a_good_checksum_break_nothing(path, small, table):
    absurd = {"INTEGER": [-1, 0, 2**62], "TEXT": ["", "[[1e999]]"], "REAL": [1e308], "BLOB": [b""]}
    for column, kind in list(table.columns.items())[1:]:
        for value in absurd[kind.split()[0]]:
            path.write_bytes(small)
            rewrite(path, table, lambda row: row._replace(**{column: value}))  # noqa: B023
            with suppress(GlmonError), Recording(path, warn=lambda _: None) as recording:
                assert "Recording" in use_in_every_way(recording)


@pytest.mark.parametrize("record_bytes", [1, 64, 2**40])
@pytest.mark.parametrize("count", [1, 30_000, 2**40])
def test_a_chunk_cannot_expand_past_its_bounds(count, record_bytes):
    bomb = bytes(4) + zlib.compress(bytes(50 << 20 if count == 1 else 192))
    stored = (1, 1, "events", 0, 0, 0, 0, count, record_bytes, chunks.CODEC, bomb)
    with pytest.raises(DamageError, match=r"expand past the limit|size is wrong"):
        chunks.unpack([schema.CHUNKS.verified(schema.CHUNKS.with_checksum(stored))])


def test_names_never_reach_a_terminal_as_commands(path):
    evil = "\x1b]0;owned\x07"
    for table, column in (
        (schema.HOSTS, "name"),
        (schema.MARKERS, "note"),
        (schema.METRICS, "metric"),
        (schema.RECORDING, "ending"),
    ):
        rewrite(path, table, lambda row: row._replace(**{column: evil}))  # noqa: B023
    text_key = re.compile(r'("(?:name|program|summary)":)"[^"]*"')
    rewrite(
        path,
        schema.DEFINITIONS,
        lambda row: row._replace(value=text_key.sub(lambda m: m[1] + json.dumps(evil), row.value)),
    )
    with whole(path) as recording:
        text = use_in_every_way(recording)
    assert "\x1b" not in text
    assert text.count(r"\x1b]0;owned") >= 6


def test_a_view_that_never_ends_is_not_run(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "DROP TABLE markers; CREATE VIEW markers AS"
            " WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id FROM n"
        )
    with (
        pytest.warns(RecordingWarning, match="markers is missing or altered"),
        Recording(path) as r,
    ):
        assert len(r.events()) == 120


def test_a_users_own_index_and_table_do_no_harm(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE INDEX mine ON operation_rows (time); CREATE TABLE t (x)")
    with whole(path) as recording:
        assert_same_contents(history_of(work(6)), recording.timeline())


def _sql(statement):
    def make(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(statement)

    return make


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("time,load\n" * 99), "is not a glmon recording"),
        (_sql("PRAGMA application_id = 7"), "SQLite database, but not a glmon recording"),
        (_sql("PRAGMA user_version = 99"), "format 99, from a newer glmon"),
        (lambda path: path.write_bytes(path.read_bytes()[:100] + bytes(99_999)), "is damaged"),
        (os.unlink, "No such file"),
        (lambda path: (os.unlink(path), os.mkdir(path)), "is a folder"),
        (lambda path: (os.unlink(path), os.mkfifo(path)), "is a pipe"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(path, spoil, cause):
    spoil(path)
    with pytest.raises(GlmonError, match=cause):
        Recording(path)


def test_a_command_warns_of_a_cut_and_goes_on(path, small):
    path.write_bytes(small[:-1000])
    done = glmon("report", path)
    assert done.returncode == 0
    assert "cut short" in done.stderr
    assert "what was salvaged" in done.stdout
