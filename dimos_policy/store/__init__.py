"""What is kept on disk: artifacts, run directories, the journal and trajectories."""
