"""Map the apartment by its frontiers, and drive into each room that the map shows. Model-written."""

import math

import numpy as np
from scipy import ndimage

from dimos_runtime import Dimos

# More than half a doorway, so that space with this much clearance falls apart into rooms.
CLEARANCE = 0.75


def unvisited_rooms(app: Dimos, stops: list) -> list:
    """The most open point of each room in which the base has not yet stopped."""
    seen = app.skills.get_map()
    clearance = ndimage.distance_transform_edt(seen.grid == 0) * seen.resolution
    rooms, count = ndimage.label(clearance > CLEARANCE)
    columns, rows = ((np.array(stops) - seen.origin) / seen.resolution).astype(int).T
    left = sorted(set(range(1, count + 1)) - set(rooms[rows, columns].tolist()))
    middles = [ndimage.maximum_position(clearance, rooms, room) for room in left]
    return [tuple(seen.origin + (np.array(middle[::-1]) + 0.5) * seen.resolution) for middle in middles]


def policy(app: Dimos) -> None:
    stops, tried = [(0.0, 0.0)], []
    while True:
        rooms = sorted(unvisited_rooms(app, stops), key=lambda room: math.dist(room, stops[-1]))
        goals = rooms + [(frontier.x, frontier.y) for frontier in app.skills.find_frontiers()]
        goals = [goal for goal in goals if all(math.dist(goal, old) > 0.2 for old in tried)]
        if not goals:
            return
        tried.append(goals[0])
        pose = app.skills.move_to(*goals[0]).pose
        stops.append((pose.x, pose.y))
