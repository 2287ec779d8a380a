import json
import shutil

import pytest

from tests.support.command import GOOD_POLICY, PLUGINS, cells, command, invoke

pytestmark = pytest.mark.slow


def test_what_a_plugin_prints_stays_out_of_the_json(tmp_path):
    for file in PLUGINS.glob("reach_*.py"):
        shutil.copy(file, tmp_path)
    (tmp_path / "noisy.py").write_text((PLUGINS / "reach_benchmark.py").read_text() + "print('a banner')\n")
    (tmp_path / "mine.py").write_text(f"from dimos_runtime import Dimos\n{GOOD_POLICY}")
    noisy, near = "noisy.py:BENCHMARK", ["--task", "near"]
    for arguments in (
        ["api", noisy],
        ["freeze", "mine.py", "--benchmark", noisy, *near, "--output", "frozen"],
        ["eval", "run", noisy, *near, *cells(tmp_path, "pass"), "--output", "run", "--dry-run"],
        ["replay", "frozen", "--seeds", "0", "--output", "run"],
        ["verify", "run"],
        ["report", "run", "--video", "near:0"],
    ):
        # One command on the real streams is enough, since all open them alike.
        done = (command if arguments[0] == "api" else invoke)(*arguments, "--json", cwd=tmp_path)
        assert json.loads(done.stdout), arguments
        assert "a banner" in done.stderr, arguments
