"""Make the recording that case.json asks about: the scripted explorer's tour of a simulated apartment.

python examples/room_count/record.py [FILE]
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np

from dimos_policy import evaluate
from dimos_policy.builtin.apartment import room_count_case
from dimos_runtime import open_memory
from dimos_runtime.memory.messages import PointCloud2, PoseStamped, Quaternion, Vector3
from dimos_runtime.memory.writer import MemoryWriter
from dimos_runtime.robots.navigation.apartment import BASE

HERE = Path(__file__).resolve().parent
EXPLORER = f"{HERE.parent / 'apartment' / 'explorer.py'}:Explorer"
LIDAR_HEIGHT = 0.3
SEED = 101
SUITE = [room_count_case(SEED)]


def convert(episode: Path, recording: Path) -> None:
    """From the episode's readings alone, to the messages that a DimOS robot records."""
    with open_memory(episode) as memory, MemoryWriter(recording) as writer:
        for tick in memory.streams.readings:
            x, y, yaw = tick.data["odometry"]
            heading = Quaternion(0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
            pose = PoseStamped(Vector3(x, y, 0.0), heading, tick.ts, "world")
            hits = BASE.lidar_hits(np.array(tick.data["lidar"]))
            cloud = PointCloud2(np.insert(hits, 2, LIDAR_HEIGHT, axis=1), "base_link", tick.ts)
            writer.append("odom", tick.ts, pose, pose=pose)
            writer.append("lidar", tick.ts, cloud, pose=pose)


def main(recording: Path) -> None:
    if recording.exists():
        sys.exit(f"{recording} exists already. Delete it to record it again.")
    if not recording.parent.is_dir():
        sys.exit(f"{recording.parent} is not a folder. Make it first.")
    with tempfile.TemporaryDirectory(dir=recording.parent, suffix=".partial") as name:
        folder = Path(name)
        evaluate(f"{__file__}:SUITE", folder / "run", agent=EXPLORER, quiet=True, workers=1)
        convert(folder / "run" / "cases" / SUITE[0].id / "memory.db", folder / "recording.db")
        (folder / "recording.db").rename(recording)
    print(f"Recorded {recording}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "recording.db")
