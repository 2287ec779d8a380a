"""Two scripted agents for the apartment suite. No model makes their choices, so they need no key.

dimos-policy eval run apartment-rooms --agent examples/apartment/explorer.py:Explorer --output runs/explorer
"""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from dimos_policy import Agent, AgentResult, Step, ToolCall, Usage

METRES_PER_CHARACTER = 0.2
# More than half a doorway, so that space with this much clearance falls apart into rooms.
CLEARANCE = 0.75

Point = tuple[float, float]


def read_rooms(drawing: str) -> tuple[int, list[Point]]:
    """From `draw_map`: how many rooms it shows, and the most open point of each that the track has not crossed."""
    ruler, *lines = drawing.splitlines()
    left, top = float(ruler.split("|")[1]), float(lines[0].split()[0])
    page = np.array([list(line.split()[1]) for line in lines])
    clearance = ndimage.distance_transform_edt(np.isin(page, list(".o@"))) * METRES_PER_CHARACTER
    rooms, count = ndimage.label(clearance > CLEARANCE)
    unvisited = sorted(set(range(1, count + 1)) - set(rooms[np.isin(page, list("o@"))].tolist()))
    middles = [ndimage.maximum_position(clearance, rooms, room) for room in unvisited]
    return count, [
        (left + col * METRES_PER_CHARACTER, top - row * METRES_PER_CHARACTER) for row, col in middles
    ]


def explore(call: Callable[..., Any]) -> int:
    """Enter each room on the map, and go to the nearest frontier when none is left. Returns the count."""
    here, tried = (0.0, 0.0), []
    while True:
        count, rooms = read_rooms(call("draw_map"))
        frontiers = [(each["x"], each["y"]) for each in call("find_frontiers")]
        goals = sorted(rooms, key=lambda room: math.dist(room, here)) + frontiers
        goals = [goal for goal in goals if all(math.dist(goal, old) > 0.2 for old in tried)]
        if not goals:
            return count
        tried.append(goals[0])
        pose = call("move_to", x=float(goals[0][0]), y=float(goals[0][1]))["pose"]
        here = pose["x"], pose["y"]


class _Stopped(Exception):
    """A skill answered with an error, as it does once the time or the ticks have run out."""


class Explorer(Agent):
    """It has the skills as a model has them: as tools that answer in text."""

    name = "explorer"

    def describe(self):
        return {**super().describe(), "scripted": True}

    def run(self, prompt, tools, limits):
        by_name, steps = {tool.name: tool for tool in tools}, []

        def call(skill, **arguments):
            result = by_name[skill].call(arguments)
            made = ToolCall(
                id=f"call-{len(steps)}",
                name=skill,
                arguments=arguments,
                result=tuple(result.content),
                is_error=result.is_error,
            )
            steps.append(Step(calls=(made,)))
            if result.is_error:
                raise _Stopped(result.content[0])
            return result.content[0] if skill == "draw_map" else json.loads(result.content[0])

        try:
            answer = f"ANSWER: {explore(call)}"
        except _Stopped as why:
            answer = f"I could not finish. {why}"
        return AgentResult([*steps, Step(message=answer)], answer, Usage(), "answer")


class StandStill(Agent):
    """It never moves, and always gives the same count."""

    name = "stand_still"
    guess: int = 3

    def describe(self):
        return {**super().describe(), "scripted": True}

    def run(self, prompt, tools, limits):
        answer = f"ANSWER: {self.guess}"
        return AgentResult([Step(message=answer)], answer, Usage(), "answer")
