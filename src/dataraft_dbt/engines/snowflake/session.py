"""Running statements, with the connector's errors as ours."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from snowflake.connector import errors
from snowflake.connector.constants import FIELD_ID_TO_NAME

from dataraft_dbt.engines.errors import (
    REMEDY,
    BrokenView,
    Collision,
    ConnectionClosed,
    Forbidden,
    NoAnswer,
    NotFound,
    QueryError,
)
from dataraft_dbt.engines.workers import cancelled_by
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.types import Field

# They go with each statement, so a caller's session stays as it was.
PINNED = {
    "TIMEZONE": "UTC",
    "ROWS_PER_RESULTSET": 0,
    "TIMESTAMP_TZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM",
    "PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW",  # in JSON, a float has ten digits
    **{f"{kind}_INPUT_FORMAT": "AUTO" for kind in ("DATE", "TIME", "TIMESTAMP")},
}
_PAGE = 10_000  # the most that SHOW gives
_LOCK_WAS_HELD, _NO_WAREHOUSE = 625, 606
# What Snowflake says when it stops a statement from outside, by its number. No row is quoted.
_STOPPED = {
    630: (
        r"Statement reached its .{0,80}timeout.{0,60}?canceled",
        "Raise the STATEMENT_TIMEOUT_IN_SECONDS of the user or the warehouse, or use a larger one",
    ),
    90073: (
        r"Warehouse .{1,300}? cannot be resumed because resource monitor .{1,300}? its quota",
        "Raise the monitor's CREDIT_QUOTA, or use another warehouse",
    ),
}
_FIRST_IN_A_VALUE = 100_000
_TYPES = {"REAL": "DOUBLE", "TEXT": "VARCHAR", "VARIANT": "JSON"}


class Session:
    """Runs our statements on a connection. Threads may share it."""

    def __init__(self, connection: Any, label: str, parameters: dict[str, Any]) -> None:
        self._connection, self._label, self._parameters = connection, label, parameters

    def run(self, sql: str, *, is_transaction: bool = False) -> list[tuple[Any, ...]]:
        """Run a statement. One that `is_transaction` has the connection to itself meanwhile."""
        with self.cursor(sql, is_transaction=is_transaction) as cursor:
            return list(cursor.fetchall())

    def describe(self, sql: str) -> tuple[Field, ...]:
        with self.cursor(f"select * from (\n{sql}\n) as described limit 0") as cursor:
            return fields_of(cursor)

    def records(self, sql: str) -> list[dict[str, Any]]:
        """Run a statement, and give each row as a mapping by column name."""
        with self.cursor(sql) as cursor:
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def show(self, what: str) -> list[dict[str, Any]]:
        """Run a SHOW, and give its rows by column name, or none if its subject doesn't exist."""
        try:
            return self.records(f"show {what}")
        except NotFound:
            return []

    def show_all(self, what: str, literal: Callable[[str], str]) -> list[dict[str, Any]]:
        """Run a SHOW page by page, and give all its rows."""
        found = page = self.show(f"{what} limit {_PAGE}")
        while len(page) == _PAGE:
            page = self.show(f"{what} limit {_PAGE} from {literal(page[-1]['name'])}")
            found = found + page
        return found

    @contextmanager
    def cursor(self, sql: str, *, is_transaction: bool = False) -> Iterator[Any]:
        """Provide a cursor on which the statement has run, with its errors turned into ours."""
        connection = self._connection
        turns = turns_on(connection)
        if connection.is_closed():
            raise ConnectionClosed("The Snowflake connection is closed. Open the lake again.")
        try:
            with connection.cursor() as cursor:
                with (
                    turns.alone() if is_transaction else turns.beside(),
                    cancelled_by(partial(_cancel, connection, cursor, sql)),
                ):
                    cursor.execute(sql, _statement_params=self._parameters)
                yield cursor
            return
        except (errors.Error, OSError) as error:
            ours = self._translated(error)
        raise ours from None  # outside the handler, as the connector's error holds the SQL

    def _translated(self, error: Exception) -> LakeError:
        """Turn an error of the connector into one of ours, whose message quotes no data."""
        if not isinstance(error, errors.ProgrammingError | errors.IntegrityError):
            return NoAnswer(
                f"Can't reach {self._label} ({type(error).__name__}). Check the network, and that "
                "your session has not expired."
            )
        text = " ".join((error.raw_msg or "").split())
        if error.errno == _NO_WAREHOUSE:
            return LakeError(
                f"The session in {self._label} has no warehouse. Name one on which its role has "
                "the privilege USAGE."
            )
        if error.errno == _LOCK_WAS_HELD:
            return Collision("another statement held a lock for too long", text)
        # These are raised before any row is read. An error in a value may quote their words.
        found = re.search(r"SQL (compilation|access control) error:(.{0,500})", text)
        if found and error.errno < _FIRST_IN_A_VALUE:
            said = found[2].strip().rstrip(".")
            if found[1] != "compilation":
                return Forbidden(f"{said}. {REMEDY}", text)
            if re.search("Failure during expansion of view|View definition for", said):
                return BrokenView(said, text)
            return (NotFound if "does not exist" in said else QueryError)(said, text)
        is_final = str(error.sqlstate)[:2] in ("02", "0A", "22", "42")
        said = f"Snowflake reported the error {error.errno:06}"
        said += f" for the query {error.sfqid}" if error.sfqid else ""
        if error.errno in _STOPPED:
            words, remedy = _STOPPED[error.errno]
            found = re.search(words, text)
            said += f": {found[0]}. {remedy}" if found else f". {remedy}"
        return QueryError(said, text, is_final)


def _cancel(connection: Any, cursor: Any, sql: str) -> None:
    """Cancel a cursor's statement, and no other of its session.

    The connector does the same on Ctrl-C, but only in the main thread, and has no public way.
    """
    with suppress(errors.Error, OSError):
        if cursor._request_id:
            connection._cancel_query(sql, cursor._request_id)


def fields_of(cursor: Any) -> tuple[Field, ...]:
    """Give the columns of a cursor's result."""
    return tuple(Field(column.name, _type_of(column)) for column in cursor.description)


def _type_of(column: Any) -> str:
    """Spell a column's type, without a text's length, which Snowflake infers anew each build."""
    name = FIELD_ID_TO_NAME[column.type_code]
    if name == "FIXED" and column.scale is None:  # the connector has no code for it
        return "DECFLOAT"
    if name == "FIXED":
        return f"NUMBER({column.precision},{column.scale})"
    return f"{name}({column.scale})" if name.startswith("TIME") else _TYPES.get(name, name)


def block(statements: Sequence[str], ending: str = "") -> str:
    """Give a block of Snowflake Scripting that runs the statements in turn."""
    return "begin\n" + "".join(f"{statement};\n" for statement in statements) + f"{ending}end;"


def transaction(statements: Sequence[str]) -> str:
    """Give a block that begins a transaction, and rolls it back on an error.

    The statements must end it otherwise.
    """
    return block(["begin transaction", *statements], "exception when other then rollback; raise;\n")


class Turns:
    """Lets threads share a connection, but gives it to one of them alone for a transaction."""

    def __init__(self) -> None:
        self._door, self._changed, self._running = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def beside(self) -> Iterator[None]:
        """Use the connection beside other threads, once none has it `alone`."""
        with self._door, self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Use the connection alone, once all other threads' statements have ended."""
        with self._door:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            yield


_TURNS: WeakKeyDictionary[object, Turns] = WeakKeyDictionary()


def turns_on(connection: object) -> Turns:
    """Give a connection's `Turns`, which all the lakes that borrow it share."""
    return _TURNS.setdefault(connection, Turns())
