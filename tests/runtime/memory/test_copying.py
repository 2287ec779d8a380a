import sqlite3
from contextlib import closing

import pytest

from dimos_runtime.memory.copying import copy_memory
from dimos_runtime.memory.errors import UnreadableData
from dimos_runtime.memory.reader import open_memory
from dimos_runtime.memory.writer import MemoryWriter


def record(path, times):
    with MemoryWriter(path) as writer:
        for ts in times:
            writer.append("odom", ts, {"at": ts}, pose=(ts, 0, 0), tags={f"tag{ts}": ts})
            writer.append("late" if ts > 2 else "early", ts, f"note {ts}")
    return path


def read(path):
    with open_memory(path) as memory:
        return {name: [o.data for o in stream] for name, stream in memory.streams.items()}


@pytest.fixture
def source(tmp_path):
    return record(tmp_path / "source.db", [0, 5, 1, 2, 3])


def test_the_cutoff_is_inclusive_and_the_copy_answers_queries(source, tmp_path):
    copy_memory(source, tmp_path / "cut.db", until=2)
    assert read(tmp_path / "cut.db") == {
        "early": ["note 0", "note 1", "note 2"],
        "odom": [{"at": 0}, {"at": 1}, {"at": 2}],
    }
    with open_memory(tmp_path / "cut.db") as memory:
        assert memory.streams.odom.near((2, 0, 0), 0.5).first().tags == {"tag2": 2}


def test_a_copy_is_byte_for_byte_the_same_whatever_came_after_the_cutoff(source, tmp_path):
    copy_memory(source, tmp_path / "cut.db", until=2)
    copy_memory(record(tmp_path / "short.db", [0, 1, 2]), tmp_path / "whole.db")
    assert (tmp_path / "cut.db").read_bytes() == (tmp_path / "whole.db").read_bytes()


def test_a_selection_is_names_queries_and_transforms(source, tmp_path):
    selection = [
        "late",
        lambda memory: memory.streams.odom.order_by("ts", desc=True).limit(2),
        lambda memory: memory.streams.early.limit(1).map_data(lambda o: o.data.upper()),
    ]
    copy_memory(source, tmp_path / "part.db", until=4, selection=selection)
    assert read(tmp_path / "part.db") == {
        "early": ["NOTE 0"],
        "late": ["note 3"],
        "odom": [{"at": 3}, {"at": 2}],
    }


def test_data_that_we_cannot_decode_is_copied_as_it_is(source, tmp_path):
    with closing(sqlite3.connect(source)) as connection, connection:
        connection.execute("UPDATE odom_blob SET data = x'00ff'")
    copy_memory(source, tmp_path / "copy.db")
    with closing(sqlite3.connect(tmp_path / "copy.db")) as connection:
        assert connection.execute("SELECT data FROM odom_blob").fetchall() == [(b"\0\xff",)] * 5


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"selection": ["odo"]}, KeyError, "Available"),
        ({"selection": ["odom", "odom"]}, ValueError, "selected twice"),
        ({"selection": [lambda memory: memory.streams.odom.to_list()]}, TypeError, "not a list"),
        ({"until": float("nan")}, ValueError, "time in seconds"),
        ({}, UnreadableData, "no data"),
    ],
)
def test_a_failed_copy_leaves_nothing(source, tmp_path, arguments, error, words):
    with closing(sqlite3.connect(source)) as connection, connection:
        connection.execute("DELETE FROM odom_blob WHERE id = 4")
    with pytest.raises(error, match=words):
        copy_memory(source, tmp_path / "copy.db", **arguments)
    assert list(tmp_path.iterdir()) == [source]


def test_a_copy_onto_its_source_is_refused(source):
    before = source.read_bytes()
    with pytest.raises(FileExistsError):
        copy_memory(source, source, until=1)
    assert source.read_bytes() == before
