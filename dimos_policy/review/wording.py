"""How a score and its caveats are put, the same in the terminal, the tables and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dimos_policy.seeds import format_seeds
from dimos_policy.store.records import RunRecord, RunScore
from dimos_policy.store.results import SuiteSummary

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Mark:
    """A caveat that goes wherever the run's score does."""

    label: str
    detail: str

    def __str__(self) -> str:
        return f"{self.label}: {self.detail}"


def marks(record: RunRecord) -> list[Mark]:
    agent, found = record.agent or {}, []
    if record.status != "completed":
        found.append(Mark(f"{record.status} run", record.error or "it did not finish"))
    if record.protocol is not None and not record.protocol.official:
        found.append(Mark("off-protocol", "; ".join(record.protocol.departures)))
    found += scene_marks(record.solved_at_start, record.repeated_scenes)
    if record.isolation != "sandbox":
        found.append(Mark("not sandboxed", "agent-written code ran with --isolation process"))
    some = "for some of the policies, " if "agents" in agent else ""
    if agent.get("scripted"):
        found.append(Mark("scripted", f"{some}no model was called"))
    if agent.get("external"):
        found.append(Mark("external agent", f"{some}what it could see, and what it cost, are not recorded"))
    if agent.get("unconfined"):
        found.append(Mark("unconfined agent", f"{some}the user's own class, which could read the scorer"))
    return found


def scene_marks(
    solved_at_start: Mapping[str, Sequence[int]], repeated_scenes: Mapping[str, Sequence[int]]
) -> list[Mark]:
    kinds = (
        ("goal met at the start", solved_at_start, "counted as failures"),
        ("repeated scenes", repeated_scenes, "an interval counts each scene once"),
    )
    return [
        Mark(label, f"{'; '.join(name_seeds(seeds))} ({effect})") for label, seeds, effect in kinds if seeds
    ]


def name_seeds(seeds: Mapping[str, Sequence[int]]) -> list[str]:
    """A line for each task. A case has no seeds, and is given by its name."""
    return [f"{name}, seeds {format_seeds(each)}" if each else name for name, each in seeds.items()]


def percent(rate: float | None) -> str:
    return "no score" if rate is None else f"{rate:.1%}"


def agent_name(agent: Mapping[str, Any] | None) -> str:
    """With its model and thinking level, where it has them."""
    parts = ((agent or {}).get(key) for key in ("name", "model", "thinking_level"))
    return ", ".join(str(part) for part in parts if part)


def span(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:.1%} to {bounds[1]:.1%}"


def uncertainty_lines(score: RunScore) -> list[str]:
    """What each of the total's intervals estimates, and the spread between explorations."""
    lines = [
        f"95% interval for {each.ci_estimates}: {span(each.ci95)}"
        for each in (score, score.new_explorations, score.new_tasks)
        if each is not None and each.ci95 and each.ci_estimates
    ]
    if spread := score.new_explorations:
        lines.append(
            f"Explorations scored {', '.join(f'{rate:.1%}' for rate in spread.rates)}: a standard deviation of "
            f"{100 * spread.sd_between_explorations:.1f} points between explorations, and "
            f"{100 * spread.sd_between_seeds:.1f} between sets of seeds."
        )
    return lines


def suite_uncertainty(summary: SuiteSummary) -> list[str]:
    bounds = summary.ci95
    return [f"95% interval for this agent on new cases like these: {span(bounds)}"] if bounds else []
