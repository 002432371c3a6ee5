"""The rows of a part that any of several releases shows. The rest belong to pruned ones."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Part, Snapshot


class PartRows(Struct, frozen=True):
    """`query` gives the rows as the part holds them."""

    query: str
    count: int


def rows_shown(engine: Engine, part: Part, snapshots: Iterable[Snapshot]) -> PartRows:
    """Each of the snapshots has the part."""
    users = list(snapshots)
    whole = f"select * from {engine.dialect.quote(engine.database, users[0].store, part.table)}"
    queries: dict[str, int] = {}
    for snapshot in users:
        place = snapshot.parts.index(part)
        if part in snapshot.side_parts or snapshot.slices[place].shown == part.rows:
            return PartRows(whole, part.rows)
        layout = Layout(engine.dialect, snapshot, engine.database)
        queries[layout.numbers_in(place)] = snapshot.slices[place].shown
    numbers = " union ".join(queries)
    count = max(queries.values())
    if len(queries) > 1:
        [(count,)] = engine.rows(f"select count(*) from ({numbers}) as numbers")
    return PartRows(f"{whole} where {engine.dialect.quote(part.row_column)} in ({numbers})", count)
