"""Finding a finished run's worlds again, wherever the run now lies."""

import os

from dimos_policy.episode.task import Task
from dimos_policy.errors import Refused
from dimos_policy.evaluations.benchmark import make_task
from dimos_policy.evaluations.target import resolve_benchmark
from dimos_policy.explore.exploration import ARTIFACT_FOLDER
from dimos_policy.review.run import Run, frozen_artifact
from dimos_policy.store.records import task_folder
from dimos_policy.store.run_directory import RUN_FILE


def run_tasks(run: Run, benchmark: str | None = None) -> dict[str, Task]:
    """Under the lockstep clock, whatever the run's: an action log holds every tick. `benchmark` says where it is."""
    protocol = run.record.protocol
    match run.record.specification.get("evaluation"):
        case {"name": str(target), "config": dict(config)} if protocol is not None:
            horizon, options = config.get("horizon"), protocol.options
        case _:
            raise Refused(f"{run.path / RUN_FILE} does not say which benchmark ran. Restore it from a copy.")
    try:
        subject, _ = resolve_benchmark(benchmark or _beside_run(run, target) or target)
    except Refused as refusal:
        if benchmark is not None:
            raise
        raise Refused(f"The run's benchmark was not found. {refusal}\nName it with --benchmark.") from None
    if subject.name != protocol.benchmark:
        raise Refused(
            f"{run.path} is a run of {protocol.benchmark}, and {benchmark or target} is {subject.name}. "
            "Name the run's own with --benchmark."
        )
    names = dict.fromkeys(each.task for each in run.record.policies)
    return {name: make_task(subject, name, options, horizon) for name in names}


def _beside_run(run: Run, target: str) -> str | None:
    """A benchmark that was named by a relative path may have moved along with the run."""
    for policy in run.record.policies:
        if artifact := frozen_artifact(run, policy.task, policy.repeat):
            if artifact.manifest.target != target or not artifact.manifest.target_from_here:
                return None
            folder = run.path.resolve() / task_folder(policy.task, policy.repeat) / ARTIFACT_FOLDER
            found = os.path.normpath(folder / artifact.manifest.target_from_here)
            return found if os.path.isfile(found.rpartition(":")[0]) else None
    return None
