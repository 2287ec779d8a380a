"""How a suite shares its cases among threads."""

import sys
import threading

import pytest

import dimos_policy as dp
from dimos_policy.evaluations.runner import services
from dimos_policy.jobs.job import CodeChanged
from tests.support.cases import write_suite
from tests.support.command import record_of


def agent(work):
    class Worker(dp.Agent):
        name = "worker"

        def run(self, prompt, tools, limits):
            work(prompt.content[-1], limits)
            return dp.AgentResult([], "4", dp.Usage(), "answer")

    return Worker


def test_cases_at_once_are_as_many_as_asked_for_whatever_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(services, "usable_memory", lambda: 600 << 20)
    together = threading.Barrier(3, timeout=5)
    cases = [dp.EvalCase(name, name, grade=lambda _: True) for name in "abc"]
    run = record_of(dp.evaluate, cases, tmp_path / "run", agent=agent(lambda *_: together.wait()), workers=3)
    assert run.report["passed"] == 3


def test_failure_that_ends_the_run_cancels_the_cases_under_way(tmp_path):
    begun, cancelled = threading.Event(), []

    def work(question, limits):
        if question == "slow":
            begun.set()
            cancelled.append(limits.cancel.wait(5))

    def grade(_):
        begun.wait(5)
        raise CodeChanged("The key has changed.")

    cases = [dp.EvalCase("slow", "slow"), dp.EvalCase("fast", "fast", grade=grade)]
    run = record_of(dp.evaluate, cases, tmp_path / "run", agent=agent(work), workers=2)
    assert (run.error, cancelled) == ("The key has changed.", [True])


@pytest.mark.slow
def test_cases_of_one_world_follow_each_other_so_that_it_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    cases = "[EvalCase(f'{t}{n}', f'{t}{n}', Sim(REACH, t, n)) for n in (0, 1) for t in ('near', 'far')]"
    asked = []
    worker = agent(lambda question, _: asked.append(question))
    record_of(
        dp.evaluate, write_suite(tmp_path, f"SUITE = {cases}"), tmp_path / "run", agent=worker, workers=1
    )
    assert asked == ["near0", "near1", "far0", "far1"]
