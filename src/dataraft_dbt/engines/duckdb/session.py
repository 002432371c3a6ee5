"""A cursor of our own, so that the caller's settings neither reach us nor change.

DuckDB's errors become ours, without the data that they may quote.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Thread
from typing import TYPE_CHECKING, Any

import duckdb

from dataraft_dbt.documents.working_directory import THREAD_NAME
from dataraft_dbt.engines.errors import ConnectionClosed, QueryError
from dataraft_dbt.engines.workers import wait_for
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


# Raised before any row is read.
_ABOUT_THE_SQL = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
_ABOUT_THE_MACHINE = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.OutOfMemoryException,
    duckdb.PermissionException,
)


# An extension that can't reach its server quotes the address, or pieces of it, with the password.
_NO_SERVER = re.compile(r"(?i)(?:unable|failed) to connect to (postgres|mysql)")
_WHY_NOT = re.compile(
    r"(?i)password authentication failed|no password supplied|access denied|connection refused"
    r"|timeout expired|could not translate host name|too many clients|does not exist"
)


def text_of(error: BaseException) -> str:
    """Give an error's text, without the address if it is about connecting to a server."""
    if not (server := _NO_SERVER.search(text := str(error))):
        return text
    why = _WHY_NOT.search(text)
    cause = why[0].lower() if why else "its address was not accepted"
    return f"Can't connect to {server[1]}: {cause.replace('does', 'the database or role does')}"


def first_line(error: BaseException) -> str:
    """Give the first line of an error's text, shortened."""
    return text_of(error).strip().partition("\n")[0][:500]


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn DuckDB's errors for Ctrl-C back into `KeyboardInterrupt`."""
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except (RuntimeError, duckdb.InvalidInputException) as error:
        if re.search(r"^Query interrupted$|: KeyboardInterrupt\b", str(error)):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn DuckDB's errors in the block into ours, whose messages quote no data."""
    try:
        with interruptible():
            yield
    except duckdb.ConnectionException:
        raise ConnectionClosed("The DuckDB connection is closed. Open the lake again.") from None
    except (*_ABOUT_THE_SQL, *_ABOUT_THE_MACHINE) as error:
        raise QueryError(first_line(error), text_of(error)) from None
    except duckdb.Error as error:
        kind = type(error).__name__.replace("Exception", " error")
        raise QueryError(f"{kind} on some value", text_of(error)) from None


BATCH_ROWS = 61_440
_FIRST_ROWS = 2048  # DuckDB works on so many at a time
_BATCH_BYTES = 32 * 2**20
_SETTINGS = {
    "TimeZone": "'UTC'",
    "Calendar": "'gregorian'",
    "default_collation": "''",
    "default_null_order": "'nulls_last'",
    "default_order": "'asc'",
    "integer_division": "false",
    "ieee_floating_point_ops": "true",
    "preserve_insertion_order": "true",
    "enable_progress_bar": "false",
    "arrow_large_buffer_size": "true",
    "arrow_lossless_conversion": "false",
    "arrow_output_version": "'1.0'",
    "arrow_output_list_view": "false",
    "produce_arrow_string_view": "false",
}
_PIN = "; ".join(f"set session {name} = {value}" for name, value in _SETTINGS.items())


class Session:
    """A cursor of our own on a DuckDB connection.

    Its statements are plain text, because binding a parameter makes DuckDB import pandas.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, database: str, pin: bool) -> None:
        self._use = f"use {quote(database)}.main"
        with translated_errors():
            self.cursor = connection.cursor()
        try:
            self.run(f"{self._use}; {_PIN if pin else ''}")
        except QueryError as error:
            self.close()
            if "locked" not in error.text:
                raise
            raise LakeError(
                "The connection's configuration is locked, so checks can't be run in UTC. Pass "
                "a connection without `lock_configuration`, or close it and pass the path."
            ) from None

    def pin(self) -> None:
        """Make the lake the session's database, and apply our fixed settings."""
        self.run(f"{self._use}; {_PIN}")

    def unpin(self) -> None:
        """Reset the settings that `pin` applied."""
        self.run("; ".join(f"reset session {name}" for name in _SETTINGS))

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        try:
            with translated_errors():
                return self.cursor.execute(sql).fetchall()
        except KeyboardInterrupt:
            self.cursor.interrupt()  # or DuckDB's other threads would finish the query
            raise

    def run_long(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement on another thread, so that Ctrl-C can stop it at once.

        DuckDB sees Ctrl-C only between tasks, and a whole view can be one task.
        """
        running: Future[list[tuple[Any, ...]]] = Future()

        def work() -> None:
            if running.set_running_or_notify_cancel():
                try:
                    running.set_result(self.run(sql))
                except BaseException as error:
                    running.set_exception(error)

        try:
            # Ctrl-C can come here too, with the query under way.
            Thread(target=work, name=THREAD_NAME).start()
            wait_for([running])
            return running.result()
        finally:
            while not (running.cancel() or running.done()):
                self.cursor.interrupt()
                wait([running], timeout=0.05)

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated_errors():
            relation = self.cursor.sql(sql)
            return tuple(map(Field, relation.columns, map(str, relation.types)))

    def stream(self, sql: str, batch_rows: int = BATCH_ROWS) -> pyarrow.RecordBatchReader:
        """Open a query's rows as an Arrow reader."""
        # `execute()` would gather the whole result first, outside the memory limit.
        with translated_errors():
            relation: Any = self.cursor.sql(sql)
            if hasattr(type(relation), "to_arrow_reader"):
                return relation.to_arrow_reader(batch_rows)
            return relation.fetch_arrow_reader(batch_rows)

    def modest_batches(self, sql: str) -> Generator[pyarrow.RecordBatch, None, None]:
        """Yield a query's rows in batches, of fewer rows if its first rows are wide."""
        with self.stream(f"{sql} limit {_FIRST_ROWS}") as reader:
            first = reader.read_all()
        if first.num_rows < _FIRST_ROWS:
            yield from first.to_batches()
            return
        fitting = _FIRST_ROWS * _BATCH_BYTES // (first.nbytes or 1)
        with self.stream(sql, max(min(BATCH_ROWS, fitting), 64)) as reader:
            yield from reader

    def stream_then_close(self, reader: pyarrow.RecordBatchReader) -> Iterator[pyarrow.RecordBatch]:
        """Yield a reader's batches, and then close it and this session."""
        try:
            yield from reader
        finally:
            reader.close()
            self.close()

    def close(self) -> None:
        self.cursor.close()
