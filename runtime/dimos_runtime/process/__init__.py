"""Warm templates that fork a fresh process on request."""
