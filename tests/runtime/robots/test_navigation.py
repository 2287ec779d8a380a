import math

import numpy as np
import pytest

from dimos_runtime.robots.navigation.apartment import BLUEPRINT
from dimos_scorers.worlds.apartment import Apartment
from dimos_scorers.worlds.apartment.plan import draw_plan
from tests.support.apartment import gaps, obstacles, published
from tests.support.local_app import local_app

SEED = 1004
PLAN = draw_plan(SEED)


def fresh():
    return local_app(Apartment("count_rooms"), BLUEPRINT, SEED)


def centres(seen, value):
    return seen.origin + (np.argwhere(seen.grid == value)[:, ::-1] + 0.5) * seen.resolution


@pytest.fixture(scope="module")
def toured():
    app, link = fresh()
    published(app)
    return app, link


def test_move_to_arrives_turns_and_counts_its_ticks():
    app, link = fresh()
    result = app.skills.move_to(0.4, -0.3, yaw=3 * math.pi / 2)
    assert result.reached
    assert [result.pose.x, result.pose.y, result.pose.yaw] == pytest.approx(
        [0.4, -0.3, -math.pi / 2], abs=0.05
    )
    assert result.ticks == link.tick > 0
    assert app.skills.move_to(0.4, -0.3).ticks == 0


def test_the_first_map_holds_only_what_the_lidar_sees_from_the_start():
    app, link = fresh()
    free = centres(app.skills.get_map(), 0)
    assert np.hypot(*free.T).max() < 5
    assert len(free) * 0.01 < 0.5 * np.prod(PLAN.rooms[:, 2:] - PLAN.rooms[:, :2], axis=1).sum()
    frontiers = app.skills.find_frontiers()
    assert frontiers == sorted(frontiers, key=lambda each: each.distance) != []
    assert (app.skills.look().rgb.shape, link.tick) == ((120, 160, 3), 0)


def test_the_toured_map_matches_the_floor_plan_and_has_no_frontier(toured):
    app, _ = toured
    seen = app.skills.get_map()
    assert gaps(centres(seen, 100), obstacles(PLAN)).max() < 0.072
    assert gaps(centres(seen, 0), np.concatenate([PLAN.rooms, PLAN.doors])).max() < 0.05
    assert (seen.grid == 0).sum() * 0.01 > 0.88 * np.prod(PLAN.rooms[:, 2:] - PLAN.rooms[:, :2], axis=1).sum()
    assert app.skills.find_frontiers() == []


def test_a_tour_touches_nothing_and_the_counting_task_does_not_end_with_it(toured):
    _, link = toured
    assert (link.world.score().reward, link.success) == (1, False)
    world, track = Apartment("count_rooms"), []
    world.reset(SEED)
    for action in link.actions:
        world.step(action)
        track.append(world.sense()["odometry"][:2])
    assert gaps(track, obstacles(PLAN)).min() > 0.22


def test_move_to_crosses_the_mapped_apartment_through_its_doorways(toured):
    app, _ = toured
    for room in PLAN.rooms:
        assert app.skills.move_to(*(room[:2] + room[2:]) / 2).reached


def test_the_drawing_puts_the_base_and_the_walls_at_their_coordinates(toured):
    app, _ = toured
    ruler, *lines = app.skills.draw_map().splitlines()
    mark = ruler.rindex("|")

    def places(character):
        return [
            (float(ruler[mark + 1 :]) + 0.2 * (column - mark), float(line.split()[0]))
            for line in lines
            for column, each in enumerate(line)
            if each == character
        ]

    pose = app.skills.get_pose()
    assert places("@") == [pytest.approx((pose.x, pose.y), abs=0.101)]
    assert gaps(places("#"), obstacles(PLAN)).max() < 0.15


@pytest.mark.parametrize("goal", [(8, 0), (100, 0), (-1e300, 1e300)])
def test_a_goal_far_from_mapped_space_does_no_exploring(goal):
    result = fresh()[0].skills.move_to(*goal)
    assert (result.reached, result.ticks, result.distance_left) == (False, 0, math.hypot(*goal))


def test_a_goal_in_a_wall_is_approached_and_not_reached():
    wall = PLAN.rooms[np.argmin([gaps([0, 0], room[None]) for room in PLAN.rooms]), 0]
    result = fresh()[0].skills.move_to(wall, 0)
    assert not result.reached
    assert 0.22 < result.distance_left < 0.45


@pytest.mark.parametrize("action", [[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
def test_move_to_gets_away_from_a_wall_that_raw_steps_drove_into(action):
    app, _ = fresh()
    for _ in range(80):
        position = app.Robot.step(action)["odometry"][:2]
        app.skills.get_pose()
    assert gaps(position, obstacles(PLAN)) < 0.21
    assert app.skills.move_to(0, 0).reached


@pytest.mark.parametrize(("arguments", "name"), [((math.nan, 0), "x"), ((0, "1"), "y"), ((1, 0, [0]), "yaw")])
def test_a_bad_argument_is_named_before_anything_moves(arguments, name):
    app, link = fresh()
    with pytest.raises(ValueError, match=f"^{name} must be one finite number"):
        app.skills.move_to(*arguments)
    assert link.tick == 0
