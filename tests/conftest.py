import sys
import threading

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.get_closest_marker(name) for name in ("pi", "libero", "dimos", "release")):
            item.add_marker(pytest.mark.slow)
    # The longest files go first, so that no worker is left with one while the others idle.
    longest = {
        item.path for item in items if item.get_closest_marker("libero") or item.path.parent.name == "trust"
    }
    items.sort(key=lambda item: item.path not in longest)


@pytest.fixture(scope="module", autouse=True)
def _release_templates():
    """The templates that a module's tests warm by themselves end with it. Any other is one that a run left."""
    yield
    if cache := sys.modules.get("dimos_policy.jobs.template_cache"):
        left = [role for thread, role in cache._templates if thread is not threading.current_thread()]
        cache.release_templates()
        assert left == []
