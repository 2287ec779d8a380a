"""Agents that answer cases."""
