"""A model-written policy for libero_object/0: put the alphabet soup in the basket, from one RGB-D frame."""

import numpy as np
from scipy import ndimage

from dimos_runtime import Dimos

CELL = 0.01
REACH = 0.45


def objects_on_floor(cloud):
    """Split a point cloud into the things that stand on the floor, as seen from above."""
    x, y, z = cloud[:, :3].T
    standing = cloud[(z > 0.01) & (z < 0.2) & (x > -0.3) & (x < REACH) & (np.abs(y) < REACH)]
    cells = tuple(((standing[:, :2] + REACH) / CELL).astype(int).T)
    occupied = np.zeros((int(2 * REACH / CELL) + 1,) * 2, dtype=bool)
    occupied[cells] = True
    labels, count = ndimage.label(occupied, structure=np.ones((3, 3)))
    things = [standing[labels[cells] == label] for label in range(1, count + 1)]
    return [thing for thing in things if len(thing) > 40]


def middle_of_top(thing):
    top = thing[thing[:, 2] > thing[:, 2].max() - 0.015, :3]
    return np.append((top.min(axis=0) + top.max(axis=0))[:2] / 2, top[:, 2].max())


def policy(app: Dimos) -> None:
    things = objects_on_floor(app.skills.point_cloud("agentview"))
    basket = middle_of_top(max(things, key=len))
    # There are two cans, and the soup's label is the bluer.
    cans = [thing for thing in things if 0.06 < thing[:, 2].max() < 0.1]
    soup = middle_of_top(max(cans, key=lambda can: np.mean(can[:, 5] - can[:, 3])))

    app.skills.move_to_pose([soup[0], soup[1], soup[2] + 0.08], yaw=0.0, tolerance=0.006)
    app.skills.move_to_pose([soup[0], soup[1], soup[2] - 0.03], yaw=0.0, tolerance=0.005)
    app.skills.close_gripper()
    clear = basket[2] + 0.13
    app.skills.move_to_pose([soup[0], soup[1], clear], yaw=0.0, tolerance=0.03)
    app.skills.move_to_pose([basket[0], basket[1], clear], yaw=0.0, tolerance=0.01)
    app.skills.move_to_pose([basket[0], basket[1], basket[2]], yaw=0.0, tolerance=0.02)
    app.skills.open_gripper()
