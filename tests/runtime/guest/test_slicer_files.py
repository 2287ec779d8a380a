"""A file that a policy reads from the REPL's folder is carried, or the policy is refused."""

import contextlib
from pathlib import Path

import pytest

from dimos_policy.store.artifact import check_files
from dimos_runtime.guest.slicer import Unfreezable, slice_policy
from tests.support.notebook import loaded, reports

SETUP = """
    import glob, json, os, numpy as np
    from pathlib import Path
    np.save("calib.npy", [1.5])
    os.mkdir("masks"); os.mkdir("out")
    for name in ("a.json", "front.png", "masks/m0.txt", "masks/m1.txt", "Policy.py", "é 1", "7"):
        Path(name).write_text(json.dumps(name))
"""
EVERYTHING = ["7", "__1", "a.json", "calib.npy", "front.png", "m0.txt", "m1.txt", "1_policy.py"]


@pytest.fixture
def freeze(shell, tmp_path, monkeypatch):
    scratch = tmp_path / "the-session" / "kernel" / "scratch"
    scratch.mkdir(parents=True)
    monkeypatch.chdir(scratch)
    shell.clear()
    shell.shell.user_ns.pop("open")  # As the kernel does.
    shell.run(SETUP)

    def run(setup, expression):
        shell.run(f"{setup}\ndef policy(app: Dimos) -> None:\n    app({expression})")
        return slice_policy(shell.shell.user_ns["policy"], scratch)

    return run


@pytest.mark.parametrize(
    ("setup", "expression", "carried"),
    [
        ("", "np.load('calib.npy')", ["calib.npy"]),
        ("", "json.load(open('./a.json'))", ["a.json"]),
        ("FILES = {'x': Path('masks', 'm0.txt')}", "FILES['x'].read_text()", ["m0.txt", "m1.txt"]),
        ("", "open('masks/m1.txt').read()", ["m1.txt"]),
        ("", "[open(f'masks/m{n}.txt').read() for n in (0, 1)]", ["m0.txt", "m1.txt"]),
        (
            "",
            "open('masks/m%d.txt' % 1).read(), open('{}.json'.format('a')).read()",
            ["a.json", "m0.txt", "m1.txt"],
        ),
        ("NAME = 'calib'", "np.load(NAME + '.npy')", ["calib.npy"]),
        ("", "glob.glob('*.json')", ["a.json"]),
        ("", "sorted(os.listdir('masks'))", ["m0.txt", "m1.txt"]),
        ("", "open('Policy.py').read(), open('é 1').read()", ["0_policy.py", "__1"]),
        ("", "open(str(3 + 4)).read()", EVERYTHING),
        ("", "sorted(os.listdir())", EVERYTHING),
        ("", "open('out/new.txt', 'w').write('x')", []),
        ("", "'front', f'{1}s', f'{1}.{2}'", []),
        ("calib = np.arange(999.0)", "calib", ["calib.npy"]),
        ("calib = np.arange(999.0)", "calib, np.load('calib.npy')", ["1_calib.npy", "calib.npy"]),
    ],
)
def test_frozen_policy_reads_in_an_empty_folder_what_the_live_one_reads(
    freeze, shell, tmp_path, setup, expression, carried
):
    files = freeze(setup, expression)
    check_files(files)
    assert sorted(files.keys() - {"policy.py"}) == sorted(carried)
    live = reports(shell.shell.user_ns["policy"])
    (tmp_path / "episode").mkdir()
    with contextlib.chdir(tmp_path / "episode"), loaded(files) as module:
        assert reports(module.policy) == live


@pytest.mark.parametrize(
    "path",
    ["os.path.abspath('a.json')", "Path('a.json').resolve()", "Path.cwd().parents[1]", "'../scratch/7'"],
)
def test_full_path_into_the_session_is_refused(freeze, path):
    with pytest.raises(Unfreezable, match=r"holds a path under .*the-session, which no episode will have"):
        freeze(f"PATH = {path}", "open(PATH).read()")


def test_file_over_the_limit_is_refused_by_name_only_if_the_policy_may_read_it(freeze):
    with Path("huge.bin").open("wb") as file:
        file.truncate(33 << 20)
    assert freeze("", "open('a.json').read()").keys() == {"policy.py", "a.json"}
    with pytest.raises(Unfreezable, match=r"\(huge\.bin\), which take it past its limit"):
        freeze("", "open('huge.bin').read()")


def test_skills_that_are_named_like_readers_carry_no_file(freeze):
    assert freeze("", "app.Gripper.open(), app.skills.walk(1)").keys() == {"policy.py"}
