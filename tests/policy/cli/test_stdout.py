import json

import pytest

from tests.support.command import GOOD_POLICY, PLUGINS, cells, command

pytestmark = pytest.mark.slow


def test_what_a_plugin_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text("from reach_benchmark import BENCHMARK\nprint('a banner')\n")
    (tmp_path / "mine.py").write_text(f"from dimos_runtime import Dimos\n{GOOD_POLICY}")
    noisy, near = "noisy.py:BENCHMARK", ["--task", "near"]
    for arguments in (
        ["api", noisy],
        ["freeze", "mine.py", "--benchmark", noisy, *near, "--output", "frozen"],
        ["eval", "run", noisy, *near, *cells(tmp_path, "pass"), "--output", "run", "--dry-run"],
        ["replay", "frozen", "--seeds", "0", "--output", "run"],
        ["verify", "run"],
        ["report", "run"],
    ):
        # A report that has its videos loads no benchmark.
        (tmp_path / "run" / "report.html").unlink(missing_ok=True)
        done = command(*arguments, "--json", cwd=tmp_path, env={"PYTHONPATH": str(PLUGINS)})
        assert json.loads(done.stdout), arguments
        assert "a banner" in done.stderr, arguments
