"""Evaluations that bring their own flow."""
