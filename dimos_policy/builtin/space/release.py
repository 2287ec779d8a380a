"""Which SPACE we run: its pins, its tasks, and their question files, looked over before SPACE is given them."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from dimos_policy.errors import Refused, unknown
from dimos_policy.store.files import sha256

SOURCE_URL = "https://github.com/apple/ml-space-benchmark.git"
COMMIT = "564e43932adc84543800dd56b99cee37efaeabd8"
DATA_URL = "https://ml-site.cdn-apple.com/datasets/space/space.tar.gz"
DATA_SHA256 = "fd4cc8964224f4732d8741ee298b8bbd43f11123911846ef78278b4a3f3ce82d"
DATA_FOLDER = "SPACE_data_release"
QUESTION_FILE = "qas.json"
GROUP_ROWS = 4

TEXT_TASKS = {
    "CBTT_text": 50,
    "DirectionEstimationBEVText": 150,
    "DistanceEstimationBEVText": 135,
    "JLO_text": 50,
    "MPFB_text": 50,
    "MRT_text": 40,
    "MapSketchingBEVText": 30,
    "PTT_text": 100,
    "SAdd_text": 50,
    "SAtt_text": 100,
}
"""With the number of stimuli in the official data."""

_SPATIAL = ("DirectionEstimation", "DistanceEstimation", "MapSketching")
IMAGE_TASKS = (
    *(f"{name}_vision" for name in ("CBTT", "JLO", "MPFB", "MRT", "PTT", "SAdd", "SAtt", "WLT")),
    *(f"{name}{view}" for name in _SPATIAL for view in ("BEVImage", "Ego")),
)

_INTERACTIVE = ("routeretracing", "shortcut", "novelshortcut", "mct", "cswm")
DATA_PREFIX = PurePosixPath("data", DATA_FOLDER)
"""Where SPACE's questions expect the data, from the folder in which it runs."""

_MEDIA = ("IMAGE:", "VIDEO:")


def check_task(name: str) -> None:
    if name in TEXT_TASKS or name in IMAGE_TASKS:
        return
    refusal = unknown("SPACE task", name, [*TEXT_TASKS, *IMAGE_TASKS])
    if name.lower().startswith(_INTERACTIVE):
        raise Refused(f"SPACE's interactive tasks are not supported yet. {refusal}")
    raise refusal


@dataclass(frozen=True)
class QuestionFile:
    path: Path
    sha256: str
    rows: list[dict[str, Any]]

    def check_media(self, ordinal: int) -> None:
        """SPACE's loader would also open an address, or a camera, if a row named one."""
        question = self.rows[ordinal]["question"]
        for part in question if isinstance(question, list) else ():
            if part.startswith(_MEDIA):
                named = PurePosixPath(part.partition(":")[2])
                known = named.is_relative_to(DATA_PREFIX)
                file = self.path.parents[1] / named.relative_to(DATA_PREFIX) if known else Path(named)
                if not (file.is_absolute() and file.is_file()):
                    raise Refused(
                        f"{self.path}: row {ordinal} names {named}, which is not a file of the data. "
                        f"Paths start with {DATA_PREFIX}/. Correct it, or unpack the data again."
                    )

    def is_flat(self, group: int) -> bool:
        """Whether the right answer stands in another place in each of the group's rows."""
        rows = self.rows[group * GROUP_ROWS : (group + 1) * GROUP_ROWS]
        return len({json.dumps(row["answer"]) for row in rows}) == GROUP_ROWS


def find_release(folder: Path, task: str) -> Path:
    """The folder that holds the tasks: `folder` itself, or the one that the archive unpacks to within it."""
    for release in (folder, folder / DATA_FOLDER, folder / DATA_PREFIX):
        if (release / task / QUESTION_FILE).is_file():
            return release.resolve()
    raise Refused(
        f"{folder} holds no {task}/{QUESTION_FILE}. Give --data the {DATA_FOLDER} folder, or its archive."
    )


def read_questions(release: Path, task: str) -> QuestionFile:
    path = release / task / QUESTION_FILE
    try:
        data = path.read_bytes()
        rows = json.loads(data)
        json.dumps(rows, ensure_ascii=False, allow_nan=True).encode()
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path} is not valid JSON: {error}. Unpack the data again.") from None
    if not isinstance(rows, list) or not rows or len(rows) % GROUP_ROWS:
        found = f"{len(rows)} rows" if isinstance(rows, list) else "no list"
        raise Refused(f"{path} holds {found}. It must be a list with {GROUP_ROWS} rows for each stimulus.")
    for ordinal, row in enumerate(rows):
        # SPACE would count a reply that it cannot read as equal to an answer of null.
        if not isinstance(row, dict) or row.get("answer") is None or not _is_question(row.get("question")):
            raise Refused(
                f'{path}: row {ordinal} must have a "question", which is text or a list of texts, and an "answer".'
            )
    return QuestionFile(path, sha256(data), rows)


def _is_question(value: object) -> bool:
    parts = value if isinstance(value, list) else [value]
    return all(isinstance(part, str) for part in parts) and any(parts)
