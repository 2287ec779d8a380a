"""How the slicer says no."""

MAX_SOURCE_BYTES = 1 << 20
MAX_TOTAL_BYTES = 32 << 20
MAX_FILES = 64

USE_PLAIN_DATA = "Keep what you need from it as numbers, strings or arrays, or create it inside the policy."
USE_LESS = "Keep only what the policy needs, with bulk numbers in a few numpy arrays."


class Unfreezable(Exception):
    """The policy needs something that source and `.npy` files cannot carry faithfully."""


class Refusal(Exception):
    """An `Unfreezable` that does not yet know the chain of names that reaches the culprit."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")


class Cycle(Exception):
    """A value is needed to build itself. The nearest mutable holder is built empty and filled later."""
