"""Seeded queries, and their answers as JSON. The same code runs on our reader and on DimOS's."""

import hashlib
import random
from enum import Enum

import numpy as np

START = 1_700_000_000.0

_STAMP = ("ts", "frame_id")
_POSE = ("position", "orientation")
FIELDS = {
    "Vector3": ("x", "y", "z"),
    "Quaternion": ("x", "y", "z", "w"),
    "Pose": (*_POSE, "x"),
    "PoseStamped": (*_POSE, *_STAMP, "y"),
    "PointStamped": ("x", "y", "z", *_STAMP),
    "Twist": ("linear", "angular"),
    "TwistStamped": ("linear", "angular", *_STAMP),
    "Transform": ("translation", "rotation", "child_frame_id", *_STAMP),
    "TFMessage": ("transforms",),
    "PoseWithCovariance": ("pose", "covariance"),
    "TwistWithCovariance": ("twist", "covariance"),
    "Odometry": ("pose", "twist", "child_frame_id", "x", "vx", "wz", *_POSE, *_STAMP),
    "Path": ("poses", *_STAMP),
    "OccupancyGrid": ("grid", "resolution", "origin", "width", "height", *_STAMP),
    "Image": ("data", "format", "width", "height", "channels", *_STAMP),
    "PointCloud2": ("points_f32", "intensities_f32", "as_numpy", *_STAMP),
    "JointState": ("name", "position", "velocity", "effort", *_STAMP),
    "CameraInfo": (
        "width",
        "height",
        "distortion_model",
        "D",
        "get_K_matrix",
        "R",
        "P",
        "binning_x",
        "binning_y",
        "roi_x_offset",
        "roi_y_offset",
        "roi_width",
        "roi_height",
        "roi_do_rectify",
        *_STAMP,
    ),
    "Imu": (
        "orientation",
        "angular_velocity",
        "linear_acceleration",
        "orientation_covariance",
        "angular_velocity_covariance",
        "linear_acceleration_covariance",
        *_STAMP,
    ),
    **dict.fromkeys(("String", "Bool", "Int32", "Float32"), ("data",)),
}


def plain(value):
    """Any decoded value as JSON data, with nothing rounded."""
    kind = type(value).__name__
    if kind.startswith("Json"):
        return {"type": "String", "data": repr(value.data)}
    if kind in FIELDS:
        found = {name: getattr(value, name) for name in FIELDS[kind]}
        if "covariance" in found:
            found["covariance"] = [float(x) for x in found["covariance"]]
        return {"type": kind} | {name: plain(x() if callable(x) else x) for name, x in found.items()}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.ndarray | np.generic):
        return [kind, value.dtype.str, list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, dict):
        return [[plain(key), plain(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(value)
    return repr(value)


def row(observation):
    return [
        observation.id,
        observation.ts,
        plain(observation.pose),
        plain(observation.tags),
        plain(observation.data),
    ]


def contents(memory, skip=()):
    return {name: [row(o) for o in stream] for name, stream in memory.streams.items() if name not in skip}


def _step(stream, other, rng):
    def moment():
        return START + rng.randrange(-4, 90) / 4

    count, modulus = rng.randrange(12), rng.randrange(2, 5)
    steps = {
        "after": lambda: [moment() - 8],
        "before": lambda: [moment() + 8],
        "time_range": lambda: sorted([moment(), moment()]),
        "at": lambda: [moment(), rng.choice([0, 1.0, 4.5])],
        "at_relative": lambda: [rng.randrange(10), 3],
        "near": lambda: [(rng.randrange(-2, 3), rng.uniform(-1, 1), 0), rng.choice([1, 2.5, 4])],
        "filter": lambda: [lambda o: o.id % modulus],
        "order_by": lambda: [rng.choice(["ts", "ts", "id"]), rng.random() < 0.5],
        "limit": lambda: [count],
        "offset": lambda: [count],
        "range_seek": lambda: [count, count + 5],
        "from_time": lambda: [count / 2],
        "to_time": lambda: [count],
        "range_time": lambda: [count / 4, count],
        "from_timestamp": lambda: [moment() - 8],
        "to_timestamp": lambda: [rng.choice([None, moment()])],
        "map_data": lambda: [lambda o: o.id * modulus],
        "scan_data": lambda: [0, lambda total, o: (total + o.id, total)],
    }
    name = rng.choice([*steps, "tags", "tags", "tags", "align"])
    if name == "tags":
        choices = {"room": ["kitchen", 'b"ü\n'], "lap": [0, 1, 2.0, "1"], "seen": [True, False], "no": [1]}
        tags = {key: rng.choice(choices[key]) for key in rng.sample(list(choices), rng.choice([1, 1, 1, 2]))}
        return f"tags({tags})", stream.tags(**tags)
    if name == "align":
        pairs = stream.order_by("ts").align(other.order_by("ts"), tolerance=0.3)
        return f"align({other.name})", pairs.map_data(lambda o: [o.data[0].id, o.data[1].id])
    arguments = steps[name]()
    return f"{name}{[a for a in arguments if not callable(a)]}", getattr(stream, name)(*arguments)


_ENDINGS = {
    "to_list": lambda found: [row(o) for o in found],
    "first": row,
    "last": row,
    "count": plain,
    "exists": plain,
    "get_time_range": plain,
    "size_bytes": plain,
}


def answers(memory, names, count):
    """`[query, answer]` for each of `count` seeds."""
    results = []
    for seed in range(count):
        rng = random.Random(seed)
        stream, other = (memory.streams[name] for name in rng.sample(names, 2))
        asked = [stream.name]
        try:
            for _ in range(rng.randrange(4)):
                label, stream = _step(stream, other, rng)
                asked.append(label)
            ending = rng.choice(["to_list", "to_list", *_ENDINGS])
            asked.append(ending)
            # DimOS's count() overlooks these steps, so there ours is held to what DimOS's iteration gives.
            overlooked = any(step.startswith(("filter", "limit", "offset", "range_seek")) for step in asked)
            if ending == "count" and overlooked and type(stream).__module__.startswith("dimos."):
                results.append([".".join(asked), plain(len(stream.to_list()))])
                continue
            answer = _ENDINGS[ending](getattr(stream, ending)())
        except LookupError:
            answer = "LookupError"
        results.append([".".join(asked), answer])
    return results
