"""The names by which agent-written code knows the classes that its blueprint's calls take and return."""

from collections.abc import Callable, Iterable
from typing import Any

import dimos_runtime
from dimos_runtime.client.connection import Records

stock: Callable[[str], Any] = vars(dimos_runtime)["__getattr__"]
"""The stock skills' own class of a name."""


def export(records: Records) -> None:
    """From now on `from dimos_runtime import Grasp` gives the class that this blueprint's results have."""
    vars(dimos_runtime)["__getattr__"] = lambda name: records.get(name) or stock(name)


def exported(names: Iterable[str]) -> dict[str, type]:
    """For a REPL to predefine. A class that is named as one of ours, such as `Module`, is left out."""
    return {name: getattr(dimos_runtime, name) for name in names if name not in vars(dimos_runtime)}
