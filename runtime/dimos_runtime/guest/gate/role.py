"""The gate's process: one source in, its problems out."""

import ast
import warnings
from typing import Any

from dimos_runtime.guest.confinement import ConfinedRole
from dimos_runtime.guest.gate import syntax
from dimos_runtime.guest.gate.guards import would_fail
from dimos_runtime.guest.gate.types import check_types, fill_cache
from dimos_runtime.wire.channel import Channel

_MAX_PROBLEMS = 20


class GateRole(ConfinedRole):
    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        host = Channel(descriptors[0])
        self._confinement.enter(arguments["scratch"], cpu_seconds=arguments["cpu_seconds"])
        warnings.simplefilter("ignore")
        if (source := host.receive()) is None:
            fill_cache()
            host.send({"problems": []})
        else:
            host.send(_inspect(source, arguments["stub"], arguments["records"]))


def _inspect(data: bytes, stub: str, records: list[str]) -> dict[str, Any]:
    try:
        source = syntax.rewrite_imports(data.decode("utf-8").replace("\r\n", "\n").replace("\r", "\n"))
        compile(source, "policy.py", "exec", dont_inherit=True)
        tree = ast.parse(source)
        suspects = [
            *syntax.check_imports(tree, records),
            *syntax.check_numpy_names(tree),
            *check_types(source, tree, stub, records),
        ]
        problems = [*syntax.check_signature(tree), *would_fail(tree, suspects)]
    except SyntaxError as error:
        return {"problems": [(error.lineno or 1, f"{type(error).__name__}: {error.msg}")]}
    except (UnicodeDecodeError, RecursionError, MemoryError) as error:
        return {"problems": [(1, f"The source cannot be parsed ({type(error).__name__}). Simplify it.")]}
    modules = {f"{module}.{name}" if name else module for _, module, name in syntax.imports(tree)}
    return {
        "problems": [(line, text[:1000]) for line, text in sorted(set(problems))[:_MAX_PROBLEMS]],
        "source": source.encode("utf-8"),
        "imports": sorted(modules),
        "names": sorted(syntax.dotted_names(tree)),
    }
