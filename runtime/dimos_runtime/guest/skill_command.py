"""The `skill` command of a sandboxed shell. It runs as a script, on the standard library alone.

The sandbox allows no connection, so a call is a file that the host picks up, and so is its answer.
"""

import json
import os
import sys
import time

CALLS_FOLDER = ".skill-calls"

_USAGE = """usage: skill NAME [KEY=VALUE ...]    a value is JSON if it parses as JSON, and otherwise text
       skill NAME '{"KEY": VALUE}'
       skill --list"""


def main(scratch: str, answers: str, words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(_USAGE)
        return 0
    arguments = {}
    for word in words[1:]:
        key, equals, text = word.partition("=")
        if isinstance(whole := _value(word), dict):
            arguments.update(whole)
        elif equals:
            arguments[key.removeprefix("--")] = _value(text)
        else:
            print(f"{word!r} is not KEY=VALUE.\n{_USAGE}", file=sys.stderr)
            return 2
    name, calls = os.urandom(8).hex(), os.path.join(scratch, CALLS_FOLDER)
    os.makedirs(calls, exist_ok=True)
    with open(os.path.join(calls, f"{name}.draft"), "w", encoding="utf-8") as file:
        json.dump([words[0], arguments], file)
    os.rename(file.name, os.path.join(calls, name))
    while not os.path.exists(os.path.join(answers, name)):
        time.sleep(0.005)
    with open(os.path.join(answers, name), encoding="utf-8") as file:
        text, failed = json.load(file)
    print(text, file=sys.stderr if failed else sys.stdout)
    return int(failed)


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
