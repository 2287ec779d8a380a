"""Comparing two pieces of stored JSON."""

import math
from collections.abc import Iterator
from typing import Any


def differences(a: Any, b: Any, path: str = "", tolerance: float = 1e-9) -> Iterator[tuple[str, Any, Any]]:
    """Each field that differs, with both values.

    A key that is absent equals one that is None, as a setting that a later release adds is by default. Floats may
    differ by `tolerance`, a share of their size, as an interval's last bits do between machines.
    """
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            yield from differences(a.get(key), b.get(key), f"{path}.{key}" if path else key, tolerance)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        for index, (left, right) in enumerate(zip(a, b, strict=True)):
            yield from differences(left, right, f"{path}[{index}]", tolerance)
    elif a != b and not (
        isinstance(a, float)
        and isinstance(b, float)
        and math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance / 1000)
    ):
        yield path, a, b
