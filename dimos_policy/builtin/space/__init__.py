"""SPACE, Apple's benchmark of spatial cognition. Nothing of its code or data is kept here."""
