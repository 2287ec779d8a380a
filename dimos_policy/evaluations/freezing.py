"""`freeze` and `api`: a benchmark's gate and stub, with no agent."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dimos_policy.episode.machine import refuse_unfit_machine
from dimos_policy.errors import Refused
from dimos_policy.evaluations.benchmark import make_task, select_tasks
from dimos_policy.evaluations.flow import Services, open_services
from dimos_policy.evaluations.policy_config import read_config
from dimos_policy.evaluations.settings import RunSettings
from dimos_policy.evaluations.surveyed import Surveyed, survey_tasks
from dimos_policy.evaluations.target import resolve_benchmark
from dimos_policy.freeze.seal import seal
from dimos_policy.freeze.stub import write_stub
from dimos_policy.jobs.job import Job
from dimos_policy.progress import Progress
from dimos_policy.store.artifact import MAX_BYTES, MAX_SOURCE_BYTES, SOURCE, Artifact
from dimos_policy.store.run_directory import check_output, partial_of
from dimos_policy.text import read_text
from dimos_runtime.process.lifetime import remove_tree


def freeze_file(
    file: Path,
    benchmark: str,
    task: str | None,
    output: Path,
    *,
    data: Sequence[Path] = (),
    config: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
) -> Artifact:
    """The file is kept whole. The benchmark's debug scenes count as seen, since its author could use them."""
    files = {SOURCE: read_text(file, what="policy file", max_bytes=MAX_SOURCE_BYTES).encode()}
    for path in data:
        if path.name in files:
            raise Refused(f"Two of the artifact's files would be named {path.name}. Rename one.")
        files[path.name] = _read_data(path)
    output, settings = check_output(output), settings or RunSettings()
    refuse_unfit_machine(settings.timeout)
    with _one_task(benchmark, task, config or {}, settings, True) as (
        surveyed,
        services,
        describe,
    ):
        sandbox = services.sandbox(surveyed.task.private)
        work = partial(seal, files, describe(folder=output), surveyed.survey.api, sandbox, str(file))
        artifact: Artifact = services.pool.run_one(Job("seal", work)).require().row
    try:
        artifact.save(partial_of(output))
        partial_of(output).rename(output)
    finally:
        remove_tree(partial_of(output))
    return artifact


def benchmark_stub(benchmark: str, task: str | None, config: Mapping[str, Any]) -> str:
    # No agent-written code runs, so this works where there is no sandbox.
    with _one_task(benchmark, task, config, RunSettings(isolation="process"), False) as (surveyed, _, _):
        return write_stub(surveyed.survey.api)


@contextlib.contextmanager
def _one_task(
    target: str, name: str | None, values: Mapping[str, Any], settings: RunSettings, exactly: bool
) -> Iterator[tuple[Surveyed, Services, Any]]:
    benchmark, resolved = resolve_benchmark(target)
    config = read_config(benchmark, {**resolved.config, **values}, resolved.source)
    names = select_tasks(benchmark, [name] if name else config.tasks, config.options)
    if exactly and len(names) != 1:
        raise Refused(f"A policy is frozen for one task. Name it with --task, as in --task {names[0]}.")
    task, seeds = make_task(benchmark, names[0], config.options, config.horizon), config.debug_seeds * exactly
    with open_services(settings, Progress()) as services:
        (surveyed,) = survey_tasks([(task, seeds)], services)
        yield (
            surveyed,
            services,
            partial(surveyed.origin, resolved.reference, config.options, debug_seeds=seeds),
        )


def _read_data(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refused(f"--data {path} cannot be read: {error.strerror}.") from None
