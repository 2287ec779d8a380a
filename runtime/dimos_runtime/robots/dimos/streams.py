"""The blueprint's own streams: their latest messages for a policy, and their history for the recording."""

import collections
import math
import pickle
import re
from collections.abc import Iterable
from typing import Any

from dimos_runtime.blueprint.module import Module, rpc
from dimos_runtime.blueprint.recorder import STREAMS, Recorder
from dimos_runtime.robots.dimos.calls import Calls
from dimos_runtime.robots.dimos.crossing import from_bus
from dimos_runtime.robots.dimos.description import DimosDescription
from dimos_runtime.robots.dimos.lockstep import SharedWorld

# Of one stream between two ticks or calls. A module may publish by the wall clock, while the policy thinks.
_MOST_KEPT = 64
_BULKY = ("Image", "PointCloud2", "OccupancyGrid")


def port_of(descriptor: Any) -> dict[str, Any]:
    """The fields of a `StreamInfo`."""
    return {
        "name": descriptor.name,
        "type_name": descriptor.type_name.rpartition(".")[2],
        "module_name": descriptor.module,
        "direction": descriptor.direction,
        "channel": descriptor.channel,
    }


class Streams(Module):
    """Served under a name that the API does not list. `descriptors` are the coordinator's."""

    def __init__(
        self, descriptors: Iterable[Any], world: SharedWorld, calls: Calls, description: DimosDescription
    ) -> None:
        self._shared, self._calls, self._records = world, calls, description.records
        self._descriptors: dict[str, Any] = {}
        for descriptor in descriptors:
            self._descriptors.setdefault(descriptor.name, descriptor)
        self._transports: dict[str, Any] = {}
        self._latest: dict[str, Any] = {}
        self._unrecorded: dict[str, collections.deque[Any]] = {}

    @rpc
    def peek(self, name: str, timeout: float) -> Any:
        if not isinstance(timeout, int | float) or math.isnan(timeout):
            raise TypeError(f"timeout is a number of seconds, not {timeout!r:.40}.")
        channel = self.listen(self._descriptors[name])
        with self._shared.driving():
            self._calls.wait(lambda: channel in self._latest, timeout)
        return from_bus(self._latest.get(channel), self._records)

    def listen(self, descriptor: Any, recorded_as: str | None = None) -> str:
        channel = str(descriptor.channel)
        if channel not in self._transports:
            kept: collections.deque[Any] = collections.deque(
                maxlen=0
                if recorded_as is None
                else 1
                if descriptor.type_name.endswith(_BULKY)
                else _MOST_KEPT
            )
            if recorded_as is not None:
                name = re.sub(r"\W", "_", recorded_as, flags=re.ASCII)
                while name in STREAMS or name in self._unrecorded:
                    name = f"bus_{name}"
                self._unrecorded[name] = kept

            def receive(message: Any) -> None:
                self._latest[channel] = message
                kept.append(message)
                self._shared.woken.set()

            # The coordinator wrote this pickle. Nothing of a policy's is in it.
            _, self._transports[channel] = pickle.loads(descriptor.transport)
            self._transports[channel].subscribe(receive)
        return channel

    def record(self, recorder: Recorder) -> None:
        """What has arrived since the last time, stamped with the present tick."""
        with self._shared.turn():
            for name, kept in list(self._unrecorded.items()):
                try:
                    for _ in range(len(kept)):
                        recorder.message(self._shared.tick, name, from_bus(kept.popleft(), {}))
                except (TypeError, ValueError) as error:
                    print(f"The stream {name} is not recorded: {error}")
                    del self._unrecorded[name]
                except OSError as error:
                    raise SystemExit(f"The recording could not be written: {error}") from error
