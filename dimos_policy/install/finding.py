"""One line of `doctor`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    """What was found, or what is missing."""
    needed_for: str
    fix: str = ""
    """The command or step that supplies it."""
