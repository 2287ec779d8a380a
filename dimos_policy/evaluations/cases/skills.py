"""A blueprint's skills as tools, with JSON in, and JSON and pictures out."""

import ast
import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dimos_policy.agents.agent import Tool, ToolResult
from dimos_policy.agents.cases.encoding import picture
from dimos_policy.episode.source import locate
from dimos_policy.episode.task import Task
from dimos_policy.evaluations.cases.guides import signature
from dimos_policy.evaluations.cases.live import Reply
from dimos_policy.evaluations.policies.benchmark import Benchmark, make_task
from dimos_policy.store.steps import Image
from dimos_policy.tools.output import MAX_CHARACTERS, MAX_IMAGES
from dimos_runtime.wire.frame import Frame

Call = Callable[[str, str, Mapping[str, Any]], Reply]
"""Given a module's name, a method's, and the arguments."""

_SCALARS = {"bool": "boolean", "int": "integer", "float": "number", "str": "string", "None": "null"}
_SEQUENCES = ("list", "tuple", "Sequence", "NDArray", "ArrayLike")
_MAX_ARRAY_ITEMS = 1 << 16


def skill_names(api: Mapping[str, Any]) -> list[str]:
    modules = api["modules"].values()
    return [
        name for module in modules for name, each in module["methods"].items() if each["offer"] == "skill"
    ]


def skill_tools(api: Mapping[str, Any], call: Call) -> list[Tool]:
    """For a model's own tool calls, so a result is cut to what it can read."""

    def shortened(tool: Tool, arguments: Mapping[str, Any]) -> ToolResult:
        result = tool.call(arguments)
        text, *images = result.content
        if isinstance(text, str) and len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]} [cut from {len(text):,} characters]"
        return ToolResult([text, *images], result.is_error)

    names = skill_names(api)
    tools = (tool for tool in method_tools(api, call) if tool.name in names)
    return [dataclasses.replace(tool, call=partial(shortened, tool)) for tool in tools]


def method_tools(api: Mapping[str, Any], call: Call) -> list[Tool]:
    """Skills by their names, and every other offered method as `Module.method`."""
    tools = []
    for module, described in api["modules"].items():
        for name, method in described["methods"].items():
            named = [each for each in method["parameters"] if not each["kind"].startswith("VAR_")]
            parameters = {
                "type": "object",
                "properties": {
                    each["name"]: _schema(ast.parse(each["type"], mode="eval").body) for each in named
                },
                "required": [each["name"] for each in named if each["default"] is None],
            }
            title = name if method["offer"] == "skill" else f"{module}.{name}"
            description = f"{signature(title, method)}\n{method['doc']}".strip()
            tools.append(Tool(title, description, parameters, partial(_call, call, module, name)))
    return tools


def modules_task(modules: Sequence[str], recording: Path, folder: Path) -> Task:
    """A stage with no robot, whose blueprint is written in `folder`."""
    sources = [locate(module, Path.cwd(), "module") for module in modules]
    homes = [str(Path(source.location).parent) for source in sources if source.location]
    file = folder / "blueprint" / "modules_over_recording.py"
    file.parent.mkdir(exist_ok=True)
    # Every case's blueprint must be the same code, so a link says which recording is this one's.
    file.with_name("recording").symlink_to(recording)
    file.write_text(
        "from pathlib import Path\n"
        "from dimos_runtime.blueprint.over_recording import over_recording\n"
        "RECORDING = str(Path(__file__).with_name('recording').readlink())\n"
        f"BLUEPRINT = over_recording({[each.target for each in sources]!a}, {homes!a}, RECORDING)\n"
    )
    world = "dimos_scorers.worlds.empty:Empty"
    return make_task(
        Benchmark("modules", world, ["recording"], blueprint=f"{file}:BLUEPRINT"), "recording", {}, None
    )


def _call(call: Call, module: str, name: str, arguments: Mapping[str, Any]) -> ToolResult:
    error, value = call(module, name, arguments)
    if error is not None:
        return ToolResult([": ".join(error)], True)
    images: list[Image] = []
    plain = _plain(value, images)
    return ToolResult([plain if isinstance(plain, str) and plain else json.dumps(plain), *images])


def _plain(value: Any, images: list[Image]) -> Any:
    if isinstance(value, Frame):
        if len(images) < MAX_IMAGES:
            images.append(picture(value.rgb))
        return {"image": repr(value), "intrinsics": value.intrinsics.tolist(), "pose": value.pose.tolist()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist(), images) if value.size <= _MAX_ARRAY_ITEMS else f"<array {value.shape}>"
    if dataclasses.is_dataclass(value):
        return _plain(vars(value), images)
    if isinstance(value, dict):
        return {str(key): _plain(item, images) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, images) for item in value]
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else value


def _schema(annotation: ast.expr) -> dict[str, Any]:
    """What JSON cannot say is left open, and the skill itself answers a wrong value."""
    if isinstance(annotation, ast.BinOp):
        return {"anyOf": [_schema(annotation.left), _schema(annotation.right)]}
    inner = annotation.slice if isinstance(annotation, ast.Subscript) else None
    name = ast.unparse(annotation).partition("[")[0]
    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner] if inner else []
    if name == "Literal":
        return {"enum": [part.value for part in parts if isinstance(part, ast.Constant)]}
    if name in _SEQUENCES:
        kinds = {ast.unparse(part) for part in parts} - {"..."}
        return {"type": "array", "items": _schema(parts[0]) if len(kinds) == 1 else {}}
    if name in ("dict", "Mapping"):
        return {"type": "object"}
    return {"type": _SCALARS[name]} if name in _SCALARS else {}
