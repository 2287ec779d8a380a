"""Which of a plugin's files are sent to other machines."""

import pytest

from dimos_policy.cluster.transfer import MAX_BYTES, Transfer
from dimos_policy.errors import Refused


@pytest.fixture
def plugin(tmp_path):
    names = "world.py meshes/cup.obj .env __pycache__/world.pyc venv/pyvenv.cfg runs/a/journal.jsonl runs/a/run.json"
    for name in names.split():
        (tmp_path / "plugin" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plugin" / name).write_text(name)
    (tmp_path / "plugin" / "meshes" / "loop").symlink_to("..")
    return tmp_path / "plugin"


def test_hidden_files_environments_and_runs_stay_behind(plugin):
    files = Transfer("sandbox", ()).bundle(plugin).files
    assert files == {"plugin/meshes/cup.obj": b"meshes/cup.obj", "plugin/world.py": b"world.py"}


def test_file_that_holds_the_key_is_refused_without_showing_it(plugin, monkeypatch):
    monkeypatch.setenv("MY_MODEL", "sk-0123456789abcdef")
    (plugin / "run.sh").write_text("export MY_MODEL=sk-0123456789abcdef\n")
    with pytest.raises(Refused, match=r"run\.sh holds the value of MY_MODEL") as refusal:
        Transfer("sandbox", ["MY_MODEL"]).bundle(plugin)
    assert "sk-0123" not in str(refusal.value)


def test_folder_that_is_too_large_is_refused(plugin):
    with (plugin / "dataset.bin").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(Refused, match="holds over 64 MiB"):
        Transfer("sandbox", ()).bundle(plugin)
