"""Setting up what the base install leaves out, and saying what is missing."""
