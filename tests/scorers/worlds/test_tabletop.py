import re

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dimos_runtime.robots.tabletop import BLUEPRINT
from dimos_scorers.world import Diverged
from dimos_scorers.worlds.tabletop import Tabletop
from dimos_scorers.worlds.tabletop.props import COLOURS
from tests.support.local_app import local_app, run_local
from tests.support.tabletop import TASKS, published

STAY = np.zeros(7)


def started(task, seed=1000):
    world = Tabletop(task)
    world.reset(seed)
    return world


def succeeds_within(world, ticks, action=STAY):
    scores = []
    for _ in range(ticks):
        world.step(np.array(action, dtype=float))
        scores.append(world.score().success)
    return any(scores)


def teleport(world, name, onto, offset):
    frame = world.scene.data.body(onto)
    world.scene.data.joint(name).qpos = [*frame.xpos + frame.xmat.reshape(3, 3) @ offset, *frame.xquat]


def grasp(world, name="cube"):
    """Close the fingers on a block, using its true pose."""
    app, _ = local_app(world, BLUEPRINT, 1000)
    x, y, z = world.scene.position(name)
    yaw = Rotation.from_matrix(world.scene.data.body(name).xmat.reshape(3, 3)).as_rotvec()[2]
    app.skills.move_to_pose([x, y, 0.13], yaw=yaw % (np.pi / 2))
    app.skills.move_to_pose([x, y, z])
    app.skills.close_gripper()
    return app


def of_colour(frame, colour):
    rgb, wanted = frame.rgb.astype(float), np.array(COLOURS[colour])
    return frame.points()[rgb @ wanted > 0.995 * np.linalg.norm(rgb, axis=-1) * np.linalg.norm(wanted)]


def test_unknown_task_and_camera_list_the_valid_ones():
    with pytest.raises(ValueError, match="lift, place, stack, drawer, pick_named"):
        Tabletop("juggle")
    with pytest.raises(ValueError, match="front, wrist"):
        started("lift").render("top")


def test_invalid_seed_raises_and_a_large_one_does_not_wrap():
    world = started("lift")
    with pytest.raises(ValueError, match="from 0 up, not -1"):
        world.reset(-1)
    with pytest.raises(TypeError):
        world.reset(1.5)
    for wrap in (2**32, 2**64):
        assert not np.array_equal(started("lift", 1000 + wrap).state(), world.state())


def test_provenance_names_the_simulator_and_each_scene():
    records = [Tabletop(task).spec.provenance for task in TASKS]
    assert {(r["simulator"], r["simulator_version"]) for r in records} == {("mujoco", mujoco.__version__)}
    assert len({r["scene_sha256"] for r in records}) == len(TASKS)


@pytest.mark.parametrize("task", TASKS)
def test_episode_depends_on_neither_earlier_episodes_nor_looking(task):
    used, fresh = Tabletop(task), started(task, 1001)
    actions = run_local(used, BLUEPRINT, published(task), 1001).actions
    run_local(used, BLUEPRINT, published(task), 1002)
    used.reset(1001)
    assert used.spec == fresh.spec
    assert not used.score().success
    for tick, action in enumerate(actions):
        assert used.state().tobytes() == fresh.state().tobytes()
        if tick % 25 == 0:
            used.render("wrist"), used.sense(), used.score()
        used.step(action)
        fresh.step(action)
    assert fresh.score().success


@pytest.mark.parametrize("task", TASKS)
def test_readings_give_away_nothing_of_the_scene(task):
    a, b = started(task, 1000), started(task, 1001)
    assert not np.array_equal(a.state(), b.state())
    np.testing.assert_equal(a.sense(), b.sense())
    shapes = {name: value.shape for name, value in a.sense().items()}
    assert shapes == {
        "eef_position": (3,),
        "eef_quaternion": (4,),
        "gripper_opening": (1,),
        "joint_positions": (6,),
    }
    np.testing.assert_allclose(a.sense()["eef_position"], [0.3, 0, 0.3], atol=1e-3)
    np.testing.assert_allclose(np.abs(a.sense()["eef_quaternion"]), [1, 0, 0, 0], atol=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_props_start_at_rest_and_in_the_front_cameras_view(task):
    world = started(task)
    frame, data = world.render("front"), world.scene.data
    for seed in range(1000, 1030):
        world.reset(seed)
        before = data.qpos.copy()
        pixels = frame.project(data.geom_xpos[world.scene.model.geom("right_finger").id + 1 :])
        assert ((pixels > 0) & (pixels < 255)).all()
        assert not succeeds_within(world, 3)
        np.testing.assert_allclose(data.qpos, before, atol=5e-4)


@pytest.mark.parametrize("axis", range(6))
def test_action_moves_the_tool_along_that_world_axis(axis):
    world = started("lift")
    before = world.sense()
    succeeds_within(world, 3, np.eye(7)[axis] * 0.2)
    after = world.sense()
    turn = Rotation.from_quat(after["eef_quaternion"]) * Rotation.from_quat(before["eef_quaternion"]).inv()
    moved = np.r_[(after["eef_position"] - before["eef_position"]) / 0.05, turn.as_rotvec() / 0.5] / 0.6
    np.testing.assert_allclose(moved, np.eye(6)[axis] * 0.5, atol=0.12)


def test_both_cameras_put_the_cube_on_its_true_surface():
    world = Tabletop("lift")
    app, _ = local_app(world, BLUEPRINT, 1000)
    cube = world.scene.data.body("cube")
    app.skills.move_to_pose(cube.xpos + np.array([-0.02, 0.01, 0.12]), yaw=0.7)
    tops = []
    for camera in world.spec.cameras:
        local = (of_colour(world.render(camera), "red") - cube.xpos) @ cube.xmat.reshape(3, 3)
        assert len(local) > 100
        np.testing.assert_allclose(np.abs(local).max(axis=1), 0.02, atol=1e-5)
        tops.append(local[local[:, 2] > 0.0199].mean(axis=0))
    np.testing.assert_allclose(tops[0], tops[1], atol=0.002)


@pytest.mark.parametrize(("friction", "lifted"), [(None, True), (0.002, False)])
def test_the_grasp_is_by_friction(friction, lifted):
    world = Tabletop("lift")
    if friction:
        world.scene.model.geom_friction[:, 0] = friction
    grasp(world).skills.move_linear([0, 0, 0.08])
    assert (world.scene.position("cube")[2] > 0.09) == lifted


def test_hold_keeps_the_grip_and_the_pose():
    world = Tabletop("place")
    grasp(world).skills.move_linear([0, 0, 0.15])
    hold = world.hold(np.ones(7))
    assert hold.tolist() == [0, 0, 0, 0, 0, 0, 1]
    succeeds_within(world, 5, hold)
    before = world.scene.position("cube")
    succeeds_within(world, 100, hold)
    succeeds_within(world, 100, world.hold(STAY))
    np.testing.assert_allclose(world.scene.position("cube"), before, atol=0.001)


def test_success_comes_on_the_tenth_tick_in_a_row():
    world = Tabletop("lift")
    grasp(world)
    for leave_early in (True, False):
        while world.scene.position("cube")[2] < 0.12:
            assert not succeeds_within(world, 1, [0, 0, 0.3, 0, 0, 0, 1])
        if leave_early:
            assert not succeeds_within(world, 4)
            assert not succeeds_within(world, 4, [0, 0, -0.5, 0, 0, 0, 1])
    assert not succeeds_within(world, 8)
    assert succeeds_within(world, 1)


def test_a_thrown_cube_is_not_lifted():
    world = started("lift")
    world.scene.data.joint("cube").qvel[2] = 4.0
    high = 0
    for _ in range(30):
        assert not succeeds_within(world, 1)
        high += world.scene.position("cube")[2] > 0.12
    assert high > 10


@pytest.mark.parametrize(("task", "onto", "height"), [("place", "tray", 0.026), ("stack", "support", 0.07)])
def test_a_cube_counts_only_once_it_is_released(task, onto, height):
    world = Tabletop(task)
    app = grasp(world)
    x, y, _ = world.scene.position(onto)
    app.skills.move_linear([0, 0, 0.12])
    app.skills.move_to_pose([x, y, 0.14])
    app.skills.move_to_pose([x, y, height - 0.001], tolerance=0.0005)
    assert not succeeds_within(world, 30)
    assert world.scene.touches("cube", onto)
    assert succeeds_within(world, 30, [0, 0, 0, 0, 0, 0, -1])


def test_a_cube_counts_only_at_rest():
    world = started("place")
    teleport(world, "cube", "tray", [0, 0, 0.026])
    world.scene.model.geom_friction[:, 0] = 1e-4
    world.scene.data.joint("cube").qvel[0] = 0.025
    assert not succeeds_within(world, 20)


@pytest.mark.parametrize(
    ("task", "name", "onto", "offset", "counts"),
    [
        ("place", "cube", "tray", [0.03, 0.03, 0.026], True),
        ("place", "other", "tray", [0, 0, 0.026], False),
        ("place", "cube", "tray", [0.058, 0.058, 0.044], False),
        ("place", "cube", "tray", [0.09, 0, 0.02], False),
        ("stack", "cube", "support", [0.01, 0, 0.045], True),
        ("stack", "cube", "support", [0.045, 0, -0.005], False),
        ("stack", "support", "cube", [0, 0, 0.045], False),
        ("drawer", "cube", "drawer", [0, 0, 0.032], True),
        ("drawer", "cube", "drawer", [0, 0, 0.105], False),
        ("drawer", "other", "drawer", [0, 0, 0.032], False),
    ],
)
def test_only_the_right_block_in_the_right_place_counts(task, name, onto, offset, counts):
    world = started(task)
    teleport(world, name, onto, offset)
    assert succeeds_within(world, 30) == counts


def test_an_open_drawer_does_not_count():
    world = started("drawer")
    world.scene.data.joint("drawer").qpos = 0.02
    teleport(world, "cube", "drawer", [0, 0, 0.032])
    assert not succeeds_within(world, 30)


def test_the_instruction_names_the_one_block_that_counts():
    world, instructions = Tabletop("pick_named"), set()
    for seed in range(1000, 1008):
        for name in ("cube_0", "bar_0", "cube_1", "bar_1"):
            world.reset(seed)
            colour, shape = re.match(r"Put the (\w+) (\w+),", world.spec.instruction).groups()
            named = shape in name and np.allclose(world.scene.model.geom(name).rgba[:3], COLOURS[colour])
            teleport(world, name, "tray", [0, 0, 0.027])
            assert succeeds_within(world, 15) == named
        instructions.add(world.spec.instruction)
    assert len(instructions) >= 4


def test_putting_both_shapes_in_the_tray_does_not_count():
    world = started("pick_named")
    teleport(world, "cube_0", "tray", [0, 0.03, 0.027])
    teleport(world, "bar_0", "tray", [0, -0.03, 0.022])
    assert not succeeds_within(world, 30)


def test_divergence_raises_leaves_no_file_and_is_cleared_by_reset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = started("lift")
    succeeds_within(world, 4)
    world.scene.data.joint("cube").qvel[0] = 1e12
    with pytest.raises(Diverged):
        world.step(STAY)
    assert world.scene.data.time == pytest.approx(0.25)
    assert list(tmp_path.iterdir()) == []
    world.reset(1000)
    fresh = started("lift")
    world.step(STAY)
    fresh.step(STAY)
    assert world.state().tobytes() == fresh.state().tobytes()
