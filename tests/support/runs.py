"""Finished runs to review, and ways to edit a copy of one."""

import hashlib
import json
import os
import shutil
from collections import Counter

import pytest

from dimos_policy import api
from dimos_policy.evaluations.cases.summary import summarise_cases
from dimos_policy.evaluations.policies.scoring import score_run
from dimos_policy.store.results import CaseResult
from dimos_policy.store.steps import Usage
from tests.support.command import IDLE_POLICY, PLUGINS, cells

MARKUP = "</script><script>window.broken = 1</script><img src=x onerror='window.broken = 1'>"

# Of the seeds 0 to 7, it raises on 0, 1, 6 and 7, stops short on 3, and succeeds on 2, 4 and 5.
PATCHY_POLICY = f"""
def policy(app: Dimos) -> None:
    x, y = app.Robot.sense()["offset"]
    print({MARKUP!r})
    app.skills.approach(1)
    if x < 0 and y < 0:
        raise ValueError(f"lost at {{x:.3f}} " + {MARKUP!r})
    if x < 0 or y < 0:
        app.skills.approach(2)
        app.skills.approach()
"""


@pytest.fixture(scope="session")
def explored(tmp_path_factory):
    """A scripted exploration of `reach`, whose benchmark is a copy in the folder above the run."""
    folder = tmp_path_factory.mktemp("explored")
    for file in PLUGINS.glob("reach_*.py"):
        shutil.copy(file, folder)
    cells(
        folder,
        f"{IDLE_POLICY}\nprint({MARKUP!r})\nsubmit_policy(policy)",
        f"{PATCHY_POLICY}\nsubmit_policy(policy)",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        api.evaluate(
            "reach_benchmark.py:BENCHMARK",
            "run",
            tasks="near",
            seeds="0-7",
            agent="script",
            agent_settings={"cells": "cells.py"},
            workers=1,
        )
    return folder / "run"


@pytest.fixture
def copied(explored, tmp_path):
    """The same run, moved along with its benchmark."""
    return shutil.copytree(explored.parent, tmp_path / "moved") / "run"


def benchmark_beside(run):
    return f"{run.parent}/reach_benchmark.py:BENCHMARK"


def digests(run):
    files = (path for path in run.rglob("*") if path.is_file())
    return {str(path.relative_to(run)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def edit_row(run, seed, journal=False, **changes):
    for name in ["episodes.jsonl", *["journal.jsonl"] * journal]:
        lines = [json.loads(line) for line in (run / name).read_text().splitlines()]
        for line in lines:
            row = line["data"] if line.get("kind") == "episode" else line
            if row.get("seed") == seed:
                row.update(changes)
        (run / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def page_data(page):
    return json.loads(page.read_text().partition('id="data">')[2].partition("</script>")[0])


def invented_run(template, folder, outcomes, first_seed=0):
    """A run with made-up rows: each task's successes by seed, as in "0110", or "0110 1110" for two repeats.

    Its files are those of `template`. An episode's are hard links, so they must not be edited.
    """
    real = api.load_run(template)
    samples = {True: real.episode("near", 2), False: real.episode("near", 0)}
    rows = [
        samples[won == "1"].model_copy(
            update={"task": task, "repeat": repeat, "seed": seed, "initial_state_sha256": str(seed)}
        )
        for task, texts in outcomes.items()
        for repeat, text in enumerate(texts.split())
        for seed, won in enumerate(text, first_seed)
    ]
    policies = list(dict.fromkeys((row.task, row.repeat) for row in rows))
    for task, repeat in policies:
        ignored = shutil.ignore_patterns("episodes", "trials")
        shutil.copytree(template / "tasks/near/0", folder / f"tasks/{task}/{repeat}", ignore=ignored)
    for row in rows:
        (folder / row.folder).parent.mkdir(exist_ok=True)
        own = template / samples[row.success].folder
        shutil.copytree(
            own, folder / row.folder, ignore=shutil.ignore_patterns("*.db"), copy_function=os.link
        )
    record = real.record.model_dump(mode="json")
    record["specification"]["evaluation"]["config"].update(
        heldout_seeds=sorted({row.seed for row in rows}), tasks=list(outcomes), repeats=rows[-1].repeat + 1
    )
    for name in ("policies", "explorations"):
        record[name] = [record[name][0] | {"task": task, "repeat": repeat} for task, repeat in policies]
    record["protocol"]["horizons"] = dict.fromkeys(outcomes, 100)
    record["score"] = score_run(rows, Counter(row.task for row in rows)).model_dump()
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "episodes.jsonl").write_text("".join(row.model_dump_json() + "\n" for row in rows))
    return folder


def invented_suite(template, folder, groups):
    """A suite's run, from whether each case of each group passed, as in "0110 1110"."""
    rows = [
        CaseResult(
            case_id=f"{group}-{number}",
            group=str(group),
            status="graded",
            score=float(won),
            passed=won == "1",
            stop_reason="answer",
        )
        for group, text in enumerate(groups.split())
        for number, won in enumerate(text)
    ]
    report = summarise_cases("quiz", rows, len(rows), Usage()).model_dump()
    own = {
        "kind": "suite",
        "report": report,
        "score": None,
        "protocol": None,
        "policies": (),
        "explorations": (),
    }
    folder.mkdir()
    (folder / "run.json").write_text(api.load_run(template).record.model_copy(update=own).model_dump_json())
    (folder / "results.jsonl").write_text("".join(row.model_dump_json() + "\n" for row in rows))
    return folder
