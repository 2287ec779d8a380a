import pytest

from dimos_policy.agents.agent import ToolResult
from dimos_policy.tools.repl import call_timeout


@pytest.mark.parametrize(("given", "seconds"), [(None, 60), (0.5, 0.5), (600, 600), (601, 600)])
def test_timeout_has_a_default_and_a_cap(given, seconds):
    assert call_timeout({"timeout_s": given}) == seconds


@pytest.mark.parametrize("given", [0, -1, "5", float("nan")])
def test_bad_timeout_is_answered_with_an_error(given):
    error = ToolResult(["`timeout_s` must be a positive number of seconds."], True)
    assert call_timeout({"timeout_s": given}) == error
