"""Make the recording that case.json asks about: the scripted explorer's tour of a simulated apartment.

python examples/room_count/record.py [FILE]
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dimos_policy import evaluate
from dimos_policy.builtin.apartment import room_count_case
from dimos_runtime import MemoryWriter, open_memory
from dimos_runtime.memory.messages import PointCloud2, PoseStamped, Quaternion, Vector3

HERE = Path(__file__).resolve().parent
EXPLORER = f"{HERE.parent / 'apartment' / 'explorer.py'}:Explorer"
LIDAR_HEIGHT, LIDAR_RANGE = 0.3, 5.0
SEED = 101
SUITE = [room_count_case(SEED)]


def hits(ranges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Nx3, in the base's frame. A beam that reads the full range met nothing."""
    angles = np.linspace(0, 2 * np.pi, len(ranges), endpoint=False)
    points = [ranges * np.cos(angles), ranges * np.sin(angles), np.full(len(ranges), LIDAR_HEIGHT)]
    return np.asarray(np.column_stack(points)[ranges < LIDAR_RANGE])


def convert(episode: Path, recording: Path) -> None:
    """From the episode's readings alone, to the messages that a DimOS robot records."""
    with open_memory(episode) as memory, MemoryWriter(recording) as writer:
        for tick in memory.streams.readings:
            x, y, yaw = tick.data["odometry"]
            heading = Quaternion(0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
            pose = PoseStamped(Vector3(x, y, 0.0), heading, tick.ts, "world")
            cloud = PointCloud2(hits(np.array(tick.data["lidar"])), "base_link", tick.ts)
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
