"""Scoring policies that are already frozen."""
