"""Candidates as Parquet files, which must give back just what they were given."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.freezer import DuckDbFreezer
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.ducklake.changes import History
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.freezer import Differing, Live, Placed, row_column
from dataraft_dbt.engines.relations import Bookmark, Relation, Snapshot
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES, TIMESTAMP_DIGITS, DataType, Field

_STORABLE = {*INTEGER_RANGES, *FLOATS, *TIMESTAMP_DIGITS, "timestamptz", "decimal", "boolean"} | {
    *("varchar", "blob", "date", "time", "timetz", "interval", "uuid", "json", "geometry", '"null"')
}
_CLOCK = "({0} - to_months(12 * year({0}) + month({0})) - to_days(day({0})))"
# For each type that is stored inexactly: which values survive, and what becomes of the others.
_SURVIVES = {
    **{
        name: (
            f"try_cast(cast({{0}} as double) as {name}) is not distinct from {{0}}",
            "round a number in it",
        )
        for name in ("hugeint", "uhugeint")
    },
    "interval": (
        "12 * year({0}) + month({0}) >= 0 and day({0}) >= 0 and microsecond({0}) % 1000 = 0"
        f" and epoch({_CLOCK}) between 0 and 4294967.295",
        "change an interval that is negative, has microseconds, or counts over 1,193 hours",
    ),
    "timetz": ("date_part('timezone', {0}) = 0", "move a time in it to UTC"),
    "timestamp_s": ("isfinite({0})", "fail to store an infinite time in it"),
}
# A row that one transaction inserts and updates keeps a rowid from here on, as those of others do.
_TRANSACTION_ROWIDS = 10**18
_ALTERED = re.compile(r"Invalid Input Error: dataraft (\d+) (\w+)")


class DuckLakeFreezer(DuckDbFreezer):
    """Makes candidates in a DuckLake, and refuses values that Parquet would change."""

    scans_agree = False
    _source = "a release"

    def open(self, relation: Relation) -> Live:
        self._source = str(relation)
        return super().open(relation)

    def side_by_side(
        self, live: Placed, stored: Placed, fields: Sequence[Field], removed: str | None, most: int
    ) -> Differing | None:
        """Compare by position, or give None if a scan returns the stored rows out of order.

        That is usual for a large part, which several threads wrote.
        """
        numbers = f"select {stored.place} as number from {stored.table}"
        steps = f"select number - lag(number) over () as step from ({numbers})"
        if self.run(f"select 1 from ({steps}) where step < 0 limit 1"):
            return None
        return super().side_by_side(live, stored, fields, removed, most)

    def bookmark(self, live: Live, snapshot: Snapshot) -> Bookmark | None:
        return None if live.copy else self._history.bookmark(live.relation)

    def written_since(self, live: Live, previous: Snapshot) -> Placed | None:
        """Give the rows that later snapshots inserted. An update is a delete and an insert."""
        since, place = previous.bookmark, quote(row_column(live.fields))
        # A column of that name would hide DuckLake's own.
        if live.copy or any(field.name.lower() == "snapshot_id" for field in live.fields):
            return None
        if not (since and self._history.has_only_writes(live.relation, since)):
            return None
        if not self._has_snapshot_ids(live.rows.table):
            return None
        rows = f"select *, rowid as {place} from {live.rows.table}"
        return Placed(f"({rows} where snapshot_id > {since.position})", place)

    def _has_snapshot_ids(self, table: str) -> bool:
        """Say whether DuckLake can read each row's snapshot. In some added files it can't."""
        # A failure would end our own session's transaction.
        with closing(Session(self._session.cursor, self.database, pin=False)) as other:
            with suppress(QueryError):
                return bool(other.run(f"select max(snapshot_id) from {table}"))
            return False

    @cached_property
    def _history(self) -> History:
        return History(self._session, self.database)

    def _has_unique_rowids(self, table: str, fields: Sequence[Field]) -> bool:
        """Say whether `rowid` numbers the rows. Those of an open transaction may repeat."""
        return super()._has_unique_rowids(table, fields) and not self.run(
            f"select 1 from {table} having max(rowid) >= {_TRANSACTION_ROWIDS}"
        )

    def _create(self, table: str, query: str) -> int:
        """Create a table from a query, and refuse any type or value that would not survive.

        Values are tested on their way in, since a few rows may reach Parquet only at a later flush.
        """
        fields = self._session.describe(query)
        collated = catalog.collations(self._session, query)
        for field in fields:
            if field.name in collated:
                raise self._refusal(field, "lose its collation")
            if not _is_storable(field.data_type):
                raise self._refusal(field, "not keep its type")
        columns = ", ".join(map(_guarded, range(len(fields)), fields))
        self.run("set session ducklake_default_data_inlining_row_limit = 0")
        try:
            rows = super()._create(table, f"select {columns} from ({query})")
        except QueryError as error:
            if found := _ALTERED.match(error.text):
                raise self._refusal(fields[int(found[1])], _SURVIVES[found[2]][1]) from None
            raise
        self.run("reset session ducklake_default_data_inlining_row_limit")
        for field, stored in zip(fields, self._fields(table), strict=True):
            if field.type != stored.type and '"NULL"' not in field.type:
                raise self._refusal(field, f"store it as {stored.type}")
        return rows

    def _refusal(self, field: Field, harm: str) -> LakeError:
        """Word the refusal of a column that DuckLake would harm."""
        return LakeError(
            f"Can't store the column {field.name} ({field.type}) of {self._source}: DuckLake would "
            f"{harm}. Nothing was published. Cast it in the model, to varchar for example."
        )


def _is_storable(kind: DataType) -> bool:
    """Say whether DuckLake stores this type as it is."""
    if not kind.members:
        return kind.name in _STORABLE
    is_plain = kind.name in ("list", "struct", "map") and not kind.parameters
    return is_plain and all(_is_storable(member) for _, member in kind.members)


def _guarded(place: int, field: Field) -> str:
    """Give SQL for a column that raises an error at the first value that would not survive."""
    column, kind = quote(field.name), field.data_type
    cases = "".join(
        f"when not {_survives(column, kind, name)} then error('dataraft {place} {name}') "
        for name in sorted({leaf.name for leaf in kind.leaves()} & _SURVIVES.keys())
    )
    return f"case {cases}else {column} end as {column}" if cases else column


def _survives(value: str, kind: DataType, leaf: str) -> str:
    """Give a condition that is false only if a `leaf` in the value would not survive storing."""
    if not kind.members:
        return f"({_SURVIVES[leaf][0].format(value)})" if kind.name == leaf else "true"
    if kind.name == "struct":
        tests = [_survives(f"({value})[{literal(n)}]", one, leaf) for n, one in kind.members]
    else:
        lists = [value] if kind.name == "list" else [f"map_keys({value})", f"map_values({value})"]
        tests = [
            f"list_bool_and(list_transform({items}, lambda item: {_survives('item', one, leaf)}))"
            for items, (_, one) in zip(lists, kind.members, strict=True)
        ]
    return f"({' and '.join(tests)})"
