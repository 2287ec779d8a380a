"""Finding the DimOS that a free-form evaluation has started by itself.

Only this process's descendants count, so a policy is never joined to a robot that happens to be running nearby.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator

import psutil

from dimos_policy.episode.task import Bus

_BUS_LIBRARY = re.compile(r"/zenoh/[^/]*\.so$")
_BUS_VARIABLE = re.compile(r"(DIMOS_TRANSPORT|TRANSPORT|ZENOH_\w+|LCM_\w+|PYTHONPATH)$", re.IGNORECASE)
_OUR_TEMPLATES = os.path.join("dimos_runtime", "process", "boot.py")
_CONFIGURATION = "dimos.core.global_config"


def imports_dimos() -> bool:
    return _CONFIGURATION in sys.modules


def find_bus(timeout_s: float) -> Bus | None:
    for process in _started_by(psutil.Process()):
        with contextlib.suppress(psutil.Error):
            if any(_BUS_LIBRARY.search(each.path) for each in process.memory_maps()):
                return _in_this_process(timeout_s) if imports_dimos() else _in_another(process, timeout_s)
    return None


def _started_by(parent: psutil.Process) -> Iterator[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        for child in parent.children():
            with contextlib.suppress(psutil.Error):
                if not any(part.endswith(_OUR_TEMPLATES) for part in child.cmdline()):
                    yield child
                    yield from _started_by(child)


def _in_this_process(timeout_s: float) -> Bus:
    values = sys.modules[_CONFIGURATION].global_config.model_dump()
    settings = {name: value for name, value in values.items() if _BUS_VARIABLE.match(name)}
    return Bus(None, _bus_variables(dict(os.environ)), tuple(sys.path), settings, timeout_s)


def _in_another(process: psutil.Process, timeout_s: float) -> Bus:
    (program, *arguments), environment, folder = process.cmdline(), process.environ(), process.cwd()
    # Not `exe()`: a virtual environment's Python is a link, and only works under its own name.
    path = environment.get("PATH")
    python = os.path.join(folder, program) if os.sep in program else shutil.which(program, path=path)
    scripts = [os.path.dirname(os.path.join(folder, each)) for each in arguments[:2] if each.endswith(".py")]
    return Bus(python or process.exe(), _bus_variables(environment), (*scripts, folder), {}, timeout_s)


def _bus_variables(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if _BUS_VARIABLE.match(name)}
