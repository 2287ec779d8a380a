"""A mobile base in an apartment whose floor plan comes from the seed."""

from dimos_scorers.worlds.apartment.world import Apartment

__all__ = ["Apartment"]
