from pathlib import Path

from dimos_policy.evaluations.flow import Services


def add_report(run: Path, services: Services) -> None:
    pass
