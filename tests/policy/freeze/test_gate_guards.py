"""The gate refuses only what would fail. Each source marks the lines that must be refused, and no other may be."""

import contextlib

import pytest

from dimos_policy.episode.run import run_episode
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.errors import Refused
from dimos_policy.freeze.seal import seal
from dimos_policy.jobs.template import Template
from dimos_policy.store.artifact import Origin
from tests.support.episodes import task_of

ORIGIN = Origin(benchmark="tabletop", target="tabletop", task="lift", api_version=1, versions={})

WORKS = """\
import contextlib, dataclasses, typing
import numpy as np
from dimos_runtime import Dimos, Grasp, SceneObject
if typing.TYPE_CHECKING:
    from dimos_runtime.robots.scene import Scene
try:
    from dimos.msgs import Twist
    from dimos_runtime import LaterAddition
except ImportError:
    Twist = None

class Handle:
    pass

def start():
    global COUNT
    COUNT = 0

def fly(app: Dimos, how: "NotImported" = None) -> None:
    app.skills.fly()

def never_called(app: Dimos) -> None:
    app.skills.swim(undefined)

def policy(app: Dimos) -> None:
    state: ArmState = app.skills.get_state()
    table: dict[str, np.NoSuchType] = {}
    print(typing.cast("Unknown", state).yaw)
    try:
        app.skills.teleport()
    except AttributeError:
        pass
    else:
        app.skills.teleport()
    try:
        print(state.velocity)
    except (KeyError, AttributeError):
        pass
    try:
        fly(app)
    except Exception:
        pass
    try:
        app.skills.get_state()
    except AttributeError:
        app.skills.older_name()
    with contextlib.suppress(AttributeError):
        app.Scorer.score()
    with contextlib.suppress(TypeError):
        app.skills.wait(0, gently=True)
    try:
        unicode
    except NameError:
        pass
    if getattr(app.skills, "hover", None) or "sink" in dir(app.skills):
        app.skills.hover(app.skills.sink())
    app.tries = 1
    start()
    own = Handle()
    own.side = "left"
    grasp = Grasp([0, 0, 0], [1, 0, 0, 0], 0.08, width=0.04, clear=1)
    print("ran", app.tries, COUNT, own.side, dataclasses.replace(grasp, width=0.02).width)
"""

FAILS = """\
import contextlib
from dimos_runtime import Dimos, Grasp
from dimos_runtime.robots.scene import SceneObject  # refused: may import Dimos, Frame, WorldSpec,
try:
    from dimos_runtime.wire import codec  # refused: is not public
except ImportError:
    pass
LAST: Missing = None  # refused: "Missing" is not defined

def fly(app: Dimos) -> None:
    app.skills.fly()  # refused: no attribute "fly"

def policy(app: Dimos) -> None:
    def inner(handle: Handle): ...  # refused: Write: from dimos_runtime import Handle
    kind: Absent = Absent()  # refused: "Absent" is not defined
    with contextlib.suppress(AttributeError):
        fly(app)
    fly(app)
    try:
        app.skills.teleport()  # refused: no attribute "teleport"
    except ValueError:
        pass
    try:
        app.skills.teleport()  # refused: no attribute "teleport"
    except AttributeError:
        print("gone")
        raise
    try:
        app.skills.teleport()
        app.skills.wait()  # refused: Missing positional argument
    except AttributeError:
        app.skills.beam()  # refused: no attribute "beam"
    finally:
        app.skills.land()  # refused: no attribute "land"
    Grasp([0, 0, 0])  # refused: Missing positional arguments
    grasp = Grasp(0, 0, 0, 0, True, depth=1)  # refused: Unexpected keyword argument "depth"
    grasp.depth = 1  # refused: no attribute "depth"
"""

LAZY = """\
from __future__ import annotations
from dimos_runtime import Dimos
LAST: Missing | None = None

def first(objects: list[SceneObject]) -> SceneObject:
    return Absent  # refused: "Absent" is not defined

def policy(app: Dimos) -> None:
    first([])
"""


@pytest.fixture(scope="module")
def task():
    return task_of("tabletop", "lift")


@pytest.fixture(scope="module")
def api(task):
    with contextlib.closing(Template(task.blueprint_recipe())) as template:
        return template.description


@pytest.mark.slow
def test_what_would_not_fail_is_frozen_and_runs(api, task):
    artifact = seal({"policy.py": WORKS.encode()}, ORIGIN, api, Sandbox()).value
    result = run_episode(artifact, task, 0, Sandbox(), 20.0)
    assert (result.value.status, result.value.error) == ("completed", None)
    assert b"ran 1 0 left 0.02" in result.files["log.jsonl"]


@pytest.mark.parametrize("source", [FAILS, LAZY], ids=["guards", "lazy annotations"])
def test_guard_spares_only_what_it_would_catch(source, api):
    with pytest.raises(Refused) as refusal:
        seal({"policy.py": source.encode()}, ORIGIN, api, Sandbox())
    lines = (line.split(":", 2) for line in str(refusal.value).splitlines() if line.startswith("policy.py:"))
    found = {int(number): text for _, number, text in lines}
    marked = {
        n: line.partition("# refused: ")[2] for n, line in enumerate(source.splitlines(), 1) if "#" in line
    }
    assert found.keys() == marked.keys()
    assert {number: text for number, text in found.items() if marked[number] not in text} == {}
