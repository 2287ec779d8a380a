"""The archives of `tests/stored/`."""

import tarfile

from tests.support.command import ROOT

TRACK = "track.py:BENCHMARK"
"""The plugin that `1.0-track` holds."""


def unpack(name, folder):
    with tarfile.open(ROOT / f"tests/stored/{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall(folder)
    return folder
