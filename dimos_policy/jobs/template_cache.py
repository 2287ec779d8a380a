"""The templates that this process keeps warm."""

import atexit
import contextlib
import threading
from collections.abc import Iterator

from dimos_policy.jobs.loaded import Loaded
from dimos_policy.jobs.template import Recipe, Template


class OwnTemplates:
    """Templates that are kept apart from their thread's, for work in the user's own process."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, `warm` keeps its templates here. They outlive the block."""
        _thread.owner = self
        try:
            yield
        finally:
            del _thread.owner
            vars(_thread).pop("recalled", None)

    def is_alive(self) -> bool:
        return True

    def close(self) -> None:
        # The collector may call this while its thread holds the lock.
        for place in [place for place in list(_templates) if place[0] is self]:
            _templates.pop(place).close()


_templates: dict[tuple[threading.Thread | OwnTemplates, str], Template] = {}
_lock = threading.Lock()
_thread = threading.local()


def warm(recipe: Recipe) -> Template:
    """One template is kept for each role, so that of a finished task is released when the next starts."""
    # A thread that runs jobs is a worker too, and must not release what another's episode is forked from.
    place = (getattr(_thread, "owner", threading.current_thread()), recipe.role)
    with _lock:
        kept = _templates.get(place)
        if kept is not None and kept.recipe == recipe and kept.alive:
            return kept
        if kept is not None:
            _templates.pop(place).close()
        _templates[place] = Template(recipe)
        return _templates[place]


def count_as_loaded(loaded: Loaded) -> None:
    """For a template that the cache has stood in for. It is in the calling thread's next report."""
    vars(_thread).setdefault("recalled", []).append(loaded)


def loaded_by_templates() -> list[Loaded]:
    """By those of the calling thread, and by their forks."""
    with _lock:
        own = [
            each for (thread, _), each in _templates.copy().items() if thread is threading.current_thread()
        ]
    return [*vars(_thread).pop("recalled", ()), *(each.files.loaded() for each in own if each.files)]


def release_orphaned_templates() -> None:
    """Those whose threads have ended. Another run may be under way in this process, and keeps its own."""
    with _lock:
        for place in [place for place in list(_templates) if not place[0].is_alive()]:
            _templates.pop(place).close()


@atexit.register
def release_templates() -> None:
    vars(_thread).pop("recalled", None)
    with _lock:
        while _templates:
            _templates.popitem()[1].close()
