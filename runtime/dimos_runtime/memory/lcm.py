"""Messages to and from the bytes of DimOS's `lcm_encode`: an 8-byte fingerprint, then the fields."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from dimos_runtime.memory import lcm_arrays
from dimos_runtime.memory import messages as m
from dimos_runtime.memory.lcm_fields import (
    Fields,
    pack_doubles,
    pack_header,
    pack_integers,
    pack_pose,
    pack_string,
    pack_vectors,
)


def _read_pose_stamped(fields: Fields) -> m.PoseStamped:
    header = fields.header()
    return m.PoseStamped(*fields.pose(), *header)


def _pack_pose_stamped(pose: m.PoseStamped) -> bytes:
    return pack_header(pose.ts, pose.frame_id) + pack_pose(pose)


def _read_point_stamped(fields: Fields) -> m.PointStamped:
    ts, frame_id = fields.header()
    x, y, z = fields.doubles(3)
    return m.PointStamped(x, y, z, ts, frame_id)


def _read_twist_stamped(fields: Fields) -> m.TwistStamped:
    header = fields.header()
    return m.TwistStamped(fields.vector(), fields.vector(), *header)


def _pack_twist_stamped(twist: m.TwistStamped) -> bytes:
    return pack_header(twist.ts, twist.frame_id) + pack_vectors(twist.linear, twist.angular)


def _read_odometry(fields: Fields) -> m.Odometry:
    header, child = fields.header(), fields.string()
    pose = m.PoseWithCovariance(*fields.pose(), fields.take(">36d"))
    twist = m.TwistWithCovariance(fields.vector(), fields.vector(), fields.take(">36d"))
    return m.Odometry(pose, twist, *header, child)


def _pack_odometry(odometry: m.Odometry) -> bytes:
    return (
        pack_header(odometry.ts, odometry.frame_id)
        + pack_string(odometry.child_frame_id)
        + pack_pose(odometry.pose)
        + pack_doubles(odometry.pose.covariance, 36)
        + pack_vectors(odometry.twist.linear, odometry.twist.angular)
        + pack_doubles(odometry.twist.covariance, 36)
    )


def _read_path(fields: Fields) -> m.Path:
    count, header = fields.integer(), fields.header()
    return m.Path(tuple(_read_pose_stamped(fields) for _ in range(count)), *header)


def _pack_path(path: m.Path) -> bytes:
    poses = b"".join(map(_pack_pose_stamped, path.poses))
    return pack_integers(len(path.poses)) + pack_header(path.ts, path.frame_id) + poses


def _read_transforms(fields: Fields) -> m.TFMessage:
    transforms = []
    for _ in range(fields.integer()):
        (ts, frame_id), child = fields.header(), fields.string()
        transforms.append(m.Transform(*fields.pose(), frame_id, child, ts))
    return m.TFMessage(tuple(transforms))


def _pack_transforms(*transforms: m.Transform) -> bytes:
    return pack_integers(len(transforms)) + b"".join(
        pack_header(t.ts, t.frame_id)
        + pack_string(t.child_frame_id)
        + pack_pose(m.Pose(t.translation, t.rotation))
        for t in transforms
    )


def _read_joints(fields: Fields) -> m.JointState:
    names, *counts = fields.take(">4i")
    ts, frame_id = fields.header()
    name = [fields.string() for _ in range(names)]
    position, velocity, effort = map(fields.doubles, counts)
    return m.JointState(name, position, velocity, effort, frame_id, ts)


def _pack_joints(joints: m.JointState) -> bytes:
    series = (joints.position, joints.velocity, joints.effort)
    return (
        pack_integers(len(joints.name), *map(len, series))
        + pack_header(joints.ts, joints.frame_id)
        + b"".join(map(pack_string, joints.name))
        + b"".join(pack_doubles(values, len(values)) for values in series)
    )


def _read_camera(fields: Fields) -> m.CameraInfo:
    count, (ts, frame_id) = fields.integer(), fields.header()
    values: list[Any] = [*fields.take(">2i"), fields.string(), *map(fields.doubles, (count, 9, 9, 12))]
    values += [*fields.take(">6i?"), frame_id, ts]
    return m.CameraInfo(*values)


def _pack_camera(info: m.CameraInfo) -> bytes:
    region = (info.roi_x_offset, info.roi_y_offset, info.roi_height, info.roi_width, info.roi_do_rectify)
    return (
        pack_integers(len(info.D))
        + pack_header(info.ts, info.frame_id)
        + pack_integers(info.height, info.width)
        + pack_string(info.distortion_model)
        + b"".join(map(pack_doubles, (info.D, info.K, info.R, info.P), (len(info.D), 9, 9, 12)))
        + struct.pack(">6i?", info.binning_x, info.binning_y, *region)
    )


def _read_imu(fields: Fields) -> m.Imu:
    ts, frame_id = fields.header()
    orientation = fields.quaternion(), fields.doubles(9)
    turning = fields.vector(), fields.doubles(9)
    return m.Imu(*orientation, *turning, fields.vector(), fields.doubles(9), frame_id, ts)


def _pack_imu(imu: m.Imu) -> bytes:
    return (
        pack_header(imu.ts, imu.frame_id)
        + struct.pack(">13d", *imu.orientation, *imu.orientation_covariance)
        + struct.pack(">12d", *imu.angular_velocity, *imu.angular_velocity_covariance)
        + struct.pack(">12d", *imu.linear_acceleration, *imu.linear_acceleration_covariance)
    )


class _Layout(NamedTuple):
    package: str
    fingerprint: str
    read: Callable[[Fields], Any]
    pack: Callable[[Any], bytes]


_LAYOUTS: dict[type, _Layout] = {
    m.Vector3: _Layout("geometry_msgs", "ae7e5fba5eeca11e", Fields.vector, pack_vectors),
    m.Quaternion: _Layout(
        "geometry_msgs", "363bdd3bf9180a2b", Fields.quaternion, lambda q: pack_doubles(q, 4)
    ),
    m.Pose: _Layout("geometry_msgs", "245634ae2ab17b76", lambda f: m.Pose(*f.pose()), pack_pose),
    m.PoseStamped: _Layout("geometry_msgs", "6a82696458c279a0", _read_pose_stamped, _pack_pose_stamped),
    m.PointStamped: _Layout(
        "geometry_msgs",
        "9cd764738ea629af",
        _read_point_stamped,
        lambda p: pack_header(p.ts, p.frame_id) + pack_vectors(p),
    ),
    m.Twist: _Layout(
        "geometry_msgs",
        "2e7c07d7cdf7e027",
        lambda f: m.Twist(f.vector(), f.vector()),
        lambda t: pack_vectors(t.linear, t.angular),
    ),
    m.TwistStamped: _Layout("geometry_msgs", "9cd2bcbe6cb2a7c0", _read_twist_stamped, _pack_twist_stamped),
    # A Transform travels as a TFMessage of one. The later entry is the one that the fingerprint finds.
    m.Transform: _Layout("geometry_msgs", "c2b8a1c33a8923ec", _read_transforms, _pack_transforms),
    m.TFMessage: _Layout(
        "tf2_msgs", "c2b8a1c33a8923ec", _read_transforms, lambda t: _pack_transforms(*t.transforms)
    ),
    m.Odometry: _Layout("nav_msgs", "94e17f94648cf0e4", _read_odometry, _pack_odometry),
    m.Path: _Layout("nav_msgs", "c3ae62acb35793e2", _read_path, _pack_path),
    m.OccupancyGrid: _Layout("nav_msgs", "e7dfd179cdfc3b65", lcm_arrays.read_grid, lcm_arrays.pack_grid),
    m.Image: _Layout("sensor_msgs", "535cface1f4f5717", lcm_arrays.read_image, lcm_arrays.pack_image),
    m.PointCloud2: _Layout("sensor_msgs", "f5eb3da1c2853175", lcm_arrays.read_cloud, lcm_arrays.pack_cloud),
    m.JointState: _Layout("sensor_msgs", "ccefa8a492b967e3", _read_joints, _pack_joints),
    m.CameraInfo: _Layout("sensor_msgs", "afb501b00707a02a", _read_camera, _pack_camera),
    m.Imu: _Layout("sensor_msgs", "31ab205c8dd57aa8", _read_imu, _pack_imu),
    m.String: _Layout(
        "std_msgs", "21bf37099b9d5e15", lambda f: m.String(f.string()), lambda s: pack_string(s.data)
    ),
    m.Bool: _Layout(
        "std_msgs", "1ebef06a50950e3e", lambda f: m.Bool(*f.take(">?")), lambda b: struct.pack(">?", b.data)
    ),
    m.Int32: _Layout(
        "std_msgs", "2cbcf9f7ea91023e", lambda f: m.Int32(f.integer()), lambda i: pack_integers(i.data)
    ),
    m.Float32: _Layout(
        "std_msgs",
        "0adc26b8f0546dd3",
        lambda f: m.Float32(*f.take(">f")),
        lambda x: struct.pack(">f", x.data),
    ),
}
_READERS = {bytes.fromhex(layout.fingerprint): layout.read for layout in _LAYOUTS.values()}

PAYLOADS: dict[type, str] = {
    kind: f"dimos.msgs.{layout.package}.{kind.__name__}.{kind.__name__}" for kind, layout in _LAYOUTS.items()
}
"""The DimOS class that each of our messages stands for."""


def encode_message(message: object) -> bytes:
    layout = _LAYOUTS[type(message)]
    try:
        return bytes.fromhex(layout.fingerprint) + layout.pack(message)
    except (struct.error, ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"This {type(message).__name__} cannot be recorded: {error}.") from error


def decode_message(blob: bytes, payload: str = "") -> Any:
    """Goes by the fingerprint, so a robot's own subclass of a known message decodes as that message."""
    read = _READERS.get(blob[:8])
    if read is None:
        known = ", ".join(sorted(kind.__name__ for kind in _LAYOUTS))
        raise ValueError(f"its message type is not one of {known}. Read this stream with DimOS")
    try:
        message = read(Fields(blob, 8))
        return message.transforms[0] if payload == _TRANSFORM else message
    except (struct.error, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"the message is damaged ({error})") from error


_TRANSFORM = PAYLOADS[m.Transform]
