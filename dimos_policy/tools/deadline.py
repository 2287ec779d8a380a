"""When an agent's time is up."""

import math
import threading
from dataclasses import dataclass

from dimos_runtime.wire.clock import awake


@dataclass
class Deadline:
    cancel: threading.Event
    at: float = math.inf
    """On the `awake` clock. It is set when the agent starts, and may be moved."""

    @property
    def passed(self) -> bool:
        return self.cancel.is_set() or awake() >= self.at
