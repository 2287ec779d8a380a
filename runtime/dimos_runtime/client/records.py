"""The dataclasses of a blueprint's API, rebuilt from their description: a plugin's code is out of reach here."""

import ast
import dataclasses
from functools import partial
from typing import Any

from dimos_runtime.memory.messages import MESSAGE_TYPES


class Records:
    def __init__(self, api: dict[str, Any]) -> None:
        self._described: dict[str, Any] = api["records"]
        self._types = dict(MESSAGE_TYPES) if api.get("messages") else {}

    def get(self, name: str) -> type | None:
        """The same class each time, or None if the API has none of this name."""
        if name not in self._types and name in self._described:
            fields = [
                (each["name"], Any, _field(each["default"])) for each in self._described[name]["fields"]
            ]
            kind = dataclasses.make_dataclass(name, fields, frozen=True, eq=False)
            kind.__module__, kind.__doc__ = "dimos_runtime", self._described[name]["doc"] or kind.__doc__
            self._types.setdefault(name, kind)
        return self._types.get(name)


def _field(default: str | None) -> Any:
    if default is None:
        return dataclasses.field()
    return dataclasses.field(default_factory=partial(ast.literal_eval, default))
