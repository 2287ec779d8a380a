import dataclasses
import typing

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dimos_runtime import Blueprint
from dimos_runtime.blueprint.module import offered
from dimos_runtime.robots.arm import ArmDescription
from dimos_runtime.robots.manipulation import Manipulation
from dimos_runtime.robots.tabletop import ARM, BLUEPRINT
from dimos_scorers.worlds.tabletop import Tabletop
from tests.support.local_app import local_app, run_local
from tests.support.tabletop import published

TWIST = Rotation.from_rotvec([0.3, 0.2, 1.0])
NAN = float("nan")


class OtherArm(Tabletop):
    """Lags more, reads in its own names and frame, and takes only the sign of a reversed grip action."""

    def step(self, action):
        super().step(np.r_[action[:6] * 0.4, -0.5 * np.sign(action[6])])

    def hold(self, last_action):
        return np.zeros(7)

    def sense(self):
        seen = super().sense()
        turned = Rotation.from_quat(seen["eef_quaternion"]) * TWIST.inv()
        return {"at": seen["eef_position"], "facing": turned.as_quat(), "gap": seen["gripper_opening"]}


OTHER = Blueprint(
    Manipulation(
        ArmDescription(
            position_reading="at",
            quaternion_reading="facing",
            opening_reading="gap",
            joints_reading=None,
            tool_quaternion=tuple(TWIST.as_quat()),
            gain=2,
            close_action=-1,
        )
    )
)


@pytest.fixture(params=[(Tabletop, BLUEPRINT), (OtherArm, OTHER)], ids=["tabletop", "other"])
def arm(request):
    world, blueprint = request.param
    app, link = local_app(world("drawer"), blueprint, 1000)
    return app.skills, link


def test_move_reports_its_measured_arrival_and_ticks(arm):
    skills, link = arm
    move = skills.move_to_pose([0.5, 0.1, 0.2], yaw=0.6)
    tool = link.world.scene.data.site("tool")
    assert move.reached
    assert move.ticks == link.tick < 30
    np.testing.assert_array_equal(move.position, tool.xpos)
    assert 0 < move.position_error == pytest.approx(np.linalg.norm(tool.xpos - [0.5, 0.1, 0.2]))
    assert move.position_error <= 0.003
    axes = tool.xmat.reshape(3, 3)
    np.testing.assert_allclose(axes[:, 2], [0, 0, -1], atol=0.03)
    np.testing.assert_allclose(-axes[:, 1], [-np.sin(0.6), np.cos(0.6), 0], atol=0.03)
    assert skills.get_state().yaw == pytest.approx(0.6, abs=0.03)
    assert skills.move_to_pose([0.5, 0.1, 0.2], yaw=0.6).ticks == 0
    np.testing.assert_allclose(skills.wait(0.5).position, [0.5, 0.1, 0.2], atol=0.003)
    assert link.tick == move.ticks + 10


def test_move_takes_a_quaternion_and_later_moves_keep_it(arm):
    skills, _ = arm
    tilted = Rotation.from_rotvec([0.3, -0.5, 0.2]) * Rotation.from_quat([1, 0, 0, 0])
    assert skills.move_to_pose([0.5, 0, 0.25], -2 * tilted.as_quat()).reached
    move = skills.move_to_pose([0.4, 0.1, 0.2])
    assert (Rotation.from_quat(move.quaternion) * tilted.inv()).magnitude() < 0.05


def test_wide_turns_keep_clear_of_the_wrists_limit(arm):
    skills, _ = arm
    for yaw in (np.pi / 2, -np.pi / 2, np.pi / 2, 2.2, -2.2):
        assert skills.move_to_pose([0.45, 0.1, 0.25], yaw=yaw).reached


def test_a_loose_tolerance_saves_ticks(arm):
    skills, _ = arm
    tight = skills.move_to_pose([0.5, 0, 0.3], tolerance=0.001)
    assert skills.move_to_pose([0.3, 0, 0.3], tolerance=0.03).ticks < tight.ticks


@pytest.mark.parametrize(("goal", "short_by"), [([0.25, 0, -0.1], 0.11), ([2.0, 0, 0.3], 1.3)])
def test_blocked_or_unreachable_move_gives_up(arm, goal, short_by):
    move = arm[0].move_to_pose(goal)
    assert not move.reached
    assert move.position_error == pytest.approx(short_by, abs=0.01)
    assert move.ticks < 70


@pytest.mark.parametrize("speed", [0.05, 0.2])
def test_linear_move_keeps_to_its_line_and_speed(arm, speed):
    skills, link = arm
    start, step = skills.get_state().position, np.array([0.2, 0.1, -0.1])
    move = skills.move_linear(step, speed=speed)
    ideal = np.linalg.norm(step) / speed * 20
    assert move.reached
    assert ideal - 2 <= move.ticks <= ideal + 12
    np.testing.assert_allclose(move.position, start + step, atol=0.003)
    link.world.reset(1000)
    for action in link.actions:
        link.world.step(action)
        offset = link.world.scene.data.site("tool").xpos - start
        assert np.linalg.norm(np.cross(offset, step)) / np.linalg.norm(step) < 0.003


def test_gripper_reaches_each_target_and_keeps_it_through_moves(arm):
    skills, link = arm
    for sign, (target, gap) in enumerate([(0, 0), (0.03, 0.03), (1, 0.08), (0.05, 0.05), (0.02, 0.02)]):
        before = link.tick
        result = skills.set_gripper_position(target)
        assert result.ticks == link.tick - before < 14
        assert result.opening == pytest.approx(gap, abs=0.006)
        skills.move_linear([0.05 * (-1) ** sign, 0, 0])
        assert skills.get_state().gripper_opening == pytest.approx(result.opening, abs=0.003)


def test_closing_reports_the_width_held_and_opening_lets_go(arm):
    skills, link = arm
    link.world.scene.put("other", 0.25, 0, 0)
    skills.move_to_pose([0.25, 0, 0.02])
    assert skills.close_gripper().opening == pytest.approx(0.04, abs=0.002)
    skills.move_linear([0, 0, 0.1])
    assert link.world.scene.position("other")[2] > 0.11
    assert skills.open_gripper().opening > 0.075
    skills.wait(0.5)
    assert link.world.scene.position("other")[2] < 0.03


def test_one_policy_drives_another_arm():
    assert run_local(OtherArm("drawer"), OTHER, published("drawer"), 1000).success


def test_point_cloud_is_world_points_with_colours_and_costs_no_tick(arm):
    skills, link = arm
    cloud = skills.point_cloud("front")
    red = cloud[(cloud[:, 3] > 3 * cloud[:, 4]), :3]
    assert np.isfinite(cloud).all()
    np.testing.assert_allclose(red.mean(axis=0), link.world.scene.position("cube"), atol=0.015)
    assert link.tick == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("move_to_pose", {"position": [0.4, 0]}, "position must be 3 finite"),
        ("move_to_pose", {"position": [0.4, 0, NAN]}, "position must be 3 finite"),
        ("move_to_pose", {"position": [0.4, [0, 1], 0]}, "position must be 3 finite"),
        ("move_to_pose", {"position": ["0.4", "0", "0"]}, "position must be 3 finite"),
        ("move_to_pose", {"position": None}, "position must be 3 finite"),
        ("move_to_pose", {"position": [0.4, 0, 0.2], "quaternion": [0, 0, 0, 0]}, "must be a rotation"),
        ("move_to_pose", {"position": [0.4, 0, 0.2], "quaternion": [1, 0, 0]}, "quaternion must be 4"),
        ("move_to_pose", {"position": [0.4, 0, 0.2], "quaternion": [1, 0, 0, 0], "yaw": 0}, "not both"),
        ("move_to_pose", {"position": [0.4, 0, 0.2], "yaw": np.inf}, "yaw must be one finite"),
        ("move_to_pose", {"position": [0.4, 0, 0.2], "tolerance": 0}, "tolerance must be greater"),
        ("move_linear", {"displacement": 0.1}, "displacement must be 3"),
        ("move_linear", {"displacement": [0, 0, 0.1], "speed": -1}, "speed must be greater"),
        ("set_gripper_position", {"opening": -0.01}, "opening must be 0 or more"),
        ("set_gripper_position", {"opening": NAN}, "opening must be one finite"),
        ("wait", {"seconds": np.inf}, "seconds must be one finite"),
        ("point_cloud", {"camera": "top"}, "front, wrist"),
    ],
)
def test_bad_argument_is_named_before_anything_moves(name, arguments, message):
    app, link = local_app(Tabletop("lift"), BLUEPRINT, 1000)
    with pytest.raises(ValueError, match=message):
        getattr(app.skills, name)(**arguments)
    assert link.tick == 0


@pytest.mark.parametrize("field", [{"gain": 0}, {"close_action": 0.5}, {"tool_quaternion": (0, 0, 0, NAN)}])
def test_bad_arm_description_is_refused(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        dataclasses.replace(ARM, **field)


def test_description_that_does_not_fit_the_world_lists_its_readings():
    with pytest.raises(ValueError, match=r"'at'\. This world has: eef_position"):
        local_app(Tabletop("lift"), OTHER, 1000)


def test_every_skill_has_a_docstring_and_annotations_that_resolve():
    for name in offered(Manipulation(ARM)):
        method = getattr(Manipulation, name)
        assert method.__doc__
        assert "return" in typing.get_type_hints(method)
