"""Reading an agent's answer, and scoring it against a key."""
