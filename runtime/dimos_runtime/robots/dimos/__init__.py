"""A real DimOS blueprint as an episode's blueprint. All but a few of these files need DimOS's Python."""
