import subprocess
import sys
import threading
import zipfile
from dataclasses import replace

import pytest

from dimos_policy.cache import environment_python
from dimos_policy.errors import InfrastructureError
from dimos_policy.install.environments import Environment, build_environment, is_ready


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """An environment of one local wheel, in a cache of its own."""
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path / "cache"))
    wheel = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return Environment("tiny", [str(wheel)], check="import tiny")


@pytest.mark.slow
def test_concurrent_setups_build_once(tiny):
    said = []
    setups = [threading.Thread(target=build_environment, args=(tiny, said.append)) for _ in range(3)]
    for setup in setups:
        setup.start()
    for setup in setups:
        setup.join()
    assert build_environment(tiny, said.append) == environment_python("tiny")
    assert is_ready(tiny)
    assert sum(line.startswith("Installing") for line in said) == 1


@pytest.mark.slow
def test_installer_that_outlives_a_killed_setup_cannot_write_into_the_next(tiny, tmp_path):
    note = tmp_path / "where"
    kill = f"import os, sys; open({str(note)!r}, 'w').write(sys.prefix); os.kill(os.getppid(), 9)"
    setup = f"from dimos_policy.install.environments import *; build_environment({replace(tiny, check=kill)}, print)"
    assert subprocess.run([sys.executable, "-c", setup], check=False).returncode == -9
    assert not is_ready(tiny)
    build_environment(replace(tiny, check=f"import sys; assert sys.prefix != {note.read_text()!r}"), print)
    assert sorted(path.name for path in (tmp_path / "cache/envs").iterdir()) == ["tiny", "tiny.lock"]


@pytest.mark.slow
def test_a_failed_build_leaves_what_was_there(tiny):
    broken = replace(tiny, resolve=False, check="raise SystemExit('no good')")
    with pytest.raises(InfrastructureError, match="no good"):
        build_environment(broken, print)
    assert not environment_python("tiny").exists()

    build_environment(tiny, print)
    with pytest.raises(InfrastructureError, match="dimos-policy setup tiny"):
        build_environment(broken, print)
    assert is_ready(tiny)
    assert not is_ready(broken)
