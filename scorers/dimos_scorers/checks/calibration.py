"""The rule that colour, depth and calibration describe one scene."""

import dataclasses
import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dimos_runtime.wire.frame import Frame
from dimos_scorers.checks.subject import Broken, Skipped, Subject

_FLIPS = {"upside down": (0,), "mirrored": (1,), "turned half a turn": (0, 1)}
_FARTHEST_METRES = 100.0
# Nearer than this, a renderer may clip a surface, such as the hand that carries the camera.
_NEAREST_METRES = 0.05
_TOLERANCE_METRES, _TOLERANCE_SHARE = 0.003, 0.005
_MOST_CONTRADICTED = 0.02
_FEWEST_POINTS = 50


def check_calibration(subject: Subject) -> str:
    """Each frame is well formed, and no camera sees through a surface that another one sees."""
    if not subject.world.spec.cameras:
        raise Skipped("no cameras")

    def play(seed: int, ticks: int) -> dict[str, Frame]:
        referee = subject.start(seed)
        list(subject.step_randomly(referee, seed, ticks))
        return {} if referee.diverged else {name: referee.render(name) for name in referee.spec.cameras}

    compared = 0
    # After a move, so that a camera whose pose is stale is caught too.
    for ticks in (0, 5):
        frames = subject.fresh(play, subject.seeds[0], ticks)
        for name, frame in frames.items():
            if problem := _malformed(frame) or _flipped(frame):
                raise Broken(f"The camera {name!r}: {problem}")
        for (one, seeing), (other, judging) in itertools.permutations(frames.items(), 2):
            agreed, contradicted = _compare(seeing, judging)
            if contradicted > max(_FEWEST_POINTS, _MOST_CONTRADICTED * (agreed + contradicted)):
                raise Broken(
                    f"At tick {ticks}, {other!r} sees through {contradicted / (agreed + contradicted):.0%} of the "
                    f"surfaces that it shares with {one!r}. Give depth along z in metres, rows top first, and "
                    "poses from camera to world in OpenCV axes."
                )
            if agreed == 0 and _agree_in_opengl_axes(seeing, judging):
                raise Broken(
                    f"{one!r} and {other!r} agree only if a pose is read in OpenGL's axes. Give OpenCV's: "
                    "pose @ np.diag([1, -1, -1, 1])."
                )
            compared += agreed
    if len(subject.world.spec.cameras) == 1:
        return "the frame is well formed; there is no second camera to compare it with"
    if compared < _FEWEST_POINTS:
        raise Skipped(
            "the frames are well formed, but share no surface. If they should, their poses are wrong"
        )
    return f"the cameras agree on {compared:,} points"


def _malformed(frame: Frame) -> str | None:
    rotation, (height, width) = frame.pose[:3, :3], frame.depth.shape
    rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-4) and np.linalg.det(rotation) > 0
    if not (rigid and np.isfinite(frame.pose).all() and np.allclose(frame.pose[3], [0, 0, 0, 1])):
        return "its pose is not a rotation and a translation. Give camera to world, in OpenCV axes."
    (fx, _, cx), (_, fy, cy), last = frame.intrinsics
    if not (fx > 0 and fy > 0 and 0 <= cx <= width and 0 <= cy <= height and np.allclose(last, [0, 0, 1])):
        return "its intrinsics are not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels, with fx and fy positive."
    if not (np.isfinite(frame.depth).all() and frame.depth.min() >= 0 and frame.depth.max() > 0):
        return "its depth is negative, not finite or all 0. Give metres, and 0 where nothing is hit."
    if (nearest := frame.depth[frame.depth > 0].min()) > _FARTHEST_METRES:
        return f"the nearest thing in view is at a depth of {nearest:g}. Give metres."
    return None


def _flipped(frame: Frame) -> str | None:
    """An object's outline shows in both images, so the right way round is where they coincide."""
    depth, rgb = frame.depth, frame.rgb.astype(np.float64)
    # A second difference, since a floor's depth changes fast towards the horizon but has no edge.
    outline = np.abs(np.diff(depth, 2, axis=1)) > 0.02 * depth[:, 1:-1]
    if outline.sum() < _FEWEST_POINTS:
        return None
    contrast = np.abs(rgb[:, 2:] - rgb[:, :-2]).sum(axis=-1)
    for how, axes in _FLIPS.items():
        if np.flip(contrast, axes)[outline].mean() > 1.5 * contrast[outline].mean() + 1:
            return f"its colour image is {how} against its depth. Flip neither for a model's sake."
    return None


def _agree_in_opengl_axes(seeing: Frame, judging: Frame) -> bool:
    """Such a camera seems to face away from the scene, so it contradicts nothing."""
    readings = [
        (frame, dataclasses.replace(frame, pose=frame.pose @ np.diag([1, -1, -1, 1])))
        for frame in (seeing, judging)
    ]
    counts = itertools.starmap(_compare, itertools.product(*readings))
    return any(
        agreed >= _FEWEST_POINTS and contradicted <= _MOST_CONTRADICTED * agreed
        for agreed, contradicted in counts
    )


def _compare(seeing: Frame, judging: Frame) -> tuple[int, int]:
    """Of the points that one camera sees, how many the other sees as well, and how many it sees through."""
    points = seeing.points()[seeing.depth > 0]
    z = (points - judging.pose[:3, 3]) @ judging.pose[:3, 2]
    points, z = points[z > _NEAREST_METRES], z[z > _NEAREST_METRES]
    pixels = np.rint(judging.project(points))
    inside = ((pixels >= 0) & (pixels < judging.depth.shape[::-1])).all(axis=1)
    (cols, rows), z = pixels[inside].astype(np.int64).T, z[inside]
    # A point falls between pixels, so it is judged against the range of those around it.
    around = sliding_window_view(np.pad(judging.depth, 1, mode="edge"), (3, 3))[rows, cols]
    near, far = around.min(axis=(1, 2)), around.max(axis=(1, 2))
    tolerance = _TOLERANCE_METRES + _TOLERANCE_SHARE * z
    through = z < near - tolerance
    return int((~through & (z <= far + tolerance)).sum()), int(through.sum())
