"""Find both cubes with the front camera, and set the red one squarely on the green. Model-written."""

import numpy as np

from dimos_runtime import Dimos

COLOURS = {"red": (230, 36, 31), "green": (36, 178, 61)}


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


def policy(app: Dimos) -> None:
    cloud = app.skills.point_cloud("front")
    cube, cube_yaw, _ = top_face(points_of(cloud, "red"))
    support, support_yaw, _ = top_face(points_of(cloud, "green"))
    pick(app, cube, cube_yaw)
    put_down(app, support, cube[2], support_yaw)
