"""The report in real Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from dimos_policy import api
from tests.support.cases import write_suite
from tests.support.runs import MARKUP, invented_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a lone copy of a page. It must log nothing, fetch nothing and run none of the run's markup."""
    page, complaints, copy = browser.new_page(), [], tmp_path / "alone.html"
    expect.set_options(timeout=30_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on(
        "request", lambda sent: sent.url.startswith(("data:", copy.as_uri())) or complaints.append(sent.url)
    )

    def open_page(path):
        page.goto(shutil.copy(path, copy).as_uri())
        return page

    yield open_page
    assert page.evaluate("window.broken") is None
    page.close()
    assert complaints == []


def test_a_video_plays_and_follows_the_skill_calls(visit, explored):
    page = visit(explored / "report.html")
    page.get_by_label("near, seed 2:").click()
    page.wait_for_function(
        "() => document.querySelector('video').getVideoPlaybackQuality().totalVideoFrames > 3"
    )
    steps = api.load_run(explored).episode("near", 2).steps
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx((steps + 1) / 20)
    page.locator(".log button", has_text="approach(2)").click()
    expect(page.locator(".log .now b")).to_have_text("approach(2)")
    assert page.evaluate("document.querySelector('video').currentTime") == pytest.approx(1 / 20, abs=0.002)


def test_a_frame_shows_the_world_at_its_tick(visit, explored):
    page = visit(explored / "report.html")
    page.get_by_label("near, seed 2:").click()
    centre = """async (second) => {
        const video = document.querySelector("video"), canvas = new OffscreenCanvas(32, 32).getContext("2d");
        while (video.readyState < 2) await new Promise(requestAnimationFrame);
        video.pause();
        await new Promise((done) => { video.onseeked = done; video.currentTime = second ?? video.duration; });
        canvas.drawImage(video, 0, 0, 32, 32);
        return [...canvas.getImageData(16, 16, 1, 1).data].slice(0, 3);
    }"""
    assert page.evaluate(centre, 0.001) == pytest.approx([0, 0, 200], abs=30)
    assert page.evaluate(centre, None) == pytest.approx([230, 230, 230], abs=30)


def test_a_failed_seed_shows_its_error_and_markup_stays_text(visit, explored):
    page = visit(explored / "report.html")
    page.get_by_label("near, seed 6:").click()
    assert (
        page.locator("#detail .error").inner_text().strip()
        == api.load_run(explored).episode("near", 6).error.strip()
    )
    for place in ("#detail .error", "#detail .log", "#policy .source", "#policy .output", "#policy .diff"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator("#policy .diff .removed")).to_have_text("-    pass")
    expect(page.locator("header .mark")).to_have_text(["off-protocol", "scripted"])
    page.locator("#failures summary", has_text="ValueError").click()
    expect(page.locator("#failures .chip")).to_have_text(["0", "1", "6", "7"])


def test_a_table_downloads(visit, explored):
    page = visit(explored / "report.html")
    with page.expect_download() as download:
        page.get_by_role("button", name="LaTeX").click()
    assert download.value.path().read_text() == api.export(explored, "latex")


def test_130_tasks_of_50_seeds_stay_usable(visit, explored, tmp_path):
    outcomes = {f"suite/{number}": "1" * (number % 50) + "0" * (50 - number % 50) for number in range(130)}
    path = api.report(invented_run(explored, tmp_path / "run", outcomes), default_videos=False)
    assert path.stat().st_size < 12 << 20
    page = visit(path)
    expect(page.locator("tbody .seed")).to_have_count(6500)
    page.get_by_label("Filter").fill("suite/129")
    expect(page.locator("tbody .seed")).to_have_count(50)
    page.get_by_label("suite/129, seed 49:").click()
    expect(page.locator("#detail .error")).to_contain_text("ValueError: lost at")
    expect(page.locator("#policy select option:checked")).to_have_text("suite/129")


def test_suites_have_a_page_and_compare(visit, tmp_path):
    source = f"SUITE = [EvalCase(f'q{{n}}', {MARKUP!r}, grade=exact(n % 3 // 2)) for n in range(6)]"
    suite, runs = write_suite(tmp_path, source), []
    for answer in (0, 1):
        (cells := tmp_path / f"{answer}.py").write_text(f"# %% ANSWER: {answer}\n")
        settings = {"agent": "script", "agent_settings": {"cells": cells}, "workers": 1}
        runs.append(api.evaluate(f"{suite}:SUITE", tmp_path / f"run{answer}", **settings))
    result = api.compare(*runs)
    assert (result.only_a, result.only_b) == (4, 2)
    assert "Only B succeeded: q2" in str(result)
    page = visit(runs[0].path / "report.html")
    expect(page.locator(".figures b").first).to_have_text("66.7%")
    page.get_by_role("button", name="q5").click()
    expect(page.locator("#detail")).to_contain_text(MARKUP)
    expect(page.locator("#detail .badge")).to_have_text("failed")


def test_a_free_form_evaluation_has_a_page(visit, tmp_path):
    (tmp_path / "own.py").write_text(
        "from pydantic import BaseModel\nfrom dimos_policy import *\n"
        "class Config(BaseModel): pass\n"
        "class Own:\n    name, config_model = 'own', Config\n"
        "    def run(self, config, context):\n"
        f"        return EvaluationReport(summary=[SummaryItem(key='k', label='Laps', value={json.dumps(MARKUP)})])\n"
        "OWN = Own()\n"
    )
    (cells := tmp_path / "cells.py").write_text("# %%\npass\n")
    run = api.evaluate(
        f"{tmp_path}/own.py:OWN", tmp_path / "run", agent="script", agent_settings={"cells": cells}
    )
    expect(visit(run.path / "report.html").locator("td")).to_have_text(["Laps", MARKUP])
