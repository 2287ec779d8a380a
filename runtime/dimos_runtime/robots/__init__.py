"""Stock blueprints and their skills."""
