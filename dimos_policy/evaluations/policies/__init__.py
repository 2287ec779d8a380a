"""The main flow: a benchmark's tasks are explored, and the frozen policies scored."""
