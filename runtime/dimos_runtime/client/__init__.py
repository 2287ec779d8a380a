"""What agent-written code holds: the app and its finished trials."""
