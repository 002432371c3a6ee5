"""Opening a DuckDB file, which one process holds at a time, or borrowing a connection."""

from __future__ import annotations

import os
import random
import re
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.duckdb.lock_handover import HeldFile, state_of
from dataraft_dbt.engines.duckdb.profile import lake_file, lake_name, name_of_file
from dataraft_dbt.engines.duckdb.session import first_line, interruptible, translated_errors
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.errors import ConfigError, LakeBusy, LakeError, LakeMissing
from dataraft_dbt.sql.standard import literal, quote

_HELD = re.compile(
    r"could not set lock|conflicting lock|another process|file handle conflict", re.I
)
_CREDENTIALS = re.compile(r"=|:.*@")
_OTHER_MODE = "different configuration"
Opener = Callable[[], duckdb.DuckDBPyConnection]

# Readers in this process stand back for a waiting writer, or it might never get its turn.
_waiting_writers: Counter[Path] = Counter()
_opening = threading.Lock()


def open_connection(
    location: Location, *, write: bool, timeout: float
) -> duckdb.DuckDBPyConnection:
    """Open a lake's file, waiting for its lock, or borrow the caller's connection."""
    if isinstance(location, duckdb.DuckDBPyConnection):
        _refuse_open_transaction(location)
        return location
    settings: Mapping[str, Any] = {}
    if isinstance(location, Profile):
        settings = location.settings
        location = lake_file(settings)
    if not isinstance(location, str | os.PathLike):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Pass its connection.")
    path = existing_file(str(location))
    return wait_for(path, write, timeout, lambda: _open(path, write, settings))


@interruptible()
def create_file(path: str, profile: Mapping[str, Any]) -> None:
    """Create an empty DuckDB file, which appears whole or not at all.

    DuckDB can never open a file whose header was cut short.
    """
    try:
        with TemporaryDirectory(dir=Path(path).parent, prefix=".dataraft-") as folder:
            empty = Path(folder, "empty.duckdb")
            duckdb.connect(str(empty), config=dict(profile.get("config_options") or {})).close()
            try:
                os.link(empty, path)  # unlike a rename, it spares a file that another has just made
            except OSError:
                if not Path(path).exists():  # the file system has no links
                    empty.rename(path)
    except (duckdb.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else first_line(error)
        raise LakeError(f"Can't create {path}: {cause}. Check its folder.") from None


def existing_file(location: str) -> Path:
    """Give the absolute path of a lake's file. Refuse one that is missing or is no file."""
    location = location.removeprefix("duckdb://")
    if location.lstrip("/").startswith(("ducklake:", ":memory:")):
        raise ConfigError(
            f"A {location.strip('/:').partition(':')[0]!r} database can't be opened as a lake. "
            "Give dbt's profile the `path` of a DuckDB file."
        )
    path = user_path(location).resolve()
    if _CREDENTIALS.search(location) and not os.path.exists(path):  # noqa: PTH110
        raise ConfigError(
            "The lake looks like a connection string, and is neither a file nor a URL. Write it "
            "as postgresql://user:password@host/database, or give a DuckDB file."
        )
    # DuckDB would create a missing file. We never open it ourselves: closing any handle on a file
    # gives up the lock that this process may hold on it.
    try:
        is_file = stat.S_ISREG(path.stat().st_mode)
    except OSError as error:
        raise (LakeMissing if isinstance(error, FileNotFoundError) else LakeError)(
            f"Can't open the lake {path}: {error.strerror}. Check the path; `dbt build` creates "
            "the file."
        ) from None
    if not is_file:
        raise _not_a_database(path)
    return path


def _not_a_database(path: Path) -> LakeError:
    """Word the error for a file that is no DuckDB database."""
    return LakeError(f"{path} is not a DuckDB database. Give the file that dbt builds into.")


def wait_for(path: Path, write: bool, timeout: float, open_it: Opener) -> duckdb.DuckDBPyConnection:
    """Call `open_it` until the file's lock is free, or raise `LakeBusy` after the timeout."""
    deadline = time.monotonic() + timeout
    holder = "a writer in this process is waiting for it"
    with _opening:
        _waiting_writers[path] += write
    try:
        while True:
            try:
                if write or not _waiting_writers[path] or time.monotonic() >= deadline:
                    if connection := _open_unchanged(path, write, open_it):
                        return connection
                    holder = "other writers kept changing it"
            except duckdb.Error as error:
                holder = first_line(error).partition(" See also")[0]
                if _OTHER_MODE in holder:
                    holder = "this process has it open read-only or with other options"
                elif "not a valid DuckDB database" in holder:
                    raise _not_a_database(path) from None
                elif not _HELD.search(holder):
                    raise LakeError(
                        f"Can't open the lake {path}: {holder}. Check the file's permissions, "
                        "its disk, and that this DuckDB is as new as the one that wrote it."
                    ) from None
            if time.monotonic() >= deadline:
                raise LakeBusy(
                    f"Waited {timeout:g} s for {path}, but {holder.rstrip('.')}. Close it there, "
                    "pass that connection as the lake, or raise `lock_timeout`."
                )
            time.sleep(random.uniform(0.005, 0.05))
    finally:
        with _opening:
            _waiting_writers[path] -= write


def _open_unchanged(path: Path, write: bool, open_it: Opener) -> duckdb.DuckDBPyConnection | None:
    """Open the file so that nobody wrote it meanwhile, or give None if each try saw a write.

    DuckDB reads a file's header before it takes the lock. If another process ends in between, we
    would work on the state before its last commit, and write over that.
    """
    for _ in range(3):
        before = state_of(path)
        try:
            connection = open_it()
        except duckdb.Error as error:
            if state_of(path) == before or _HELD.search(str(error)):
                raise
            continue
        if state_of(path) == before:
            return _if_a_database(connection, path)
        HeldFile(connection, path, write=write).close()
    return None


def _if_a_database(connection: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyConnection:
    """Return the connection, unless DuckDB opened a CSV or Parquet file as if it were a
    database.
    """
    files = "select 1 from duckdb_databases() where path is not null"
    if path.suffix == ".duckdb" or connection.execute(files).fetchall():
        return connection
    connection.close()
    raise _not_a_database(path)


def _open(path: Path, write: bool, profile: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
    """Open the file under the name and with the options that dbt's profile gives it."""
    config = dict(profile.get("config_options") or {})
    if profile and lake_name(profile) != name_of_file(str(path)):
        try:
            return _attach(path, lake_name(profile), write, config)
        except duckdb.BinderException:
            if write:
                raise
            return _attach(path, lake_name(profile), True, config)  # one of ours is writing
    try:
        return duckdb.connect(str(path), read_only=not write, config=config)
    except duckdb.ConnectionException:
        if write:
            raise
        # This process already has it open for writing, as dbtRunner leaves it.
        return duckdb.connect(str(path), config=config)


def _attach(
    path: Path, alias: str, write: bool, config: dict[str, Any]
) -> duckdb.DuckDBPyConnection:
    """Attach the file to a database in memory, under the alias that dbt's views call it by.

    That memory has a name, so that our threads share it.
    """
    connection = duckdb.connect(f":memory:{alias} {write} {path}", config=config)
    try:
        mode = "" if write else "(read_only)"
        connection.execute(f"attach if not exists {literal(str(path))} as {quote(alias)} {mode}")
        return connection.execute(f"use {quote(alias)}")
    except BaseException:
        connection.close()
        raise


def _refuse_open_transaction(connection: duckdb.DuckDBPyConnection) -> None:
    """Refuse a caller's connection that is inside a transaction."""
    # Trying BEGIN would abort the caller's transaction. Outside one, each query has its own id.
    with translated_errors():
        try:
            asked = (connection.execute("select current_transaction_id()") for _ in range(2))
            ids = {answer.fetchall()[0] for answer in asked}
        except (duckdb.TransactionException, duckdb.InvalidInputException):
            ids = set()
    if len(ids) < 2:
        raise LakeError("The connection is inside a transaction. Commit or roll it back first.")
