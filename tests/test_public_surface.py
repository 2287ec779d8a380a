"""What we promise to keep working, one line to a name. After a deliberate addition:

python -m tests.test_public_surface > tests/public_surface.txt
"""

import ast
import dataclasses
import importlib
import importlib.metadata
import inspect
import subprocess
import sys
from pathlib import Path

import typer.main
from pydantic import BaseModel

from dimos_policy.cli.app import build_app
from dimos_policy.freeze.stub import write_stub
from dimos_runtime.blueprint.role import BlueprintRole
from dimos_runtime.process.loading import load
from tests.support.command import ROOT

MODULES = (
    "dimos_policy",
    "dimos_scorers",
    "dimos_runtime",
    "dimos_policy.evaluations.proposal",
    "dimos_runtime.memory.messages",
)
# Not in any `__all__`, and promised all the same, because the docs show them.
DOCUMENTED = (
    "dimos_runtime.memory.reader:Memory",
    "dimos_runtime.memory.stream:Stream",
    "dimos_runtime.memory.writer:MemoryWriter",
    "dimos_runtime.memory.copying:copy_memory",
    "dimos_runtime.memory.frames:read_frames",
    "dimos_runtime.memory.errors:UnreadableMemory",
    "dimos_runtime.memory.errors:UnreadableData",
    "dimos_policy.builtin.apartment:room_count_case",
)
# Users are given these, and never build them.
HANDED_OUT = ("Dimos", "Memory", "Run", "Stream")
BLUEPRINTS = ("tabletop", "panda", "navigation.apartment")
FORMATS = (
    "store.artifact:Manifest",
    "store.records:RunRecord",
    "store.records:EpisodeRow",
    "store.results:CaseResult",
    "store.results:SuiteSummary",
    "store.results:QuestionResult",
    "evaluations.adapters.records:Manifest",
    "evaluations.cases.case_file:CaseFile",
    "review.verify:Verification",
    "review.compare:Comparison",
)


def parameters(function):
    """Names, kinds and whether each is optional. Annotations are spelled differently by each Python."""
    marks = {"VAR_POSITIONAL": "*{}", "VAR_KEYWORD": "**{}", "KEYWORD_ONLY": "{}="}
    found = [
        each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")
    ]
    return ", ".join(
        marks.get(each.kind.name, "{}").format(each.name) + "?" * (each.default is not each.empty)
        for each in found
    )


def members(name, kind):
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif kind.__name__ in HANDED_OUT or getattr(kind, "_is_protocol", False):
        pass
    elif dataclasses.is_dataclass(kind) or inspect.isfunction(vars(kind).get("__init__")):
        yield f"{name}({parameters(kind.__init__)})"
    for owner in (each for each in kind.__mro__ if each.__module__.startswith("dimos_")):
        for member, value in vars(owner).items():
            if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                yield f"{name}.{member}" + (f"({parameters(value)})" if inspect.isfunction(value) else "")


def names():
    exported = [f"{module}:{name}" for module in MODULES for name in importlib.import_module(module).__all__]
    for target in (*exported, *DOCUMENTED):
        name, value = target.replace(":", "."), load(target)
        yield f"{name}({parameters(value)})" if inspect.isfunction(value) else name
        yield from members(name, value) if isinstance(value, type) else ()


def commands(command, path):
    for parameter in command.params:
        yield from (f"{path} {spelling}" for spelling in parameter.opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def stubs():
    for name in BLUEPRINTS:
        stub = write_stub(BlueprintRole(f"dimos_runtime.robots.{name}:BLUEPRINT").describe())
        for kind in (node for node in ast.parse(stub).body if isinstance(node, ast.ClassDef)):
            # The two arms share their API.
            prefix = f"stub {'base' if 'navigation' in name else 'arm'} {kind.name}"
            for node in kind.body:
                if isinstance(node, ast.FunctionDef):
                    arguments = [*node.args.args[1:], *node.args.kwonlyargs]
                    defaults = ", ".join(
                        map(ast.unparse, filter(None, [*node.args.defaults, *node.args.kw_defaults]))
                    )
                    yield f"{prefix}.{node.name}({', '.join(each.arg for each in arguments)}) defaults ({defaults})"
                elif isinstance(node, ast.AnnAssign):
                    yield f"{prefix}.{node.target.id}"


def formats():
    for target in FORMATS:
        model = load(f"dimos_policy.{target}")
        yield f"format {target} version {model.model_fields['schema_version'].default}"
        schema = model.model_json_schema()
        for part in (schema, *schema.get("$defs", {}).values()):
            yield from (f"format {part['title']}.{field}" for field in part.get("properties", ()))


def surface():
    entries = importlib.metadata.distribution("dimos-policy").entry_points.select(group="dimos.evaluations")
    every = (names(), commands(typer.main.get_command(build_app()), "dimos-policy"), stubs(), formats())
    return sorted({line for lines in every for line in lines} | {f"target {name}" for name in entries.names})


def test_public_surface_changes_only_on_purpose():
    # In a process of its own, since loading LIBERO's world selects a renderer for the whole process.
    command = [sys.executable, "-m", "tests.test_public_surface"]
    found = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert found.splitlines() == Path(__file__).with_name("public_surface.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
