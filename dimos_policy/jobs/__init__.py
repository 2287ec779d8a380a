"""Scheduling, workers and templates. Nothing here knows of robots."""
