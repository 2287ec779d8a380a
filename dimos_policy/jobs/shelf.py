"""The templates that this process keeps warm."""

import atexit
import threading

from dimos_policy.jobs.template import Recipe, Template

_templates: dict[tuple[int, str], Template] = {}
_lock = threading.Lock()


def warm(recipe: Recipe) -> Template:
    """One template is kept for each role, so that of a finished task is released when the next starts."""
    # A thread that runs jobs is a worker too, and must not release what another's episode is forked from.
    place = (threading.get_ident(), recipe.role)
    with _lock:
        kept = _templates.get(place)
        if kept is not None and kept.recipe == recipe and kept.alive:
            return kept
        if kept is not None:
            _templates.pop(place).close()
        _templates[place] = Template(recipe)
        return _templates[place]


@atexit.register
def release_templates() -> None:
    with _lock:
        while _templates:
            _templates.popitem()[1].close()
