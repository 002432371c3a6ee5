"""Finding the row filters and column masks that Unity Catalog applies to a table."""

from __future__ import annotations

from dataraft_dbt.engines.errors import Forbidden, NotFound, QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine


def guards_on(engine: StagedEngine, table: Relation, kind: str) -> list[str]:
    """List a relation's filters, masks and policies, each as the end of a sentence about it."""
    catalog, dialect = (table.database or engine.database).lower(), engine.dialect
    if catalog == "hive_metastore":  # which has none of these
        return []
    listings = dialect.quote(catalog, "information_schema")
    schema, name = dialect.literal(table.schema.lower()), dialect.literal(table.name.lower())
    named = f"where table_schema = {schema} and table_name = {name}"
    own = engine.rows(
        f"select 'has a row filter' from {listings}.row_filters {named} union all "
        f"select 'has a mask on ' || column_name from {listings}.column_masks {named}"
    )
    guards = sorted(text for (text,) in own)
    try:
        listed = engine.rows(f"show effective policies on table {engine.qualified(table)}")
    except Forbidden:
        return [*guards, "may have a policy that the publisher can't see without READ METADATA"]
    except QueryError as error:
        if kind != "view" or isinstance(error, NotFound):
            raise
        return guards  # only the newest runtimes have policies on views
    # A copy is under its catalog's policies too, but it lacks the tags that they go by.
    in_schema = f"where schema_name = {schema}"
    on_table = f"{in_schema} and table_name = {name}"
    levels = {"catalog": "", "schema": in_schema, "table": on_table, "column": on_table}
    tags = " union all ".join(
        f"select 1 from {listings}.{level}_tags {where}" for level, where in levels.items()
    )
    for policy, effect, _, on_schema, *_ in listed:
        is_hiding = "GRANT" not in effect.upper()
        if is_hiding and (on_schema or catalog != engine.database or engine.rows(tags)):
            guards.append(f"is under the policy {policy}")
    return guards
