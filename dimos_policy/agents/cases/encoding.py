"""Recorded messages as what a model can read: text and pictures."""

import io
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_policy.store.steps import Content, Image
from dimos_runtime.memory import messages

_MAX_TEXT = 2000
_MAX_SIDE = 768
_PLAN_SIDE = 512


@singledispatch
def agent_encode(message: Any) -> list[Content]:
    """A recorded `message` as text and `Image`s for a model. `agent_encode.register(TYPE)` replaces it for one type."""
    text = getattr(message, "data", None)
    text = text if isinstance(text, str) else repr(message)
    return [text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]} [cut from {len(text):,} characters]"]


@agent_encode.register
def _pose(pose: messages.Pose) -> list[Content]:
    text = f"x={pose.x:.3f} y={pose.y:.3f} z={pose.z:.3f} yaw={pose.yaw:.3f}"
    if max(abs(pose.roll), abs(pose.pitch)) >= 0.01:
        text += f" pitch={pose.pitch:.3f} roll={pose.roll:.3f}"
    if isinstance(pose, messages.Odometry):
        text += f" vx={pose.vx:.3f} vy={pose.vy:.3f} wz={pose.wz:.3f}"
    return [text]


@agent_encode.register
def _image(image: messages.Image) -> list[Content]:
    pixels = image.to_rgb().data
    if pixels.dtype == np.uint8:
        return [picture(pixels)]
    depth = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0).clip(0).reshape(pixels.shape[:2])
    depth /= 1000 if image.format == messages.ImageFormat.DEPTH16 else 1
    farthest = float(depth.max(initial=0)) or 1.0
    shade = (255 * depth / farthest).astype(np.uint8)
    return [f"depth, from black (0, or no reading) to white ({farthest:.2f} m)", picture(shade)]


@agent_encode.register
def _cloud(cloud: messages.PointCloud2) -> list[Content]:
    points = cloud.points().reshape(-1, 3)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return ["an empty point cloud"]
    low, high = points.min(axis=0), points.max(axis=0)
    metres = max(float((high - low)[:2].max()) / (_PLAN_SIDE - 2), 0.01)
    columns, rows = ((points[:, :2] - low[:2]) / metres).astype(int).T
    heights = (points[:, 2] - low[2]) / max(float(high[2] - low[2]), 1e-6)
    plan = np.full((rows.max() + 2, columns.max() + 2), 255, np.uint8)
    for up, right in ((0, 0), (0, 1), (1, 0), (1, 1)):
        np.minimum.at(plan, (rows + up, columns + right), (170 * (1 - heights)).astype(np.uint8))
    spans = ", ".join(f"{axis} from {a:.2f} to {b:.2f}" for axis, a, b in zip("xyz", low, high, strict=True))
    legend = f"Seen from above: x to the right, y up, {metres:.3f} m a pixel, darker is higher."
    return [f"{len(points)} points in frame {cloud.frame_id!r}; {spans}. {legend}", picture(plan[::-1])]


@agent_encode.register
def _grid(grid: messages.OccupancyGrid) -> list[Content]:
    if not grid.grid.size:
        return ["an empty occupancy grid"]
    shade = np.where(grid.grid < 0, 128, 255 - grid.grid.clip(0, 100) * 2.55).round().astype(np.uint8)
    zoom = max(1, _PLAN_SIDE // max(shade.shape))
    text = (
        f"occupancy grid of {grid.width * grid.resolution:.2f} by {grid.height * grid.resolution:.2f} m, with its "
        f"lower left corner at x={grid.origin.x:.2f} y={grid.origin.y:.2f} yaw={grid.origin.yaw:.2f}. "
        "x is to the right and y up; black is occupied, white free and grey unknown."
    )
    return [text, picture(shade[::-1].repeat(zoom, axis=0).repeat(zoom, axis=1))]


def picture(pixels: NDArray[np.uint8]) -> Image:
    """HxW or HxWx3, as a PNG that is no larger than a model makes use of."""
    import PIL.Image

    image, buffer = PIL.Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.save(buffer, format="PNG")
    return Image(data=buffer.getvalue())
