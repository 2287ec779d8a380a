"""One stored stream, read a page at a time, or searched by its embeddings."""

import json
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dimos_runtime.memory.codecs import decode
from dimos_runtime.memory.database import Database, Row
from dimos_runtime.memory.errors import UnreadableData, UnreadableMemory
from dimos_runtime.memory.observation import Observation, Query
from dimos_runtime.memory.schema import COLUMNS, IDENTIFIER
from dimos_runtime.memory.tags import parse_tags

PAGE_ROWS = 512
RANKED_IDS = 65_536
"""How many ids one pass of a sort keeps. A whole sort needs memory, or a temporary file, for every row."""
_SMALL_BLOB = 2048
_NEARBY = 16
DEFAULT_HITS = 4096


class Table:
    def __init__(self, database: Database, name: str, config: str) -> None:
        self.name = name
        self._database = database
        try:
            settings = json.loads(config)
            self.payload, self.codec = str(settings["payload_module"]), str(settings["codec_id"])
            store = settings.get("blob_store") or {}
            outside = store.get("config", {})
            self._outside = outside.get("path") or outside.get("root")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise self._damaged(f"its entry in _streams is not valid ({error!r})") from error
        # A view in a table's place could compute for ever.
        kinds: dict[str, str] = dict(database.rows("SELECT name, type FROM sqlite_master"))
        if not IDENTIFIER.fullmatch(name) or kinds.get(name) != "table":
            raise self._damaged("it has no table")
        if "view" in (kinds.get(f"{name}_blob"), kinds.get(f"{name}_rtree")):
            raise self._damaged("it has a view in place of a table")
        self._select = f'SELECT {", ".join(COLUMNS)} FROM "{name}"'
        self._read_ahead: dict[int, bytes] = {}
        self._last_blob: int | None = None

    def observations(self, query: Query) -> Iterator[Observation]:
        if query.similar_to is not None:
            return query.apply(self._most_similar(query))
        in_python = [each.matches for each in query.filters if not each.sql]
        if not in_python:
            return self._observe(self._rows(query))
        found = self._observe(self._rows(replace(query, offset=0, limit=None)))
        for matches in in_python:
            found = filter(matches, found)
        return query.window(found)

    def count(self, query: Query) -> int:
        if query.similar_to is not None or not all(each.sql for each in query.filters):
            return sum(1 for _ in self.observations(query))
        where, parameters = self._where(query)
        sql = f'SELECT count(*) FROM "{self.name}"' + (f" WHERE {where}" if query.filters else "")
        count = max(int(self._database.rows(sql, parameters)[0][0]) - query.offset, 0)
        return count if query.limit is None else min(count, query.limit)

    def size_bytes(self) -> int | None:
        if self._outside:
            return None
        if not self._has_blobs():
            return 0
        return int(self._database.rows(f'SELECT total(length(data)) FROM "{self.name}_blob"')[0][0])

    def _rows(self, query: Query) -> Iterator[Row]:
        """The rows that pass the query's SQL filters, among those that exist now."""
        where, parameters = self._where(query)
        newest = self._database.rows(f'SELECT max(id) FROM "{self.name}"')[0][0]
        # The plus keeps SQLite from preferring this bound to an index.
        where, parameters = f"{where} AND +id <= ?", [*parameters, newest]
        if query.order in (None, "id") and not any(each.spatial for each in query.filters):
            return chain.from_iterable(self._pages_by_id(query, where, parameters))
        return chain.from_iterable(self._pages_by_rank(query, where, parameters))

    def _pages_by_id(self, query: Query, where: str, parameters: list[object]) -> Iterator[list[Row]]:
        direction, beyond = ("DESC", "<") if query.descending else ("ASC", ">")
        resume, offset = "", query.offset
        for size in _page_sizes(query.limit, PAGE_ROWS):
            sql = f"{self._select} WHERE {where} {resume} ORDER BY id {direction} LIMIT ? OFFSET ?"
            page = self._database.rows(sql, [*parameters, size, offset])
            yield page
            if len(page) < size:
                return
            resume, offset = f"AND id {beyond} {int(page[-1][0])}", 0

    def _pages_by_rank(self, query: Query, where: str, parameters: list[object]) -> Iterator[list[Row]]:
        key = query.order or "id"
        if key not in ("id", "ts"):
            key = f"coalesce({key}, -9e999)"
        direction, beyond = ("DESC", "<") if query.descending else ("ASC", ">")
        source, offset = f'FROM "{self.name}" WHERE', query.offset
        resume, last = "", list[object]()
        for size in _page_sizes(query.limit, RANKED_IDS):
            sql = f"SELECT id {source} {where} {resume} ORDER BY {key} {direction}, id LIMIT ? OFFSET ?"
            ids = self._database.read(sql, [*parameters, *last, size, offset], _first_column)
            for start in range(0, len(ids), PAGE_ROWS):
                yield self._rows_with_ids(ids[start : start + PAGE_ROWS].tolist())
            if len(ids) < size:
                return
            rank = self._database.rows(f"SELECT {key} {source} id = ?", ids[-1:].tolist())[0][0]
            resume, last, offset = f"AND ({key} {beyond} ? OR {key} = ? AND id > ?)", [rank, rank, ids[-1]], 0

    def _rows_with_ids(self, ids: list[int]) -> list[Row]:
        sql = f"{self._select} WHERE id IN ({','.join('?' * len(ids))})"
        found = {row[0]: row for row in self._database.rows(sql, ids)}
        return [found[each] for each in ids if each in found]

    def _most_similar(self, query: Query) -> Iterator[Observation]:
        for row_id, similarity in nearest(self._database, self.name, query.similar_to, query.hits):
            for observation in self._observe(self._rows_with_ids([row_id])):
                observation.similarity = similarity
                yield observation

    def _where(self, query: Query) -> tuple[str, list[object]]:
        in_sql = [each for each in query.filters if each.sql]
        where = " AND ".join(each.sql.format(table=self.name) for each in in_sql)
        return where or "1", [parameter for each in in_sql for parameter in each.parameters]

    def _observe(self, rows: Iterable[Row]) -> Iterator[Observation]:
        load_tags, load_data = self._parse_tags, self._load
        for row in rows:
            pose: Any = None if row[3] is None else row[3:10]
            if row[2] is None:
                yield Observation(row[0], row[1], pose, row[10], row[0], load_tags, load_data)
            else:
                observation = Observation(row[0], row[1], pose, row[10], row[2], load_tags)
                observation.inline_value = row[2]
                yield observation

    def _parse_tags(self, stored: str | bytes | None) -> dict[str, Any]:
        try:
            return parse_tags(stored)
        except ValueError as error:
            raise self._damaged(f"a row's tags are not valid ({error})") from error

    def _load(self, row_id: int) -> Any:
        blob = self.blob(row_id)
        try:
            return decode(self.payload, self.codec, blob)
        except (ValueError, RecursionError) as error:
            raise self._undecodable(row_id, str(error)) from error

    def blob(self, row_id: int) -> bytes:
        """The stored bytes. When rows are read in order, the small ones that follow come along."""
        previous, self._last_blob = self._last_blob, row_id
        if (blob := self._read_ahead.get(row_id)) is not None:
            return blob
        if self._outside:
            raise self._undecodable(row_id, f"its data is outside the file, in {self._outside}. Use DimOS")
        low = high = row_id
        if previous is not None and abs(row_id - previous) <= _NEARBY:
            low, high = (row_id, row_id + PAGE_ROWS) if row_id > previous else (row_id - PAGE_ROWS, row_id)
        if len(self._read_ahead) == 1 and sum(map(len, self._read_ahead.values())) > _SMALL_BLOB:
            low = high = row_id
        sql = (
            f'SELECT id, CAST(data AS BLOB) FROM "{self.name}_blob" '
            f"WHERE id BETWEEN ? AND ? AND (id = ? OR length(data) <= {_SMALL_BLOB})"
        )
        found: dict[int, bytes] = dict(self._database.rows(sql, (low, high, row_id)))
        self._read_ahead = found
        if (blob := found.get(row_id)) is None:
            raise self._undecodable(row_id, "the file has no data for it")
        return blob

    def _has_blobs(self) -> bool:
        # DimOS creates this table with the first blob, so a stream of numbers has none.
        return bool(self._database.rows("SELECT 1 FROM sqlite_master WHERE name = ?", [f"{self.name}_blob"]))

    def _damaged(self, cause: str) -> UnreadableMemory:
        return UnreadableMemory(
            f"{self._database.path}: the stream {self.name!r} is damaged: {cause}. Copy or record it again."
        )

    def _undecodable(self, row_id: int, cause: str) -> UnreadableData:
        return UnreadableData(
            f"{self._database.path}: cannot decode row {row_id} of the stream {self.name!r} "
            f"({self.payload}, codec {self.codec}): {cause}."
        )


def _first_column(rows: Iterable[Row]) -> "array[int]":
    return array("q", (row[0] for row in rows))


def _page_sizes(limit: int | None, most: int) -> Iterator[int]:
    while limit is None or limit > 0:
        yield most if limit is None else min(limit, most)
        limit = None if limit is None else limit - most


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
