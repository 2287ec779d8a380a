"""The names by which agent-written code knows the classes that its blueprint's calls take and return."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import dimos_runtime
from dimos_runtime.client.connection import Records

OWN = ("Dimos", "Frame", "WorldSpec")
"""The classes of every blueprint's API."""

stock: Callable[[str], Any] = vars(dimos_runtime)["__getattr__"]
"""The stock skills' own class of a name."""

_withheld: set[str] = set()


def withhold_stock_skills() -> None:
    """From now on they cannot be imported, and `dimos_runtime` has none of the names that they define."""
    sys.modules["dimos_runtime.robots"].__path__ = []
    for name in dimos_runtime.__all__:
        try:
            getattr(dimos_runtime, name)
        except ModuleNotFoundError:
            _withheld.add(name)
    dimos_runtime.__all__[:] = [name for name in dimos_runtime.__all__ if name not in _withheld]


def stock_withheld() -> bool:
    return bool(_withheld)


def export(records: Records) -> None:
    """From now on `from dimos_runtime import Grasp` gives the class that this blueprint's results have."""

    def find(name: str) -> Any:
        if record := records.get(name):
            return record
        if name in _withheld:
            raise AttributeError(f"module 'dimos_runtime' has no attribute {name!r} in this run")
        return stock(name)

    vars(dimos_runtime)["__getattr__"] = find
    dimos_runtime.__all__.extend(name for name in sorted(_withheld) if records.get(name))


def exported(names: Iterable[str]) -> dict[str, type]:
    """For a REPL to predefine. A blueprint's class that is named as one of ours, such as `Module`, is left out."""
    records = (name for name in names if name not in vars(dimos_runtime))
    return {name: getattr(dimos_runtime, name) for name in (*OWN, *records)}
