import ast
import contextlib

import pytest

from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.errors import Refused
from dimos_policy.freeze.seal import seal
from dimos_policy.freeze.stub import write_stub
from dimos_policy.jobs.template import Template
from dimos_policy.store.artifact import Origin
from dimos_policy.store.files import sha256
from tests.support.episodes import body, task_of

IMPORTS = "from dimos_runtime import Dimos\nimport numpy as np\n"
ORIGIN = Origin(benchmark="tabletop", target="tabletop", task="lift", api_version=1, versions={})


@pytest.fixture(scope="module")
def api():
    with contextlib.closing(Template(task_of("tabletop", "lift").blueprint_recipe())) as template:
        return template.description


def sealed(source, api, **data):
    return seal({"policy.py": source.encode(), **data}, ORIGIN, api, Sandbox()).value


def findings(source, api):
    with pytest.raises(Refused) as refusal:
        sealed(source, api)
    lines = (line.split(":", 2) for line in str(refusal.value).splitlines() if line.startswith("policy.py:"))
    return {int(number): text for _, number, text in lines}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def policy(app): ...", "is `def policy(app)`"),
        ("def policy(robot: Dimos) -> None: ...", "must be exactly"),
        ("def policy(app: Dimos, seed: int = 0) -> None: ...", "must be exactly"),
        ("def policy(app: Dimos) -> bool: ...", "must be exactly"),
        ("async def policy(app: Dimos) -> None: ...", "is `async def"),
        ("def policy(app: Dimos) -> None: yield", "would run none of it"),
        ("policy = lambda app: None", "no top-level function named policy"),
    ],
)
def test_gate_demands_the_exact_signature(source, message, api):
    assert message in " ".join(findings(IMPORTS + source, api).values())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def policy(app: Dimos) -> None\n    pass", "SyntaxError"),
        ("def policy(app: Dimos) -> None:\n\tx = 1\n        y = 2", "TabError"),
        ("return", "'return' outside function"),
        ("x = " + "(" * 500 + ")" * 500, "too many nested parentheses"),
        ("x = 1" + " + 1" * 100_000, "cannot be parsed"),
    ],
    ids=range(5),
)
def test_source_that_python_cannot_compile_is_refused(source, message, api):
    assert message in " ".join(findings(source, api).values())


def test_gate_names_each_real_mistake_on_its_line(api):
    mistakes = {
        "app.skills.teleport()": "It has: ",
        "app.Scorer.score()": 'no attribute "Scorer"',
        "app.Robot.reset()": "instruction, spec",
        "app.Camera.capture()": 'Missing positional argument "camera"',
        "app.Camera.capture(0)": 'incompatible type "int"',
        "app.skills.wait('long')": 'incompatible type "str"',
        "app.skills.move_to_pose([0, 0, 0], spede=1)": 'Unexpected keyword argument "spede"',
        "app.Robot.sense(1)": "Too many arguments",
        "app.Camera.capture('front').colour": 'no attribute "colour"',
        "app.skills.get_state().nonsense": 'no attribute "nonsense"',
        "undefined()": '"undefined" is not defined',
        "np.arrray([1])": "has no 'arrray'",
        "import dimos_scorers": "is not public",
        "from dimos_runtime.wire import codec": "is not public",
        "from dimos_runtime import Skills": "is not public",
        "import mujoco": "closed to policies",
        "import no_such_package": "is not installed",
    }
    found = findings(IMPORTS + body(*mistakes), api)
    assert {
        line: message in found.get(number, "") for number, (line, message) in enumerate(mistakes.items(), 4)
    } == (dict.fromkeys(mistakes, True))


NOISY = """\
from dataclasses import dataclass
from scipy import ndimage
from math import *
try:
    import not_installed
except ImportError:
    not_installed = None
SETTINGS = {"camera": "front", "wait": 0.5}
cache = {}

def helper(app, points=None):
    return app.whatever_it_likes, sqrt(4)

class Box:
    pass

def policy(app: Dimos) -> None:
    found = []
    x = 0  # type: this is not a type
    x = 0.5
    name = None
    name = "front"
    frame = app.Camera.capture(name)
    app.Camera.capture(SETTINGS["camera"])
    app.skills.wait(SETTINGS["wait"])
    app.skills.wait(np.float32(1))
    skills = app.skills
    skills.open_gripper()
    app.skills.wait(1)
    result = app.skills.get_state()
    result = app.skills.move_to_pose((x, frame.points()[0, 0, 1], 1))
    print(result.reached, app.skills.wait(0.1))
    c = [g for g in app.skills.propose_grasps([0, 0, 0])]
    c = [o for o in app.skills.find_objects()]
    print(c[0].center)
    box = Box()
    box.size = 3
    camera = 0
    camera = "wrist"
    app.Camera.capture(camera)
    if hasattr(np, "trapz"):
        np.trapz([1])
    if hasattr(app.skills, "later_addition"):
        app.skills.later_addition()
"""


@pytest.mark.parametrize(
    "source", [NOISY, NOISY.replace("  # type: this is not a type", "")], ids=["comment", "plain"]
)
def test_working_code_is_not_refused_over_typing_noise(source, api):
    artifact = sealed(IMPORTS + source, api)
    assert artifact.source == IMPORTS + source
    assert set(artifact.manifest.packages) == {"numpy", "scipy"}
    assert artifact.manifest.api_names == (
        "Camera.capture",
        "skills.find_objects",
        "skills.get_state",
        "skills.move_to_pose",
        "skills.open_gripper",
        "skills.propose_grasps",
        "skills.wait",
    )


def test_old_line_ends_pass_the_gate(api):
    assert sealed("import os\rfrom dimos import Dimos\r\n" + body("pass"), api).source.startswith(
        "import os\nfrom dimos_runtime import Dimos\n"
    )


def test_gate_rewrites_dimos_s_import_and_never_runs_the_source(api, tmp_path):
    source = f"from dimos import Dimos  # kept\nopen({str(tmp_path / 'ran')!r}, 'w')\n" + body("pass")
    artifact = seal({"policy.py": source.encode()}, ORIGIN, api, Sandbox("process")).value
    assert artifact.source == source.replace("from dimos ", "from dimos_runtime ")
    assert artifact.sha256 == sha256(artifact.files["policy.py"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["../escape", "manifest.json", ".hidden", "a/b", ""])
def test_file_that_could_leave_or_replace_part_of_the_artifact_is_refused(name, api):
    with pytest.raises(Refused, match="cannot name an artifact's file"):
        sealed(IMPORTS + body("pass"), api, **{name: b""})


def test_stub_documents_every_skill(api):
    classes = {node.name: node for node in ast.parse(write_stub(api)).body if isinstance(node, ast.ClassDef)}
    for name, module in api["modules"].items():
        methods = [node for node in classes[f"{name}Module"].body if isinstance(node, ast.FunctionDef)]
        assert [method.name for method in methods if ast.get_docstring(method)] == list(module["methods"])


@pytest.mark.slow
def test_the_gate_keeps_only_the_standard_library_in_its_cache_and_works_without_one(
    api, tmp_path, monkeypatch
):
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path))
    wrong = IMPORTS + body("app.skills.only_in_this_policy()")
    first = findings(wrong, api)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "mypy").rglob("*") if path.is_file())
    assert (b"builtins" in stored, b"only_in_this_policy" in stored) == (True, False)
    assert "only_in_this_policy" in first[4]
    assert findings(wrong, api) == first
    (tmp_path / "file").touch()
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path / "file"))
    assert findings(wrong, api) == first
