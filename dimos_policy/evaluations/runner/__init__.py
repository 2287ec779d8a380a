"""What every kind of run shares: its settings, the user's code, its threads and its run directory."""
