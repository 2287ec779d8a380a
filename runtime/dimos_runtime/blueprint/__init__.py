"""Modules, skills and the process that serves them."""
