"""What sets a run apart from an official one: its seeds, its time limit, its benchmark and its agent."""

import importlib.metadata
import re
from collections.abc import Iterable, Sequence

from dimos_policy.episode.rules import DEFAULT_TIMEOUT_S
from dimos_policy.episode.sandbox import ENTRY_POINTS
from dimos_policy.errors import InfrastructureError, Refused
from dimos_policy.evaluations.policies.benchmark import Benchmark, locate_parts
from dimos_policy.importing import guarded
from dimos_policy.seeds import format_seeds, parse_seeds

_BORROWED = "not the installed "
# LIBERO samples the scenes of the seeds past its official ones.
_SEEDS = re.compile(r"first \d+ seeds|seeds [\d,-]+|sampled scenes")
_TIME_LIMIT = "time limit "


def protocol_departures(benchmark: Benchmark, seeds: Sequence[int], timeout_s: float) -> list[str]:
    """A benchmark that bears the name of an installed one is held to that one's protocol."""
    standard, found = _installed(benchmark) or benchmark, []
    if standard is not benchmark and (parts := _other_parts(benchmark, standard)):
        found.append(f"{_BORROWED}{benchmark.name}: it differs in its {' and '.join(parts)}")
    chosen, default = tuple(sorted(seeds)), parse_seeds(standard.heldout_seeds)
    if chosen != default:
        is_start = chosen == default[: len(chosen)]
        found.append(f"first {len(chosen)} seeds" if is_start else f"seeds {format_seeds(chosen)}")
    if timeout_s > DEFAULT_TIMEOUT_S:
        found.append(f"{_TIME_LIMIT}{timeout_s:.12g} s in place of {DEFAULT_TIMEOUT_S:g} s")
    return found


def binding_departures(departures: Iterable[str], oldest_version: str) -> set[str]:
    """Those that two runs must share to be compared. `oldest_version` is of their two formats."""
    unrecorded = (_TIME_LIMIT, _BORROWED) if oldest_version == "1.0" else ()
    return {each for each in departures if not _SEEDS.fullmatch(each) and not each.startswith(unrecorded)}


def _installed(benchmark: Benchmark) -> Benchmark | None:
    """The one that is registered under its name. No plugin can take over a name of ours."""
    entries = list(importlib.metadata.entry_points(group=ENTRY_POINTS, name=benchmark.name))
    ours = [entry for entry in entries if entry.dist and entry.dist.name == "dimos-policy"]
    namesakes = []
    for entry in ours or entries:
        try:
            loaded: object = guarded(entry.name, entry.load)
        except (Refused, InfrastructureError):
            continue  # A broken plugin defines no protocol.
        if loaded is benchmark:
            return benchmark
        if isinstance(loaded, Benchmark):
            namesakes.append(loaded)
    return namesakes[0] if namesakes else None


def _other_parts(benchmark: Benchmark, standard: Benchmark) -> list[str]:
    ours, theirs = ((*locate_parts(each), dict(each.options)) for each in (benchmark, standard))
    parts = zip(("world", "blueprint", "options"), ours, theirs, strict=True)
    return [name for name, a, b in parts if a != b]
