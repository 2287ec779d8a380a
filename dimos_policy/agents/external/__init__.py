"""An agent that we do not start: an MCP client, or whoever types `dimos-policy repl`."""
