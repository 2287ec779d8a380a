"""Generated notebooks, in which a few names are defined, captured, mutated and redefined in any order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support.notebook import Notebook

pytestmark = pytest.mark.slow

START = """
import functools, dataclasses, numpy as np
a = b = 1.5
xs, ys = [], [0.25]
u = v = np.arange(4.0)
def f(x): return x
g = f
class C:
    k = 0.5
    def m(self, x): return x
p = q = C()
depth = 0
def call(function, x):
    # Redefinitions make recursion easy, so every call goes through this bound.
    global depth
    depth += 1
    try: return function(x) if depth < 4 else x
    finally: depth -= 1
"""

POLICY = """
def policy(app: Dimos) -> None:
    app(a, b, f(1.0), g(2.0), p.m(3.0), q.m(4.0), C().m(5.0), p.k, q.k, f.__name__, g.__name__)
    xs.append(7.0)
    u[0] += 1
    app(xs, ys, u, v, p is q, f is g, isinstance(p, C), type(q).__name__)
"""

STATEMENTS = [
    "{n} = {number!r}",
    "{n} = {n2} / 3 + len({l})",
    "{l} = {l2}",
    "{l} = [*{l2}, {n}]",
    "{l}.append({n})",
    "{r} = {r2}[::-1]",
    "{r} = {r2} * 0.1",
    "{r}[1] = {n}",
    "{f} = {f2}",
    "def {f}(x): return call({f2}, x) + {n}",
    "def {f}(x, k={n}, h={f2}): return call(h, x) * k",
    "def {f}(x, seen={l}):\n    seen.append(x)\n    return len(seen) + {r}[0].item()",
    "def {f}(x):\n    global {n}\n    {n} += 1\n    return x - {n}",
    "{f} = lambda x, o={o}: call(o.m, x) + {n}",
    "{f} = (lambda h, k: lambda x: call(h, x) - k)({f2}, {n})",
    "{f} = {o}.m",
    "f, g = lambda x: {number!r}, lambda x: 2.0",
    "def make(k):\n    def up(x):\n        nonlocal k\n        k += x\n        return k\n"
    "    return up, lambda x: k\nf, g = make({n})",
    "def scale(h, k={n}):\n    @functools.wraps(h)\n    def wrapper(x): return k * call(h, x)\n"
    "    return wrapper\n@scale\ndef {f}(x): return x + {n2}",
    "class C:\n    k = {n}\n    def m(self, x, h={f}): return call(h, x) + self.k",
    "class C(C):\n    xs = {l}\n    def m(self, x): return super().m(x) + len(self.xs)",
    "@dataclasses.dataclass\nclass C:\n    k: float = {n}\n    def m(self, x): return x * self.k + {n2}",
    "{o} = C()",
    "{o}.k = {n}",
    "{o}.other = {o2}",
    "C.k = {n}",
    "C.m = lambda self, x, h={f}: call(h, x) + 1",
    "call({f}, {n})",
]
ENDINGS = ["", "", "\n1 / 0  # fails\ndef f(x): return 99.0\na = 99.0", "\n%pwd"]
NAMES = {"n": ["a", "b"], "l": ["xs", "ys"], "r": ["u", "v"], "f": ["f", "g"], "o": ["p", "q"]}


@st.composite
def cells(draw):
    names = {key + suffix: draw(st.sampled_from(pair)) for key, pair in NAMES.items() for suffix in ("", "2")}
    text = draw(st.sampled_from(STATEMENTS)).format(number=draw(st.floats(-9, 9)), **names)
    if draw(st.booleans()):
        text = "if True:\n  " + text.replace("\n", "\n  ")
    return text + draw(st.sampled_from(ENDINGS))


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)
)
values = st.recursive(
    scalars | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=4)),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars, inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def notebook():
    notebook = Notebook()
    yield notebook
    notebook.close()


@pytest.fixture(params=[15, pytest.param(60, marks=pytest.mark.release)])
def seeded(request):
    return settings(derandomize=True, database=None, deadline=None, max_examples=request.param)


def test_generated_notebook_behaves_the_same_frozen(notebook, seeded):
    @seeded
    @given(st.lists(cells(), min_size=4, max_size=14))
    def holds(generated):
        notebook.clear()
        with np.errstate(all="ignore"):
            for cell in [START, *generated, POLICY]:
                notebook.run(cell)
            notebook.check()

    holds()


def test_generated_value_is_exact(notebook, seeded):
    @seeded
    @given(values)
    def holds(value):
        notebook.clear()
        notebook.shell.user_ns["VALUE"] = value
        notebook.run("def policy(app: Dimos) -> None: app(VALUE)")
        notebook.check()

    holds()
