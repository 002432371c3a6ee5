"""A part's digest as DuckDB's, over its rows by their numbers: a scan has no promised order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import pairwise

import numpy
import pyarrow

from dataraft_dbt.engines.duckdb import digest
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.freezer import row_column

MOST_WAITING_BYTES = 256 * 2**20
_MOST_RUNS = 64  # in one batch


class _Shuffled(Exception):
    """The scan's rows are too far out of order to be put right without a sort."""


def measure(session: Session, table: str) -> tuple[int, str]:
    """Give a part's row count and digest, over its rows in the order of their numbers."""
    fields = session.describe(f"select * from {table}")
    is_numbered = fields[-1].name.startswith(row_column(())) and fields[-1].type == "BIGINT"
    if is_numbered:
        with suppress(_Shuffled):
            return digest.measure(session, table, lambda sql: _by_number(session, sql))
    # The table of removed rows has no numbers, and its first column is unique.
    order = len(fields) if is_numbered else 1
    return digest.measure(session, table, lambda sql: session.stream(f"{sql} order by {order}"))


def _by_number(session: Session, sql: str) -> Iterator[pyarrow.RecordBatch]:
    """Yield a part's rows in the order of their numbers, or raise `_Shuffled`.

    Threads write long runs of rows a little out of turn, which takes no sort to put right.
    """
    waiting: dict[int, pyarrow.RecordBatch] = {}
    wanted = 1
    with closing(session.modest_batches(sql)) as batches:
        for first, run in _runs(batches):
            if first in waiting:
                raise _Shuffled
            waiting[first] = run
            while wanted in waiting:
                yield (run := waiting.pop(wanted))
                wanted += run.num_rows
            if sum(run.nbytes for run in waiting.values()) > MOST_WAITING_BYTES:
                raise _Shuffled
    if waiting:  # an erasure has left gaps
        raise _Shuffled


def _runs(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[tuple[int, pyarrow.RecordBatch]]:
    """Split batches into runs of rows with consecutive numbers, each with its first number."""
    for batch in batches:
        column = batch.column(batch.num_columns - 1)
        numbers = digest.fixed_width(column)
        starts = (numpy.flatnonzero(numpy.diff(numbers) != 1) + 1).tolist()
        if column.null_count or len(starts) > _MOST_RUNS:
            raise _Shuffled
        for start, end in pairwise([0, *starts, batch.num_rows] if batch.num_rows else []):
            yield int(numbers[start]), batch.slice(start, end - start)
