"""The command line: parse, call one function, print."""

from dimos_policy.cli.app import main

__all__ = ["main"]
