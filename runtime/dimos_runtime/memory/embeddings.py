"""Search by cosine similarity, over the plain tables in which DimOS's sqlite-vec extension keeps vectors."""

from typing import Any

import numpy as np

from dimos_runtime.memory.database import Database
from dimos_runtime.memory.errors import UnreadableMemory

DEFAULT_HITS = 4096


def nearest(database: Database, stream: str, query: Any, k: int) -> list[tuple[int, float]]:
    """The ids and similarities of the `k` most similar rows, best first. Reads a chunk at a time."""
    wanted = np.asarray(query.to_numpy() if hasattr(query, "to_numpy") else query, dtype=np.float64).ravel()
    if not 0 < np.linalg.norm(wanted) < np.inf:
        raise ValueError("The vector to search for must be finite and not zero.")
    chunks, vectors = f"{stream}_vec_chunks", f"{stream}_vec_vector_chunks00"
    sql = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name IN (?, ?)"
    if len(database.rows(sql, [chunks, vectors])) < 2:
        return []
    sql = (
        f'SELECT chunk_id, validity, rowids, vectors FROM "{chunks}" JOIN "{vectors}" AS v '
        "ON v.rowid = chunk_id WHERE chunk_id > ? ORDER BY chunk_id LIMIT 1"
    )
    best: list[tuple[int, float]] = []
    chunk = 0
    while found := database.rows(sql, [chunk]):
        chunk, validity, ids, values = found[0]
        try:
            ids = np.frombuffer(ids, "<i8")
            used = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little").astype(bool)
            stored = np.frombuffer(values, "<f4").reshape(len(ids), -1)[used].astype(np.float64)
        except (ValueError, TypeError, IndexError) as error:
            raise UnreadableMemory(f"{database.path}: the embeddings of {stream!r} are damaged.") from error
        if stored.shape[1] != len(wanted):
            raise ValueError(
                f"The embeddings of {stream!r} have {stored.shape[1]} numbers, not {len(wanted)}."
            )
        lengths = np.linalg.norm(stored, axis=1) * np.linalg.norm(wanted)
        cosines = stored @ wanted / np.where(lengths > 0, lengths, np.inf)
        best = sorted(
            [*best, *zip(ids[used].tolist(), cosines.tolist(), strict=True)], key=lambda hit: -hit[1]
        )[:k]
    return [(row_id, max(cosine, 0.0)) for row_id, cosine in best]
