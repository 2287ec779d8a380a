"""Checking and reading finished runs: report, verify, compare and export."""
