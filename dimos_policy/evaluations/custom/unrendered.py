"""A trial whose snapshots are rendered only if they are read, since that simulates its episode again."""

from collections.abc import Callable
from typing import Any

from dimos_runtime import Frame, TrialRun


class UnrenderedTrial(TrialRun):
    """`render` writes its snapshots into its folder, once."""

    render: Callable[[], object] = staticmethod(lambda: None)

    def snapshots(self, camera: str) -> dict[int, Frame]:
        self.render()
        return super().snapshots(camera)

    def _views(self, tick: int) -> dict[str, Frame]:
        self.render()
        return super()._views(tick)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy cannot reach the run's workers."""
        self.render()
        return TrialRun, (self.run_id, self.outcome, self.artifacts, self.log_path, self.memory_path)
