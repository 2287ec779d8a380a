"""Which role serves a blueprint. That depends on the object, which only the blueprint's Python can load."""

import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from dimos_runtime.blueprint.role import BlueprintRole
from dimos_runtime.process.loading import load


def role_for(target: str, clock: str) -> BlueprintRole:
    if importlib.util.find_spec("dimos") is None:
        return BlueprintRole(target)
    with _importing_dimos():
        if not any(kind.__module__.startswith("dimos.") for kind in _kinds(load(target))):
            return BlueprintRole(target)
        from dimos_runtime.robots.dimos.role import DimosRole

        return DimosRole(target, clock)


def attached_role(settings: dict[str, Any], timeout_s: float) -> BlueprintRole:
    with _importing_dimos():
        from dimos_runtime.robots.dimos.attached import AttachedRole

        return AttachedRole(settings, timeout_s)


def _kinds(value: object) -> tuple[type, ...]:
    return (value if isinstance(value, type) else type(value)).__mro__


@contextlib.contextmanager
def _importing_dimos() -> Iterator[None]:
    # DimOS's one switch against changing the host's network settings. It also stops it from reading `.env`.
    os.environ["PYTEST_VERSION"] = "dimos-policy"
    # Importing DimOS opens a log file, by default in the user's home. We keep what it prints instead.
    with tempfile.TemporaryDirectory(prefix="dimos-policy-") as folder:
        os.environ["DIMOS_RUN_LOG_DIR"] = folder
        yield
