"""Rows into a new table, numbered in their order."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.duckdb.sharing import Stable
from dataraft_dbt.sql.text import quote, quote_all
from dataraft_dbt.sql.types import TIMESTAMPS, Field

_LARGE_ROWS = 500_000
_SAMPLE_ROWS = 30_000
_IN_ORDER = "row_number() over ()"
# What DuckDB would pick for values that rarely repeat, or for text something as small and faster.
_FOR_DIVERSE = dict.fromkeys(("int", "bigint", "decimal", *TIMESTAMPS), "bitpacking") | {
    "varchar": "zstd"
}


class Copy:
    """Fills `table` with `fields` and, last, the `row_column`. Each method returns its rows."""

    def __init__(
        self, session: Session, table: str, fields: Sequence[Field], row_column: str
    ) -> None:
        self._session, self._table = session, table
        self._fields, self._row_column = fields, row_column

    def of_anything(self, rows: str) -> int:
        """Reads `rows` just once."""
        return self._write(f"create table {self._table} as", rows, _IN_ORDER)

    def of_table(self, source: Stable, start: int, lake: catalog.Database) -> int:
        """The rows from the position `start` on. Looking at a large table first saves time."""
        rows = source.rows_from(start)
        [(count,)] = self._session.run(f"select count(*) from {rows}")
        if count < _LARGE_ROWS:
            return self.of_anything(rows)
        [(first, last)] = self._session.run(
            f"select min({source.position}), max({source.position}) from {rows}"
        )
        # row_number() reads on one thread. Positions with no gaps give the same numbers.
        number = f"{source.position} - {first} + 1" if last - first + 1 == count else _IN_ORDER
        # A nested type's text, and any collation, would not survive being written out.
        is_nested = any(field.data_type.members for field in self._fields)
        if is_nested or not lake.has_zstd or catalog.may_collate(self._session, source.table):
            return self._write(f"create table {self._table} as", rows, number)
        sample = f"{rows} using sample {min(100, 100 * _SAMPLE_ROWS / count):f} percent (system, 1)"
        self._session.run(f"create table {self._table} ({', '.join(self._columns(sample))})")
        return self._write(f"insert into {self._table}", rows, number)

    def _columns(self, sample: str) -> list[str]:
        """Naming a column's compression spares DuckDB trying each method on it."""
        known = [f for f in self._fields if f.data_type.name in _FOR_DIVERSE]
        counts = "".join(f"approx_count_distinct({quote(field.name)}), " for field in known)
        [(*distinct, sampled)] = self._session.run(f"select {counts} count(*) from {sample}")
        diverse = [field for field, n in zip(known, distinct, strict=True) if 2 * n > sampled]
        numbers = Field(self._row_column, "BIGINT")
        compression = {
            f: f" using compression {_FOR_DIVERSE[f.data_type.name]}" for f in (*diverse, numbers)
        }
        return [
            f"{quote(f.name)} {f.type}{compression.get(f, '')}" for f in (*self._fields, numbers)
        ]

    def _write(self, into: str, rows: str, number: str) -> int:
        columns = quote_all(field.name for field in self._fields)
        [(count,)] = self._session.run_long(
            f"{into} select {columns}, {number} as {quote(self._row_column)} from {rows}"
        )
        return int(count)
