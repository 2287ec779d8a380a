"""The Pi coding agent, headless, with the tools of the run and no others."""

from dimos_policy.agents.pi.agent import Pi

__all__ = ["Pi"]
