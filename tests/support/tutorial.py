"""The code and commands of the plugin tutorial."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"


def blocks(heading, language):
    section = PAGE.read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def files(heading):
    """Each Python block, by the path in its first line."""
    return dict(block.removeprefix("# ").split("\n", 1) for block in blocks(heading, "python"))


def commands(heading):
    return [line for block in blocks(heading, "sh") for line in block.splitlines()]
