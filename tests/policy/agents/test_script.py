import hashlib
import threading
import time

import pytest

from dimos_policy.agents.agent import Limits, Prompt, Tool, ToolResult
from dimos_policy.agents.script import Script
from dimos_policy.errors import Refused

CELLS = """import math
# %% [markdown]
# First I look.
#
# Then I act.
# %% Fail timeout_s=90
1 / 0
#%%
# %%time is not a marker
x = 2

# %% [markdown]
# Done.
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "cells.py").write_bytes(CELLS.replace("\n", "\r\n").encode("utf-8-sig"))
    return Script(cells=tmp_path / "cells.py")


def play(script, call=lambda arguments: ToolResult(["ok"], "/ 0" in arguments["code"]), **limits):
    limits = Limits(**{"timeout_s": 60, "max_turns": 10, "max_cost_usd": 0} | limits)
    return script.run(Prompt("", []), [Tool("python_exec", "", {}, call)], limits)


def test_plays_every_cell_and_goes_on_after_a_failure(script):
    told = []
    result = play(script, on_step=told.append)
    assert [(call.arguments, call.is_error) for step in told for call in step.calls] == [
        ({"code": "import math"}, False),
        ({"code": "1 / 0", "timeout_s": 90}, True),
        ({"code": "# %%time is not a marker\nx = 2"}, False),
    ]
    assert [step.message for step in told] == ["", "First I look.\n\nThen I act.\n\nFail", "", "Done."]
    assert (result.trajectory, result.answer, result.stop_reason) == (told, "Done.", "answer")


@pytest.mark.parametrize(
    ("limits", "steps", "reason"),
    [({"max_turns": 2}, 2, "max_turns"), ({"max_turns": 4}, 4, "answer"), ({"timeout_s": 0}, 0, "timeout")],
)
def test_stops_at_a_limit(script, limits, steps, reason):
    result = play(script, **limits)
    assert (len(result.trajectory), result.stop_reason) == (steps, reason)


@pytest.mark.parametrize("space", ["\t", "\xa0", "\u2009"])
def test_marker_pasted_with_another_space_still_starts_a_cell(space, tmp_path):
    (tmp_path / "cells.py").write_text(f"1\n#{space}%%{space}Next\n2\n", encoding="utf-8")
    steps = play(Script(cells=tmp_path / "cells.py")).trajectory
    assert [(step.message, step.calls[0].arguments["code"]) for step in steps] == [("", "1"), ("Next", "2")]


def test_last_cell_that_uses_up_the_time_is_a_timeout(tmp_path):
    (tmp_path / "one.py").write_text("1")
    result = play(
        Script(cells=tmp_path / "one.py"), lambda _: time.sleep(0.3) or ToolResult([]), timeout_s=0.3
    )
    assert result.stop_reason == "timeout"


def test_cancel_stops_before_the_next_cell(script):
    cancel = threading.Event()
    result = play(script, lambda arguments: cancel.set() or ToolResult([]), cancel=cancel)
    assert (len(result.trajectory), result.stop_reason) == (1, "cancelled")


def test_with_no_such_tool_each_cell_fails(script):
    result = script.run(Prompt("", []), [], Limits(60, 10, 0))
    assert [call.is_error for step in result.trajectory for call in step.calls] == [True] * 3


def test_the_record_says_scripted_and_holds_no_path(script):
    record = script.describe()
    assert (record["scripted"], record["cells"]) == (True, "cells.py")
    assert record["cells_sha256"] == hashlib.sha256(CELLS.encode()).hexdigest()


@pytest.mark.parametrize(
    ("text", "cause"), [("# %%\n\n", "is empty"), ("# %% timeout_s=soon\n1", "timeout_s=soon")]
)
def test_check_refuses_a_file_that_cannot_be_played(script, text, cause):
    script.cells.write_text(text)
    with pytest.raises(Refused, match=cause):
        script.check()
