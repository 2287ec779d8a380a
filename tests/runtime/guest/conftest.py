import pytest

from tests.support.notebook import Notebook


@pytest.fixture(scope="module")
def shell():
    notebook = Notebook()
    yield notebook
    notebook.close()
