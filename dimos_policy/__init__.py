"""Evaluate agent-written robot policies."""
