"""Resolving a target, and the flows that evaluate it."""
