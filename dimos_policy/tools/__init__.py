"""What an agent calls: the Python REPL and the shell, both in the sandbox."""
