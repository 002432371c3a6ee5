"""The tables in readers' schemas that dbt no longer builds, and that no release replaces."""

from __future__ import annotations

from collections.abc import Collection

from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.names import KEPT
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.publication.definition.view_name import without_suffix


def left_behind(lake: Lake, manifest: Manifest, replaced: Collection[Relation]) -> list[Relation]:
    """List such tables in the schemas of the `replaced` ones, and of the models that have moved.

    A view is listed only if a model has moved from its name, since others may be consumers' own.
    """
    store = lake.store
    built = [nodes.relation_of(node) for node in manifest.relations if not node.is_ephemeral]
    moved = [old for one in built if (old := without_suffix(lake.config, one))]
    sources = [Relation(one.schema or "", one.identifier) for one in manifest.sources.values()]
    in_use = {str(Relation(one.schema, one.name)).lower() for one in (*built, *sources, *replaced)}
    found = [
        Relation(schema, name)
        for schema in sorted({one.schema for one in (*replaced, *moved)})
        for name in sorted(store.names(schema))
        if f"{schema}.{name}".lower() not in in_use and KEPT not in name.lower()
    ]
    queries = lake.engine.definitions(found) if found else {}
    once_built = set(map(store.key, moved))
    views = [one for one in found if queries.get(one) and store.key(one) in once_built]
    left = {*store.foreign(views), *(one for one in found if queries.get(one) == "")}
    return [one for one in found if one in left]


def note_on(tables: Collection[Relation | str]) -> str:
    """Word the note that lists the tables that were left behind."""
    return (
        f"No release replaces {', '.join(map(str, tables))}, which dbt doesn't build any more, so "
        "readers there get old rows. Mark the model for publication and run `dataraft adopt`, or "
        "drop the table."
    )
