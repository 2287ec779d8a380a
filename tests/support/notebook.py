"""A real IPython shell, driven cell by cell, whose policy can be compared with its frozen copy."""

import ast
import contextlib
import dataclasses
import io
import linecache
import re
import struct
import sys
import tempfile
import textwrap
import types
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from dimos_runtime import Dimos
from dimos_runtime.guest.slicer import slice_policy


class Notebook:
    def __init__(self):
        self._main = sys.modules["__main__"]
        self.shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        self.shell.showtraceback = lambda *args, **kwargs: None
        self._fresh = dict(self.shell.user_ns)
        self.clear()

    def clear(self):
        # `reset` collects garbage, which costs more than the rest of a test.
        self.shell.user_ns.clear()
        self.shell.user_ns.update(self._fresh)
        self.shell.compile.reset_compiler_flags()
        self.shell.user_ns["Dimos"] = Dimos
        for name in [name for name in linecache.cache if name.startswith("<ipython-")]:
            del linecache.cache[name]

    def close(self):
        self.clear()
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = self._main

    def run(self, text):
        """Run cells separated by `# %%`. Only a cell that says `# fails` may fail."""
        for cell in textwrap.dedent(text).split("# %%\n"):
            with contextlib.redirect_stdout(io.StringIO()):
                result = self.shell.run_cell(cell, store_history=True)
            assert result.success != ("# fails" in cell), (cell, result)

    def freeze(self, expression="policy"):
        return slice_policy(eval(expression, self.shell.user_ns))

    def check(self, expression="policy"):
        """Freeze, see that live and frozen report the same over two calls, and return the source."""
        function = eval(expression, self.shell.user_ns)
        before = {name: id(value) for name, value in self.shell.user_ns.items()}
        files = slice_policy(function)
        assert slice_policy(function) == files
        assert {name: id(value) for name, value in self.shell.user_ns.items()} == before
        assert all(re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", name) for name in files)
        source = files["policy.py"].decode()
        last = [node for node in ast.parse(source).body if getattr(node, "name", "") == "policy"][-1]
        assert (ast.unparse(last.args), ast.unparse(last.returns)) == ("app: Dimos", "None")
        live = reports(function)
        assert live
        with loaded(files) as module:
            assert reports(module.policy) == live, source
        return source


@contextlib.contextmanager
def loaded(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        module = sys.modules["frozen_policy"] = types.ModuleType("frozen_policy")
        module.__file__ = str(Path(folder, "policy.py"))
        try:
            exec(compile(files["policy.py"], module.__file__, "exec"), vars(module))
            yield module
        finally:
            del sys.modules["frozen_policy"]


def reports(policy):
    """What a policy passes to `app(...)` in two calls, the second of which sees the first one's changes."""
    seen = []
    for _ in range(2):
        policy(lambda *values: seen.append(exact(values)))
    return seen


def exact(value):
    """A snapshot that differs if a type or a single bit does."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        return kind, str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, float):
        return struct.pack(">d", value)
    if isinstance(value, list | tuple):
        return kind, [exact(item) for item in value]
    if isinstance(value, dict):
        return kind, [exact(item) for item in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(map(repr, value))
    if dataclasses.is_dataclass(value):
        return kind, [exact(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return kind, repr(value)
