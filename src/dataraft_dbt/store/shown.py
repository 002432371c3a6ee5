"""The rows of a part that any of several releases shows. The rest belong to pruned ones."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Part, Snapshot


class PartRows(Struct, frozen=True):
    """`query` gives the rows as the part holds them, but with NULL in the `blank` columns."""

    query: str
    count: int
    blank: tuple[str, ...]


def rows_shown(
    engine: Engine, part: Part, users: Mapping[str, tuple[Snapshot, str | None]]
) -> PartRows:
    """`users` are the releases that have the part, each with the id of the one before it."""
    dialect, snapshots = engine.dialect, [snapshot for snapshot, _ in users.values()]
    first = snapshots[0]
    table = dialect.quote(engine.database, first.store, part.table)
    if part in first.side_parts:
        return PartRows(f"select * from {table}", part.rows, ())
    # A constant column hides the values that the part has there.
    blank = tuple(
        c for c in first.constant_columns if all(c in s.constant_columns for s in snapshots)
    )
    columns = [
        f"case when false then {name} end as {name}" if field.name in blank else name
        for field in first.fields
        for name in [dialect.quote(field.name)]
    ]
    row = dialect.quote(part.row_column)
    whole = f"select {', '.join([*columns, row]) if blank else '*'} from {table}"
    queries: dict[str, int] = {}
    # A release never brings back a row that the one before it had lost.
    for snapshot in (snapshot for snapshot, before in users.values() if before not in users):
        place = snapshot.parts.index(part)
        if (shown := snapshot.slices[place].shown) == part.rows:
            return PartRows(whole, shown, blank)
        queries[Layout(dialect, snapshot, engine.database).numbers_in(place)] = shown
    numbers, count = " union ".join(queries), max(queries.values())
    if len(queries) > 1:
        [(count,)] = engine.rows(f"select count(*) from ({numbers}) as numbers")
    return PartRows(f"{whole} where {row} in ({numbers})", count, blank)
