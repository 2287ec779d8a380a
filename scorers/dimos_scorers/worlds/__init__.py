"""The built-in worlds: the only importers of simulators."""
