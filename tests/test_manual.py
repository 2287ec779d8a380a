"""The manual's links, and the examples of its architecture page."""

import re
import shlex
from dataclasses import dataclass

import pytest

import dimos_policy as dp
from dimos_policy.evaluations import flows, target
from dimos_policy.evaluations.runner.flow import AgentFlow
from dimos_policy.evaluations.runner.settings import describe_agent
from dimos_policy.store.entries import SPEND
from dimos_policy.store.journal import Kind
from tests.support.command import ROOT, command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them: a heading that comes again is numbered."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    return {f"{name}-{n}" if (n := names[:at].count(name)) else name for at, name in enumerate(names)}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
        file, _, anchor = link.partition("#")
        linked = page.parent / file if file else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(link)
    return broken


def test_every_relative_link_and_anchor_resolves():
    assert {page.name: links for page in PAGES if (links := broken_links(page))} == {}


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A `b`, c\n```sh\n# comment\n```\n[1](#a-b-c) [2](a.md#a-b-c) [3](b.md) [4](#comment) [5](a.md#a)"
    )
    assert broken_links(page) == ["b.md", "#comment", "a.md#a"]


def test_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_architecture_names_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    homes = [ROOT, ROOT / "dimos_policy", ROOT / "runtime/dimos_runtime"]
    assert "episode/run.py" in named
    assert [name for name in named if not any((home / name).is_file() for home in homes)] == []


def examples(heading):
    page = (ROOT / "docs/architecture.md").read_text()
    return FENCED.findall(page.split(f"\n## {heading}\n")[1].split("\n## ")[0])


@pytest.mark.slow
def test_example_agent_solves_the_example_world(tmp_path):
    for language, block in examples("Add a world") + examples("Add an agent"):
        if language == "python":
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
        else:
            command(*shlex.split(block)[1:], cwd=tmp_path)
    run = dp.load_run(tmp_path / "runs/steady")
    assert (run.score.successes, run.score.episodes, run.marks) == (
        5,
        5,
        ["off-protocol", "unconfined agent"],
    )
    assert "step([0.5])" in run.source("go")


def test_example_flow_runs_and_resumes_once_it_is_in_the_tables(tmp_path, monkeypatch):
    imports = (dataclass, Kind, AgentFlow, dp.Limits, dp.Prompt, dp.InfrastructureError, describe_agent)
    names = {each.__name__: each for each in imports} | {"SPEND": SPEND, "__name__": "builtins"}
    exec(examples("Add a flow")[0][1], names)
    monkeypatch.setattr(target, "Subject", target.Subject | names["Poll"])
    monkeypatch.setitem(flows.FLOWS, names["Poll"], names["PollFlow"])
    asked = []

    class Echo(dp.Agent):
        name = "echo"

        def run(self, prompt, tools, limits):
            asked.extend(prompt.content)
            if len(asked) == 2:
                return dp.AgentResult([], "", dp.Usage(), "error", "The provider is down.")
            return dp.AgentResult([], asked[-1].upper(), dp.Usage(cost_usd=1), "answer")

    poll, output = names["Poll"](["a", "b"]), tmp_path / "run"
    assert dp.plan(poll, output, agent=Echo, agent_settings={"max_cost_usd": 3})["max_cost_usd"] == 6
    with pytest.raises(dp.InfrastructureError, match="The provider is down"):
        dp.evaluate(poll, output, agent=Echo, quiet=True)
    run = dp.evaluate(poll, output, agent=Echo, resume=True, quiet=True)
    assert (asked, run.record.cost.cost_usd) == (["a", "b", "b"], 2)
    assert dp.export(run).count("| a | A |") == 1
    assert (output / "report.html").is_file()
