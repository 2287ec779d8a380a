"""Our reader and writer against DimOS's own, which runs in one process beside these tests."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dimos_policy.cache import environment_python
from dimos_runtime import Frame
from dimos_runtime.memory.copying import copy_memory
from dimos_runtime.memory.errors import UnreadableData
from dimos_runtime.memory.reader import open_memory
from dimos_runtime.memory.writer import MemoryWriter
from tests.support import memory_answers
from tests.support.memory_answers import START, answers, contents, plain

pytestmark = pytest.mark.dimos
UNREADABLE = ("dates", "joy")


@pytest.fixture(scope="module")
def dimos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dimos")
    script = Path(memory_answers.__file__).with_name("dimos_memory.py")
    with subprocess.Popen(
        [environment_python("dimos"), script, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env={"HOME": str(folder), "PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "1"},
    ) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield SimpleNamespace(
            folder=folder, file=folder / "theirs.db", ask=ask, **json.loads(process.stdout.readline())
        )


def test_every_codec_and_message_decodes_as_in_dimos(dimos):
    with open_memory(dimos.file) as memory:
        ours = contents(memory, skip=UNREADABLE)
        codecs = {stream.source.codec for _, stream in memory.streams.items()}
    assert codecs == {"lcm", "jpeg", "lz4+lcm", "json", "pickle", "lz4+pickle"}
    assert ours.keys() == dimos.contents.keys()
    for name, rows in dimos.contents.items():
        assert ours[name] == rows, name


def test_seeded_queries_get_the_same_answers_from_both_readers(dimos):
    with open_memory(dimos.file) as memory:
        ours = answers(memory, dimos.names, len(dimos.answers))
    for own, theirs in zip(ours, dimos.answers, strict=True):
        assert own == theirs
    assert sum(answer not in ("LookupError", [], "0", "False", "None") for _, answer in ours) > len(ours) / 2


def test_embedding_search_finds_the_same_rows(dimos):
    with open_memory(dimos.file) as memory:
        hits = memory.streams.embedded.search(np.arange(8.0), k=20).after(START + 100).to_list()
    assert len(hits) > 10
    assert [o.id for o in hits] == [row_id for row_id, _ in dimos.hits]
    assert [o.similarity for o in hits] == pytest.approx([score for _, score in dimos.hits], abs=1e-6)


@pytest.mark.parametrize(("stream", "name"), [("dates", "pickled datetime.date"), ("joy", "Joy.Joy")])
def test_other_types_are_refused_by_name_and_their_rows_still_open(dimos, stream, name):
    with open_memory(dimos.file) as memory:
        observation = memory.stream(stream).first()
        assert observation.ts == START
        with pytest.raises(UnreadableData, match=name):
            _ = observation.data


def test_reading_a_dimos_file_changes_and_creates_nothing(dimos, tmp_path):
    path = Path(shutil.copy(dimos.file, tmp_path))
    before = path.read_bytes()
    with open_memory(path) as memory:
        assert "40 items" in memory.summary()
        assert os.listdir(tmp_path) == [path.name]
    assert path.read_bytes() == before


def test_dimos_reads_every_message_that_we_write(dimos):
    path = dimos.folder / "messages.db"
    names = [name for name in dimos.names if name not in ("nested", "packed", "number", "document")]
    with open_memory(dimos.file) as source, MemoryWriter(path) as writer:
        for name in names:
            for o in source.stream(name):
                writer.append(name, o.ts, o.data, o.pose, o.tags)
    with open_memory(path) as memory:
        ours = answers(memory, memory.list_streams(), 300)
    found, theirs = dimos.ask(path)
    assert ours == theirs
    for name in names:
        assert found[name] == dimos.contents[name], name


def test_dimos_reads_our_frames_and_readings(dimos):
    rng, path = np.random.default_rng(0), dimos.folder / "trial.db"
    pose = np.array([[0, -1, 0, 0.1], [1, 0, 0, 0.2], [0, 0, 1, 0.3], [0, 0, 0, 1]])
    frame = Frame(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8), rng.random((6, 8)), np.eye(3), pose)
    with MemoryWriter(path) as writer:
        writer.append("sense", 0.05, {"joints": np.array([0.1, np.nan, np.inf])}, tags={"tick": 1})
        writer.append_frame(0.05, frame, {"camera": "front", "tick": 1})
    found, _ = dimos.ask(path)
    assert found["sense"][0][4] == {"type": "String", "data": repr('{"joints":[0.1,null,1e999]}')}
    color, depth = found["color_image"][0], found["depth_image"][0]
    assert (color[4]["data"], color[4]["format"]) == (plain(frame.rgb), "RGB")
    assert (depth[4]["data"], depth[4]["format"]) == (plain(frame.depth), "DEPTH")
    assert color[2]["position"] == {"type": "Vector3", "x": "0.1", "y": "0.2", "z": "0.3"}
    with open_memory(path) as memory:
        assert memory.streams.sense.tags(tick=1).count() == 1


def test_dimos_reads_a_copy_of_its_own_file(dimos):
    path = dimos.folder / "copy.db"
    copy_memory(dimos.file, path, until=START + 9, selection=dimos.names)
    found, _ = dimos.ask(path)
    for name in dimos.names:
        assert [row[1:] for row in found[name]] == [
            row[1:] for row in dimos.contents[name] if row[1] <= START + 9
        ]


def test_a_file_that_dimos_is_writing_gives_consistent_snapshots(dimos):
    dimos.ask("live")
    sizes = set()
    try:
        with open_memory(dimos.folder / "live.db") as memory:
            while len(sizes) < 10:
                rows = memory.streams.live.tags(odd=0).to_list()
                assert [o.data["index"] for o in rows] == list(range(0, 2 * len(rows), 2))
                sizes.add(len(rows))
                time.sleep(0.01)
    finally:
        dimos.ask("stop")
    with open_memory(dimos.folder / "live.db") as memory:
        assert memory.streams.live.tags(odd=0).count() >= max(sizes)
