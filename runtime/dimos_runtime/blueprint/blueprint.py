"""The modules that a policy runs against."""

import copy

from dimos_runtime.blueprint.link import WorldLink
from dimos_runtime.blueprint.module import Module, offered
from dimos_runtime.blueprint.stock import Camera, Robot


class Blueprint:
    """All that a policy's `app` offers: `Robot`, `Camera` and the given `modules`, each under its class's name.

    `api_version` counts additions to the API. An artifact frozen against a newer one is refused.
    """

    def __init__(self, *modules: Module, api_version: int = 1) -> None:
        self.api_version = api_version
        self._added = modules
        self._modules: dict[str, Module] = {}
        owners: dict[str, str] = {}
        for module in (Robot(), Camera(), *modules):
            if not isinstance(module, Module):
                raise TypeError(f"A Blueprint takes instances of Module, such as MySkills(); got {module!r}.")
            name = type(module).__name__
            if name in self._modules:
                raise ValueError(f"Two modules of this blueprint are named {name}. Rename one class.")
            self._modules[name] = module
            for method, offer in offered(module).items():
                if offer == "skill" and owners.setdefault(method, name) != name:
                    raise ValueError(f"{owners[method]} and {name} both have a skill {method}. Rename one.")

    def extend(self, *modules: Module, api_version: int | None = None) -> "Blueprint":
        """A new blueprint with `modules` added. Its `api_version` is this one's, unless another is given."""
        return Blueprint(*self._added, *modules, api_version=api_version or self.api_version)


def modules_of(blueprint: Blueprint) -> dict[str, Module]:
    return dict(blueprint._modules)


def attach(blueprint: Blueprint, world: WorldLink) -> dict[str, Module]:
    """Start the blueprint's modules on a world, and return them by name."""
    modules = {name: copy.copy(module) for name, module in blueprint._modules.items()}
    for module in modules.values():
        module._world, module._modules = world, modules
    for module in modules.values():
        module.start()
    return modules


BARE = Blueprint()
"""`Robot` and `Camera` alone: the blueprint of a benchmark that names none."""
