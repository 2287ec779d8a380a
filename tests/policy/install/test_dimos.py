import subprocess
import sys

import pytest

from dimos_policy.cache import environment_python
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.install import dimos

PYTHON = sys.executable


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache, no suitable Python, and nothing on PATH but `tmp_path`."""
    monkeypatch.setenv("DIMOS_POLICY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/bin/false")
    monkeypatch.setattr(dimos, "SYSTEM_LIBRARIES", {})
    return tmp_path


def test_a_missing_environment_is_reported_with_its_fix(bare):
    assert [(f.name, f.ok, f.fix) for f in dimos.findings()] == [
        ("DimOS", False, "dimos-policy setup dimos"),
        ("DimOS libraries", True, ""),
    ]


def test_a_missing_library_is_refused_before_any_download(bare):
    dimos.SYSTEM_LIBRARIES["libabsent.so.1"] = "libabsent1"
    with pytest.raises(Refused, match="sudo apt install libabsent1"):
        dimos.setup_dimos(print)
    assert not dimos.findings()[1].ok
    assert not (bare / "cache").exists()


def test_with_no_suitable_python_the_refusal_names_the_ways_out(bare):
    with pytest.raises(Refused, match=r"SQLite 3\.45.*micromamba"):
        dimos.setup_dimos(print)


def test_a_failed_python_download_shows_its_output(bare):
    (bare / "micromamba").write_text("#!/bin/sh\necho no route to the channel >&2\nexit 1\n")
    (bare / "micromamba").chmod(0o755)
    with pytest.raises(InfrastructureError, match="no route to the channel"):
        dimos.setup_dimos(print)
    assert not environment_python("dimos").exists()


def test_python_that_a_killed_setup_half_fetched_is_not_used(bare):
    python = bare / "cache/pythons/dimos/bin/python"
    (bare / "micromamba").write_text(
        f"#!/bin/sh\n/bin/mkdir -p {python.parent}\n/bin/ln -s /bin/true {python}\nkill -9 $PPID\n"
    )
    (bare / "micromamba").chmod(0o755)
    setup = (
        "from dimos_policy.install.dimos import *; sys.executable = '/bin/false'; SYSTEM_LIBRARIES.clear()"
    )
    assert subprocess.run([PYTHON, "-c", f"{setup}; setup_dimos(print)"], check=False).returncode == -9
    (bare / "micromamba").write_text("#!/bin/sh\necho fetching again >&2\nexit 1\n")
    with pytest.raises(InfrastructureError, match="fetching again"):
        dimos.setup_dimos(print)


def test_every_package_is_pinned():
    assert [pin for pin in dimos.ENVIRONMENT.requirements if "==" not in pin.partition(";")[0]] == []


@pytest.mark.dimos
def test_the_installed_environment_is_ready_and_a_second_setup_does_nothing():
    assert [finding.ok for finding in dimos.findings()] == [True, True]
    said = []
    dimos.setup_dimos(said.append)
    assert said == []
    script = (
        "from importlib.metadata import version; import langchain_core, lz4, msgpack; print(version('dimos'))"
    )
    assert subprocess.check_output([environment_python("dimos"), "-I", "-c", script]) == b"0.0.15\n"
