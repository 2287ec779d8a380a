"""The checks that a policy's source must pass. They read it and never run it, and are confined all the same."""

CACHE_FOLDER = "mypy-cache"
"""Within the gate's scratch folder."""
