"""The values of a part that any of several releases shows. The rest belong to pruned ones."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.relations import Part, Snapshot
from dataraft_dbt.engines.sharing_dialect import sharing

Users = Mapping[str, tuple[Snapshot, str | None]]
"""The releases that have a part, oldest first, each with the id of the one before it."""


class PartRows(Struct, frozen=True):
    """The rows of a part that releases show. `query` gives them, with NULL where constants hide.

    Attributes:
        blank: The columns in which it does.
        blank_values: How many values are hidden in those that some release still reads.
    """

    query: str
    count: int
    blank: tuple[str, ...] = ()
    blank_values: int = 0


class _Rows(Struct, frozen=True):
    """`condition` holds for `count` rows of a part, which it knows as `t`."""

    condition: str
    count: int


def rows_shown(engine: Engine, part: Part, users: Users) -> PartRows:
    """Give the rows and values of a part that any of these releases shows."""
    dialect, first = engine.dialect, next(iter(users.values()))[0]
    table = dialect.quote(engine.database, first.store, part.table)
    if part in first.side_parts:
        return PartRows(f"select * from {table}", part.rows)
    shown = _rows_of(engine, part, users)
    where = "" if shown.count == part.rows else f" where {shown.condition}"
    if not (hidden := _hidden_columns(engine, part, users, shown)):
        return PartRows(f"select * from {table} as t{where}", shown.count)
    # Unlike a CASE, an outer join keeps every column's exact type.
    row, sources = dialect.quote(part.row_column), [f"{table} as t"]
    aliases = {rows: f"read{n}" for n, rows in enumerate(dict.fromkeys(hidden.values()))}
    for rows, alias in aliases.items():
        names = dialect.quote_all(name for name in hidden if hidden[name] == rows)
        read = f"select {names}, {row} from {table} as t where {rows.condition}"
        sources.append(f"({read}) as {alias} on {alias}.{row} = t.{row}")
    columns = ", ".join(
        dialect.quote(aliases[hidden[field.name]] if field.name in hidden else "t", field.name)
        for field in first.fields
    )
    return PartRows(
        f"select {columns}, t.{row} from {' left join '.join(sources)}{where}",
        shown.count,
        tuple(hidden),
        sum(shown.count - rows.count for rows in hidden.values() if rows.count),
    )


def count_hidden(engine: Engine, part: Part, users: Users) -> int:
    """Count the part's rows that hold a value which none of the releases shows."""
    dialect, snapshots = engine.dialect, [snapshot for snapshot, _ in users.values()]
    first = snapshots[0]
    if part in first.side_parts:
        return 0
    shown = _rows_of(engine, part, users)
    if not (hidden := _hidden_columns(engine, part, users, shown)):
        return part.rows - shown.count
    aliases, tests = {part: "t"}, []
    for field in (field for field in first.fields if field.name in hidden):
        # The release that made the part may show the very same value as its constant.
        constants = next(s.constants for s in snapshots if field.name in s.constant_columns)
        assert constants is not None
        alias = aliases.setdefault(constants, f"constants{len(aliases)}")
        tests.append(
            f"(not ({hidden[field.name].condition}) "
            f"and {dialect.quote('t', field.name)} is distinct from null "
            f"and not ({sharing(dialect).same_row('t', alias, [field])}))"
        )
    tables = ", ".join(
        f"{dialect.quote(engine.database, first.store, one.table)} as {alias}"
        for one, alias in aliases.items()
    )
    [(count,)] = engine.rows(
        f"select count(*) from {tables} where {shown.condition} and ({' or '.join(tests)})"
    )
    return part.rows - shown.count + int(count)


def _hidden_columns(engine: Engine, part: Part, users: Users, shown: _Rows) -> dict[str, _Rows]:
    """Find the columns that constants hide in some shown rows, each with the rows that show it."""
    snapshots = {key: snapshot for key, (snapshot, _) in users.items()}
    hidden, by_readers = {}, {tuple(users): shown}
    for field in next(iter(snapshots.values())).fields:
        readers = tuple(k for k, one in snapshots.items() if field.name not in one.constant_columns)
        if readers not in by_readers:
            by_readers[readers] = _rows_of(engine, part, {key: users[key] for key in readers})
        if by_readers[readers].count < shown.count:
            hidden[field.name] = by_readers[readers]
    return hidden


def _rows_of(engine: Engine, part: Part, users: Users) -> _Rows:
    """Give the condition for the part's rows that any of these releases has, and their count."""
    queries: dict[str, int] = {}
    # A release never brings back a row that the one before it had lost.
    for snapshot in (snapshot for snapshot, before in users.values() if before not in users):
        place = snapshot.parts.index(part)
        if (shown := snapshot.slices[place].shown) == part.rows:
            return _Rows("true", shown)
        queries[Layout(engine.dialect, snapshot, engine.database).numbers_in(place)] = shown
    if not queries:
        return _Rows("false", 0)
    numbers, count = " union ".join(queries), max(queries.values())
    if len(queries) > 1:
        [(count,)] = engine.rows(f"select count(*) from ({numbers}) as numbers")
    return _Rows(f"{engine.dialect.quote('t', part.row_column)} in ({numbers})", count)
