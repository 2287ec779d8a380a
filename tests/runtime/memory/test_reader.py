import os
import random
import shutil
import sqlite3
import threading
import tracemalloc
from contextlib import closing

import pytest

from dimos_runtime.memory import database, schema, table
from dimos_runtime.memory.errors import UnreadableData, UnreadableMemory
from dimos_runtime.memory.reader import open_memory
from dimos_runtime.memory.writer import MemoryWriter
from tests.support.memory_answers import START, answers

# What SQLite 3.54 stores for jsonb('{"room":"b\"ü","lap":2,"more":[1.5,true,null]}').
JSONB = bytes.fromhex("cc1d47726f6f6d58625c22c3bc376c61701332476d6f72656b35312e350100")


def record(path, rows=10):
    with MemoryWriter(path) as writer:
        for i in range(rows):
            writer.append("odom", float(i), {"i": i}, pose=(i, 0, 0), tags={"odd": i % 2, "pair": [i, i]})
        writer.append("other", 0.0, "fine")
    return path


def execute(path, sql, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql, parameters)


def folder_bytes(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


@pytest.fixture
def path(tmp_path):
    return record(tmp_path / "a.db")


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        (lambda s: s.after(6).before(9), [7, 8]),
        (lambda s: s.time_range(2, 4), [2, 3, 4]),
        (lambda s: s.at(5.5, 0.5), [5, 6]),
        (lambda s: s.near((3, 0), 1.5), [2, 3, 4]),
        (lambda s: s.tags(odd=1).order_by("ts", desc=True).offset(1).limit(2), [7, 5]),
        (lambda s: s.tags(pair=[4, 4]), [4]),
        (lambda s: s.limit(2).filter(lambda o: o.data["i"] > 4), [5, 6]),
        (lambda s: s.order_by("pose_x", desc=True).limit(2), [9, 8]),
        (lambda s: s.range_seek(8, 20), [8, 9]),
        (lambda s: s.range_time(1, 4), [2, 3]),
        (lambda s: s.search_text("'I': 3"), [3]),
        (lambda s: s.limit(0), []),
    ],
)
def test_queries(path, ask, expected):
    with open_memory(path) as memory:
        stream = ask(memory.streams.odom)
        assert [o.data["i"] for o in stream] == expected
        assert stream.count() == len(expected)


def test_answers_do_not_depend_on_where_pages_end(tmp_path, monkeypatch):
    rng = random.Random(0)
    with MemoryWriter(tmp_path / "a.db") as writer:
        for i in range(60):
            pose = (rng.randrange(-3, 3), 0, 0) if i % 4 else None
            writer.append("ab"[i % 2], START + rng.randrange(20), i, pose, {"lap": i % 3})
    with open_memory(writer.path) as memory:

        def ask():
            by_place = [[o.id for o in memory.streams.a.order_by("pose_x", desc)] for desc in (False, True)]
            return by_place, answers(memory, ["a", "b"], 300)

        whole = ask()
        monkeypatch.setattr(table, "PAGE_ROWS", 2)
        monkeypatch.setattr(table, "RANKED_IDS", 3)
        assert ask() == whole


def test_wrong_names_and_arguments_say_what_is_right(path):
    with open_memory(path) as memory:
        assert "odom" in memory.streams
        with pytest.raises(AttributeError, match=r"No stream 'odo'. Available: \['odom', 'other'\]"):
            _ = memory.streams.odo
        with pytest.raises(KeyError, match="Available"):
            memory.streams["odo"]
        stream = memory.streams.odom
        with pytest.raises(LookupError, match="No matching observation"):
            stream.after(99).first()
        with pytest.raises(ValueError, match="Choose from: id, ts"):
            stream.order_by("time")
        with pytest.raises(ValueError, match="0 or more"):
            stream.limit(-1)
        with pytest.raises(AttributeError, match="read-only"):
            stream.append(1)
    with pytest.raises(ValueError, match="is closed"):
        stream.first()


def test_jsonb_tags_are_read_and_filtered_on_any_sqlite(path):
    execute(path, "PRAGMA journal_mode = WAL")
    execute(path, "UPDATE odom SET tags = ? WHERE id = 3", JSONB)
    with open_memory(path) as memory:
        (found,) = memory.streams.odom.tags(room='b"ü', lap=2)
        assert (found.id, found.tags) == (3, {"room": 'b"ü', "lap": 2, "more": [1.5, True, None]})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda whole: b"", "not a Memory2 file: it is empty"),
        (lambda whole: b"a,b\n1,2\n" * 99, "not a SQLite database"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda whole: whole[:50], "truncated"),
        (lambda whole: whole[:-1], "truncated"),
        (lambda whole: whole[:4096], "truncated"),
        (lambda whole: whole[:100] + bytes(len(whole) - 100), "is damaged"),
        (lambda whole: whole[:63] + b"\2" + whole[64:], "format version 2"),
        (lambda whole: whole[:68] + schema.IN_FLUX + whole[72:], "middle of a write"),
    ],
)
def test_a_bad_file_gets_a_clear_message_and_is_not_touched(path, change, words, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.01)
    path.write_bytes(change(path.read_bytes()))
    before = folder_bytes(path)
    with pytest.raises(UnreadableMemory, match=words):
        open_memory(path)
    assert folder_bytes(path) == before


def test_what_is_no_recording_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        open_memory(tmp_path / "absent.db")
    with pytest.raises(UnreadableMemory, match="not a file"):
        open_memory(tmp_path)
    assert os.listdir(tmp_path) == []
    execute(tmp_path / "a.db", "CREATE TABLE t (x)")
    with pytest.raises(UnreadableMemory, match="no _streams table"):
        open_memory(tmp_path / "a.db")


@pytest.mark.parametrize(
    ("damage", "error", "words"),
    [
        ("UPDATE _streams SET config = '{' WHERE name = 'odom'", UnreadableMemory, "entry in _streams"),
        ("DROP TABLE odom", UnreadableMemory, "has no table"),
        ("UPDATE odom SET tags = x'cc09'", UnreadableMemory, "tags are not valid"),
        ("DELETE FROM odom_blob", UnreadableData, "row 1 of the stream 'odom'.*no data"),
        ("UPDATE odom_blob SET data = x'ff'", UnreadableData, "row 1 of the stream 'odom'"),
        (
            "UPDATE _streams SET config = replace(config, 'json', 'zstd') WHERE name = 'odom'",
            UnreadableData,
            "codec zstd",
        ),
    ],
)
def test_one_bad_stream_leaves_the_others_readable(path, damage, error, words):
    execute(path, damage)
    with open_memory(path) as memory:
        with pytest.raises(error, match=words):
            [(o.data, o.tags) for o in memory.streams.odom]
        assert memory.streams.other.first().data == "fine"
        assert 'Stream("other"): 1 items' in memory.summary()


def test_rows_left_in_a_write_ahead_log_are_read_and_no_file_changes(path, tmp_path_factory):
    crashed = tmp_path_factory.mktemp("crashed") / path.name
    with closing(sqlite3.connect(path, isolation_level=None)) as live:
        live.execute("PRAGMA journal_mode = WAL")
        live.execute("INSERT INTO odom (ts, value) VALUES (99, 7)")
        shutil.copytree(path.parent, crashed.parent, dirs_exist_ok=True)
    assert len(folder_bytes(crashed)) == 3
    for each in (path, crashed):
        before = folder_bytes(each)
        with open_memory(each) as memory:
            assert memory.streams.odom.last().data == 7
        assert folder_bytes(each) == before

    os.remove(f"{crashed}-shm")
    before = folder_bytes(crashed)
    with pytest.raises(UnreadableMemory, match="without its -shm file"):
        open_memory(crashed)
    assert folder_bytes(crashed) == before


def test_an_iteration_keeps_to_its_snapshot_while_the_file_grows(tmp_path):
    with MemoryWriter(tmp_path / "a.db") as writer, open_memory(writer.path) as memory:
        for i in range(1200):
            writer.append("s", i, i)
        writer.flush()
        seen = []
        for observation in memory.streams.s:
            seen.append(observation.data)
            writer.append("s", 0, "later")
            if len(seen) % 100 == 0:
                writer.flush()
        assert seen == list(range(1200))
        assert memory.streams.s.count() == 2400


def test_a_reader_never_sees_half_a_batch(tmp_path):
    def write():
        with writer:
            for i in range(6000):
                writer.append("s", i, [i] * 50)
                if i % 50 == 49:
                    writer.flush()

    writer = MemoryWriter(tmp_path / "a.db")
    writer.append("s", -1, [-1] * 50)
    writer.flush()
    thread = threading.Thread(target=write)
    with open_memory(writer.path) as memory:
        thread.start()
        done = False
        while not done:
            done = not thread.is_alive()
            last = memory.streams.s.last()
            assert last.id % 50 == 1
            assert last.data == [last.ts] * 50
    assert last.id == 6001


def test_a_read_waits_for_the_end_of_a_batch(path):
    with open_memory(path) as memory, open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), schema.IN_FLUX, schema.FLAG_OFFSET)
        timer = threading.Timer(0.05, os.pwrite, (file.fileno(), schema.AT_REST, schema.FLAG_OFFSET))
        timer.start()
        assert memory.streams.odom.count() == 10
        assert path.read_bytes()[68:72] == schema.AT_REST
        timer.join()


def test_memory_does_not_grow_with_the_file(tmp_path):
    peaks = []
    for rows in (1500, 9000):
        with open_memory(record(tmp_path / f"{rows}.db", rows)) as memory:
            tracemalloc.start()
            assert sum(o.data["i"] for o in memory.streams.odom) == rows * (rows - 1) // 2
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
