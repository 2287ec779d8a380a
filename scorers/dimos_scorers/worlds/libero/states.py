"""Reading a task's stored initial states, as numpy or `torch.save` wrote them. No pickle is run."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.memory.unpickling import NotPlain, load_plain

STATE_SUFFIXES = (".npy", ".pruned_init.npz", ".pruned_init", ".init")
"""In order of preference."""

_FORMATS = (
    "Store one state a row, with numpy.save or in torch.save's zip format. Only numbers are read, and other "
    "pickles are never loaded."
)


def read_states(name: str, file: Path) -> NDArray[np.float64]:
    """One row for each scene of the task called `name`."""
    unreadable = f"{name} has no initial states that can be read: {file}"
    try:
        states = np.asarray(_load(file), dtype=np.float64)
    except NotPlain as error:
        raise ValueError(f"{unreadable} holds a {error.pickled}. {_FORMATS}") from None
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{unreadable}: {str(error).rstrip('.')}. {_FORMATS}") from error
    if states.ndim != 2 or not states.size or not np.isfinite(states).all():
        raise ValueError(
            f"{name} has no initial states: {file} must hold finite rows, one a scene, "
            f"and its shape is {states.shape}."
        )
    return states


def _load(file: Path) -> Any:
    with file.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if member.endswith("/data.pkl"):
                return _load_torch(archive, member.removesuffix("/data.pkl"))
    return np.load(file, allow_pickle=False)["states"]


def _load_torch(archive: zipfile.ZipFile, folder: str) -> Any:
    """An array lies in the pickle itself. A tensor is a view of another member of the archive."""

    def tensor(
        storage: tuple[Any, ...], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
    ) -> NDArray[Any]:
        dtype, numbers = np.dtype(storage[1]), archive.read(f"{folder}/data/{storage[2]}")
        if dtype.kind != "f":
            raise ValueError("it holds a tensor that is not of floats")
        size = dtype.itemsize
        return np.ndarray(shape, dtype, numbers, offset * size, [stride * size for stride in strides])

    stand_ins = {
        "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # How protocol 2 spells bytes.
        "torch._utils._rebuild_tensor_v2": tensor,
        "torch.DoubleStorage": "<f8",
        "torch.FloatStorage": "<f4",
    }
    return load_plain(archive.read(f"{folder}/data.pkl"), stand_ins)
