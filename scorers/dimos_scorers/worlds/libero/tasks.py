"""From a task's name to its file, instruction, horizon and stored initial states."""

import contextlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from bddl.parsing import scan_tokens  # type: ignore[import-not-found]
from libero.libero import get_libero_path
from libero.libero.benchmark import get_benchmark
from libero.libero.envs import TASK_MAPPING
from libero.libero.envs.predicates import BinaryAtomic, UnaryAtomic, get_predicate_fn_dict
from numpy.typing import NDArray

OFFICIAL_STATES = 50
_BASE_HORIZONS = {"libero_spatial": 220, "libero_object": 280, "libero_goal": 300, "libero_10": 520}
HORIZONS = {
    **_BASE_HORIZONS,
    "libero_90": 400,
    **{
        f"{suite}_{perturbation}": horizon
        for suite, horizon in _BASE_HORIZONS.items()
        for perturbation in ("lan", "object", "swap", "task")
    },
}


@dataclass(frozen=True)
class Task:
    name: str
    file: Path
    instruction: str
    horizon: int
    states: NDArray[np.float64]
    """One row of time, qpos and qvel for each stored scene. Only a user's own task may have none."""


def official_task(name: str) -> Task:
    """The task named like `libero_object/0`, numbered in LIBERO's own order."""
    suite_name, _, number = name.partition("/")
    if suite_name not in HORIZONS:
        raise ValueError(f"Unknown LIBERO suite {suite_name!r}. Choose from: {', '.join(HORIZONS)}.")
    with contextlib.redirect_stdout(io.StringIO()):
        suite = get_benchmark(suite_name)()
    if number not in map(str, range(suite.n_tasks)):
        raise ValueError(
            f"Unknown LIBERO task {name!r}. Choose from: {suite_name}/0 to {suite_name}/{suite.n_tasks - 1}."
        )
    entry = suite.get_task(int(number))
    file = Path(suite.get_task_bddl_file_path(int(number)))
    stored = Path(get_libero_path("init_states"), entry.problem_folder, f"{entry.init_states_file}.npz")
    states = _read_states(name, stored)
    if len(states) != OFFICIAL_STATES:
        raise ValueError(f"{name}: {stored} holds {len(states)} initial states, not {OFFICIAL_STATES}.")
    return Task(name, file, _read_instruction(name, file), HORIZONS[suite_name], states)


def own_task(name: str, bddl_dir: Path, states_dir: Path) -> Task:
    """`NAME.bddl` of a user's folder, with the initial states stored under the same name, if any."""
    for folder in (bddl_dir, states_dir):
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Check bddl_dir and states_dir.")
    names = sorted(file.stem for file in bddl_dir.glob("*.bddl"))
    if name not in names:
        raise ValueError(f"{bddl_dir} has no task {name!r}. Choose from: {', '.join(names) or 'none'}.")
    file = bddl_dir / f"{name}.bddl"
    candidates = [states_dir / f"{name}{suffix}" for suffix in (".npy", ".pruned_init.npz", ".pruned_init")]
    stored = next((path for path in candidates if path.exists()), None)
    if stored is None and states_dir != bddl_dir:
        raise ValueError(f"{name} has no initial states in {states_dir}. Add {name}.npy, or drop states_dir.")
    states = _read_states(name, stored) if stored else np.empty((0, 0))
    return Task(name, file, _read_instruction(name, file), max(HORIZONS.values()), states)


def _read_states(name: str, file: Path) -> NDArray[np.float64]:
    try:
        loaded = np.load(file, allow_pickle=False)
        states = np.asarray(loaded if isinstance(loaded, np.ndarray) else loaded["states"], dtype=np.float64)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{name} has no initial states that can be read: {file}: {error} "
            "Store them with numpy.save, one state a row; pickles are never loaded."
        ) from error
    if states.ndim != 2 or not states.size or not np.isfinite(states).all():
        raise ValueError(
            f"{name} has no initial states: {file} must hold finite rows, one a scene, "
            f"and its shape is {states.shape}."
        )
    return states


def _read_instruction(name: str, file: Path) -> str:
    """The file's `:language`, once the file is known to state a problem that can be scored."""
    try:
        tokens = scan_tokens(filename=str(file))
    except Exception as error:  # The parser raises nothing more specific.
        raise ValueError(f"{name}: {file} is not valid BDDL: {error}.") from error
    groups = [group for group in tokens if isinstance(group, list) and group and isinstance(group[0], str)]
    sections = {group[0]: group[1:] for group in groups}
    if len(sections) != len(groups):
        raise ValueError(f"{name}: {file} repeats a section, and LIBERO would ignore one. Merge them.")
    if sections.get("problem") not in [[problem] for problem in TASK_MAPPING]:
        raise ValueError(f"{name}: {file} names no known problem. Choose from: {', '.join(TASK_MAPPING)}.")
    if fault := _goal_fault(sections.get(":goal", [])):
        raise ValueError(f"{name} has a malformed goal: {fault}. Correct {file}.")
    words = sections.get(":language")
    if not words or not all(isinstance(word, str) for word in words):
        raise ValueError(
            f"{name} has no instruction. Add (:language ...), without brackets inside, to {file}."
        )
    return " ".join(words)


def _goal_fault(goal: list[Any]) -> str | None:
    # LIBERO counts an empty goal as met, drops all but the first expression, and fails a misshapen
    # condition without a word.
    if len(goal) != 1 or not isinstance(goal[0], list):
        return "it must be one expression, such as (:goal (And (On a b) (Open c)))"
    conditions = goal[0][1:] if goal[0][:1] == ["and"] else goal
    if not conditions:
        return "it has no condition"
    arities = {
        predicate: 2 if isinstance(function, BinaryAtomic) and predicate != "up" else 1
        for predicate, function in get_predicate_fn_dict().items()
        if isinstance(function, UnaryAtomic | BinaryAtomic) and predicate != "printjointstate"
    }
    for condition in conditions:
        if not (isinstance(condition, list) and condition and all(isinstance(w, str) for w in condition)):
            return f"{condition} is not a predicate applied to objects; only And may join conditions"
        predicate, *objects = condition
        if predicate not in arities:
            return f"{predicate!r} is not among the predicates {', '.join(arities)}"
        if len(objects) != arities[predicate]:
            return f"{predicate!r} takes {arities[predicate]} objects, and is given {len(objects)}"
    return None
