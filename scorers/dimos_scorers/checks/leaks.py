"""The rule that readings give away neither the score nor the whole state."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_scorers.checks.subject import Broken, Subject

Episode = dict[str, Any]

_EPISODES = 12
_SCORE_WORDS = re.compile(
    r"(?<![a-z])(success(ful)?|succeeded|rewards?|score|solved)(?![a-z])", re.IGNORECASE
)
# Wide enough for a copy in single precision.
_TOLERANCE = 1e-4


def check_readings(subject: Subject) -> str:
    """No reading is the score, and some of the state stays unknown to a policy that has them all."""
    episodes = [subject.fresh(_record, subject, seed) for seed in subject.seeds[:_EPISODES]]
    episodes = [each for each in episodes if len(each["state"]) > 0]
    # A scene with other objects has other columns, and cannot be compared.
    episodes = [each for each in episodes if _layout(each) == _layout(episodes[0])]
    if len(episodes) < 2:
        return "sense() does not use the score; too few episodes were alike to compare values"
    names = list(episodes[0]["readings"])
    for name in names:
        for what in ("score", "gain"):
            if _given_away(episodes, what, [name]).any():
                raise Broken(f"The reading {name!r} follows the reward or success. Leave it out of sense().")
    known = _given_away(episodes, "state", names)
    if known.size and known.all():
        raise Broken(
            f"The readings ({', '.join(names)}) give the whole of state(). Return only what a real robot "
            "would measure, and let cameras show the rest."
        )
    return f"the readings give {known.sum()} of the {known.size} numbers that vary in the state, and no score"


def _record(subject: Subject, seed: int) -> Episode:
    """Each tick's readings, state, score, and gain in reward, as rows."""
    referee, rows, previous = subject.start(seed), [], 0.0
    _check_sense_alone(subject)
    for tick in subject.step_randomly(referee, seed):
        if tick:
            score, readings = subject.world.score(), referee.sense()
            flat = {name: np.array(value, dtype=np.float64).ravel() for name, value in readings.items()}
            rows.append((flat, subject.state(), [score.success, score.reward], [score.reward - previous]))
            previous = score.reward
    shapes = [([(name, len(value)) for name, value in row[0].items()], len(row[1])) for row in rows]
    rows = [row for row, shape in zip(rows, shapes, strict=True) if shape == shapes[0]]
    columns = {name: np.array([row[0][name] for row in rows]) for name in (rows[0][0] if rows else ())}
    others = {
        what: np.array([row[index] for row in rows], dtype=np.float64)
        for index, what in enumerate(("state", "score", "gain"), 1)
    }
    return {"readings": columns, **others}


def _check_sense_alone(subject: Subject) -> None:
    """Random actions seldom succeed, so a reading of success has to be found by its name or its source."""

    def refuse() -> None:
        raise Broken("sense() calls score(). A policy must judge its own progress: leave the score out.")

    vars(subject.world)["score"] = refuse
    readings = subject.world.sense()
    del vars(subject.world)["score"]
    for name in readings:
        if _SCORE_WORDS.search(name):
            raise Broken(
                f"The reading {name!r} is named for the score. Leave it out of sense(), or rename it."
            )


def _layout(episode: Episode) -> object:
    return episode["state"].shape[1], {name: rows.shape[1] for name, rows in episode["readings"].items()}


def _given_away(episodes: list[Episode], what: str, names: list[str]) -> NDArray[np.bool_]:
    """For each number of `what` that varies between episodes, whether it is a linear function of the readings."""
    secrets = [each[what] for each in episodes]
    # Constants and clocks are no secret.
    longest = max(secrets, key=len)
    varies = np.any([(np.abs(rows - longest[: len(rows)]) > 1e-9).any(axis=0) for rows in secrets], axis=0)
    wanted = np.concatenate(secrets)[:, varies]
    shown = np.concatenate(
        [
            np.column_stack([np.ones(len(each[what])), *(each["readings"][n] for n in names)])
            for each in episodes
        ]
    )
    shown = shown[:, np.isfinite(shown).all(axis=0)]
    copies = {column.tobytes() for column in shown.astype(np.float32).T}
    copied = np.array([column.tobytes() in copies for column in wanted.astype(np.float32).T], dtype=np.bool_)
    # Enough readings fit anything, so the fit must also predict an episode that it has not seen.
    seen = len(wanted) - len(secrets[-1])
    weights = np.linalg.lstsq(shown[:seen], wanted[:seen], rcond=1e-7)[0]
    error = np.abs(shown @ weights - wanted).max(axis=0)
    return np.asarray(copied | (error <= _TOLERANCE * np.ptp(wanted, axis=0)))
