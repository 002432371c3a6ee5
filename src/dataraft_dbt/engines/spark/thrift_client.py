"""A connection to Spark's Thrift server.

PyHive opens it. Its cursors aren't used, since they log each statement, and ours can hold data.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from TCLIService import ttypes
from thrift.Thrift import TException

from dataraft_dbt.engines.errors import NoAnswer, QueryError
from dataraft_dbt.engines.spark.session import Chunk, Client, rows_of
from dataraft_dbt.engines.workers import cancelled_by, require_not_stopped
from dataraft_dbt.errors import LakeError

_STATES, _TYPES = ttypes.TOperationState, ttypes.TTypeId
_RUNNING = (_STATES.INITIALIZED_STATE, _STATES.PENDING_STATE, _STATES.RUNNING_STATE)
_FIRST_ROWS, _MAX_CELLS = 1000, 200_000
# The server interrupts a background statement if it is cancelled or its client dies. In a commit,
# that can leave Iceberg's lock in the metastore. So writes to tables that all writers share run in
# the foreground. A copy can take long, and so stays in the background.
_RUNS_TO_ITS_END = re.compile(r"(insert|merge|delete|update|create table if not exists) ")


def _timestamp(text: str) -> datetime:
    """Read a timestamp, whose fraction may have any number of digits up to six."""
    return datetime.strptime(text if "." in text else f"{text}.0", "%Y-%m-%d %H:%M:%S.%f")


_FROM_TEXT: dict[int, Callable[[str], Any]] = {
    _TYPES.DECIMAL_TYPE: Decimal,
    _TYPES.DATE_TYPE: date.fromisoformat,
    _TYPES.TIMESTAMP_TYPE: _timestamp,
}


class ThriftClient(Client):
    """Sends statements over a PyHive connection. `another` opens one more, to cancel them."""

    def __init__(self, connection: Any, label: str, another: Callable[[], Any] | None) -> None:
        self._connection, self._label, self._another = connection, label, another
        self._is_midway = False
        self._defaults: dict[str, str] = {}

    def results(self, sql: str) -> Generator[Chunk, None, None]:
        session, in_background = self._connection.sessionHandle, not _RUNS_TO_ITS_END.match(sql)
        request = ttypes.TExecuteStatementReq(session, sql, runAsync=in_background)
        handle = self._call("ExecuteStatement", request).operationHandle
        try:
            with cancelled_by(partial(self._cancel, handle)):
                self._wait_for(handle)
            yield ()
            if handle.hasResultSet:
                yield from self._chunks(handle)
        finally:
            if self._is_midway:
                self._cancel(handle)
            else:
                with suppress(LakeError):  # this also cancels a statement that still runs
                    self._call("CloseOperation", ttypes.TCloseOperationReq(handle))

    def close(self) -> None:
        if not self._is_midway:
            with suppress(LakeError):
                self._call("CloseSession", ttypes.TCloseSessionReq(self._connection.sessionHandle))
        self._connection.client._iprot.trans.close()

    def settings(self, keys: Collection[str]) -> dict[str, str]:
        """Read all that have been set in one statement. The others' defaults are read only once."""
        given = dict(rows_of(self.results("set"))) if keys else {}
        self._defaults |= super().settings(set(keys) - given.keys() - self._defaults.keys())
        return {key: given[key] if key in given else self._defaults[key] for key in keys}

    def _wait_for(self, handle: Any) -> None:
        """Wait until a statement has ended, and raise if it failed. The server holds each poll."""
        request = ttypes.TGetOperationStatusReq(handle)
        while (status := self._call("GetOperationStatus", request)).operationState in _RUNNING:
            require_not_stopped()
        if status.operationState != _STATES.FINISHED_STATE:
            require_not_stopped()
            raise QueryError("it failed", status.errorMessage or "the statement was cancelled")

    def _chunks(self, handle: Any) -> Generator[Chunk, None, None]:
        """Fetch a statement's rows."""
        schema = self._call("GetResultSetMetadata", ttypes.TGetResultSetMetadataReq(handle)).schema
        kinds = [column.typeDesc.types[0].primitiveEntry.type for column in schema.columns]
        size = _FIRST_ROWS
        while True:
            request = ttypes.TFetchResultsReq(handle, ttypes.TFetchOrientation.FETCH_NEXT, size)
            sent = self._call("FetchResults", request).results.columns
            columns = list(map(_values, sent or [], kinds))
            if not (columns and columns[0]):
                return
            yield columns
            size = max(_MAX_CELLS // len(columns), 1)

    def _cancel(self, handle: Any) -> None:
        """Cancel a statement over another connection, since this one is waiting for it."""
        if self._another:
            with suppress(LakeError):
                other = ThriftClient(self._another(), self._label, None)
                try:
                    other._call("CancelOperation", ttypes.TCancelOperationReq(handle))
                finally:
                    other.close()

    def _call(self, method: str, request: Any) -> Any:
        """Send one request, and give its answer."""
        if self._is_midway:
            raise NoAnswer(f"The connection to {self._label} was interrupted. Open another.")
        self._is_midway = True
        try:
            answer = getattr(self._connection.client, method)(request)
        except (TException, OSError, EOFError) as error:
            raise unreachable(self._label, error) from None
        self._is_midway = False
        if answer.status.statusCode >= ttypes.TStatusCode.ERROR_STATUS:
            raise QueryError("it failed", answer.status.errorMessage or "")
        return answer


def unreachable(label: str, error: Exception) -> NoAnswer:
    """Word the error for a failed connection. The driver's own text could hold a credential."""
    return NoAnswer(
        f"Can't reach {label} ({type(error).__name__}). Check its address, `auth` and your "
        "credentials, and that it is running."
    )


def _values(column: Any, kind: int) -> list[Any]:
    """Give the values of one column of an answer, in which a bit marks each NULL."""
    [sent] = filter(None, vars(column).values())
    values: list[Any] = sent.values
    for place, bits in enumerate(sent.nulls):
        for bit in range(bits.bit_length()):
            if bits >> bit & 1:
                values[8 * place + bit] = None
    if read := _FROM_TEXT.get(kind):
        return [None if text is None else read(text) for text in values]
    return values
