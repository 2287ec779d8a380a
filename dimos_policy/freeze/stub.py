"""The typed stub of a blueprint: the type gate's truth, and the agent's reference."""

import collections
import keyword
import re
import textwrap
from typing import Any

from dimos_runtime import Blueprint, Frame, WorldSpec
from dimos_runtime.blueprint.description import Description
from dimos_runtime.memory.messages import MESSAGE_TYPES

_HEADER = '''\
"""The API of a policy's `app`. Lengths are metres, angles radians and quaternions xyzw.

Import `Dimos` and any dataclass here from `dimos_runtime`. Dataclasses are frozen: `dataclasses.replace` makes a
changed copy. The classes of the modules only describe `app`, and cannot be imported.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    def describe(self, target: Any) -> Any: ...
    is_running: bool'''

_MESSAGES = '''\
    messages: Any
    """Builds an argument of a class above, as in `app.messages.Twist(linear=app.messages.Vector3(1, 0, 0))`."""'''

_OPEN_STUB = '''\
"""The API of a policy's `app`. The evaluation brings its own robot, so nothing is known of it in advance.

A policy can print `app.list_modules()`, `app.list_rpcs()` and `app.list_streams()`.
"""

from typing import Any

Frame: Any
WorldSpec: Any

class Dimos:
    """Modules are attributes, and skills are `app.skills.<name>(...)`."""
    def __getattr__(self, name: str) -> Any: ...
'''

_PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}


def write_stub(api: dict[str, Any]) -> str:
    """`api` is a blueprint's description of itself."""
    if api.get("open"):
        return _OPEN_STUB
    own = Description(Blueprint())
    frame_methods = [
        _method(name, own.describe_method(getattr(Frame, name)), 1) for name in ("points", "project")
    ]
    classes = [
        _record("Frame", own.describe_record(Frame), frame_methods),
        _record("WorldSpec", own.describe_record(WorldSpec)),
        *(_record(name, record) for name, record in api["records"].items()),
    ]
    bases, skills, members, unique = [], [], [], _unique_skills(api)
    for name, module in api["modules"].items():
        methods = module["methods"]
        title = re.sub(r"\W|^(?=\d)", "_", f"{name}Module")
        classes.append(_class(title, module["doc"], [_method(*each) for each in methods.items()]))
        offered = [
            _method(*each) for each in methods.items() if each[1]["offer"] == "skill" and each[0] in unique
        ]
        if offered and len(offered) == len(methods):
            bases.append(title)
        else:
            skills += offered
        attributes = _attributes(api, name)
        members += [f"    {each}: {title}" for each in attributes] or [f"    # get_module({name!r}): {title}"]
    heading = f"Skills({', '.join(bases)})" if bases else "Skills"
    classes.append(_class(heading, "Every skill of the blueprint, as `app.skills.<name>(...)`.", skills))
    members += ["    skills: Skills", *([_MESSAGES] if api.get("messages") else [])]
    app = _APP.format(streams=", ".join(api["streams"]))
    classes.append(_class("Dimos", f"API version {api['api_version']}.", [*members, app]))
    return "\n".join([_HEADER, *classes])


def record_names(api: dict[str, Any]) -> list[str]:
    """The classes of this API that a policy can import from `dimos_runtime`."""
    return [*api["records"], *(MESSAGE_TYPES if api.get("messages") else ())]


def api_names(api: dict[str, Any]) -> set[str]:
    """Each way to name a method, as in "Robot.step" and "skills.move_to_pose"."""
    return {f"skills.{name}" for name in _unique_skills(api)} | {
        f"{owner}.{name}"
        for module_name, module in api["modules"].items()
        for owner in _attributes(api, module_name)
        for name in module["methods"]
    }


def _unique_skills(api: dict[str, Any]) -> set[str]:
    """DimOS lets two modules have a skill of one name. It is then called through its module."""
    methods = (each for module in api["modules"].values() for each in module["methods"].items())
    counts = collections.Counter(name for name, method in methods if method["offer"] == "skill")
    return {name for name, count in counts.items() if count == 1}


def _attributes(api: dict[str, Any], module: str) -> list[str]:
    """Under which names `app` has a module: its own, and its class's if it is the only one."""
    kinds = [each["class_name"] for each in api["modules"].values()]
    kind = api["modules"][module]["class_name"]
    names = [module, kind] if kinds.count(kind) == 1 and kind not in api["modules"] else [module]
    return [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]


def _class(heading: str, doc: str, members: list[str]) -> str:
    return "\n".join([f"class {heading}:", *(_doc(doc, 1) + members or ["    ..."])]) + "\n"


def _record(name: str, record: dict[str, Any], methods: list[str] | None = None) -> str:
    # A message's fields include its properties, so they do not tell what its constructor takes.
    is_message = "methods" in record
    fields = []
    for field in record["fields"]:
        default = "" if is_message or field["default"] is None else f" = {field['default']}"
        fields += [f"    {field['name']}: {field['type']}{default}", *_doc(field["doc"], 1)]
    methods = methods or [_method(key, each, skip=1) for key, each in record.get("methods", {}).items()]
    heading = f"{name}({record['base']})" if record.get("base") else name
    text = _class(heading, record["doc"], fields + methods)
    return text if is_message else f"@dataclass\n{text}"


def _method(name: str, method: dict[str, Any], skip: int = 0) -> str:
    parts, starred = ["self"], False
    for parameter in method["parameters"][skip:]:
        if parameter["kind"] == "KEYWORD_ONLY" and not starred:
            parts.append("*")
        starred = starred or parameter["kind"] in ("KEYWORD_ONLY", "VAR_POSITIONAL")
        default = "" if parameter["default"] is None else f" = {parameter['default']}"
        prefix = _PREFIXES.get(parameter["kind"], "")
        parts.append(f"{prefix}{parameter['name']}: {parameter['type']}{default}")
    heading = f"    def {name}({', '.join(parts)}) -> {method['returns']}:"
    return "\n".join([heading, *_doc(method["doc"], 2)]) if method["doc"] else f"{heading} ..."


def _doc(text: str, depth: int) -> list[str]:
    if not text:
        return []
    text = text.replace("\\", "\\\\").replace('"""', "'''")
    closing = "\n" if "\n" in text or text.endswith('"') else ""
    return [textwrap.indent(f'"""{text}{closing}"""', "    " * depth)]
