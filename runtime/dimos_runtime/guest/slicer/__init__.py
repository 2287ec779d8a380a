"""Turns a live notebook function into plain source and data files, without running any of its code."""

from dimos_runtime.guest.slicer.entry import slice_policy
from dimos_runtime.guest.slicer.refusal import Unfreezable

__all__ = ["Unfreezable", "slice_policy"]
