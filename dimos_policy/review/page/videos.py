"""Videos of episodes, rendered from their action logs after scoring.

They are WebM, made with no video library: a lossy WebP picture is a VP8 key frame.
"""

import base64
import fnmatch
import io
import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dimos_policy.episode.task import Task
from dimos_policy.episode.world import open_world, play
from dimos_policy.errors import Refused, unknown
from dimos_policy.evaluations.runner.services import Services
from dimos_policy.jobs.job import Job, JobResult
from dimos_policy.review.page.causes import cause, episode_log
from dimos_policy.review.run import Run, episode_file, name_episode
from dimos_policy.seeds import format_seeds, parse_seeds
from dimos_policy.store.action_log import ACTION_LOG, ActionLog, load_action_log
from dimos_policy.store.records import EpisodeRow

FAILURES_PER_TASK = 2
MIN_FRAMES, MAX_FRAMES, REQUESTED_FRAMES = 10, 30, 120
"""In one video."""
MIN_BUDGET, MAX_BUDGET = 60, 2600
"""Frames for all of a run's default videos. Between the two it is one for each episode."""

Shot = tuple[EpisodeRow, int]
"""An episode, and how many frames its video gets."""
MAX_SIDE = 320
_MIN_SIDE = 128
_QUALITY = 70


def default_shots(run: Run) -> list[Shot]:
    """A few failures, of different causes, and one success a task. Every task gets one before any gets two."""
    tasks = defaultdict(list)
    for row in run.episodes:
        if row.phase != "debug" and row.actions_sha256:
            tasks[row.task].append(row)
    budget = min(max(sum(map(len, tasks.values())), MIN_BUDGET), MAX_BUDGET)
    turns = itertools.zip_longest(*(_worth_a_video(run, rows) for rows in tasks.values()))
    chosen = [row for turn in turns for row in turn if row][: budget // MIN_FRAMES]
    return [(row, min(MAX_FRAMES, budget // len(chosen))) for row in chosen]


def requested_shots(run: Run, requests: Sequence[str]) -> Iterator[Shot]:
    """Each request is TASK:SEEDS, where the task may be a glob."""
    for request in requests:
        pattern, _, text = request.rpartition(":")
        try:
            seeds = set(parse_seeds(text if pattern else "?"))
        except ValueError:
            raise Refused(f"--video {request[:80]} must be TASK:SEEDS, as in --video lift:3,7-9.") from None
        rows = [row for row in run.episodes if fnmatch.fnmatchcase(row.task, pattern)]
        if not rows:
            raise unknown("task", pattern, dict.fromkeys(row.task for row in run.episodes))
        logged = {row.seed for row in rows if row.actions_sha256}
        if absent := seeds - logged:
            raise Refused(
                f"--video {request[:80]}: there is no action log for the seeds {format_seeds(list(absent))}. "
                f"Choose from: {format_seeds(list(logged)) or 'none'}."
            )
        yield from ((row, REQUESTED_FRAMES) for row in rows if row.seed in seeds and row.actions_sha256)


def render_videos(
    run: Run, shots: Sequence[Shot], tasks: Mapping[str, Task], services: Services
) -> Iterator[tuple[EpisodeRow, dict[str, Any] | str]]:
    """Each episode with its video, or with why there is none. A world with no camera gives neither."""
    rows, jobs = {row.folder: row for row, _ in shots}, []
    for row, frames in shots:
        try:
            log, task = load_action_log(episode_file(run, row, ACTION_LOG)), tasks[row.task]
        except Refused as refusal:
            yield row, f"No video of {name_episode(row)}: {refusal}"
        else:
            jobs.append(
                Job(row.folder, partial(render_video, task, row.seed, log, frames), task.affinity, retries=0)
            )
    with services.progress.bar("Videos", len(jobs)) as advance:
        for finished in services.pool.run(jobs):
            row = rows[finished.job.key]
            if finished.result is None:
                yield row, f"No video of {name_episode(row)}: {finished.failures[-1]}"
            elif video := finished.result.value:
                exact = video.pop("final_state_sha256") == row.final_state_sha256
                yield row, video | {"exact": exact, "actions_sha256": row.actions_sha256}
            advance()


def render_video(task: Task, seed: int, log: ActionLog, frames: int) -> JobResult[dict[str, Any] | None]:
    """From the world's first camera, evenly through the episode. The video's clock is the simulated one."""
    steps = len(log.actions)
    ticks = {steps * index // (frames - 1) for index in range(frames)}
    with open_world(task, seed) as world:
        if not world.spec.cameras:
            return JobResult(None)
        camera, rate = world.spec.cameras[0], world.spec.control_hz
        pictures = [
            (tick / rate, key_frame(world.ask("render", camera).rgb))
            for tick in play(world, log)
            if tick in ticks
        ]
        final_state = world.finish(settle=False).final_state_sha256
    data = base64.b64encode(mux(pictures, (steps + 1) / rate)).decode()
    video = {"data": data, "hz": rate, "camera": camera, "asked": frames, "final_state_sha256": final_state}
    return JobResult(video)


def _worth_a_video(run: Run, rows: Sequence[EpisodeRow]) -> list[EpisodeRow]:
    by_cause = defaultdict(list)
    for row in rows:
        if not row.success:
            by_cause[cause(run, row, episode_log(run, row))].append(row)
    turns = itertools.zip_longest(*sorted(by_cause.values(), key=len, reverse=True))
    failures = [row for turn in turns for row in turn if row][:FAILURES_PER_TASK]
    return [*failures[:1], *[row for row in rows if row.success][:1], *failures[1:]]


def key_frame(rgb: NDArray[np.uint8]) -> bytes:
    picture = Image.fromarray(rgb)
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    # VP8 halves the resolution of colour, which would smear a world that draws in single pixels.
    scale = -(-_MIN_SIDE // max(picture.size))
    picture = picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST)
    buffer = io.BytesIO()
    picture.save(buffer, "WEBP", quality=_QUALITY, method=2)
    kind, size = struct.unpack_from("<4sI", buffer.getvalue(), 12)
    if kind != b"VP8 ":
        raise ValueError(f"Pillow wrote a WebP chunk of kind {kind!r}, and not a VP8 frame.")
    return buffer.getvalue()[20 : 20 + size]


def mux(frames: Sequence[tuple[float, bytes]], duration_s: float) -> bytes:
    """`frames` are key frames of one size, each with the second at which it appears."""
    width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", frames[0][1], 6))
    name = b"dimos-policy"
    info = _element(
        "1549A966",
        _number("2AD7B1", 1_000_000),  # Times are in milliseconds.
        _element("4489", struct.pack(">d", 1000 * duration_s)),
        _element("4D80", name),
        _element("5741", name),
    )
    picture = _element("E0", _number("B0", width), _number("BA", height))
    track = (_number("D7", 1), _number("73C5", 1), _number("83", 1), _element("86", b"V_VP8"), picture)
    head = info + _element("1654AE6B", _element("AE", *track))
    times = [round(1000 * second) for second, _ in frames]
    clusters = [
        _element("1F43B675", _number("E7", time), _element("A3", b"\x81\x00\x00\x80", frame))
        for time, (_, frame) in zip(times, frames, strict=True)
    ]
    # Every number takes eight bytes, so the index's size is known before its offsets are.
    offset, cues = len(head) + len(_element("1C53BB6B", *(_cue(0, 0) for _ in frames))), []
    for time, cluster in zip(times, clusters, strict=True):
        cues.append(_cue(time, offset))
        offset += len(cluster)
    header = _element("1A45DFA3", _element("4282", b"webm"), _number("4287", 2), _number("4285", 2))
    return header + _element("18538067", head, _element("1C53BB6B", *cues), *clusters)


def _cue(time: int, offset: int) -> bytes:
    return _element("BB", _number("B3", time), _element("B7", _number("F7", 1), _number("F1", offset)))


def _element(identifier: str, *parts: bytes) -> bytes:
    body = b"".join(parts)
    size = bytes([0x80 | len(body)]) if len(body) < 0x7F else b"\x01" + len(body).to_bytes(7, "big")
    return bytes.fromhex(identifier) + size + body


def _number(identifier: str, value: int) -> bytes:
    return _element(identifier, value.to_bytes(8, "big"))
