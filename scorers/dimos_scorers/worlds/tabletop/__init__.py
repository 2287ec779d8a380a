"""An arm on a table, with five tasks of rising difficulty."""

from dimos_scorers.worlds.tabletop.world import Tabletop

__all__ = ["Tabletop"]
