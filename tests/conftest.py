import sys

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.get_closest_marker(name) for name in ("pi", "libero", "dimos")):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def _release_templates():
    """Warm templates serve a module's tests, and are not left for another's to find."""
    yield
    if shelf := sys.modules.get("dimos_policy.jobs.shelf"):
        shelf.release_templates()
