"""The tables in readers' schemas that dbt no longer builds."""

from __future__ import annotations

from collections.abc import Collection

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.names import KEPT
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.adoptions import Adopted
from dataraft_dbt.publication.definition.view_name import view_name, without_suffix


def left_behind(lake: Lake, manifest: Manifest, replaced: Collection[Relation]) -> list[Relation]:
    """List those that no release replaces, in the schemas of the `replaced` and the moved ones.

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


def table_in_the_way(lake: Lake, node: Node, built: Relation) -> Relation | None:
    """Give the user's table that has the name of a node's stable view, if there is one."""
    view = view_name(lake, node, built)
    return view if view and lake.store.foreign([view]) else None


def has_outrun_its_copy(lake: Lake, manifest: Manifest, adopted: Adopted) -> bool:
    """Say whether an old table has changed since it was copied, with no release from the copy.

    That happens if dbt runs once more with its old settings.
    """
    copy = adopted.copy
    if copy is None or copy.digest is None or not lake.store.foreign([copy.source]):
        return False
    ledger = lake.ledger
    for run in ledger.runs(entry.run for entry in ledger.currents()).values():
        is_downstream = adopted.node in manifest.lineage(run.definition.node)
        if is_downstream and run.provenance.built_at > copy.at:
            return False
    return mover_of(lake.engine, lake.store.schema).digest_of(copy.source) != copy.digest
