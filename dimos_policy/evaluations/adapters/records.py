"""What a run of an adapter stores besides a suite's files: its manifest, and a record of each question."""

from typing import Any

from dimos_policy.store.records import Record
from dimos_policy.store.results import CaseResult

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
