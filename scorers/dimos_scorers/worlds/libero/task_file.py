"""Checking a BDDL task file. LIBERO meets a mistake in one with a bare `KeyError`, or passes over it."""

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from bddl.parsing import scan_tokens  # type: ignore[import-not-found]
from libero.libero.envs import TASK_MAPPING
from libero.libero.envs.bddl_utils import robosuite_parse_problem
from libero.libero.envs.objects import OBJECTS_DICT
from libero.libero.envs.predicates import BinaryAtomic, UnaryAtomic, get_predicate_fn_dict
from libero.libero.envs.regions import REGION_SAMPLERS

_INITIAL_ARITIES = {"on": 2, "in": 2, "open": 1, "close": 1, "turnon": 1, "turnoff": 1}
"""The predicates that LIBERO can lay a scene out by."""


def read_instruction(name: str, file: Path) -> str:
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
    if fault := _scene_fault(file):
        raise ValueError(f"{name} has a malformed scene: {fault}. Correct {file}.")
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
    return next(filter(None, (_condition_fault(condition, arities) for condition in conditions)), None)


def _condition_fault(condition: Any, arities: Mapping[str, int]) -> str | None:
    if not (isinstance(condition, list) and condition and all(isinstance(w, str) for w in condition)):
        return f"{condition} is not a predicate applied to objects; only And may join conditions, in a goal"
    predicate, *objects = condition
    if predicate not in arities:
        return f"{predicate!r} is not among the predicates {', '.join(arities)}"
    if len(objects) != arities[predicate]:
        return f"{predicate!r} takes {arities[predicate]} objects, and is given {len(objects)}"
    return None


def _scene_fault(file: Path) -> str | None:
    try:
        problem = robosuite_parse_problem(str(file))
        declared = {section: _kinds(problem[section]) for section in ("fixtures", "objects")}
    except Exception as error:  # noqa: BLE001 - The parser raises whatever happens to break.
        return (
            f"LIBERO cannot parse it ({error!r}). It has (:domain robosuite), each object is `NAME - KIND`, and "
            "each region (NAME (:target OBJECT) (:ranges ((X0 Y0 X1 Y1)))), with :yaw_rotation and :rgba optional"
        )
    surfaces = REGION_SAMPLERS.get(problem["problem_name"], {})
    for section, known in (("fixtures", {*OBJECTS_DICT, *surfaces}), ("objects", OBJECTS_DICT)):
        for thing, kind in declared[section].items():
            if kind not in known:
                return f"in :{section}, {thing} is of the unknown kind {kind!r}. {_choices(kind, known)}"
    kinds = declared["fixtures"] | declared["objects"]
    for region, stated in problem["regions"].items():
        if kinds.get(stated["target"]) in surfaces and not stated["ranges"]:
            return f"the region {region} lies on {stated['target']}, and needs (:ranges ((X0 Y0 X1 Y1)))"
    for condition in problem["initial_state"]:
        if fault := _condition_fault(condition, _INITIAL_ARITIES):
            return f"in :init, {fault}"
        for word in condition[1:]:
            if fault := _name_fault(word, kinds, problem["regions"], surfaces):
                return f"in :init, ({' '.join(condition)}) {fault}"
    return None


def _kinds(section: Mapping[str, list[str]]) -> dict[str, str]:
    return {thing: kind for kind, things in section.items() for thing in things}


def _name_fault(
    word: str, kinds: Mapping[str, str], regions: Mapping[str, Any], surfaces: Collection[str]
) -> str | None:
    if word in kinds:
        return None
    if word not in regions:
        return (
            f"names {word!r}, which is no object, fixture or region. {_choices(word, [*kinds, *regions])}. "
            "A region goes by TARGET_NAME, and objects of one kind share one line, as in `a b - KIND`"
        )
    target = regions[word]["target"]
    if target not in kinds:
        return f"names a region of {target!r}, which is no object or fixture. {_choices(target, kinds)}"
    if kinds[target] in surfaces:
        return None
    # On anything but the table or the floor, a region is one of the sites of that thing's model.
    model = OBJECTS_DICT[kinds[target]](name=target)
    sites = [site.get("name") for site in model.get_obj().iter("site")]
    return None if word in sites else f"names a region that {target} does not have. {_choices(word, sites)}"


def _choices(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f"{f'Did you mean {close[0]!r}? ' if close else ''}Choose from: {', '.join(sorted(known))}"
