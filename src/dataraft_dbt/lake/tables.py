"""The ledger's tables."""

from __future__ import annotations

from collections.abc import Iterator

from dataraft_dbt.engines.storage import Relation, Table
from dataraft_dbt.lake.records import Entry
from dataraft_dbt.sql.types import Field

FORMAT = 1

_NOT_TEXT = {
    "format": "bigint",
    "seq": "bigint",
    "row_count": "bigint",
    "business_date": "date",
    "created_at": "timestamp",
    "recorded_at": "timestamp",
    "built_at": "timestamp",
}


class Tables:
    """`events` holds what happened outside the ledger: failed notifications, and mirror syncs."""

    def __init__(self, ledger: str, store: str) -> None:
        self.lake = _table(ledger, "lake", ["format", "lake_id", "created_at"], key=("format",))
        self.entries = _table(
            ledger, "entries", [*Entry.__struct_fields__, "body"], key=("asset_key", "seq")
        )
        self.events = _table(ledger, "events", ["recorded_at", "kind", "subject", "detail"])
        self.samples = _table(store, "samples", ["run", "body"], is_history=False)

    def __iter__(self) -> Iterator[Table]:
        return iter([self.lake, self.entries, self.events, self.samples])


def _table(
    schema: str, name: str, columns: list[str], key: tuple[str, ...] = (), is_history: bool = True
) -> Table:
    fields = tuple(Field(column, _NOT_TEXT.get(column, "varchar")) for column in columns)
    return Table(relation=Relation(schema, name), columns=fields, key=key, is_history=is_history)
