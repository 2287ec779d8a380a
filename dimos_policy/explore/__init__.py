"""An agent's exploration of one task: the prompt, the REPL and the trial budget."""
