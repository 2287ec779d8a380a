"""What is read from LIBERO's files before any scene is built: instructions and initial states."""

import io
import os
import pickle
import re
import sys
import types
import zipfile

import numpy as np
import pytest

from dimos_scorers.worlds.libero.states import read_states
from tests.support.libero_python import OWN_TASK, ROOT, Template

DIRECTIONS = {"left", "right", "front", "back"}
NAMES = {
    "porcelain_mug": r"(?<!yellow and )(?<!-)white mug",
    "white_yellow_mug": r"yellow|cup",
    "red_coffee_mug": r"red mug",
    "chefmate_8_frypan": r"pan",
}
STATES = np.random.default_rng(0).normal(size=(300, 5))


@pytest.fixture(scope="module")
def libero():
    with Template() as template:
        yield template


@pytest.fixture(scope="module")
def shipped(libero):
    def probe(_):
        from libero.libero.envs.bddl_utils import robosuite_parse_problem

        from dimos_scorers.worlds.libero.tasks import HORIZONS, official_task

        names = [f"{suite}/{n}" for suite in HORIZONS for n in range(90 if suite == "libero_90" else 10)]
        return {
            task.name: (task.instruction, robosuite_parse_problem(str(task.file)))
            for task in map(official_task, names)
        }

    return libero.run(probe)


def contradicts(instruction, problem):
    """It leaves out an object that must move, or has a direction or a compartment that the goal lacks."""
    goal = problem["goal_state"]
    named = {word for condition in goal for word in condition[1:]}
    places = " ".join([*named, *(fact[-1] for fact in problem["initial_state"] if fact[1] in named)])
    moved = [condition[1].rpartition("_")[0] for condition in goal if len(condition) == 3]
    return (
        not all(re.search(NAMES.get(kind, kind.split("_")[-1]), instruction) for kind in moved)
        or not DIRECTIONS & set(instruction.split()) <= set(re.split("[ _]", places))
        or ("compartment" in instruction) != any("caddy_1" in word for word in named)
    )


@pytest.mark.libero
def test_no_shipped_instruction_contradicts_its_goal(shipped):
    assert len(shipped) == 290
    assert [name for name, task in shipped.items() if contradicts(*task)] == []
    assert shipped["libero_90/17"][0] == "stack the black bowl in the middle on the black bowl at the back"
    assert shipped["libero_90/84"][0] == "pick up the red mug and place it to the right of the caddy"
    assert shipped["libero_10_task/8"][0] == "put the right moka pot on the stove"


@pytest.mark.libero
def test_only_contradictions_are_reworded_and_each_as_the_docs_say(shipped):
    table = re.findall(
        r"^\| `(\w+/\d+)` \| (.+?) \| (.+?) \|", (ROOT / "docs/libero.md").read_text(), re.MULTILINE
    )
    listed = {name: (old, new) for name, old, new in table}
    for name, (instruction, problem) in shipped.items():
        written = " ".join(problem["language_instruction"])
        assert contradicts(written, problem) == (name in listed), name
        assert instruction == (written.replace(*listed[name]) if name in listed else written)


class Storage:
    def __init__(self, numbers):
        self.numbers = numbers


class Tensor:
    """Pickles as torch's does: a view of a storage, which is kept in another member of the archive."""

    def __init__(self, numbers, offset, shape, strides):
        self.view = (Storage(numbers), offset, shape, strides, False, {})

    def __reduce__(self):
        return sys.modules["torch._utils"]._rebuild_tensor_v2, self.view


def torch_save(value, path, protocol=2):
    torch, utilities = types.ModuleType("torch"), types.ModuleType("torch._utils")
    for module, name in (
        (torch, "DoubleStorage"),
        (torch, "FloatStorage"),
        (utilities, "_rebuild_tensor_v2"),
    ):
        setattr(module, name, type(name, (), {"__module__": module.__name__}))

    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            if not isinstance(part, Storage):
                return None
            key = str(len(archive.namelist()))
            archive.writestr(f"{path.stem}/data/{key}", part.numbers.tobytes())
            kind = torch.DoubleStorage if part.numbers.itemsize == 8 else torch.FloatStorage
            return "storage", kind, key, "cpu", part.numbers.size

    pickled = io.BytesIO()
    with zipfile.ZipFile(path, "w") as archive, pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        patch.setitem(sys.modules, "torch._utils", utilities)
        Pickler(pickled, protocol).dump(value)
        archive.writestr(f"{path.stem}/data.pkl", pickled.getvalue())
        archive.writestr(f"{path.stem}/version", "3\n")
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "value",
    [STATES, np.asfortranarray(STATES), list(STATES), STATES.tolist()],
    ids=["C", "F", "rows", "lists"],
)
def test_an_array_in_a_torch_archive_is_read_to_the_bit(tmp_path, value, protocol):
    file = torch_save(value, tmp_path / "spread.pruned_init", protocol)
    assert read_states("spread", file).tobytes() == STATES.tobytes()


@pytest.mark.parametrize(
    ("value", "states"),
    [
        (Tensor(STATES, 0, (300, 5), (5, 1)), STATES),
        (Tensor(STATES, 6, (2, 3), (10, 1)), STATES[1:5:2, 1:4]),
        ([Tensor(row.astype("f4"), 0, (5,), (1,)) for row in STATES[:3]], STATES[:3].astype("f4")),
    ],
)
def test_a_tensor_is_read_without_torch(tmp_path, value, states):
    assert np.array_equal(read_states("spread", torch_save(value, tmp_path / "spread.init")), states)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_would_run_code_is_refused_and_does_not_run(tmp_path, protocol):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = torch_save([STATES, Folder()], tmp_path / "spread.pruned_init", protocol)
    with pytest.raises(ValueError, match=r"spread has no initial states .* holds a posix\.mkdir"):
        read_states("spread", file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "value", [{"states": 1}, [STATES[0], STATES[0, :2]], None, Tensor(STATES, 0, (301, 5), (5, 1))]
)
def test_an_archive_of_anything_but_rows_is_refused_by_name(tmp_path, value):
    with pytest.raises(ValueError, match="spread has no initial states"):
        read_states("spread", torch_save(value, tmp_path / "spread.pruned_init"))


@pytest.mark.parametrize("kept", [0, 3, 2000])
def test_an_archive_that_is_cut_short_is_refused_by_name(tmp_path, kept):
    file = torch_save(STATES, tmp_path / "spread.pruned_init")
    os.truncate(file, kept)
    with pytest.raises(ValueError, match="spread has no initial states that can be read"):
        read_states("spread", file)


@pytest.mark.libero
def test_an_own_task_takes_its_pruned_states_before_its_unpruned_ones(libero, tmp_path):
    def probe(_, folder):
        from pathlib import Path

        from dimos_scorers.worlds.libero.tasks import own_task

        return own_task("spread", Path(folder), Path(folder)).states

    (tmp_path / "spread.bddl").write_text(OWN_TASK)
    torch_save(STATES, tmp_path / "spread.init")
    assert libero.run(probe, str(tmp_path)) == STATES.tolist()
    torch_save(STATES[:2], tmp_path / "spread.pruned_init")
    assert libero.run(probe, str(tmp_path)) == STATES[:2].tolist()
