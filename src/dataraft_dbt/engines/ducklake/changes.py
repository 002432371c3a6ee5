"""What a DuckLake's snapshots say has happened to its tables since a bookmark."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.names import CANDIDATE, part_name
from dataraft_dbt.engines.relations import Bookmark, Relation
from dataraft_dbt.sql.standard import literal

_CREATED, _INSERTED = "tables_created", "tables_inserted_into"  # a rename counts as the former
_WRITES = {_INSERTED, "tables_deleted_from", "inlined_insert", "inlined_delete"}


class History:
    """The snapshots of a DuckLake, as its open transaction sees them."""

    def __init__(self, session: Session, database: str) -> None:
        self._session, self._lake = session, literal(database)
        self._changes: dict[int, dict[str, list[tuple[int, str]]]] = {}

    def bookmark(self, table: Relation | None) -> Bookmark:
        """Give a bookmark at the transaction's snapshot. One of no table serves only for parts."""
        name = f"{table.schema}.{table.name}" if table else ""
        return Bookmark(f"{self._times[self._now]} {name}", self._now)

    def is_unbroken(self, since: Bookmark) -> bool:
        """Say whether the lake still has the bookmark's snapshot, and every later one."""
        time = since.identity.partition(" ")[0]
        ids = range(since.position, self._now + 1)
        return self._times.get(since.position) == time and all(n in self._times for n in ids)

    def has_only_writes(self, table: Relation, since: Bookmark) -> bool:
        """Say whether this is the bookmark's table, changed only by inserts and deletes."""
        return (
            self.is_unbroken(since)
            and since.identity.partition(" ")[2] == f"{table.schema}.{table.name}"
            and all(kind in _WRITES for _, kind in self._events(table, since))
        )

    def is_untouched(self, part: Relation, since: Bookmark) -> bool:
        """Say whether nothing has happened to a part, but for being written and given its name."""
        if not (events := self._events(part, since)):
            return True
        first, changes = events[0][0], self._since(since)
        return [kind for _, kind in events] == [_INSERTED, _CREATED] and any(
            CANDIDATE in name and part_name(name) == part.name and found == [(first, _CREATED)]
            for name, found in changes.items()
        )

    def _events(self, table: Relation, since: Bookmark) -> list[tuple[int, str]]:
        """List the snapshot and the kind of each change to a table, or to a namesake's rows."""
        keys = [_plain(f"{table.schema}.{table.name}"), *self._ids[_plain(table.name)]]
        return sorted(event for key in keys for event in self._since(since).get(key, []))

    def _since(self, bookmark: Bookmark) -> dict[str, list[tuple[int, str]]]:
        """Give the changes after a bookmark, by the id or the name of what they changed."""
        if (position := bookmark.position) not in self._changes:
            found = self._changes[position] = defaultdict(list)
            for snapshot, changes in self._session.run(
                f"select snapshot_id, changes from ducklake_snapshots({self._lake}) "
                f"where snapshot_id > {position}"
            ):
                for kind, subjects in changes.items():
                    for subject in map(_plain, subjects):
                        found[subject].append((snapshot, kind))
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
