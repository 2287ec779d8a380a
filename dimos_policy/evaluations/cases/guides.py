"""What an agent is told of a case's environment. None of it names the recording, its length or a seed."""

from collections.abc import Mapping
from typing import Any

from dimos_policy.agents.cases.case_agent import Kind
from dimos_runtime.memory.runtime_map import VOXEL_M
from dimos_runtime.wire.spec import WorldSpec

_MEMORY = f"""\
`memory.summary()` lists the streams, and `memory.streams.NAME` is one. A stream is lazy: it has after(ts), \
before(ts), time_range(a, b), near(position, radius), tags(key=value), filter(function), order_by(field), limit(n), \
first(), last() and count(), and can be iterated. An observation has ts (seconds), pose, tags and data. An image's \
pixels are `data.data`; a point cloud's are `data.points()`, Nx3, in metres. If the robot recorded point clouds, \
`memory.streams.global_map.last().data` is its map: all of them in the world frame, as {VOXEL_M} m voxels."""

_PYTHON: dict[Kind, str] = {
    "none": "You may compute with the python_exec tool, which has numpy and scipy.",
    "ImageFile": "The python_exec tool has numpy, scipy and Pillow. `IMAGE` is the path of the image.",
    "Dataset": "In the python_exec tool, `memory` is a robot's recording up to now, read-only. numpy, scipy and "
    f"Pillow are there too, and display(image) shows you an image.\n\n{_MEMORY}",
    "Sim": "In the python_exec tool, `app` is the robot: call `app.skills.NAME(...)` or `app.Module.method(...)`. "
    "`app.memory` is its recording so far, and display(frame) shows you a camera's frame.",
}
SHELL: dict[Kind, str] = {
    "none": "You may compute with the bash tool.",
    "ImageFile": "In the bash tool, $IMAGE is the path of the image.",
    "Dataset": "In the bash tool, $MEMORY is the path of a robot's recording up to now, read-only. In `python`:\n\n"
    "    from dimos_runtime.memory.runtime_map import MappedMemory\n"
    f'    memory = MappedMemory(os.environ["MEMORY"])\n\n{_MEMORY}',
    "Sim": "In the bash tool, `skill NAME KEY=VALUE ...` calls the robot, and prints the result as JSON. A value is "
    "JSON or text. `skill --list` gives the documentation. $MEMORY is the path of the robot's recording so far, "
    "which `dimos_runtime.open_memory` opens in `python`.",
}


def python(kind: Kind, has_documents: bool) -> str:
    note = "\n\nFor $DOCUMENTS below, use the variable `DOCUMENTS`." if has_documents else ""
    return _PYTHON[kind] + note


def robot(spec: WorldSpec) -> str:
    return (
        "You drive a simulated robot. The world moves only while a call moves it, and the episode ends after "
        f"{spec.horizon / spec.control_hz:g} simulated seconds ({spec.horizon} ticks), or at success. "
        f"When you have finished, reply without calling a tool.\n{spec.notes}"
    ).strip()


def api(described: Mapping[str, Any]) -> str:
    lines = []
    for module, contents in described["modules"].items():
        for name, method in contents["methods"].items():
            title = name if method["offer"] == "skill" else f"{module}.{name}"
            doc = " ".join(method["doc"].split())
            lines.append(f"- {signature(title, method)}: {doc}".removesuffix(": "))
    return "\n".join(["The robot's skills, and its other methods as Module.method:", *lines])


def signature(title: str, method: Mapping[str, Any]) -> str:
    parameters = ", ".join(
        f"{each['name']}: {each['type']}" + (f" = {each['default']}" if each["default"] else "")
        for each in method["parameters"]
    )
    return f"{title}({parameters}) -> {method['returns']}"
