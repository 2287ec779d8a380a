"""Agents, one to a module. They know nothing of policies."""
