import os
import subprocess
import sys
from types import ModuleType

import pytest

from dimos_policy.evaluations.cases.code_digest import code_digest

SUITE = """
import functools, re, threading
from pathlib import Path
import numpy as np, pydantic
from dimos_scorers import choice, exact, numeric
KEYS, WORDS, GOAL = {"a": 4}, {"hall", "kitchen", "attic"}, np.array([1.0, 2.0])
UNUSED, LOCK, HERE = 1, threading.Lock(), Path("/one/keys.csv")

@functools.cache
def depth(n):
    return depth(n - 1) + 1 if n else 0

class Judge(pydantic.BaseModel):
    level: int
    def grade(self, outcome):
        with LOCK:
            return len(outcome.answer) > self.level

def near(outcome, radius=0.5):
    return any(abs(x) < radius for x in GOAL) and HERE and outcome.answer in WORDS

GRADERS = [exact(7), choice("B"), lambda o: KEYS["a"] == depth(3), Judge(level=8).grade, functools.partial(near)]
"""


def digest(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "a_suite", module := ModuleType("a_suite"))
    exec(source, vars(module))
    return code_digest(module.GRADERS)


@pytest.mark.parametrize(
    ("old", "new", "noticed"),
    [
        ("exact(7)", "exact(6)", True),
        ("exact(7)", "numeric(7)", True),
        ('choice("B")', 'choice("B", "AB")', True),
        ('"a": 4', '"a": 5', True),
        ("+ 1 if", "+ 2 if", True),
        ("level=8", "level=9", True),
        ("> self.level", ">= self.level", True),
        ("radius=0.5", "radius=0.6", True),
        ("partial(near)", "partial(near, radius=1)", True),
        ("2.0]", "2.5]", True),
        ('"attic"', '"loft"', True),
        ("= 1, threading", "= 2, threading", False),
        ("/one/", "/moved/", False),
        ("def near", "# A comment.\n\ndef near", False),
    ],
)
def test_digest_follows_what_a_grader_does(monkeypatch, old, new, noticed):
    assert old in SUITE
    assert (digest(SUITE, monkeypatch) != digest(SUITE.replace(old, new), monkeypatch)) == noticed


@pytest.mark.slow
def test_digest_is_the_same_in_another_process(monkeypatch):
    program = f"{SUITE}\nfrom {code_digest.__module__} import code_digest\nprint(code_digest(GRADERS))"
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == digest(SUITE, monkeypatch)
