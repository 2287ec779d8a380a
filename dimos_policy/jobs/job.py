"""A unit of work that any worker can do, and do again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dimos_policy.errors import InfrastructureError

RETRIES = 2

Value = TypeVar("Value", covariant=True)


class CodeChanged(InfrastructureError):
    """A process loaded a file that has changed under the run. It ends the run, and is not retried."""


@dataclass(frozen=True)
class JobResult(Generic[Value]):
    value: Value
    files: Mapping[str, bytes] = field(default_factory=dict)
    log: str = ""
    """For the run's log."""


@dataclass(frozen=True)
class Job(Generic[Value]):
    key: str
    """The same in a resumed run."""
    work: Callable[[], JobResult[Value]]
    """Serialisable, with its inputs: a `functools.partial`. An `InfrastructureError` from it is retried."""
    affinity: str = ""
    """Jobs that need the same templates have the same, and tend to go to the same worker."""
    retries: int = RETRIES


@dataclass(frozen=True)
class Finished(Generic[Value]):
    job: Job[Value]
    result: JobResult[Value] | None
    """None if every attempt failed."""
    failures: Sequence[InfrastructureError]

    @property
    def attempts(self) -> int:
        return len(self.failures) + (self.result is not None)

    def require(self) -> JobResult[Value]:
        if self.result is None:
            raise self.failures[-1]
        return self.result
