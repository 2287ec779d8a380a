"""What runs confined, and the confinement itself."""
