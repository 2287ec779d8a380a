"""The typed stub of a blueprint: the type gate's truth, and the agent's reference."""

import textwrap
from typing import Any

from dimos_runtime import Blueprint, Frame, WorldSpec
from dimos_runtime.blueprint.description import Description

_HEADER = '''\
"""The API of a policy's `app`. Lengths are metres, angles radians and quaternions xyzw.

Import `Dimos`, `Frame` and `WorldSpec` from `dimos_runtime`. The other classes here describe what calls
return, and cannot be imported.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
'''

_APP = '''\
    @property
    def memory(self) -> Any:
        """This episode's recording so far, read-only: `app.memory.streams.readings.last().data`."""
    def peek_stream(self, name: str, timeout: float = 1.0) -> Any:
        """The latest message of a stream, or None. Streams: {streams}."""
    def get_module(self, name: str) -> Any: ...
    def list_modules(self) -> list[Any]: ...
    def list_rpcs(self, module: Any = None) -> list[Any]: ...
    def list_streams(self, module: Any = None) -> list[Any]: ...
    def describe(self, target: Any) -> Any: ...'''

_PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}


def write_stub(api: dict[str, Any]) -> str:
    """`api` is a blueprint's description of itself."""
    own = Description(Blueprint())
    frame_methods = [
        _method(name, own.describe_method(getattr(Frame, name)), 1) for name in ("points", "project")
    ]
    classes = [
        _record("Frame", own.describe_record(Frame), frame_methods),
        _record("WorldSpec", own.describe_record(WorldSpec)),
        *(_record(name, record) for name, record in api["records"].items()),
    ]
    bases, skills = [], []
    for name, module in api["modules"].items():
        methods = module["methods"]
        classes.append(_class(f"{name}Module", module["doc"], [_method(*each) for each in methods.items()]))
        offered = [_method(*each) for each in methods.items() if each[1]["offer"] == "skill"]
        if offered and len(offered) == len(methods):
            bases.append(f"{name}Module")
        else:
            skills += offered
    heading = f"Skills({', '.join(bases)})" if bases else "Skills"
    classes.append(_class(heading, "Every skill of the blueprint, as `app.skills.<name>(...)`.", skills))
    members = [*(f"    {name}: {name}Module" for name in api["modules"]), "    skills: Skills"]
    app = _APP.format(streams=", ".join(api["streams"]))
    classes.append(_class("Dimos", f"API version {api['api_version']}.", [*members, app]))
    return "\n".join([_HEADER, *classes])


def api_names(api: dict[str, Any]) -> set[str]:
    """Each way to name a method, as in "Robot.step" and "skills.move_to_pose"."""
    return {
        f"{owner}.{name}"
        for module_name, module in api["modules"].items()
        for name, method in module["methods"].items()
        for owner in ([module_name, "skills"] if method["offer"] == "skill" else [module_name])
    }


def _class(heading: str, doc: str, members: list[str]) -> str:
    return "\n".join([f"class {heading}:", *(_doc(doc, 1) + members or ["    ..."])]) + "\n"


def _record(name: str, record: dict[str, Any], methods: list[str] | None = None) -> str:
    fields = [
        line
        for field in record["fields"]
        for line in (f"    {field['name']}: {field['type']}", *_doc(field["doc"], 1))
    ]
    return _class(name, record["doc"], fields + (methods or []))


def _method(name: str, method: dict[str, Any], skip: int = 0) -> str:
    parts, starred = ["self"], False
    for parameter in method["parameters"][skip:]:
        if parameter["kind"] == "KEYWORD_ONLY" and not starred:
            parts.append("*")
        starred = starred or parameter["kind"] in ("KEYWORD_ONLY", "VAR_POSITIONAL")
        default = "" if parameter["default"] is None else f" = {parameter['default']}"
        parts.append(
            f"{_PREFIXES.get(parameter['kind'], '')}{parameter['name']}: {parameter['type']}{default}"
        )
    heading = f"    def {name}({', '.join(parts)}) -> {method['returns']}:"
    return "\n".join([heading, *_doc(method["doc"], 2)]) if method["doc"] else f"{heading} ..."


def _doc(text: str, depth: int) -> list[str]:
    if not text:
        return []
    text = text.replace("\\", "\\\\").replace('"""', "'''")
    closing = "\n" if "\n" in text or text.endswith('"') else ""
    return [textwrap.indent(f'"""{text}{closing}"""', "    " * depth)]
