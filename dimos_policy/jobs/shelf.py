"""The templates that this process keeps warm."""

import atexit
import threading

from dimos_policy.jobs.template import Recipe, Template

_templates: dict[str, Template] = {}
_lock = threading.Lock()


def warm(recipe: Recipe) -> Template:
    """One template is kept for each role, so that of a finished task is released when the next starts."""
    with _lock:
        kept = _templates.get(recipe.role)
        if kept is not None and kept.recipe == recipe and kept.alive:
            return kept
        if kept is not None:
            _templates.pop(recipe.role).close()
        _templates[recipe.role] = Template(recipe)
        return _templates[recipe.role]


@atexit.register
def release_templates() -> None:
    with _lock:
        while _templates:
            _templates.popitem()[1].close()
