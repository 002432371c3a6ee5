"""Running statements under one set of settings, with the server's errors as ours."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from dataraft_dbt.engines.errors import (
    REMEDY,
    BrokenView,
    Collision,
    Forbidden,
    NoAnswer,
    NotFound,
    QueryError,
)
from dataraft_dbt.engines.spark.types import common_type, quote
from dataraft_dbt.engines.workers import require_not_stopped
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.types import Field

Chunk = Sequence[Any]
"""Some rows of a result, by column. Each column is a list or an Arrow array."""


class Taken(QueryError):
    """The name of a new table or view is in use."""


class NoSuchPrincipal(QueryError):
    """A user or group that the statement names is not there."""


# The class comes before any text that could be data.
_CLASS = re.compile(
    r"(?:[\w.$]+: |Error running query: )*"
    r"\[(?:(?:RequestId=\S+ )?ErrorClass=)?([A-Z][A-Z_\d]+)[.\]]"
)
_PREFACE = re.compile(r"(?:[\w.$]+: |Error running query: |\[[A-Z_.\d]+\] (?=[\w.$]+: ))*")
# These are raised before any row is read, so their text quotes none.
_ABOUT_THE_SQL: dict[str, type[QueryError]] = {
    "TABLE_OR_VIEW_NOT_FOUND|VIEW_NOT_FOUND|SCHEMA_NOT_FOUND|DELTA_TABLE_NOT_FOUND": NotFound,
    "(TABLE|SCHEMA|RESOURCE)_DOES_NOT_EXIST": NotFound,
    "UC_DEPENDENCY_DOES_NOT_EXIST|INCOMPATIBLE_VIEW_SCHEMA_CHANGE": BrokenView,
    "(TABLE_OR_VIEW|TABLE|VIEW|SCHEMA|RESOURCE)_ALREADY_EXISTS": Taken,
    "INSUFFICIENT_PERMISSIONS|PERMISSION_DENIED|UNAUTHORIZED_ACCESS": Forbidden,
    "PRINCIPAL_DOES_NOT_EXIST": NoSuchPrincipal,
    r"UNRESOLVED_\w+|AMBIGUOUS_\w+|UNSUPPORTED_\w+|DATATYPE_MISMATCH": QueryError,
    "PARSE_SYNTAX_ERROR|MISSING_AGGREGATION|MISSING_GROUP_BY": QueryError,
    "CONFIG_NOT_AVAILABLE|NO_SUCH_CATALOG_EXCEPTION": QueryError,
}
# Iceberg's and Hive's errors have no class, and go by how their text begins.
_UNCLASSED: dict[str, type[QueryError]] = {
    r"Table (does not exist|.* not found)|NoSuchObjectException|Invalid identifier": NotFound,
    r"Table already exists|AlreadyExistsException|Table was created concurrently": Taken,
    r"PERMISSION_DENIED": Forbidden,
}
_COLLISION = re.compile(r"DELTA_CONCURRENT_\w+|DELTA_(METADATA|PROTOCOL)_CHANGED")
_ICEBERG_COLLISION = re.compile(
    r"Found conflicting files|Missing required files to delete|Runtime file filtering is not"
    r"|Cannot commit: Base metadata location"
)
_LOCKED = re.compile(r"Timed out after \d+ ms waiting for lock on (\w+\.\w+)")
_EXPIRED = re.compile(r"(?:[\w.$]+: )*Invalid SessionHandle")


class Client(ABC):
    """One connection of a driver, which is one session on the server.

    It raises `QueryError` with the server's `text` for a statement that failed, and `NoAnswer`
    for any other fault.
    """

    @abstractmethod
    def results(self, sql: str) -> Generator[Chunk, None, None]:
        """Run a statement, yield no columns once it has ended, and then yield its rows.

        A statement that is interrupted is cancelled, but a write to the ledger may run to its end.
        """

    @abstractmethod
    def close(self) -> None:
        """End the session."""

    def settings(self, keys: Collection[str]) -> dict[str, str]:
        """Read some of the connection's settings. One that has no value is `<undefined>`."""
        return {key: str(rows_of(self.results(f"set {_named(key)}"))[0][1]) for key in keys}


class Session:
    """Runs statements on connections of its own, one for each that runs at a time.

    Threads may share it. `connect` opens one that has the session's settings.
    """

    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect, self._idle = connect, list[Client]()
        self._is_closed = False

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement, and give its rows."""
        return rows_of(self.results(sql))

    def describe(self, sql: str) -> tuple[Field, ...]:
        """Give a query's columns, in the common spelling of types."""
        return tuple(Field(name, common_type(kind)) for name, kind in self.own_types(sql))

    def own_types(self, sql: str) -> list[tuple[str, str]]:
        """Give each of a query's columns with its type, as the server spells it."""
        query = f"(\n{sql}\n) as described"
        columns = [row[:2] for row in self.run(f"describe query select * from {query}")]
        if any("more field" in kind for _, kind in columns):  # DESCRIBE cuts a wide struct short
            kinds = ", ".join(f"typeof(first({quote(name)}))" for name, _ in columns)
            [row] = self.run(f"select {kinds} from {query} where false")
            return [(name, kind) for (name, _), kind in zip(columns, row, strict=True)]
        return columns

    def results(self, sql: str) -> Generator[Chunk, None, None]:
        """Run a statement as `Client.results` does, with its errors sorted into our kinds."""
        require_not_stopped()
        try:
            yield from self._results(sql)
            return
        except QueryError as error:
            ours = sorted_error(error.text)
        raise ours from None

    def close(self) -> None:
        """Close the session's connections."""
        self._is_closed = True
        while self._idle:
            with suppress(LakeError):
                self._idle.pop().close()

    def _results(self, sql: str) -> Iterator[Chunk]:
        """Run a statement on an idle connection, or on a new one."""
        while True:
            try:
                client = self._idle.pop()
            except IndexError:
                break
            try:
                yield from self._on(client, sql)
                return
            except QueryError as error:
                if not _EXPIRED.match(error.text):  # or else the statement never began
                    raise
        yield from self._on(self._connect(), sql)

    def _on(self, client: Client, sql: str) -> Iterator[Chunk]:
        """Run a statement on one connection, and keep that for the next if it is still sound."""
        is_sound = False
        try:
            yield from client.results(sql)
            is_sound = True
        except QueryError as error:
            is_sound = not _EXPIRED.match(error.text)
            raise
        finally:
            if is_sound and not self._is_closed:
                self._idle.append(client)
            else:  # it may be in the middle of a message
                with suppress(LakeError):
                    client.close()


class BorrowedSession(Session):
    """Runs statements in turn on a caller's connection, which has our settings only meanwhile."""

    def __init__(self, client: Client, settings: Mapping[str, str], turn: threading.Lock) -> None:
        super().__init__(lambda: client)
        self._client, self._settings, self._turn = client, settings, turn

    def _results(self, sql: str) -> Iterator[Chunk]:
        with closing(self._client.results(sql)) as results:
            with self._turn, self._with_settings():
                chunk: Chunk | None = next(results)
            while chunk is not None:
                yield chunk
                with self._turn:
                    chunk = next(results, None)

    @contextmanager
    def _with_settings(self) -> Iterator[None]:
        """Give the connection our settings for a block, and then its own again."""
        theirs = self._client.settings(self._settings)  # which the caller may change at any time
        changed = {key: old for key, old in theirs.items() if old != self._settings[key]}
        try:
            apply(self._client, {key: self._settings[key] for key in changed})
            yield
        finally:
            with suppress(NoAnswer):
                apply(self._client, changed)


def apply(client: Client, settings: Mapping[str, str]) -> None:
    """Change a connection's settings."""
    for key, value in settings.items():
        is_unset, name = value == "<undefined>", _named(key)
        rows_of(client.results(f"reset {name}" if is_unset else f"set {name}={value}"))


def _named(key: str) -> str:
    """Write a setting's name as SET takes it."""
    return quote(key) if "-" in key else key


def rows_of(results: Generator[Chunk, None, None]) -> list[tuple[Any, ...]]:
    """Read all of a result as rows of Python's values."""
    with closing(results):
        try:
            lists = ([c if isinstance(c, list) else c.to_pylist() for c in one] for one in results)
            return [row for columns in lists for row in zip(*columns, strict=True)]
        except (OverflowError, ValueError) as error:
            raise QueryError("a value lies outside what Python can hold", str(error)) from None


def sorted_error(text: str) -> QueryError:
    """Turn the text of a server's error into one of ours, whose message quotes no data."""
    code = found[1] if (found := _CLASS.match(text)) else ""
    said = text[preface.end() if (preface := _PREFACE.match(text)) else 0 :]
    kinds = [kind for codes, kind in _ABOUT_THE_SQL.items() if re.fullmatch(codes, code)]
    kinds += [kind for start, kind in _UNCLASSED.items() if re.match(start, said)]
    if kinds:
        # A denial names the privilege on its second line.
        line = said.replace(":\n", ": ", 1).partition("\n")[0][:500].rstrip(".;")
        return kinds[0](f"{line}. {REMEDY}" if kinds[0] is Forbidden else line, said)
    if _COLLISION.fullmatch(code) or _ICEBERG_COLLISION.match(said):
        return Collision("another writer changed the table meanwhile", said)
    if locked := _LOCKED.match(said):
        cause = (
            f"the Hive metastore has a lock on {locked[1]}, which a broken commit may have left. "
            "Wait until `hive.txn.timeout` ends it, or have an administrator remove it"
        )
        return QueryError(cause, said, is_final=False)
    # A fault in a commit to the catalog leaves its outcome unknown.
    return QueryError(f"Spark reported {code or 'an error'}", said, is_final=False)
