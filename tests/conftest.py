import sys

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.get_closest_marker(name) for name in ("pi", "libero", "dimos")):
            item.add_marker(pytest.mark.slow)
    # The longest files go first, so that no worker is left with one while the others idle.
    longest = {
        item.path for item in items if item.get_closest_marker("libero") or item.path.parent.name == "trust"
    }
    items.sort(key=lambda item: item.path not in longest)


@pytest.fixture(scope="module", autouse=True)
def _release_templates():
    """Warm templates serve a module's tests, and are not left for another's to find."""
    yield
    if shelf := sys.modules.get("dimos_policy.jobs.shelf"):
        shelf.release_templates()
