"""A skill that "perceives" has the cameras, and nothing else."""

import psutil
import pytest

from dimos_policy.episode.stage import open_stage
from dimos_runtime.robots.perception import RecordedPerception
from tests.support.episodes import task_of


@pytest.mark.slow
def test_perception_is_a_function_of_the_frames_and_its_process_holds_no_simulator(tmp_path):
    with open_stage(task_of("tabletop", "lift"), 3, tmp_path / "memory.db") as stage:
        app = stage.connect()
        frames = {camera: app.Camera.capture(camera) for camera in app.Robot.spec().cameras}
        live = [found.center.tolist() for found in app.skills.find_objects()]
        loaded = {
            name: any("mujoco" in part.path for part in psutil.Process(process.pid).memory_maps())
            for name, process in (("blueprint", stage.blueprint), ("world", stage.world.process))
        }
    assert len(live) == 3
    assert live == [found.center.tolist() for found in RecordedPerception(frames).find_objects()]
    assert loaded == {"blueprint": False, "world": True}
