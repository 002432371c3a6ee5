"""Letting go of a DuckDB file that we wrote, so that the next program to open it does no harm.

DuckDB reads a file's header before it takes the lock, and writes a new one as it closes the file.
A program that opened the file in between would write over our last commit. So we write the header
first, and keep the lock for a moment: whoever has read the old one then finds the file locked.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

import duckdb
from msgspec import Struct

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.session import translated_errors
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote

PAUSE_SECONDS = 0.05

FileState = list[tuple[int, int]]


class _Use(Struct):
    """This process's connections to one file, which share one lock."""

    opened_as: FileState
    connections: int = 0
    may_be_written: bool = False


_uses: dict[Path, _Use] = {}
_counting = threading.RLock()  # the garbage collector may close a lake at any moment


class HeldFile:
    """One of our connections to a file. The last to close hands the file over, if it
    was written.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, path: Path, *, write: bool) -> None:
        self._connection, self._path = connection, path
        with _counting:
            self._use = _uses.setdefault(path, _Use(state_of(path)))
            self._use.connections += 1
            self._use.may_be_written |= write

    def close(self) -> None:
        with _counting:
            self._use.connections -= 1
            if is_last := not self._use.connections:
                _uses.pop(self._path, None)
        try:
            if is_last and self._use.may_be_written:
                hand_over(self._connection, self._path, self._use.opened_as)
        finally:
            self._connection.close()


def hand_over(connection: duckdb.DuckDBPyConnection, path: Path, opened_as: FileState) -> None:
    """Checkpoint a file that was written, and pause with its lock held, so it is safe to close."""
    if state_of(path) == opened_as and not _log_of(path).exists():
        return
    try:
        _checkpoint_and_pause(connection, path)
    except KeyboardInterrupt:
        _checkpoint_and_pause(connection, path)
        raise


def state_of(path: Path) -> FileState:
    """Give the times at which the file and its log were last written, and their sizes."""
    found = []
    for file in (path, _log_of(path)):
        with suppress(OSError):
            facts = file.stat()
            found.append((facts.st_mtime_ns, facts.st_size))
    return found


def _checkpoint_and_pause(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Write the log into the file, and wait, so that a program that is opening it sees that."""
    if _log_of(path).exists():
        # On a full disk, or beside a caller's transaction, the commits stay safe in the log.
        with suppress(LakeError), translated_errors():
            connection.execute(f"checkpoint {quote(_database_in_file(connection))}")
    time.sleep(PAUSE_SECONDS)


def _database_in_file(connection: duckdb.DuckDBPyConnection) -> str:
    """Name the database to checkpoint.

    For a DuckLake that is its catalog, since a checkpoint of the lake itself would expire
    snapshots.
    """
    lake = catalog.choose_lake(catalog.attached(connection))
    if lake.is_native:
        return lake.name
    [(options,)] = connection.execute(
        f"select options from duckdb_databases() where database_name = {literal(lake.name)}"
    ).fetchall()
    return catalog.ducklake_catalog(lake.name, options)


def _log_of(path: Path) -> Path:
    """Give the path of a file's write-ahead log."""
    return path.with_name(f"{path.name}.wal")
