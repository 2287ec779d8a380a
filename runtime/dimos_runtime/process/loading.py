"""Objects named as `module:attribute`."""

import importlib
from functools import reduce
from typing import Any


def load(target: str) -> Any:
    module, _, attribute = target.partition(":")
    return reduce(getattr, attribute.split("."), importlib.import_module(module))
