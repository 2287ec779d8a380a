"""The names that an exploration's REPL predefines. The budget is kept by the host, not here."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dimos_runtime
from dimos_runtime.client.connection import Records
from dimos_runtime.client.trial import TrialOutcome, TrialRun
from dimos_runtime.guest import results, slicer
from dimos_runtime.guest.host import Host, SubmissionRefused
from dimos_runtime.guest.library import make_promote, open_library
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.codec import decode, encode
from dimos_runtime.wire.frame import Frame


class _Perception:
    """The skills that only look, run on recorded frames. `frames` defaults to `first_look`."""

    _SKILLS = (
        *("find_objects", "find_like", "find_handles", "find_places", "find_doors"),
        *("propose_grasps", "pixel_to_point", "draw", "draw_map"),
    )

    def __init__(self, first_look: dict[str, Frame]) -> None:
        self._first_look = first_look

    def __getattr__(self, name: str) -> Any:
        if name not in self._SKILLS:
            raise AttributeError(f"perception has no {name}. It has: {', '.join(self._SKILLS)}.")
        # scipy is slow to import, and many sessions never need it.
        from dimos_runtime.robots.perception import RecordedPerception

        skill = getattr(RecordedPerception(self._first_look), name)

        @functools.wraps(skill)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Values cross as they do in an episode, so results have the classes that a policy's will.
            args, kwargs = decode(encode([args, kwargs]), results.stock)
            return decode(encode(skill(*args, **kwargs)), _result_class)

        return call

    def __dir__(self) -> tuple[str, ...]:
        return self._SKILLS


class _FirstLooks(Mapping[str, list[dict[str, Frame]]]):
    """By task: each camera's frame at the start of each debug scene. They are drawn when first asked for."""

    def __init__(self, tasks: Sequence[str], look: Callable[[str], list[dict[str, Frame]]]) -> None:
        self._tasks, self._look = tasks, functools.cache(look)

    def __getitem__(self, task: str) -> list[dict[str, Frame]]:
        if task not in self._tasks:
            raise KeyError(
                f"{task!r} is no task of this exploration. It has: {', '.join(self._tasks) or 'none'}."
            )
        return self._look(task)

    def __contains__(self, task: object) -> bool:
        return task in self._tasks

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<first looks, by task: {', '.join(self._tasks)}>"


def _result_class(name: str) -> Any:
    """A plugin may have a `Grasp` of its own, which is no class for a stock skill's result."""
    named, stock = getattr(dimos_runtime, name), results.stock(name)
    return named if named.__match_args__ == stock.__match_args__ else stock


def make_globals(host: Channel, arguments: dict[str, Any]) -> dict[str, Any]:
    api = arguments.get("api", {"records": {}})
    results.export(Records(api))
    trials = [_trial(described) for described in arguments["trials"]]
    link, scratch = Host(host), Path.cwd()

    def ask(*request: object) -> Any:
        refusal, result = link.ask(*request)
        if refusal is not None:
            raise SubmissionRefused(refusal)
        return result

    def submit_policy(policy: object, task: str | None = None) -> TrialRun | None:
        """Check and freeze a policy, run it in a fresh debug trial, and return the finished trial.

        `task` is needed if the policy is for several. If the exploration has no trials, it returns None.
        """
        if not isinstance(task, str | None):
            raise TypeError(f"task is a task's name, not a {type(task).__name__}.")
        try:
            files = slicer.slice_policy(policy, scratch)
        except slicer.Unfreezable as error:
            raise SubmissionRefused(f"{error}\nNo trial was spent.") from None
        described, note = ask("submit", files, task)
        trial = None if described is None else _trial(described)
        if trial is not None and trial not in trials:
            trials.append(trial)
        print(note)
        return trial

    def freeze_policy(trial: TrialRun) -> None:
        """Have this trial's policy scored, in place of the last one accepted."""
        if not isinstance(trial, TrialRun):
            raise TypeError("freeze_policy takes a TrialRun, such as trials[0].")
        print(ask("freeze", trial.run_id))

    library = Path(arguments["library"]) if arguments.get("library") else None
    if library:
        open_library(library)
    return {
        **({"promote": make_promote(library, ask)} if library and arguments["learn"] else {}),
        **results.exported(api["records"]),
        "submit_policy": submit_policy,
        "freeze_policy": freeze_policy,
        "trials": trials,
        "first_look": arguments["first_look"],
        "first_looks": _FirstLooks(arguments.get("tasks", ()), functools.partial(ask, "look")),
        **({} if results.stock_withheld() else {"perception": _Perception(arguments["first_look"])}),
    }


def _trial(described: dict[str, Any]) -> TrialRun:
    paths = {name: Path(described[name]) for name in ("artifacts", "log_path", "memory_path")}
    return TrialRun(described["run_id"], TrialOutcome(**described["outcome"]), **paths)
