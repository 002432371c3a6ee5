"""Refusing a model that Trino's access control filters or masks for the publisher."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.errors import QueryError, differs_by_reader
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.engines.trino.session import Session


def require_none(engine: StagedEngine, session: Session, sources: Sequence[Relation]) -> None:
    """Refuse a source if the server reports a filter or a mask on any table that it reads."""

    def faults_of(source: Relation) -> list[str]:
        try:
            tables = session.tables_read(f"select * from {engine.qualified(source)} limit 0")
        except QueryError:  # copying it says why it can't be read
            return []
        faults = []
        for table in tables:
            read = f"{table['schema']}.{table['table']}"
            is_itself = read == f"{source.schema}.{source.name}".lower()
            subject = str(source) if is_itself else f"{source} reads {read}, which"
            if table["filters"]:
                faults.append(f"{subject} has a row filter")
            for column in table["columns"]:
                if column.get("mask") or column.get("masks"):  # older servers give a list
                    faults.append(f"{subject} has a mask on {column['column']}")
        return faults

    if faults := [fault for found in engine.each(faults_of, sources) for fault in found]:
        raise differs_by_reader(faults)
