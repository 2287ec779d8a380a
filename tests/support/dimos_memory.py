"""Runs in DimOS's Python: `dimos_memory.py FOLDER`.

Records FOLDER/theirs.db and prints DimOS's own answers about it. Then takes lines: a path, to print its
answers about that file; or `live`, to record FOLDER/live.db until the next line.
"""

import collections
import datetime
import json
import random
import select
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from dimos.memory.store.sqlite import SqliteStore
from memory_answers import START, answers, contents


def message(name):
    return getattr(import_module(f"dimos.msgs.{name}"), name.partition(".")[2])


class Embedding:
    """DimOS's own class imports torch, and its store uses only this method."""

    def __init__(self, vector):
        self.vector = vector

    def to_numpy(self):
        return self.vector


def makers(rng):
    """For each stream: its codec, and a function from a time to a value."""
    vector, quaternion, pose, twist = (
        message(f"geometry_msgs.{n}") for n in ("Vector3", "Quaternion", "Pose", "Twist")
    )
    image, cloud, text = map(message, ("sensor_msgs.Image", "sensor_msgs.PointCloud2", "std_msgs.String"))
    form = import_module(image.__module__).ImageFormat

    def numbers(count):
        return rng.normal(size=count).tolist()

    def pixels(*shape):
        return rng.integers(0, 256, shape, dtype=np.uint8)

    def stamped(ts):
        return message("geometry_msgs.PoseStamped")(
            ts=ts, frame_id="map", position=numbers(3), orientation=numbers(4)
        )

    def transform(ts):
        return message("geometry_msgs.Transform")(
            translation=vector(numbers(3)),
            rotation=quaternion(numbers(4)),
            frame_id="a",
            child_frame_id="b",
            ts=ts,
        )

    def odometry(ts):
        made = message("nav_msgs.Odometry")(
            ts=ts,
            frame_id="map",
            child_frame_id="base",
            pose=pose(*numbers(7)),
            twist=twist(numbers(3), numbers(3)),
        )
        made.pose.covariance, made.twist.covariance = rng.random(36), rng.random(36)
        return made

    def camera(ts):
        made = message("sensor_msgs.CameraInfo")(
            48, 64, "plumb_bob", *map(numbers, (5, 9, 9, 12)), 1, 2, "eye", ts
        )
        made.roi_x_offset, made.roi_y_offset, made.roi_height, made.roi_width = 3, 4, 5, 6
        return made

    def colored(ts):
        made = cloud.from_numpy(rng.random((9, 3)), "lidar", ts)
        import open3d.core

        made.pointcloud_tensor.point["colors"] = open3d.core.Tensor(rng.random((9, 3), dtype=np.float32))
        return made

    def nested(ts):
        shared = numbers(2)
        return {
            "arrays": [
                rng.random((2, 3)),
                rng.random((2, 3)).T,
                rng.random((4, 4))[::2, ::2],
                np.array(["ab", "c"]),
            ],
            "permuted": rng.random((2, 3, 4)).transpose(1, 0, 2),
            "scalars": (np.float32(ts), np.bool_(True), 2**70, -3, 1j, None, b"\0", "é" * 300),
            (1, "key"): [shared, shared, {1, 2}, frozenset("ab"), collections.OrderedDict(a=1)],
        }

    return {
        "jpeg": ("jpeg", lambda ts: image(pixels(16, 24, 3), form.BGR, "eye", ts)),
        "bgr": ("lcm", lambda ts: image(pixels(4, 6, 3), form.BGR, "eye", ts)),
        "gray": ("lz4+lcm", lambda ts: image(pixels(4, 6), form.GRAY, "eye", ts)),
        "depth": ("lz4+lcm", lambda ts: image(rng.random((4, 6), dtype=np.float32), form.DEPTH, "eye", ts)),
        "depth16": ("lz4+lcm", lambda ts: image(pixels(4, 6).astype(np.uint16) * 200, form.DEPTH16, "", ts)),
        "lidar": (
            "lz4+lcm",
            lambda ts: cloud.from_numpy(rng.random((9, 3)), "lidar", ts, intensities=rng.random(9)),
        ),
        "colored": ("lcm", colored),
        "grid": (
            "lcm",
            lambda ts: message("nav_msgs.OccupancyGrid")(
                grid=rng.integers(-1, 101, (3, 5), dtype=np.int8),
                resolution=0.1,
                origin=pose(*numbers(7)),
                ts=ts,
            ),
        ),
        "odom": ("lcm", odometry),
        "stamped": ("lcm", stamped),
        "path": (
            "lcm",
            lambda ts: message("nav_msgs.Path")(ts=ts, frame_id="map", poses=[stamped(ts), stamped(ts + 1)]),
        ),
        "pose": ("lcm", lambda ts: pose(*numbers(7))),
        "point": (
            "lcm",
            lambda ts: message("geometry_msgs.PointStamped")(*numbers(3), ts=ts, frame_id="map"),
        ),
        "vector": ("lcm", lambda ts: vector(numbers(3))),
        "quaternion": ("lcm", lambda ts: quaternion(numbers(4))),
        "twist": ("lcm", lambda ts: twist(numbers(3), numbers(3))),
        "command": (
            "lcm",
            lambda ts: message("geometry_msgs.TwistStamped")(
                ts=ts, frame_id="base", linear=numbers(3), angular=numbers(3)
            ),
        ),
        "transform": ("lcm", transform),
        "tf": ("lcm", lambda ts: message("tf2_msgs.TFMessage")(transform(ts), transform(ts + 1))),
        "joints": (
            "lcm",
            lambda ts: message("sensor_msgs.JointState")(
                ts=ts, frame_id="arm", name=["a", "ü"], position=numbers(2), velocity=numbers(2)
            ),
        ),
        "camera": ("lcm", camera),
        "imu": (
            "lcm",
            lambda ts: message("sensor_msgs.Imu")(
                vector(numbers(3)),
                vector(numbers(3)),
                quaternion(numbers(4)),
                *map(numbers, (9, 9, 9)),
                "imu",
                ts,
            ),
        ),
        "words": ("lcm", lambda ts: text(f"at {ts}")),
        "flag": ("lcm", lambda ts: message("std_msgs.Bool")(bool(ts % 2 < 1))),
        "integer": ("lcm", lambda ts: message("std_msgs.Int32")(int(ts))),
        "real": ("lcm", lambda ts: message("std_msgs.Float32")(ts % 7 / 3)),
        "document": ("json", lambda ts: text(json.dumps({"ts": ts, "values": numbers(2)}, indent=1))),
        "nested": ("pickle", nested),
        "packed": ("lz4+pickle", lambda ts: f"text {ts}"),
        "number": ("pickle", lambda ts: ts % 5),
    }


def record(store):
    chance, rng = random.Random(0), np.random.default_rng(0)
    for name, (codec, make) in makers(rng).items():
        for index in range(40):
            # Times tie, and come out of order.
            ts = START + (index * 2 + chance.randrange(-3, 4)) / 4
            tags = {"room": chance.choice(["kitchen", 'b"ü\n']), "lap": index % 3, "seen": index % 2 == 0}
            tags["more"] = {"list": [1.5e-9, -7, None, 2**70], "long": "x" * chance.choice([0, 12, 300])}
            place = (chance.randrange(-3, 4), chance.uniform(-2, 2), 0, 0, 0, 0.6, 0.8)
            value = make(ts)
            store.stream(name, type(value), codec=codec).append(
                value, ts=ts, pose=place if index % 7 else None, tags=tags if index % 5 else None
            )
    names = store.list_streams()
    for index in range(1100):
        store.stream("embedded", int).append(index, ts=START + index, embedding=Embedding(rng.random(8)))
    store.stream("dates", datetime.date).append(datetime.date(2026, 1, 1), ts=START)
    joy = message("sensor_msgs.Joy")
    store.stream("joy", joy).append(joy(ts=START, axes=[1.0], buttons=[1]), ts=START)
    return names


def record_live(path):
    with SqliteStore(path=path) as store:
        live, index = store.stream("live", dict), 0
        while not select.select([sys.stdin], [], [], 0)[0]:
            live.append({"index": index}, ts=float(index), tags={"odd": index % 2})
            if index == 0:
                print("true", flush=True)
            index += 1
    sys.stdin.readline()
    print("true", flush=True)


def main(folder):
    with SqliteStore(path=folder / "theirs.db") as store:
        names = record(store)
    with SqliteStore(path=folder / "theirs.db") as store:
        hits = store.streams.embedded.search(Embedding(np.arange(8.0)), k=20).after(START + 100)
        report = {
            "names": names,
            "contents": contents(store, skip=("dates", "joy")),
            "answers": answers(store, names, 1500),
            "hits": [[o.id, o.similarity] for o in hits],
        }
    print(json.dumps(report), flush=True)
    for line in sys.stdin:
        if line.strip() == "live":
            record_live(folder / "live.db")
            continue
        with SqliteStore(path=line.strip()) as store:
            print(json.dumps([contents(store), answers(store, store.list_streams(), 300)]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
