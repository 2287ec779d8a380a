"""Playing an action log back, with no policy and no blueprint."""

from collections.abc import Iterator, Sequence

from dimos_policy.episode.scratch import temporary_folder
from dimos_policy.episode.task import Task
from dimos_policy.episode.world import WorldProcess, open_world
from dimos_policy.jobs.job import JobResult
from dimos_policy.store.action_log import ActionLog
from dimos_runtime import Frame, WorldSpec
from dimos_runtime.blueprint.link import Readings
from dimos_runtime.client.trial import SNAPSHOTS_FILE
from dimos_runtime.memory.writer import MemoryWriter


def play(world: WorldProcess, log: ActionLog) -> Iterator[int]:
    """Yield each tick, from 0, with the world standing at it. It ends early if the episode does."""
    yield 0
    for action in log.actions:
        tick, over, _ = world.ask("step", action)
        yield tick
        if over:
            return


def take_snapshots(task: Task, seed: int, log: ActionLog, ticks: Sequence[int]) -> JobResult[None]:
    """Every camera at these ticks, as a Memory2 file."""
    with temporary_folder() as folder, open_world(task, seed) as world:
        writer = MemoryWriter(folder / SNAPSHOTS_FILE)
        for tick in play(world, log) if world.spec.cameras else ():
            for camera in world.spec.cameras if tick in ticks else ():
                tags = {"camera": camera, "tick": tick}
                writer.append_frame(tick / world.spec.control_hz, world.ask("render", camera), tags)
        writer.close()
        return JobResult(None, {SNAPSHOTS_FILE: (folder / SNAPSHOTS_FILE).read_bytes()})


def first_look(task: Task, seed: int) -> JobResult[tuple[WorldSpec, Readings, dict[str, Frame]]]:
    """The spec, the readings and each camera's frame, just after the reset."""
    with open_world(task, seed) as world:
        frames = {camera: world.ask("render", camera) for camera in world.spec.cameras}
        return JobResult((world.spec, world.ask("sense")[2], frames))
