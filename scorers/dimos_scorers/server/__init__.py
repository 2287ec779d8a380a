"""The world's process: the clock, the horizon and the action log."""
