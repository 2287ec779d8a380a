"""What a run of an adapter stores besides a suite's files: its manifest, and a record of each question."""

import json
from collections.abc import Sequence
from typing import Any

from dimos_policy.store.files import sha256
from dimos_policy.store.records import Record
from dimos_policy.store.results import CaseResult
from dimos_policy.store.steps import Content

MANIFEST_FILE = "manifest.json"
RECORD_FILE = "record.json"
BENCHMARK_FOLDER = "benchmark"


class Question(Record):
    id: str
    ordinal: int
    """Its row in the benchmark, from 0."""
    group: str
    sha256: str


class Manifest(Record):
    schema_version: str = "1.0"
    task: str
    revision: str
    """The benchmark's."""
    seed: int
    seed_drawn: bool
    groups: int
    groups_available: int
    provenance: dict[str, Any]
    dimos_policy_revision: str | None
    questions: tuple[Question, ...]


class QuestionRecord(CaseResult):
    ordinal: int
    question_sha256: str
    prediction: Any = None
    """What the benchmark's parser read from the answer."""


def question_digest(parts: Sequence[Content]) -> str:
    """Of a text's UTF-8 bytes. Of several parts: of a JSON list of each part's type and digest."""
    digests = [
        ("text", sha256(p.encode())) if isinstance(p, str) else ("image", sha256(p.data)) for p in parts
    ]
    return digests[0][1] if len(digests) == 1 else sha256(json.dumps(digests).encode())
