"""Mapping and driving for a mobile base with a lidar and odometry."""
