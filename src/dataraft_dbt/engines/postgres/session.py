"""Statements on a connection that may be the caller's, and so must stay as it was.

psycopg's errors become ours, without the data that they may quote.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.rows import tuple_row

from dataraft_dbt.display import some_of
from dataraft_dbt.engines.errors import REMEDY, Conflict, ConnectionClosed, Forbidden, QueryError
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.standard import literal, literals

LOCK_STATES = ("55P03", "40P01")
HAS_DEPENDENTS = "2BP01"
_ABOUT_THE_SQL = ("42", "0A", "3F")
_ABOUT_THE_SERVER = ("25", "53", "54", "57", "58", "2201B")


class PostgresError(QueryError):
    """An error of the server. `state` is its SQLSTATE, and `detail` its second line."""

    state = ""
    detail = ""


class _Denied(PostgresError, Forbidden):
    """An error of the server for a missing privilege."""

    state = "42501"


def locks_on(names: Iterable[str]) -> str:
    """Give the condition on `pg_locks` for the locks on the relations with these quoted names."""
    return f"relation in (select to_regclass(n) from unnest(array[{literals(names)}]::text[]) n)"


def translated(error: psycopg.Error, label: str) -> LakeError:
    """Turn an error of psycopg into one of ours, whose message quotes no data."""
    state, text = error.sqlstate or "", error.diag.message_primary or str(error)
    if state in LOCK_STATES:
        return LakeBusy(
            f"Another session held a lock in {label} for too long. Try again, or raise "
            "`lock_timeout`."
        )
    if isinstance(error, psycopg.OperationalError) and state[:3] in ("", "57P", "080"):
        return LakeError(f"The connection to {label} was lost. Check the server, and try again.")
    if state == "08P01":
        return LakeError(
            f"{label}, or a pooler in front of it, gave up: {text[:500]}. A pooler must be in "
            "session or transaction mode, and have a connection to spare."
        )
    if state == "53200" and "max_locks_per_transaction" in (error.diag.message_hint or ""):
        return LakeError(
            f"{label} has no room for more locks. Nothing was changed. Raise its "
            "`max_locks_per_transaction`, which takes a restart, or change fewer assets at once."
        )
    if state == "40001":
        return Conflict(f"What was being read in {label} changed meanwhile. Try again.")
    if state == _Denied.state:
        return _Denied(f"{text[:500]}. {REMEDY}", text)
    # Only an error with a place in the statement is known to come before any row is read.
    is_plain = state.startswith(_ABOUT_THE_SERVER) or (
        state.startswith(_ABOUT_THE_SQL) and error.diag.statement_position
    )
    found = PostgresError(text[:500] if is_plain else f"{type(error).__name__} on some value", text)
    found.state, found.detail = state, error.diag.message_detail or ""
    return found


# All that the text of a value, or the meaning of a literal, depends on.
PINNED = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "lc_monetary": "C",
}
_ALWAYS = {"client_encoding": "UTF8", "standard_conforming_strings": "on", "jit": "off"}
_MEANING = f"""
select name, case name
  when 'search_path' then array_to_string(array(
    select quote_ident(found) from unnest(current_schemas(false)) as found), ', ')
  else current_setting(name) end
from pg_settings where context = 'user' and name in (
  {literals(PINNED)}, 'search_path', 'lc_numeric', 'lc_time', 'timezone_abbreviations', 'xmloption',
  'default_text_search_config', 'transform_null_equals', 'array_nulls')
"""
_LOADED = ("text", "varchar", "int8", "numeric", "float8", "date", "timestamp", "timestamptz")
_FIRST_WAIT = 0.2
_SECONDS_TO_CANCEL = 5.0
_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT)


def set_local(settings: Mapping[str, str]) -> str:
    """Give the statements that apply settings until the transaction ends."""
    return "; ".join(f"set local {name} = {literal(value)}" for name, value in settings.items())


def _configure(settings: Mapping[str, str]) -> str:
    """Give a query that applies settings until the transaction ends.

    Unlike SET, it takes a list such as the search path as one text.
    """
    return "select " + ", ".join(f"set_config({literals(pair)}, true)" for pair in settings.items())


def lock_timeout(seconds: float) -> dict[str, str]:
    """Give the setting that limits the wait for a lock."""
    return {"lock_timeout": str(max(1, round(seconds * 1000)))}  # 0 would wait for ever


class Session:
    """Runs our statements on a psycopg connection.

    Settings are local to our own transactions, and none of those is open between calls.

    So is the `role`, since a pooler may give each transaction another connection to the server.
    """

    def __init__(self, connection: psycopg.Connection[Any], label: str, timeout: float) -> None:
        self.connection, self.label, self.timeout = connection, label, timeout
        self.in_use = threading.RLock()
        self.for_views: dict[str, str] | None = None
        self.role: str | None = None
        self._depth = 0
        self.require_idle()
        self.cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        for name in _LOADED:  # the caller may load these in some way of their own
            if loader := psycopg.adapters.get_loader(psycopg.adapters.types[name].oid, Format.TEXT):
                self.cursor.adapters.register_loader(name, loader)

    @cached_property
    def is_pooled(self) -> bool:
        """Whether a pooler is in between, which shows in a process id of its own making."""
        return self.rows("select pg_backend_pid()") != [(self.connection.info.backend_pid,)]

    def require_idle(self) -> None:
        """Refuse a connection that is closed, or inside a transaction."""
        if self.connection.closed:
            raise ConnectionClosed("The PostgreSQL connection is closed. Open the lake again.")
        if self.connection.info.transaction_status != TransactionStatus.IDLE:
            raise LakeError(
                "The PostgreSQL connection is inside a transaction. Commit or roll back first."
            )

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement inside `atomically`, and give its rows. A failure must leave
        that block.
        """
        try:
            self.cursor.execute(sql.encode(), prepare=False)
            return self.cursor.fetchall() if self.cursor.description is not None else []
        except psycopg.Error as error:
            failure = translated(error, self.label)
        raise failure  # out here, so that the driver's error is not chained to it

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.reading():
            return self.run(sql)

    def own_settings(self) -> dict[str, str]:
        """Give the values with which views are read, of the settings that we otherwise pin."""
        found = self.for_views or self.meaning()
        return {name: found[name] for name in PINNED}

    def meaning(self, *, only_set: bool = False) -> dict[str, str]:
        """Give the settings that bear on what SQL means; with `only_set`, those of this
        connection.
        """
        condition = "and source in ('client', 'session')" if only_set else ""
        with self.in_use, self.atomically(pinned={}):
            return dict(self.run(_MEANING + condition))

    @contextmanager
    def reading_with(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Read under other settings for one block, and then put ours back.

        Local settings would outlast a savepoint that is released.
        """
        with self.reading():
            names = f"unnest(array[{literals(settings)}]) as name"
            ours = dict(self.run(f"select name, current_setting(name) from {names}"))
            self.run(_configure(settings))
            yield
            self.run(_configure(ours))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Run the block in a read-only transaction."""
        with self.in_use, self.atomically(first="set local transaction_read_only = on"):
            yield

    @contextmanager
    def atomically(
        self, isolation: str = "read committed", first: str = "", pinned: dict[str, str] = PINNED
    ) -> Iterator[None]:
        """Run the block in a transaction, or in a savepoint if one is open already."""
        was_autocommit, is_nested = self.connection.autocommit, self._depth > 0
        if is_nested:
            name = f"level{self._depth}"
            begin, keep = f"savepoint {name}", f"release {name}"
            undo = f"rollback to {name}; {keep}"
        else:
            self.require_idle()
            self.connection.autocommit = True
            role = {"role": self.role} if self.role else {}
            settings = set_local(_ALWAYS | pinned | lock_timeout(self.timeout) | role)
            begin, keep, undo = f"begin isolation level {isolation}; {settings}", "commit", "abort"
        self._depth += 1
        try:
            self.run(f"{begin}; {first}")
            yield
            self.run(keep)
        except BaseException:
            self._end_statement()
            with suppress(LakeError):  # a lost connection has rolled back by itself
                self.run(undo)
            raise
        finally:
            self._depth -= 1
            if not is_nested:
                self._hand_back(was_autocommit)

    def run_alone(self, sql: str) -> None:
        """Run a statement that can't be inside a transaction."""
        with self.in_use:
            self.require_idle()
            was_autocommit, self.connection.autocommit = self.connection.autocommit, True
            try:
                self.run(sql)
            finally:
                self._hand_back(was_autocommit)

    def _hand_back(self, was_autocommit: bool) -> None:
        """Leave the connection idle and in its old mode, even if Ctrl-C stopped a rollback."""
        self._end_statement()
        if self.connection.info.transaction_status != TransactionStatus.IDLE:
            with suppress(LakeError):
                self.run("abort")
        if not was_autocommit and not self.connection.closed:
            self.connection.autocommit = False

    def _end_statement(self) -> None:
        """Cancel a statement that is still under way. If it doesn't end, close the connection.

        psycopg does so itself, but not if Ctrl-C comes between its sending and its waiting.
        """
        pgconn, deadline = self.connection.pgconn, time.monotonic() + _SECONDS_TO_CANCEL
        try:
            with suppress(psycopg.Error):
                while self._is_active() and (left := deadline - time.monotonic()) > 0:
                    pgconn.consume_input()
                    if pgconn.is_busy():
                        # The server ignores a cancel that comes before it has begun the statement.
                        self.connection.cancel_safe(timeout=left)
                        time.sleep(0.05)
                    elif (result := pgconn.get_result()) and result.status in _COPYING:
                        break  # a COPY gives this result for ever
        finally:
            if self._is_active():
                self.connection.close()

    def _is_active(self) -> bool:
        """Tell whether the connection awaits the answer to a statement."""
        return self.connection.info.transaction_status == TransactionStatus.ACTIVE

    def patiently(self, step: Callable[[], None], holder: str, locks: str) -> None:
        """Run a step that needs locks in short tries, since others queue behind our wait.

        The other arguments are those of `busy`.
        """
        deadline, wait = time.monotonic() + self.timeout, _FIRST_WAIT
        while True:
            limit = lock_timeout(min(wait, deadline - time.monotonic()))
            with suppress(LakeBusy), self.atomically(first=set_local(limit)):
                step()
                self.run(set_local(lock_timeout(self.timeout)))
                return
            if time.monotonic() >= deadline:
                raise self.busy(holder, locks)
            time.sleep(_FIRST_WAIT / 2)
            wait *= 1.5

    def busy(self, holder: str, locks: str) -> LakeBusy:
        """Word the error for a wait on `holder` that ran out.

        It names the sessions that have one of the `locks`, which is a condition on `pg_locks`.
        """
        found = []
        with suppress(LakeError), self.in_use, self.atomically():
            found = self.run(
                "select distinct pid, rolname::text, nspname || '.' || relname from pg_locks "
                "join pg_stat_get_activity(null) using (pid) join pg_roles r on r.oid = usesysid "
                "left join pg_class c on c.oid = relation "
                "left join pg_namespace n on n.oid = relnamespace "
                f"where granted and pid <> pg_backend_pid() and ({locks}) and database = "
                "(select oid from pg_database where datname = current_database()) order by 2, 3, 1"
            )
        names = [
            f"process {pid} of the role {role}" + (f" on {locked}" if locked else "")
            for pid, role, locked in found
        ]
        who = f": {some_of(names, most=3)}" if names else ""
        return LakeBusy(
            f"Waited {self.timeout:g} s for {holder} in {self.label}{who}. Nothing was changed. "
            "Try again, or raise `lock_timeout`."
        )
