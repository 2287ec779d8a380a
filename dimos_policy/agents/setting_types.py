"""Kinds of value that `--set` gives."""

from typing import Annotated, Any

from pydantic import BeforeValidator


def _split(value: Any) -> Any:
    items = [value] if isinstance(value, str | int) else value
    if not isinstance(items, list | tuple):
        return value
    return [part.strip() for item in items for part in str(item).split(",") if part.strip()]


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
"""A JSON list, or text with commas between."""
