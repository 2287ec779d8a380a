"""Rules on what a world returns, how long it lasts, and what it gives away for nothing."""

from collections.abc import Mapping

import numpy as np

from dimos_scorers.checks.subject import Broken, Skipped, Subject, describe
from dimos_scorers.server.referee import Referee
from dimos_scorers.world import Score

_FIXED = ("action_low", "action_high", "control_hz", "cameras")


def check_contract(subject: Subject) -> str:
    """Each method returns what `World` says it does."""

    def play(seed: int) -> None:
        world, built = subject.world, subject.world.spec
        referee = subject.start(seed)
        for name in _FIXED:
            if getattr(world.spec, name) != getattr(built, name):
                raise Broken(f"reset() changes spec.{name}. It may change the instruction and provenance.")
        if not world.spec.instruction.strip():
            raise Broken("spec.instruction is empty. Say the task in words.")
        _check_readings(world.sense())
        for camera in world.spec.cameras:
            subject.restart_timer()
            referee.render(camera)
        world.step(np.clip(0.0, world.spec.action_low, world.spec.action_high))
        if not isinstance(score := world.score(), Score):
            raise Broken(f"score() returns a {type(score).__name__}. Return Score(success=..., reward=...).")
        _check_readings(world.sense())
        if not (state := subject.state()).size or not np.isfinite(state).all():
            raise Broken("state() is empty or not finite. Return every number that the next tick depends on.")
        referee.hold()
        world.close()

    subject.fresh(play, subject.seeds[0])
    return "each method returns what it should"


def check_horizon(subject: Subject) -> str:
    """The world can be stepped to its horizon, which nothing moves."""

    def play(seed: int, idle: bool) -> int | None:
        declared = subject.world.spec.horizon
        referee = subject.start(seed)
        try:
            if idle:
                _hold(subject, referee)
            else:
                list(subject.step_randomly(referee, seed, referee.spec.horizon))
        except Exception as error:
            raise Broken(f"On tick {referee.tick} of {referee.spec.horizon}: {describe(error)}") from error
        if (now := subject.world.spec.horizon) != declared:
            raise Broken(f"spec.horizon changes from {declared} to {now}. Set it once, in __init__.")
        return referee.tick if referee.tick == referee.spec.horizon else None

    # Random actions may end an episode early, by success or by divergence.
    for idle in (False, True):
        if ticks := subject.fresh(play, subject.seeds[0], idle):
            return f"the world runs for all {ticks} ticks"
    raise Skipped("every episode ended before the horizon")


def check_idle(subject: Subject) -> str:
    """Neither returning at once, on any seed, nor holding to the horizon, on the first, is a success."""

    def play(seed: int) -> None:
        referee = subject.start(seed)
        if seed == subject.seeds[0]:
            _hold(subject, referee)
        else:
            referee.settle()
        verdict = referee.verdict()
        if verdict["success"] or verdict["solved_at_start"]:
            raise Broken(
                f"Doing nothing succeeds on seed {seed}, at tick {referee.tick if verdict['success'] else 0}. "
                "Start each scene away from its goal, or tighten score()."
            )
        if referee.diverged:
            raise Broken(
                f"Doing nothing diverges on seed {seed}, and a policy would be blamed. Fix the scene."
            )

    for seed in subject.seeds:
        subject.fresh(play, seed)
    return f"doing nothing fails on {len(subject.seeds)} seeds"


def _hold(subject: Subject, referee: Referee) -> None:
    while not referee.over:
        subject.restart_timer()
        referee.hold()


def _check_readings(readings: object) -> None:
    if not isinstance(readings, Mapping):
        raise Broken(f"sense() returns a {type(readings).__name__}. Return a dict of arrays, by name.")
    for name, value in readings.items():
        array = np.asarray(value)
        if not isinstance(name, str) or array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise Broken(f"The reading {name!r} must have a string for a name, and numbers with no NaN.")
