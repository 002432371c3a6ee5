"""What a DuckLake's snapshots say has happened to its tables since a bookmark."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.relations import Bookmark, Relation
from dataraft_dbt.sql.standard import literal

# A rename is not among them: it counts as `tables_created`.
_WRITES = {"tables_inserted_into", "tables_deleted_from", "inlined_insert", "inlined_delete"}


class History:
    """The snapshots of a DuckLake, as its open transaction sees them."""

    def __init__(self, session: Session, database: str) -> None:
        self._session, self._lake = session, literal(database)
        self._changes: dict[int, dict[str, set[str]]] = {}

    def bookmark(self, table: Relation) -> Bookmark:
        """Give a table's bookmark at the transaction's snapshot."""
        return Bookmark(self._identity(table, self._now), self._now)

    def has_only_writes(self, table: Relation, since: Bookmark) -> bool:
        """Say whether this is the bookmark's table, changed only by inserts and deletes.

        That can be known only while the lake has the bookmark's snapshot, and every later one.
        """
        return (
            since.identity == self._identity(table, since.position)
            and all(number in self._times for number in range(since.position, self._now + 1))
            and self._kinds_of_change(table, since) <= _WRITES
        )

    def _identity(self, table: Relation, snapshot: int) -> str:
        """Name a table at a snapshot, whose time tells it from another lake's of that number."""
        return f"{self._times.get(snapshot)} {table.schema}.{table.name}"

    def _kinds_of_change(self, table: Relation, since: Bookmark) -> set[str]:
        """Give the kinds of change since a bookmark to a table, or to a namesake's rows."""
        keys = [_plain(f"{table.schema}.{table.name}"), *self._ids[_plain(table.name)]]
        return {kind for key in keys for kind in self._since(since).get(key, ())}

    def _since(self, bookmark: Bookmark) -> dict[str, set[str]]:
        """Give the kinds of change after a bookmark, by the id or the name of what they changed."""
        if (position := bookmark.position) not in self._changes:
            found = self._changes[position] = defaultdict(set)
            for (changes,) in self._session.run(
                f"select changes from ducklake_snapshots({self._lake}) "
                f"where snapshot_id > {position}"
            ):
                for kind, subjects in changes.items():
                    for subject in map(_plain, subjects):
                        found[subject].add(kind)
        return self._changes[position]

    @cached_property
    def _now(self) -> int:
        return int(self._session.run(f"from ducklake_current_snapshot({self._lake})")[0][0])

    @cached_property
    def _times(self) -> dict[int, str]:
        """The time of each snapshot that has not expired."""
        times = "select snapshot_id, cast(epoch_us(snapshot_time) as varchar)"
        return dict(self._session.run(f"{times} from ducklake_snapshots({self._lake})"))

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        """The ids of the tables that have each name, in any schema."""
        found = defaultdict(list)
        tables = f"select table_name, table_id from ducklake_table_info({self._lake})"
        for name, number in self._session.run(tables):
            found[_plain(name)].append(str(number))
        return found


def _plain(name: str) -> str:
    """Give a name without quotes or capitals. Names that then agree count as one table's."""
    return name.replace('"', "").lower()
