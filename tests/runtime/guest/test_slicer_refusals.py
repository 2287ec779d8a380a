"""What cannot be carried is refused with the chain of names that reaches it, and the fix."""

import sys

import pytest

from dimos_runtime.client.trial import TrialRun
from dimos_runtime.guest.slicer import Unfreezable


@pytest.fixture
def notebook(shell):
    shell.clear()
    shell.shell.user_ns.update(submit_policy=lambda policy: None, trial=object.__new__(TrialRun))
    shell.run("import numpy as np, functools, math, os, sys, threading")
    return shell


def refusal(notebook, setup, body):
    notebook.run(setup)
    notebook.run(f"def helper():\n    {body}\ndef policy(app: Dimos) -> None:\n    helper()")
    with pytest.raises(Unfreezable) as caught:
        notebook.freeze()
    return str(caught.value)


@pytest.mark.parametrize(
    ("setup", "body", "expected"),
    [
        ("with open(os.devnull) as f: X = {'log': f}", "X", "X -> ['log']: `['log']` is an open file. Keep"),
        ("X = (i for i in [1])", "X", "X: `X` is a generator. Make it a list"),
        ("X = iter([1])", "X", "X: `X` is of type list_iterator"),
        (
            "class C: pass\nX = C(); X.lock = threading.Lock()",
            "X",
            "X -> lock: `lock` is of type _thread.lock",
        ),
        ("", "trial.outcome", "trial: `trial` is a TrialRun"),
        ("", "submit_policy(1)", "submit_policy: `submit_policy` exists only in the REPL"),
        ("", "display(1)", "display: `display` exists only in the REPL"),
        ("from IPython.display import Image", "Image", "Image: `Image` exists only in the REPL"),
        ("", "%pwd", "get_ipython: `get_ipython` exists only in the REPL"),
        ("", "Out[1]", "Out: `Out` exists only in the REPL"),
        ("", "exit()", "exit: `exit` exists only in the REPL"),
        ("", "import __main__", "import __main__: `import __main__` exists only in the REPL"),
        ("", "globals()['X']", "globals: `globals` looks names up as it runs"),
        ("run = eval", "run('X')", "run: `run` looks names up as it runs"),
        ("", "sys.modules['__main__']", "sys.modules: `sys.modules` can reach the whole notebook"),
        ("", "missing", "missing: `missing` is not defined. Run the cell"),
        ("exec('def X(): pass')", "X()", "X: `X` has no source in any cell"),
        ("math.mine = 3\ndel math.mine", "math.mine", "math.mine: `math.mine` was set from the notebook"),
        ("X = np.array([None])", "X", "X: `X` is an array of Python objects"),
        ("class M(type): pass\nclass X(metaclass=M): pass", "X", "X: `X` has the metaclass M"),
        ("K = 1\n@functools.cache\ndef X(): return K\nX()\nK = 2", "X()", "X: `X` has cached results"),
        ("@functools.lru_cache\ndef X(): return []\nX().append(1)", "X()", "X: `X` has cached results"),
        ("X = np.zeros(5_000_000)", "X", "X: `X` takes the policy past its limit of 32 MiB"),
        ("X = [[]] * 10**6", "X", "X: `X` takes policy.py past its limit of 1 MiB"),
        ("X = 'a' * 2**21", "X", "X: `X` takes policy.py past its limit of 1 MiB"),
        (
            "X = [np.zeros(99) for _ in range(64)]",
            "X",
            "X -> [63]: `[63]` takes the policy past its limit of 64",
        ),
    ],
)
def test_refusal_names_the_chain(notebook, setup, body, expected):
    assert refusal(notebook, setup, body).startswith(f"Cannot freeze policy -> helper -> {expected}")


@pytest.mark.parametrize(
    ("setup", "body"),
    [("import scratch", "scratch.f()"), ("from scratch import f", "f()"), ("", "from scratch import f")],
)
def test_module_from_the_scratch_folder_is_refused(notebook, tmp_path, monkeypatch, setup, body):
    (tmp_path / "scratch.py").write_text("def f(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert "needs the module `scratch`, which is not installed" in refusal(notebook, setup, body)
    finally:
        sys.modules.pop("scratch", None)


def test_value_nested_too_deeply_is_refused(notebook):
    assert "nested too deeply" in refusal(notebook, "X = []\nfor _ in range(5000): X = [X]", "X")


@pytest.mark.parametrize(
    "source",
    [
        "def policy(app): pass",
        "def policy(app: Dimos): pass",
        "def policy(app: int) -> None: pass",
        "def policy(robot: Dimos) -> None: pass",
        "def policy(app: Dimos, n=1) -> None: pass",
        "def policy(app: Dimos = None) -> None: pass",
        "def policy(*, app: Dimos) -> None: pass",
        "async def policy(app: Dimos) -> None: pass",
        "def policy(app: Dimos) -> None: yield",
        "policy = lambda app: None",
        "policy = 'policy'",
    ],
)
def test_other_signatures_are_refused(notebook, source):
    notebook.run(source)
    with pytest.raises(Unfreezable, match=r"`def policy\(app: Dimos\) -> None`"):
        notebook.freeze()
