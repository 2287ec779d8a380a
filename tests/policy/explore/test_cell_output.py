"""All that a cell shows reaches the agent, in order."""

import pytest

from dimos_policy.episode.sandbox import Sandbox
from tests.support.repl import open_repl

PRELUDE = "import ctypes, io, os, sys, threading, PIL.Image, IPython.display as rich\n"
DOT = "PIL.Image.new('RGB', (1, 1))"


@pytest.fixture(scope="module")
def repl():
    with open_repl(Sandbox()) as session:
        yield session


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print('first'); print(chr(0xD83D))", "first\n\\ud83d"),
        ("rich.Pretty(chr(0xD83D))", "\\ud83d"),
        ("_ = os.write(1, b'one\\n'); _ = os.write(2, b'two\\n')", "one\ntwo"),
        ("_ = sys.stdout.buffer.write(b'caf\\xe9')", "caf\\xe9"),
        ("print('é' * 3, end=''); _ = os.write(1, b'\\xc3'); _ = os.write(1, b'\\xa9')", "éééé"),
        ("print(1); ctypes.CDLL(None).puts(b'2'); display(3); print(4, file=sys.stderr); 5", "1\n2\n3\n4\n5"),
        ("display(rich.Markdown('*a*'), rich.JSON({'b': float('nan')}))", "*a*\n{'b': nan}"),
        ("display(1, display_id='d').update(2)", "1\n2"),
    ],
)
def test_cell_shows(code, shown, repl):
    result = repl.execute(PRELUDE + code)
    assert (result.content, result.is_error) == ([shown], False)


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("raise ValueError(b'caf\\xe9'.decode('utf8', 'surrogateescape'))", "ValueError: caf\\udce9"),
        ("raise ValueError('bad ' + chr(0xD83D))", "ValueError: bad \\ud83d"),
        ("raise ExceptionGroup('both', [KeyError('inner')])", "KeyError: 'inner'"),
        ("%no_such_magic", "UsageError"),
        ("os.close(1); os.close(2); 1 / 0", "ZeroDivisionError"),
        ("print('x' * 10**7); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_failed_cell_shows_its_error(code, shown, repl):
    result = repl.execute(PRELUDE + code)
    assert result.is_error
    assert shown in result.content[0]


@pytest.mark.parametrize(
    "code", ["submit_policy?", "submit_policy??", "%pdoc submit_policy", "help(submit_policy)"]
)
def test_help_is_shown(code, repl):
    assert "Check and freeze a policy" in repl.execute(code).content[0]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("exit()", "it exited with code 0"),
        ("os._exit(3)", "it exited with code 3"),
        ("ctypes.string_at(0)", "it crashed with signal 11"),
    ],
)
def test_cell_that_ends_the_kernel_keeps_its_output_and_is_the_one_that_is_told(code, cause, repl):
    result = repl.execute(f"{PRELUDE}print('last words'); {code}")
    assert result.is_error
    assert result.content[0].startswith("last words\n")
    assert f"The kernel died during this cell: {cause}" in result.content[0]
    assert "The REPL was restarted" in result.content[0]
    assert [repl.execute(cell).content for cell in ("x = 1", "print(x)")] == [["(no output)"], ["1"]]


def test_what_a_thread_prints_after_its_cell_is_shown_with_a_later_one(repl):
    start = "go = threading.Event(); thread = threading.Thread(target=lambda: go.wait() and print('late'))"
    assert repl.execute(f"{PRELUDE}{start}; thread.start()").content == ["(no output)"]
    assert repl.execute("go.set(); thread.join()").content == ["late"]


@pytest.mark.parametrize("code", ["sys.stdout.close()", "open(1, 'w').close()"])
def test_closed_stream_is_opened_again_for_the_next_cell(code, repl):
    assert not repl.execute(PRELUDE + code).is_error
    assert repl.execute("print('here')").content == ["here"]


def test_pictures_leave_their_numbers_and_those_left_out_are_named(repl):
    broken = "rich.Image(b'junk', format='png')"
    text, *images = repl.execute(f"{PRELUDE}display({DOT}); print('and'); display({broken}); {DOT}").content
    assert text.startswith(
        "[picture 1]\nand\n[picture 2]\n[picture 3]\n[Pictures left out: 2. The limit is 8"
    )
    assert len(images) == 2
    text, *images = repl.execute(f"for _ in range(10): display({DOT})").content
    assert ("[Pictures left out: 9, 10." in text, len(images)) == (True, 8)
