"""Harbor's own ATIF validator, run in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

HARBOR = Path(sys.prefix) / "harbor"
# Harbor asks for Python 3.12 and many packages. Its validator needs only pydantic.
INSTALL = f"uv pip install --no-deps --python-version 3.12 --target {HARBOR} harbor==0.26.0"


def validate_trajectory(path):
    """Fails unless Harbor accepts the file at `path`, and finds every image that it names."""
    assert (HARBOR / "harbor").is_dir(), f"Harbor is not installed. Run: {INSTALL}"
    done = subprocess.run(
        [sys.executable, "-m", "harbor.utils.trajectory_validator", str(Path(path).absolute())],
        cwd=HARBOR,
        env={**os.environ, "PYTHONPATH": str(HARBOR)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"Harbor refuses {path}:\n{done.stdout}{done.stderr}"
