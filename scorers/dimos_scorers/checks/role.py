"""The process that holds a world to the rules."""

from collections.abc import Callable
from typing import Any

from dimos_runtime.wire.channel import Channel
from dimos_scorers.checks import calibration, contract, leaks, repeatability
from dimos_scorers.checks.sources import world_sources
from dimos_scorers.checks.subject import Broken, Skipped, Subject
from dimos_scorers.server.role import WorldRole

RULES: dict[str, tuple[Callable[[Subject], str], str | None]] = {
    "contract": (contract.check_contract, None),
    "same-seed": (repeatability.check_same_seed, "contract"),
    "seeds-differ": (repeatability.check_seeds_differ, "contract"),
    "independent-episodes": (repeatability.check_independence, "same-seed"),
    "passive-rendering": (repeatability.check_rendering, "same-seed"),
    "horizon": (contract.check_horizon, "contract"),
    "idle-fails": (contract.check_idle, "horizon"),
    "calibration": (calibration.check_calibration, "contract"),
    "no-leak": (leaks.check_readings, "seeds-differ"),
}
"""Each rule, and the one whose failure would make it fail too, for no fault of its own."""


def apply_rules(subject: Subject) -> dict[str, tuple[str, str]]:
    """Each rule's status, and what it found."""
    findings: dict[str, tuple[str, str]] = {}
    causes: dict[str | None, str] = {}
    for name, (rule, needed) in RULES.items():
        if needed in causes:
            causes[name] = causes[needed]
            findings[name] = "skipped", f"{causes[name]} must pass first"
            continue
        try:
            findings[name] = "passed", rule(subject)
        except Skipped as reason:
            findings[name] = "skipped", str(reason)
        except Broken as error:
            causes[name] = name
            findings[name] = "failed", str(error)
    return findings


class CheckRole(WorldRole):
    """Builds the world as an episode's template does. It answers with the findings and the world's files."""

    def run(self, arguments: dict[str, Any], descriptors: list[int]) -> None:
        subject = Subject(self._world, **arguments)
        findings = apply_rules(subject)
        try:
            sources = None if findings["contract"][0] == "failed" else world_sources(subject)
        except Broken:
            # The rules play the same ticks, and have said what breaks.
            sources = None
        Channel(descriptors[0]).send({"findings": findings, "sources": sources})
