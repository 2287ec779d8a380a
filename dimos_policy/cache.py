"""Where `setup` puts what it installs."""

import os
from pathlib import Path

from dimos_policy.text import user_path


def cache_dir() -> Path:
    """`$DIMOS_POLICY_CACHE`, or `dimos-policy` in the user's cache folder."""
    if chosen := os.environ.get("DIMOS_POLICY_CACHE"):
        return user_path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dimos-policy"


def environment_python(name: str) -> Path:
    """The interpreter of the environment that `dimos-policy setup NAME` builds."""
    return cache_dir() / "envs" / name / "bin" / "python"
