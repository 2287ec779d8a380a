"""The world's process. It answers the blueprint on one socket and the host on another."""

import inspect
import select
from typing import Any

from dimos_runtime.process.loading import load
from dimos_runtime.wire.channel import Channel
from dimos_runtime.wire.errors import Closed
from dimos_runtime.wire.spec import WorldSpec
from dimos_scorers.server.referee import Referee
from dimos_scorers.world import World


class WorldRole:
    """An exception from the world ends the process. Its traceback goes to the host's log, and no further."""

    def __init__(self, target: str, task: str, options: dict[str, Any]) -> None:
        kind = load(target)
        if not (isinstance(kind, type) and issubclass(kind, World)):
            raise TypeError(f"{target} is not a subclass of dimos_scorers.World.")
        _check_options(kind, options)
        factory: Any = kind
        self._world: World = factory(task, **options)
        if not isinstance(getattr(self._world, "spec", None), WorldSpec):
            raise TypeError(f"{target}.__init__ must set self.spec to a WorldSpec.")

    def describe(self) -> dict[str, Any]:
        return {"spec": self._world.spec}

    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        host, link = map(Channel, descriptors)
        referee = Referee(self._world, arguments["seed"], arguments["horizon"])
        host.send({"spec": referee.spec, "initial_state_sha256": referee.initial_state_sha256})
        _serve(referee, host, link)
        if host.receive()["settle"]:
            referee.settle()
        verdict = referee.verdict()
        self._world.close()
        host.send(verdict)


def _check_options(kind: type[World], options: dict[str, Any]) -> None:
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    known = [parameter.name for parameter in parameters]
    unknown = [name for name in options if name not in known]
    if unknown and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise ValueError(f"unknown key {unknown[0]!r}. The world's options: {', '.join(known) or 'none'}.")


def _serve(referee: Referee, host: Channel, link: Channel) -> None:
    """Until the host speaks, or the blueprint goes."""
    poller = select.poll()
    poller.register(host, select.POLLIN)
    poller.register(link, select.POLLIN)
    try:
        while host.fileno() not in dict(poller.poll()):
            link.send(_answer(referee, *link.receive()))
    except Closed:
        pass


def _answer(referee: Referee, verb: str, argument: Any) -> Any:
    if verb == "render":
        return referee.render(argument)
    if verb == "step":
        referee.step(argument)
    elif verb == "hold":
        referee.hold()
    return [referee.tick, referee.over, {} if referee.diverged else referee.sense()]
