"""The cutoff, the runtime map and the encodings."""

import io
import math

import numpy as np
import PIL.Image
import pytest

from dimos_policy import Dataset, agent_encode
from dimos_policy.evaluations.cases.prepared import freeze_recording, time_span
from dimos_runtime.memory import messages
from dimos_runtime.memory.runtime_map import MappedMemory
from dimos_runtime.memory.writer import MemoryWriter
from tests.support.cases import START, record_tour


def cut(path, **dataset):
    copy = path.with_name(f"cut-{path.name}")
    freeze_recording(path, Dataset(path, **dataset), time_span(path, "path"), "select").copy_to(copy)
    return copy


def test_cutoff_is_inclusive_to_the_bit_and_spans_all_streams(tmp_path):
    assert 0.57 * 100 < 57
    with MemoryWriter(tmp_path / "a.db") as writer:
        for ts in (100, math.nextafter(57, 58), 57, 1):
            writer.append("notes", ts, "x")
        writer.append("first", 0, "x")
    with MappedMemory(cut(tmp_path / "a.db", progress=0.57)) as memory:
        assert [each.ts for each in memory.streams.notes] == [57, 1]


def test_copy_has_the_same_bytes_whatever_came_after_the_cutoff(tmp_path):
    short, long = record_tour(tmp_path / "short.db", 10), record_tour(tmp_path / "long.db", 50)
    assert cut(short, progress=0.5).read_bytes() == cut(long, progress=0.1).read_bytes()


def test_selection_sees_only_the_past_and_may_name_the_map(tmp_path):
    select = ["global_map", lambda memory: memory.streams.odom.order_by("ts", desc=True).limit(2)]
    with MappedMemory(cut(record_tour(tmp_path / "a.db"), select=select, progress=0.3)) as memory:
        assert memory.list_streams() == ["global_map", "odom"]
        assert [each.ts - START for each in memory.streams.odom] == [3, 2]
        assert memory.streams.global_map.last().data.points()[:, 0] == pytest.approx(
            [0.025, 1.025, 2.025, 3.025]
        )


def test_map_places_clouds_by_their_poses_and_merges_voxels(tmp_path):
    points = np.array([[1.01, 0.01, 0.01], [1.02, 0.02, 0.02], [np.inf, 0, 0], [np.nan, 0, 0]])
    quarter_turn = (10, 0, 0, 0, 0, math.sqrt(0.5), math.sqrt(0.5))
    with MemoryWriter(tmp_path / "a.db") as writer:
        writer.append("lidar", 1, messages.PointCloud2(points, "sensor"), pose=quarter_turn)
        writer.append("placed", 2, messages.PointCloud2(-points, "world"), pose=quarter_turn)
        writer.append("unposed", 3, messages.PointCloud2(points + 5, "sensor"))
    with MappedMemory(tmp_path / "a.db") as memory:
        (built,) = memory.streams.global_map
        assert "global_map" in memory.summary()
    assert built.ts == 2
    assert built.data.points() == pytest.approx(np.array([[-1.025, -0.025, -0.025], [9.975, 1.025, 0.025]]))


def pixels(image):
    return np.asarray(PIL.Image.open(io.BytesIO(image.data)))


def test_grid_and_cloud_are_drawn_with_y_up():
    _, grid = agent_encode(messages.OccupancyGrid(np.array([[0, 100], [-1, 0]], np.int8)))
    assert pixels(grid)[::256, ::256].tolist() == [[128, 255], [255, 0]]
    text, plan = agent_encode(messages.PointCloud2(np.array([[0.0, 0, 0], [2, 1, 1]])))
    assert "x from 0.00 to 2.00, y from 0.00 to 1.00" in text
    assert pixels(plan)[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [255, 0, 170, 255]


def test_images_keep_their_colours_and_depth_its_scale():
    (blue,) = agent_encode(messages.Image(np.array([[[255, 0, 0]]], np.uint8), messages.ImageFormat.BGR))
    assert pixels(blue).tolist() == [[[0, 0, 255]]]
    text, depth = agent_encode(
        messages.Image(np.array([[0, 1000, 2000]], np.uint16), messages.ImageFormat.DEPTH16)
    )
    assert ("2.00 m" in text, pixels(depth).tolist()) == (True, [[0, 127, 255]])
