import math

import numpy as np
import pytest
from scipy import ndimage

from dimos_scorers.worlds.apartment import Apartment
from dimos_scorers.worlds.apartment.plan import draw_plan
from tests.support.apartment import bounce, episodes, gaps, obstacles, published

CELL = 0.05


def world_at(seed, task="visit_rooms"):
    world = Apartment(task)
    world.reset(seed)
    return world


def drive(world, x, y):
    """In a straight line, which ends at the point unless something is in the way."""
    for _ in range(80):
        here = world.sense()["odometry"]
        dx, dy = x - here[0], y - here[1]
        bearing, pace = math.atan2(dy, dx) - here[2], min(1, 4 * math.hypot(dx, dy))
        world.step(np.array([pace * math.cos(bearing), pace * math.sin(bearing), 0]))


def spaces(boxes, points, grown=0.0):
    """The boxes drawn on a grid: how many spaces they enclose, and which holds each point. Outdoors is 1."""
    low = boxes[:, :2].min(axis=0) - 1
    free = np.ones(((boxes[:, 2:].max(axis=0) + 1 - low) / CELL).astype(int), dtype=bool)
    for box in boxes:
        (x0, y0), (x1, y1) = ((box.reshape(2, 2) + np.array([[-grown], [grown]]) - low) / CELL).astype(int)
        free[x0 : x1 + 1, y0 : y1 + 1] = False
    labels, count = ndimage.label(free)
    return count - 1, labels[tuple(((points - low) / CELL).astype(int).T)].tolist()


def test_every_seven_seeds_have_each_room_count_once():
    blocks = [[len(draw_plan(seed).rooms) for seed in range(first, first + 7)] for first in (0, 7, 14)]
    assert [sorted(block) for block in blocks] == [[3, 4, 5, 6, 7, 8, 9]] * 3
    assert blocks[0] != blocks[1] != blocks[2]


def test_with_the_doorways_shut_each_room_is_a_space_of_its_own_and_open_the_base_reaches_all():
    for seed in range(28):
        plan = draw_plan(seed)
        middles = (plan.rooms[:, :2] + plan.rooms[:, 2:]) / 2
        _, shut = spaces(np.concatenate([plan.walls, plan.doors]), middles)
        assert len(set(shut) - {0, 1}) == len(plan.rooms), seed
        _, opened = spaces(obstacles(plan), np.vstack([[0, 0], middles]), grown=0.3)
        assert len(set(opened)) == 1, seed
        assert opened[0] > 1, seed


def test_counting_doorways_does_not_always_count_the_rooms():
    assert {len(plan.rooms) - len(plan.doors) for plan in map(draw_plan, range(28))} >= {0, 1}


def test_the_base_starts_at_the_origin_with_only_that_room_visited():
    world = world_at(3)
    assert sorted(world.sense()) == ["lidar", "odometry"]
    assert world.sense()["odometry"][:2].tolist() == [0, 0]
    assert world.score().reward == 1 / len(world.facts()["rooms"])


def test_actions_are_speeds_in_the_bases_own_frame():
    for action, wanted in (([0.5, 0, 0], [0.5, 0, 0]), ([0, 0.5, 0], [0, 0.5, 0]), ([0, 0, 0.5], [0, 0, 1])):
        world = world_at(0)
        yaw = world.sense()["odometry"][2]
        for _ in range(10):
            world.step(np.array(action))
        x, y, turned = world.sense()["odometry"]
        ahead, left = x * math.cos(yaw) + y * math.sin(yaw), y * math.cos(yaw) - x * math.sin(yaw)
        assert [ahead, left, math.remainder(turned - yaw, math.tau)] == pytest.approx(wanted, abs=0.07)


def test_ramming_walls_at_full_speed_never_gets_the_base_into_one():
    world, rng, track = world_at(2, "count_rooms"), np.random.default_rng(0), []
    for action in np.repeat(rng.choice([-1.0, 1.0], size=(20, 3)) * [1, 1, 0.05], 50, axis=0):
        world.step(action)
        track.append(world.sense()["odometry"][:2])
    assert 0.17 < gaps(track, obstacles(draw_plan(2))).min() < 0.2


def test_each_lidar_beam_ends_on_the_first_obstacle_or_at_its_range():
    world, boxes = world_at(5), obstacles(draw_plan(5))
    drive(world, 0.3, -0.2)
    (x, y, yaw), ranges = world.sense()["odometry"], world.sense()["lidar"]
    angles = yaw + np.radians(2 * np.arange(180))
    beams = ranges[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    assert 0 < (ranges == 5).sum() < 90
    assert gaps(np.add([x, y], beams[ranges < 5]), boxes).max() < 0.001
    assert gaps(np.add([x, y], beams * np.linspace(0, 0.99, 60)[:, None, None]), boxes).min() > 0


def test_the_camera_sees_the_obstacles_where_the_plan_has_them():
    world = world_at(5)
    drive(world, 0.3, -0.2)
    points = world.render("front").points().reshape(-1, 3)
    upright = points[points[:, 2] > 0.01][::20, :2]
    assert len(upright) > 100
    assert gaps(upright, obstacles(draw_plan(5))).max() < 0.001


def test_a_room_is_visited_from_half_a_metre_inside_and_stays_so():
    world, plan = world_at(1001), draw_plan(1001)
    home = plan.rooms[[gaps([0, 0], room[None]).item() == 0 for room in plan.rooms]]
    middles = (plan.doors[:, :2] + plan.doors[:, 2:]) / 2
    door = int(gaps(middles, home).argmin())
    across = np.argmin(plan.doors[door, 2:] - plan.doors[door, :2])
    onwards = np.eye(2)[across] * np.sign(middles[door, across])
    shares = []
    for metres in (-0.8, 0.5, 0.6, -0.8):
        drive(world, *(middles[door] + metres * onwards))
        shares.append(world.score().reward)
    assert shares == [1 / 3, 1 / 3, 2 / 3, 2 / 3]


def test_the_published_policy_visits_every_room():
    assert episodes(published, [1001, 1004])[0].tolist() == [1, 1]


@pytest.mark.slow
def test_bouncing_off_the_walls_seldom_visits_every_room():
    assert episodes(bounce, range(1001, 1015))[0].mean() < 0.25


def test_bad_tasks_seeds_and_cameras_are_refused_by_name():
    with pytest.raises(ValueError, match="visit_rooms, count_rooms"):
        Apartment("tidy")
    with pytest.raises(ValueError, match="not -1"):
        world_at(-1)
    with pytest.raises(ValueError, match="Cameras: front"):
        world_at(0).render("top")
