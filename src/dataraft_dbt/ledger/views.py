"""The views through which consumers read the ledger in plain SQL."""

from __future__ import annotations

from dataraft_dbt.engines.grants import Grants
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.ledger.entries import LAKE_READERS, READERS_EVENT, Tables
from dataraft_dbt.sql.dialect import Dialect


def current_releases_query(dialect: Dialect, of_entries: Relation) -> str:
    """Give the query of the view that lists each asset's current release."""
    entries = _name(dialect, of_entries)
    columns = {
        "asset": "head.asset",
        "release": "marker.run",
        "published_at": "marker.recorded_at",
        "age_seconds": dialect.seconds_since("marker.recorded_at"),
        "quality": dialect.json_text("marker.body", "verdict"),
        "owner": dialect.json_text("marker.body", "owner"),
        "row_count": "counted.row_count",
        "business_date": "marker.business_date",
    }
    listed = ", ".join(
        f"{value} as {dialect.for_ledger.quote(name)}" for name, value in columns.items()
    )
    return (
        f"select {listed} from (select asset_key, max(seq) as seq from {entries} group by 1) tip "
        f"join {entries} head on head.asset_key = tip.asset_key and head.seq = tip.seq "
        f"join {entries} marker on marker.run = head.current_release and marker.kind = 'published' "
        # An erasure's entry counts the rows that it left.
        f"join (select run, min(row_count) as row_count from {entries} group by 1) counted "
        "on counted.run = marker.run"
    )


def filtered_views(dialect: Dialect, grants: Grants, tables: Tables) -> dict[Relation, str]:
    """The views that show a role only the assets that it may read, in the order of their making."""
    entries, hidden = _name(dialect, tables.entries.relation), _name(dialect, tables.hidden_assets)
    return {
        tables.hidden_assets: _hidden_assets_query(dialect, grants, tables),
        tables.readable_entries: (
            f"select * from {entries} where asset_key not in (select asset_key from {hidden})"
        ),
        tables.current_releases: current_releases_query(dialect, tables.readable_entries),
    }


def _hidden_assets_query(dialect: Dialect, grants: Grants, tables: Tables) -> str:
    """The keys of the assets that the role which reads the view may not read.

    An asset with no list of its own is hidden only from a role that is here by other assets' lists
    alone. Any other role is in the lake's list, or was let in by an administrator.
    """
    entries, events = (_name(dialect, table.relation) for table in (tables.entries, tables.events))
    kind, lake = dialect.literal(READERS_EVENT), dialect.literal(LAKE_READERS)
    return (
        f"with listed as (select e.subject, e.detail from {events} e join (select subject, "
        f"max(recorded_at) as recorded_at from {events} where kind = {kind} group by 1) latest "
        "on e.subject = latest.subject and e.recorded_at = latest.recorded_at "
        f"where e.kind = {kind} and e.detail is not null), "
        f"own as (select subject from listed where {grants.is_member('listed.detail')}) "
        f"select asset_key from {entries} where seq = 1 "
        f"and not {grants.may_read_table(tables.entries.relation)} "
        "and asset_key not in (select subject from own) "
        "and (asset_key in (select subject from listed) "
        f"or (exists (select 1 from own) and {lake} not in (select subject from own)))"
    )


def _name(dialect: Dialect, relation: Relation) -> str:
    """Give a relation's quoted schema and name."""
    return dialect.quote(relation.schema, relation.name)
