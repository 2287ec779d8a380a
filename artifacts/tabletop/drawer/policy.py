"""Pull the drawer out by its handle, set the red cube inside, and push it shut. Model-written."""

import numpy as np

from dimos_runtime import Dimos

COLOURS = {"red": (230, 36, 31), "yellow": (250, 214, 26)}
PULL = 0.125
DRAWER_FLOOR = 0.012
HANDLE_TO_FREE_FLOOR = 0.12


def points_of(cloud: np.ndarray, colour: str) -> np.ndarray:
    """The points of one colour. Shading scales a colour, so only its direction is compared."""
    rgb, wanted = cloud[:, 3:], np.array(COLOURS[colour])
    likeness = rgb @ wanted / (np.linalg.norm(rgb, axis=1) * np.linalg.norm(wanted) + 1e-9)
    return cloud[likeness > 0.99, :3]


def top_face(points: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The tightest rectangle round a box: its centre at the top, and its long side's yaw and length."""
    yaws = np.linspace(-np.pi / 2, np.pi / 2, 180, endpoint=False)
    along, across = np.stack([np.cos(yaws), np.sin(yaws)]), np.stack([-np.sin(yaws), np.cos(yaws)])
    u, v = points[:, :2] @ along, points[:, :2] @ across
    lengths, widths = np.ptp(u, axis=0), np.ptp(v, axis=0)
    best = np.argmin(np.where(lengths >= widths, lengths * widths, np.inf))
    centre = along[:, best] * (u[:, best].min() + lengths[best] / 2)
    centre += across[:, best] * (v[:, best].min() + widths[best] / 2)
    return np.append(centre, points[:, 2].max()), float(yaws[best]), float(lengths[best])


def pick(app: Dimos, top: np.ndarray, yaw: float) -> None:
    """Grasp a block that stands on the table at half its height, and raise it 15 cm."""
    x, y, height = top
    app.skills.move_to_pose([x, y, 0.13], yaw=yaw, tolerance=0.005)
    app.skills.move_to_pose([x, y, height / 2])
    app.skills.close_gripper()
    app.skills.move_linear([0, 0, 0.15], speed=0.3, tolerance=0.01)


def put_down(app: Dimos, surface: np.ndarray, height: float, yaw: float) -> None:
    """Set the held block, which is `height` tall, on a point of a surface, and back away."""
    x, y, z = surface
    app.skills.move_to_pose([x, y, 0.16], yaw=yaw, tolerance=0.005)
    app.skills.move_to_pose([x, y, z + height / 2 + 0.002])
    app.skills.open_gripper()
    app.skills.move_linear([0, 0, 0.12], speed=0.3, tolerance=0.01)


def slide(app: Dimos, handle: np.ndarray, yaw: float, displacement: np.ndarray) -> None:
    """Take the handle from above, move it along a line and let go."""
    x, y, top = handle
    # Half open, the inner finger fits between the handle and the drawer's front.
    app.skills.set_gripper_position(0.04)
    app.skills.move_to_pose([x, y, 0.14], yaw=yaw)
    app.skills.move_to_pose([x, y, top - 0.008])
    app.skills.close_gripper()
    app.skills.move_linear(displacement, speed=0.15)
    app.skills.set_gripper_position(0.04)
    app.skills.move_linear([0, 0, 0.1], speed=0.3, tolerance=0.01)


def policy(app: Dimos) -> None:
    cloud = app.skills.point_cloud("front")
    cube, cube_yaw, _ = top_face(points_of(cloud, "red"))
    rough, _, _ = top_face(points_of(cloud, "yellow"))

    # The handle is only a few pixels wide from the front, so measure its angle from close by.
    app.skills.move_to_pose([rough[0], rough[1], 0.18], yaw=0.0, tolerance=0.01)
    handle, yaw, _ = top_face(points_of(app.skills.point_cloud("wrist"), "yellow"))
    outward = np.array([-np.sin(yaw), np.cos(yaw), 0.0]) * -np.sign(handle[1])
    slide(app, handle, yaw, PULL * outward)
    handle = handle + PULL * outward

    app.skills.open_gripper()
    pick(app, cube, cube_yaw)
    # Turned a quarter, the fingers open across the drawer, where there is more room.
    floor = np.append((handle - HANDLE_TO_FREE_FLOOR * outward)[:2], DRAWER_FLOOR)
    put_down(app, floor, cube[2], yaw - np.copysign(np.pi / 2, yaw))
    slide(app, handle, yaw, -PULL * outward)
