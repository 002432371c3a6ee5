"""Attaching a DuckLake to a DuckDB in memory, so that its files are found from any folder."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import duckdb

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.duckdb import connection as opening, profile as steps
from dataraft_dbt.engines.duckdb.dbt_session import set_up
from dataraft_dbt.engines.duckdb.lock_handover import HeldFile, hand_over, state_of
from dataraft_dbt.engines.duckdb.plugins import register_filesystems
from dataraft_dbt.engines.duckdb.session import Session, interruptible, text_of
from dataraft_dbt.engines.ducklake.address import PREFIX, Address
from dataraft_dbt.engines.location import Location, scheme_of
from dataraft_dbt.errors import ConfigError, LakeError, LakeMissing
from dataraft_dbt.sql.standard import literal, literals, quote

# The settings that reaching the catalog or the files can depend on.
_FOR_ACCESS = re.compile(r'(?i)"(s3_|azure_|http_|pg_|ca_cert)')
_NO_EXTENSION = re.compile(r"""(?i)extension "(?:[^"]*/)?(\w+)[."]|install the '(\w+)'""")
_CREATING_SECONDS = 30  # to wait for another process that creates the same file
_attaching = threading.Lock()


def open_connection(
    location: Location, *, write: bool, timeout: float
) -> duckdb.DuckDBPyConnection:
    """Attach a DuckLake to a DuckDB in memory, or borrow the caller's connection."""
    if isinstance(location, duckdb.DuckDBPyConnection):
        return opening.open_connection(location, write=write, timeout=timeout)
    address = _usable(location)
    if address.file:
        opening.existing_file(str(address.file))  # DuckDB would create it
    if address.file and address.kind == "duckdb":
        return opening.wait_for(address.file, write, timeout, lambda: _try(address, write, timeout))
    try:
        return _connect(address, ":memory:", write, timeout)
    except duckdb.Error as error:
        raise cannot_open(address, error) from None


def _usable(location: Location) -> Address:
    """Parse a DuckLake's address. Refuse a connection string that doesn't name its kind."""
    address = Address.of(location)
    if (address.kind == "duckdb" and not address.file) or re.match(r"\w+://.*@", address.catalog):
        raise ConfigError(
            "The DuckLake's catalog looks like a connection string, and is no file. Write it as "
            "ducklake:postgres:dbname=... host=..."
        )
    return address


@interruptible()
def create(location: Location) -> None:
    """Create an empty DuckLake."""
    address = _usable(location)

    def attached() -> duckdb.DuckDBPyConnection:
        connection = _prepared(address, ":memory:")
        try:
            options = {**address.options, "create_if_not_exists": True}
            return connection.execute(steps.attaching(address.path, "created", options))
        except BaseException:
            connection.close()
            raise

    if address.file and address.kind == "duckdb":
        opening.create_file(str(address.file), address.profile)
        connection = opening.wait_for(address.file, True, _CREATING_SECONDS, attached)
        HeldFile(connection, address.file, write=True).close()
        return
    try:
        attached().close()
    except duckdb.Error as error:
        raise cannot_open(address, error) from None


def attach(
    connection: duckdb.DuckDBPyConnection, address: Address, name: str, write: bool, timeout: float
) -> None:
    """Attach an existing DuckLake to a connection, with its `data_path` made absolute."""
    path = _with_timeout(address, timeout)
    options = {**address.options, "create_if_not_exists": False}
    options["read_only"] = options.get("read_only") or not write or None
    try:
        connection.execute(steps.attaching(path, name, options))
    except duckdb.Error as error:
        if "creating a new DuckLake is explicitly disabled" in str(error):
            raise LakeMissing(
                f"There is no DuckLake in {address.label}. Check the address; `dbt build` "
                "creates it."
            ) from None
        if _NO_EXTENSION.search(str(error)):
            raise cannot_open(address, error) from None
        raise
    above = address.file.parents if address.file else ()
    try:
        # A reader of a lake that has no files needs no folder.
        found = data_folder(connection, name, address.folder, above, is_needed=write)
    except LakeError:
        connection.execute(f"detach {quote(name)}")
        raise
    if found:
        if write and address.file and address.kind == "duckdb":
            hand_over(connection, address.file, state_of(address.file))  # a killed writer's log
        options |= {"data_path": str(found), "override_data_path": True}
        connection.execute(f"detach {quote(name)}; {steps.attaching(path, name, options)}")


def facts_of(connection: duckdb.DuckDBPyConnection, name: str) -> tuple[str, Mapping[str, Any]]:
    """Give an attached DuckLake's `data_path` and options. Refuse a DuckDB before 1.5."""
    if tuple(map(int, duckdb.__version__.split(".")[:2])) < (1, 5):
        raise ConfigError("Releases on DuckLake need DuckDB 1.5 or later. Upgrade `duckdb`.")
    [(data_path, options)] = connection.execute(
        "select tags['data_path'], options from duckdb_databases() "
        f"where database_name = {literal(name)}"
    ).fetchall()
    return data_path, options


def data_folder(
    connection: duckdb.DuckDBPyConnection,
    name: str,
    home: Path | None,
    above: Sequence[Path] | None = None,
    *,
    is_needed: bool = True,
) -> Path | None:
    """Find the folder that a relative `data_path` means, or give None for an absolute one.

    It starts from `home`, unless the lake's files show otherwise. With `above`, the folders that
    hold the catalog's file, those and the working directory are tried too.
    """
    data_path, _ = facts_of(connection, name)
    if scheme_of(data_path) or user_path(data_path).is_absolute():
        return None
    tables = connection.execute(
        f"select schema_name, table_name from duckdb_tables() where database_name = {literal(name)}"
    ).fetchall()
    proofs = []
    for schema, table in tables:
        listing = f"ducklake_list_files({literals([name, table])}, schema => {literal(schema)})"
        try:
            proofs = connection.execute(f"select data_file from {listing} limit 1").fetchall()
        except duckdb.CatalogException:  # dbt has dropped it meanwhile
            continue
        if proofs:
            break
    if home and not proofs:
        return (home / data_path).resolve()
    starts = [home] if home else []
    if above is not None:
        # With no file to prove it, a folder such as /data may have the name by chance.
        likely = (one for one in above if one == above[0] or (one / "dbt_project.yml").exists())
        starts += [*(above if proofs else likely), Path.cwd()]
    proof = proofs[0][0] if proofs else data_path
    found = next((start for start in starts if (start / proof).exists()), None)
    if not found and (proofs or is_needed):
        raise LakeError(
            f"The DuckLake's data_path, {data_path!r}, is relative, and its files are not below "
            f"{starts[0]}. Run this in the folder where dbt runs, or use dbt's profile as the lake."
        )
    return found and (found / data_path).resolve()


def cannot_open(address: Address, error: Exception) -> LakeError:
    """Word the error for a DuckLake that can't be attached, with no secret in it."""
    if missing := _NO_EXTENSION.search(str(error)):
        name = missing[1] or missing[2]
        return LakeError(
            f"{address.label} needs DuckDB's extension {name}, which can't be loaded. Run "
            f"`INSTALL {name}` once in DuckDB {duckdb.__version__}, as this user."
        )
    # DuckLake's own messages quote the catalog's address.
    text = text_of(error).replace(address.place, "...") if address.place else text_of(error)
    cause = text.strip().partition("\n")[0].rstrip(".")
    return LakeError(f"Can't open the lake {address.label}: {cause}. Check its address and access.")


def prepare(connection: duckdb.DuckDBPyConnection, profile: Mapping[str, Any]) -> None:
    """Set up all that dbt does before it attaches: extensions, secrets, settings, filesystems."""
    [(current,)] = connection.execute("select current_database()").fetchall()
    with closing(Session(connection, current, pin=False)) as session:
        set_up(session, steps.extensions(profile))
        set_up(session, steps.secrets(profile))
        wanted = ((what, text) for what, text in steps.settings(profile) if _FOR_ACCESS.match(text))
        set_up(session, ((what, f"set global {text}") for what, text in wanted))
    register_filesystems(connection, profile)


def _try(address: Address, write: bool, timeout: float) -> duckdb.DuckDBPyConnection:
    """Try once to open a catalog file, and pause at random if another process holds it."""
    try:
        return _shared(address, write)
    except duckdb.IOException:
        # Each try loads the extension afresh. Those who wait must leave the holder some CPU.
        time.sleep(min(timeout, random.uniform(0.2, 1)))
        raise


def _shared(address: Address, write: bool) -> duckdb.DuckDBPyConnection:
    """Connect through a named memory that our threads share, as a file can be attached once."""
    with _attaching:
        if not write and (connection := _if_attached(address, _memory(address, True))):
            return connection
        try:
            return _connect(address, _memory(address, write), write, 0)
        except duckdb.BinderException as error:
            # dbtRunner leaves the profile's `path` open, and DuckDB finds it by the same text.
            written = str(address.profile.get("path"))
            if "handle conflict" in str(error) and Address.of(written).file == address.file:
                return duckdb.connect(written, config=_config(address))
            raise


def _if_attached(address: Address, memory: str) -> duckdb.DuckDBPyConnection | None:
    """Connect to a named memory if the lake is attached there already, or give None."""
    with suppress(duckdb.ConnectionException):  # it is open with other options
        connection = duckdb.connect(memory, config=_config(address))
        with suppress(duckdb.CatalogException):
            return connection.execute(f"use {quote(address.name, 'main')}")
        connection.close()
    return None


def _memory(address: Address, write: bool) -> str:
    """Name the shared in-memory database for this lake and mode."""
    return f":memory:{address.name} {write} {address.file}"


def _config(address: Address) -> dict[str, Any]:
    """Give the profile's `config_options`."""
    return dict(address.profile.get("config_options") or {})


def _connect(
    address: Address, memory: str, write: bool, timeout: float
) -> duckdb.DuckDBPyConnection:
    """Open an in-memory database, attach the lake to it, and make that current."""
    connection = _prepared(address, memory)
    try:
        attach(connection, address, address.name, write, timeout)
        return connection.execute(f"use {quote(address.name)}")
    except BaseException:
        connection.close()
        raise


def _prepared(address: Address, memory: str) -> duckdb.DuckDBPyConnection:
    """Open an in-memory database with the profile's setup."""
    connection = duckdb.connect(memory, config=_config(address))
    try:
        prepare(connection, address.profile)
    except BaseException:
        connection.close()
        raise
    return connection


def _with_timeout(address: Address, timeout: float) -> str:
    """Add a connect timeout to a PostgreSQL catalog's address, or its client would wait
    for ever.
    """
    path, setting = address.path, f"connect_timeout={max(int(timeout), 2)}"
    if not path.startswith(f"{PREFIX}postgres:") or "connect_timeout" in path:
        return path
    if re.match(r"postgres:\w+://", address.catalog):
        return f"{path}{'&' if '?' in path else '?'}{setting}"
    return path.replace("postgres:", f"postgres:{setting} ", 1)
