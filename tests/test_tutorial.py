"""docs/tutorial.md, followed as it stands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def shows(shown, printed):
    """Whether it was printed just so. `...` stands for any text."""
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    return re.fullmatch(pattern, printed.strip(), re.DOTALL) is not None


@pytest.mark.slow
def test_tutorial_prints_what_the_page_shows(tmp_path):
    (_, install), *steps = re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    assert "pip install ." in install
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, block in steps:
        if language == "python":
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "sh":
            done = subprocess.run(
                ["sh", "-ec", block], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
        else:
            assert shows(block, done.stdout), f"The page shows:\n{block}\nIt printed:\n{done.stdout}"
    assert "B is better" in done.stdout
    assert (tmp_path / "debug/report.html").is_file()
