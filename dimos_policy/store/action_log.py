"""Every action that a world applied in an episode. With the seed, it reproduces the episode."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dimos_policy.errors import Refused
from dimos_policy.store.files import check_version

ACTION_LOG = "actions.npz"
_VERSION = "1.0"
_MAX_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class ActionLog:
    actions: NDArray[np.float64]
    """One row a tick, after clipping."""
    held: NDArray[np.bool_]
    """True for each tick at which the world applied `hold`, and not a policy's action."""

    def dump(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, schema_version=np.array(_VERSION), actions=self.actions, held=self.held)
        return buffer.getvalue()


def load_action_log(path: Path) -> ActionLog:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MAX_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as stored:
            check_version(path, {"schema_version": str(stored["schema_version"])}, _VERSION)
            log = ActionLog(stored["actions"].astype(np.float64), stored["held"].astype(bool))
    except Refused:
        raise
    except Exception as error:  # noqa: BLE001 - zipfile, zlib and numpy each have their own ways to fail.
        raise Refused(f"{path} is not a whole action log ({error}). Restore it from a copy.") from None
    if log.actions.ndim != 2 or log.held.shape != log.actions.shape[:1]:
        raise Refused(f"{path} is not a whole action log (its arrays do not fit). Restore it from a copy.")
    return log
