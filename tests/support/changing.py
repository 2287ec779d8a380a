"""A small plugin whose goal lies in a file, and a way to save that file in the middle of a run."""

WORLD = """\
import importlib, os
from pathlib import Path
import numpy as np
from dimos_scorers import Score, World, WorldSpec
HERE = Path(__file__).parent
{top}

class Line(World):
    def __init__(self, task):
        self.spec = WorldSpec("Go right.", [-1], [1], control_hz=10, horizon=20)
        {build}

    def reset(self, seed):
        self.x, self.seed = 0.0, seed

    def step(self, action):
        self.x += 0.1 * action[0]

    def sense(self):
        return {{"x": np.array([self.x])}}

    def score(self):
        {score}
        return Score(success=bool(self.x > {goal}))

    def state(self):
        return np.array([self.x, self.seed])

    def close(self):
        if self.x and (HERE / "save.sh").exists():
            os.system(f"cd {{HERE}} && sh save.sh {{os.getppid()}}")
"""
SKILLS = """\
from dimos_runtime import Blueprint, Module, skill
import gait

class Walk(Module):
    @skill
    def walk(self) -> None:
        import stride
        for _ in range(20):
            self.robot.step([gait.SPEED * stride.LENGTH])

BLUEPRINT = Blueprint(Walk())
"""
BENCHMARK = """\
from dimos_policy import Benchmark
BENCHMARK = Benchmark("line", "world:Line", ["a", "b"], blueprint="skills:BLUEPRINT")
"""
POLICY = "def policy(app: Dimos) -> None:\n    app.skills.walk()\n"
FILES = {
    "rule.py": "GOAL = 9.0\n",
    "goal.txt": "9.0",
    "scene.xml": '<mujoco><include file="parts/goal.xml"/></mujoco>',
    "parts/goal.xml": '<mujoco><worldbody><site pos="9.0 0 0"/></worldbody></mujoco>',
    "gait.py": "SPEED = 1.0\n",
    "stride.py": "LENGTH = 1.0\n",
    "skills.py": SKILLS,
    "line.py": BENCHMARK,
}
# Where the world takes its goal from. The policy ends at 2.0, so it fails at 9.0 and would succeed at 1.0.
GOALS = {
    "own source": ("world.py", {"goal": "9.0"}),
    "sibling": ("rule.py", {"top": "import rule", "goal": "rule.GOAL"}),
    "late import": ("rule.py", {"score": "from rule import GOAL", "goal": "GOAL"}),
    "computed import": ("rule.py", {"goal": "importlib.import_module('RULE'.lower()).GOAL"}),
    "data": ("goal.txt", {"build": "self.goal = np.loadtxt(HERE / 'goal.txt')", "goal": "self.goal"}),
    "late data": ("goal.txt", {"goal": "float((HERE / 'goal.txt').read_text())"}),
    "MuJoCo include": (
        "parts/goal.xml",
        {
            "top": "import mujoco",
            "build": "self.model = mujoco.MjModel.from_xml_path(str(HERE / 'scene.xml'))",
            "goal": "self.model.site_pos[0, 0]",
        },
    ),
}


def write_plugin(folder, goal="sibling", **parts):
    """Returns the file that holds the goal."""
    file, own = GOALS[goal]
    world = WORLD.format(**{"top": "", "build": "", "score": "", **own, **parts})
    for name, text in {**FILES, "world.py": world}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / file


def edit(file, old="9.0", new="1.0"):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def after_first_episode(folder, command, kill_template=False):
    """Another process runs the shell command, once, as the first episode that moved the robot ends."""
    kill = 'kill -9 "$1"' if kill_template else ""
    (folder / "save.sh").write_text(f"rm save.sh\n{command}\n{kill}\n")


def lower_goal(file):
    return f"sed -i s/9.0/1.0/ {file}"
