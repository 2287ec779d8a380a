"""Calibrated RGB-D frames as two streams of DimOS images, and back, to the bit."""

from collections.abc import Iterator, Mapping
from typing import Any

from dimos_runtime.memory.messages import Image, ImageFormat
from dimos_runtime.memory.reader import Memory
from dimos_runtime.wire.frame import Frame

COLOR_STREAM = "color_image"
DEPTH_STREAM = "depth_image"
_OWN_TAGS = ("frame_index", "intrinsics", "camera_to_world")


def split_frame(
    ts: float, frame: Frame, index: int, tags: Mapping[str, Any]
) -> tuple[Image, Image, dict[str, Any]]:
    """The colour image, the depth image, and the tags of both."""
    if taken := [key for key in _OWN_TAGS if key in tags]:
        raise ValueError(f"The tag {taken[0]!r} is set from the frame itself. Use another name.")
    camera = str(tags.get("camera", ""))
    color = Image(frame.rgb, ImageFormat.RGB, camera, ts)
    depth = Image(frame.depth, ImageFormat.DEPTH, camera, ts)
    return color, depth, {**tags, **dict(zip(_OWN_TAGS, (index, frame.intrinsics, frame.pose), strict=True))}


def read_frames(memory: Memory, camera: str | None = None) -> Iterator[tuple[dict[str, Any], Frame]]:
    """Each frame that `append_frame` put in `memory`, in order, with its tags. `camera` selects by that tag."""
    if not {COLOR_STREAM, DEPTH_STREAM} <= set(memory.list_streams()):
        return
    wanted = {} if camera is None else {"camera": camera}
    colors, depths = (
        iter(memory.stream(name).tags(**wanted).filter(lambda o: all(key in o.tags for key in _OWN_TAGS)))
        for name in (COLOR_STREAM, DEPTH_STREAM)
    )
    depth = None
    for color in colors:
        tags = dict(color.tags)
        index, intrinsics, pose = (tags.pop(key) for key in _OWN_TAGS)
        while depth is None or depth.tags["frame_index"] < index:
            if (depth := next(depths, None)) is None:
                return
        if depth.tags["frame_index"] == index:
            yield tags, Frame(color.data.data, depth.data.data, intrinsics, pose)
