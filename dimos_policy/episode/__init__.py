"""One episode: the stage, the policy's process and the scoring rules."""
