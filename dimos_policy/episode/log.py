"""An episode's `log.jsonl`: prints, skill calls and the ending, in order of simulated time."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from dimos_runtime.client.calls import CALL_FIELDS, SkillCall
from dimos_runtime.guest.policy import TICK_DELIMITER

MIN_SNAPSHOTS, MAX_SNAPSHOTS = 9, 18

_VERSION = "1.0"
_STAMP = re.compile(f"{TICK_DELIMITER}([0-9]{{1,9}}){TICK_DELIMITER}")


def episode_log(
    policy_output: str, blueprint_output: str, calls: list[dict[str, Any]], ending: str, steps: int
) -> bytes:
    records = [*map(_call_record, calls), *_printed(policy_output, steps)]
    records.sort(key=lambda record: record["tick"])
    records += (
        {"tick": steps, "module": "blueprint", "event": line} for line in blueprint_output.splitlines()
    )
    records.append({"tick": steps, "module": "episode", "event": ending})
    return "".join(json.dumps(record) + "\n" for record in [{"schema_version": _VERSION}, *records]).encode()


def snapshot_ticks(log: bytes, steps: int) -> list[int]:
    """The ticks worth a picture: the start, the end, and both ends of skill calls, those that failed first.

    Too many are thinned evenly. Too few are filled out, by halving the longest gap.
    """
    records = map(json.loads, log.splitlines())
    calls = [SkillCall(*(each["call"][name] for name in CALL_FIELDS)) for each in records if "call" in each]
    ticks = {0, steps}
    for group in ([call for call in calls if call.failed], calls):
        wanted = sorted({tick for call in group for tick in (call.start_tick, call.end_tick)} - ticks)
        room = min(MAX_SNAPSHOTS - len(ticks), len(wanted))
        ticks.update(wanted[index * len(wanted) // room] for index in range(room))
    while len(ticks) < min(MIN_SNAPSHOTS, steps + 1):
        ticks.add(sum(max(itertools.pairwise(sorted(ticks)), key=lambda gap: gap[1] - gap[0])) // 2)
    return sorted(ticks)


def _printed(output: str, steps: int) -> Iterator[dict[str, Any]]:
    tick = 0
    for line in output.removesuffix("\n").split("\n") if output else ():
        if stamp := _STAMP.match(line):
            tick = min(int(stamp[1]), steps)
        yield {"tick": tick, "module": "policy", "event": _STAMP.sub("", line)}


def _call_record(call: dict[str, Any]) -> dict[str, Any]:
    positional = map(repr, call["args"]) if isinstance(call["args"], list) else [call["args"]]
    named = call["kwargs"]
    keywords = (f"{name}={value!r}" for name, value in named.items()) if isinstance(named, dict) else [named]
    if call["error"]:
        outcome = f"raised {call['error']}"
    else:
        outcome = f"-> {call['result']!r}" if call["finished"] else "was under way when the episode ended"
    event = f"{call['skill']}({', '.join([*positional, *keywords])}) {outcome}"
    return {"tick": call["end_tick"], "module": "skills", "event": event, "call": call}
