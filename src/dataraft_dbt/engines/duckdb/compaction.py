"""Copying a DuckDB file without its free blocks, and putting the copy in its place.

The one rename is the commit point. Both files are locked across it, so that no other process can
write to the old one, or give the new one a log that closing the old would delete.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import duckdb

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.connection import open_connection
from dataraft_dbt.engines.duckdb.lock_handover import hand_over, state_of
from dataraft_dbt.engines.duckdb.session import Session, interruptible
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.errors import ConfigError, LakeBusy, LakeError, log
from dataraft_dbt.sql.standard import literal, quote

# What must be the same in the copy: for each kind of object, its name and then the rest.
_OBJECTS = {
    "schema": "schema_name, comment",
    "table": "schema_name || '.' || table_name, sql, comment",
    "view": "schema_name || '.' || view_name, sql, comment",
    "column": "schema_name || '.' || table_name || '.' || column_name, data_type, comment",
    "sequence": "schema_name || '.' || sequence_name, sql, comment",
    "type": "schema_name || '.' || type_name, logical_type, labels, comment",
    "function": "schema_name || '.' || function_name, parameters, macro_definition, comment",
    "index": "schema_name || '.' || index_name, sql, comment",
}
_TRIGGER_TABLE = re.compile(r'\A((?:"[^"]*"|[^"])*? ON )(?:"[^"]*"|[^\s"])+')
_GRACE_SECONDS = 0.1

Inventory = Counter[tuple[str, str, str]]


@interruptible()
def compact(location: Location, timeout: float) -> tuple[int, int]:
    """Replace a DuckDB file with a copy that has no free blocks, and return both sizes."""
    if isinstance(location, duckdb.DuckDBPyConnection):
        raise ConfigError("A file that is open can't be compacted. Close it, and pass its path.")
    settings = dict(location.settings) if isinstance(location, Profile) else {}
    settings = settings or {"path": str(location)}
    # An option of its own keeps this process's other connections out, as the lock does others'.
    options = {**(settings.get("config_options") or {}), "custom_user_agent": token_hex(8)}
    alone = Profile("duckdb", settings | {"config_options": options})
    with ExitStack() as last, ExitStack() as first:
        old = first.enter_context(closing(open_connection(alone, write=True, timeout=timeout)))
        lake = catalog.choose_lake(catalog.attached(old))
        path = Path(str(lake.path)).resolve()
        first.callback(hand_over, old, path, state_of(path))
        _require_alone(path)
        log.info("Writing to %s", path, extra={"place": str(path)})
        log.info("Copying the file")
        copy = path.with_name(f"{path.name}.compacting")
        last.callback(_remove, copy)
        new = last.enter_context(closing(duckdb.connect(":memory:")))
        try:
            _remove(copy)  # a compaction that was killed left it
            with closing(Session(old, lake.name, pin=True)) as source:
                if limit := (settings.get("settings") or {}).get("memory_limit"):
                    source.run(f"set memory_limit = {literal(str(limit))}")
                source.run(f"checkpoint {quote(lake.name)}")
                before = path.stat()
                _copy(source, lake, copy)
                _complete(source, new, lake, copy)
            _put_in_place(copy, path, before, new, lake)
        except (QueryError, duckdb.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).partition("\n")[0]
            raise LakeError(
                f"Can't compact {path}: {cause}. It is as it was. Make sure that its folder has "
                "room for a second copy, and that `COPY FROM DATABASE` works on it."
            ) from None
        return before.st_size, path.stat().st_size


def _require_alone(path: Path) -> None:
    """Refuse a file that this process has open elsewhere, or that has another hard link."""
    found, opened = path.stat(), 0
    for descriptor in Path("/dev/fd").glob("*"):
        with suppress(OSError):
            opened += os.path.samestat(os.fstat(int(descriptor.name)), found)
    if opened > 1:
        raise LakeBusy(f"This process has {path} open elsewhere. Close it there, and try again.")
    if found.st_nlink > 1:
        raise LakeError(f"{path} has another hard link, which would keep the old file. Remove it.")


def _copy(source: Session, lake: catalog.Database, copy: Path) -> None:
    """Copy the database into a new file with the same block size and storage format."""
    sizes = f"pragma_database_size() where database_name = {literal(lake.name)}"
    [(block_size,)] = source.run(f"select block_size from {sizes}")
    version, name = literal(lake.storage_version.rstrip("+")), f"copy_{token_hex(8)}"
    options = f"storage_version {version}, block_size {block_size}"
    source.run(f"attach {literal(str(copy))} as {name} ({options})")
    copy.chmod(0o600)  # until it has the old file's permissions
    source.run_long(f"copy from database {quote(lake.name)} to {name}")
    source.run(f"checkpoint {name}; detach {name}")


def _complete(
    source: Session, new: duckdb.DuckDBPyConnection, lake: catalog.Database, copy: Path
) -> None:
    """Add the triggers to the copy, and refuse it if it lacks anything that the original has."""
    new.execute(f"attach {literal(str(copy))} as {quote(lake.name)}")
    with closing(Session(new, lake.name, pin=True)) as target:
        triggers = _triggers(source, lake)
        for schema, _, statement, _ in triggers:
            with suppress(QueryError):  # it is then found lacking
                target.run(f"use {quote(lake.name, schema)}; {statement}")
        target.run(f"checkpoint {quote(lake.name)}")
        had, has = (_inventory(session, lake) for session in (source, target))
    if lost := sorted({f"the {kind} {name}" for kind, name, _ in had - has}):
        more = f", and {len(lost) - 10:,} more" if len(lost) > 10 else ""
        raise LakeError(
            f"A copy of {lake.path} would not keep {', '.join(lost[:10])}{more}. The file is as "
            "it was. Drop that, compact, and create it again."
        )
    new.execute(f"detach {quote(lake.name)}")


def _triggers(session: Session, lake: catalog.Database) -> list[tuple[str, str, str, Any]]:
    """List the file's triggers, each with its schema, name, statement and comment."""
    if not lake.has_triggers:
        return []
    rows = session.run(
        "select schema_name, table_name, trigger_name, sql, comment from duckdb_triggers() "
        f"where database_name = {literal(lake.name)} order by trigger_oid"
    )
    found = []
    for schema, table, name, sql, comment in rows:
        start = _TRIGGER_TABLE.match(sql)
        on = f"{start[1]}{quote(lake.name, schema, table)}{sql[start.end() :]}" if start else sql
        found.append((schema, f"{name} on {schema}.{table}", on, comment))
    return found


def _inventory(session: Session, lake: catalog.Database) -> Inventory:
    """Count all of a database's objects by their definitions, so that two can be compared."""
    here, found = f"database_name = {literal(lake.name)}", Inventory()
    for kind, columns in _OBJECTS.items():
        listing = "duckdb_indexes()" if kind == "index" else f"duckdb_{kind}s()"
        rows = session.run(f"select {columns} from {listing} where {here}")
        found.update((kind, name, repr(rest)) for name, *rest in rows)
    found.update(("trigger", name, repr(rest)) for _, name, *rest in _triggers(session, lake))
    for schema, table in session.run(
        f"select schema_name, table_name from duckdb_tables() where {here}"
    ):
        count = session.run(f"select count(*) from {quote(lake.name, schema, table)}")
        found["rows of", f"{schema}.{table}", repr(count)] += 1
    [twin] = (one for one in catalog.attached(session.cursor) if one.name == lake.name)
    found["storage version", twin.storage_version, ""] += 1
    return found


def _put_in_place(
    copy: Path,
    path: Path,
    old: os.stat_result,
    new: duckdb.DuckDBPyConnection,
    lake: catalog.Database,
) -> None:
    """Give the copy the old file's owner and mode, and rename it over that file."""
    if (made := copy.stat()).st_uid != old.st_uid or made.st_gid != old.st_gid:
        try:
            os.chown(copy, old.st_uid, old.st_gid)
        except PermissionError:
            raise LakeError(
                f"A copy of {path} would not keep its owner and group. The file is as it was. "
                "Compact it as its owner."
            ) from None
    shutil.copystat(path, copy)  # with its access list
    os.utime(copy)
    _flush(copy)  # before it is locked, as closing any descriptor of a file lets go of its lock
    new.execute(f"attach {literal(str(copy))} as {quote(lake.name)} (read_only)")
    copy.replace(path)
    with suppress(OSError):
        _flush(path.parent)
    # Whoever opened the old file just before the rename must still find it locked.
    time.sleep(_GRACE_SECONDS)


def _flush(path: Path) -> None:
    """Force a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(copy: Path) -> None:
    """Delete a copy and its log, if they exist."""
    for leftover in (copy, copy.with_name(f"{copy.name}.wal")):
        leftover.unlink(missing_ok=True)
