"""Refusing a model that Trino filters or masks for the publisher, or that asks who reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.policies import calls_in, require_no_faults, subject
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.engines.trino.session import Session

_ABOUT_THE_READER = ("current_user", "current_groups")


def require_none(
    engine: StagedEngine,
    session: Session,
    sources: Sequence[Relation],
    queries_of: Callable[[Sequence[Relation]], Mapping[Relation, str]],
) -> None:
    """Refuse a source by the server's record of the tables and views that it reads.

    `queries_of` gives the query of each relation that is a view.
    """

    def read_by(source: Relation) -> list[tuple[Relation, dict[str, Any]]]:
        try:
            tables = session.tables_read(f"select * from {engine.qualified(source)} limit 0")
        except QueryError:  # copying it says why it can't be read
            return []
        return [(Relation(one["schema"], one["table"], one["catalog"]), one) for one in tables]

    reads = engine.each(read_by, sources)
    queries, faults = queries_of([relation for read in reads for relation, _ in read]), []
    for source, read in zip(sources, reads, strict=True):
        for relation, table in read:
            name = f"{relation.schema}.{relation.name}"
            is_itself = name == f"{source.schema}.{source.name}".lower()
            own = _guards(table) + calls_in(queries.get(relation, ""), "trino", _ABOUT_THE_READER)
            faults += [f"{subject(source, source if is_itself else name)} {one}" for one in own]
    require_no_faults(faults)


def _guards(table: dict[str, Any]) -> list[str]:
    """Describe the filters and masks in a table's record. Older servers give a list of masks."""
    masked = (one["column"] for one in table["columns"] if one.get("mask") or one.get("masks"))
    filtered = ["has a row filter"] if table["filters"] else []
    return [*filtered, *(f"has a mask on {column}" for column in masked)]
