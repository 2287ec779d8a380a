"""LIBERO and LIBERO-PRO, on the real simulator. It runs under the Python that `setup libero` builds."""

from dimos_scorers.worlds.libero.world import Libero

__all__ = ["Libero"]
