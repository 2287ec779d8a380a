"""The tables of a Memory2 file, and the flags in the header of a file that we write."""

import json
import re
import sqlite3

FORMAT_VERSION = 1
"""SQLite's `user_version` in our files."""

FLAG_OFFSET = 68
"""Of SQLite's `application_id`, which stands in for a lock: it says whether a batch is being written."""
AT_REST = b"DPM2"
IN_FLUX = b"DPM~"

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
POSE_COLUMNS = ("pose_x", "pose_y", "pose_z", "pose_qx", "pose_qy", "pose_qz", "pose_qw")
COLUMNS = ("id", "ts", "value", *POSE_COLUMNS, "tags")


def table_names(stream: str) -> set[str]:
    """Every name that a stream takes up, in lower case, since SQLite ignores case."""
    suffixes = ("", "_blob", "_vec", "_rtree", "_rtree_node", "_rtree_parent", "_rtree_rowid")
    return {stream.lower() + suffix for suffix in suffixes}


def create_registry(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("CREATE TABLE _streams (name TEXT PRIMARY KEY, config TEXT NOT NULL)")


def create_stream(connection: sqlite3.Connection, name: str, payload: str, codec: str) -> None:
    pose = ", ".join(f"{column} REAL" for column in POSE_COLUMNS)
    config = json.dumps({"payload_module": payload, "codec_id": codec})
    connection.execute("INSERT INTO _streams VALUES (?, ?)", (name, config))
    connection.execute(
        f'CREATE TABLE "{name}" (id INTEGER PRIMARY KEY, ts REAL NOT NULL, value NUMERIC, {pose}, tags BLOB)'
    )
    connection.execute(f'CREATE TABLE "{name}_blob" (id INTEGER PRIMARY KEY, data BLOB NOT NULL)')
    connection.execute(
        f'CREATE VIRTUAL TABLE "{name}_rtree" USING rtree(id, x_min, x_max, y_min, y_max, z_min, z_max)'
    )
