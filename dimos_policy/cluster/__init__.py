"""Running jobs on a Ray cluster."""
