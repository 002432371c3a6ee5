"""Whether each asset may have the stable view that the settings give it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.abilities import TracksDependents
from dataraft_dbt.engines.errors import QueryError, breaking_dependents
from dataraft_dbt.engines.mover import mover_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, DataraftError, LakeError, PublicationRefused
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.settings import Settings
from dataraft_dbt.ledger.adoptions import Adopted, adoptions
from dataraft_dbt.ledger.revision import refuse_shared
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.publication.definition.view_name import names_views, view_name
from dataraft_dbt.publication.old_tables import has_outrun_its_copy
from dataraft_dbt.publication.refusals.objection import Objection
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset
from dataraft_dbt.sql.types import Field


def name_views(
    lake: Lake, build: BuildResult, standing: Standing, assets: Sequence[DefinedAsset]
) -> None:
    """Note on each asset its stable view, and the adoption that lets it take that name.

    Refuses a view that dbt builds onto, and a build of tables that `adopt` has since replaced.
    """
    store, named = lake.store, {}
    for asset in assets:
        wanted = view_name(lake, asset.node, asset.source) if asset.has_its_models_name else None
        recorded = standing.view_of(asset.name)
        asset.view = wanted or store.default_view(asset.name)
        asset.adopted = asset.kept_table = None  # which an attempt that lost a race has set
        if store.key(asset.view) == store.key(recorded):
            asset.view = recorded
        if wanted:
            named[asset.view] = asset
        if asset.key in standing.named and standing.current(asset.name):
            named[recorded] = asset
    if not named:
        return
    sources = {asset.node.unique_id: asset.source for asset in assets}
    _refuse_overwrites(lake, build.manifest, {v: a.name for v, a in named.items()}, sources)
    refuse_shared(store, Standing(store), {a.name: a.view for a in assets if a.view})
    adopted = adoptions(lake.ledger)
    for asset in assets:
        found = adopted.get(asset.node.unique_id)
        if found and found.is_open(standing) and (found.asset or "").lower() == asset.key:
            is_same = asset.view and store.key(found.table) == store.key(asset.view)
            asset.adopted = found if is_same else None
        _refuse_a_replaced_build(lake, build.manifest, asset, adopted)


def claim_names(lake: Lake, standing: Standing, assets: Sequence[DefinedAsset]) -> None:
    """Refuse a stable view whose name is a user's, unless that is adopted and can be set aside.

    Notes on such an asset what the table will be called. Views in `published` wait for the commit.
    """
    store = lake.store
    named = {a.view: a for a in assets if a.view and a.view != store.default_view(a.name)}
    for view in store.foreign(list(named)):
        asset = named[view]
        if asset.adopted is None:
            was_ours = standing.current(asset.name) and standing.view_of(asset.name) == view
            cause = "has replaced the stable view" if was_ours else "has the name of the view"
            raise PublicationRefused(
                "name_taken",
                f"{view} exists, and is not a view that dataraft made: it {cause} of {asset.name}. "
                "If dbt built it, run `dataraft adopt`, which lets a release take its place and "
                "keeps it aside. Otherwise rename it, or choose another `meta.dataraft.view`.",
            )
        mover_of(lake.engine, store.schema).require_movable(view)
        asset.kept_table = store.kept_name(view)


def objections_to_view(standing: Standing, asset: DefinedAsset) -> Iterator[Objection]:
    """Object to a new name for a view that has readers."""
    old = standing.view_of(asset.name)
    if standing.current(asset.name) and asset.view != old and not asset.adopted:
        yield Objection(
            "view",
            f"{asset.name} is read as {old}, but `build_suffix` and `meta.dataraft.view` now give "
            f"it the view {asset.view}",
            f"Put the settings back; or, to move the view and drop {old}, waive `view`.",
        )


def broken_dependents(lake: Lake, asset: Asset, fields: Sequence[Field]) -> str | None:
    """Word how consumers' views would stop the switch to these columns, or give None."""
    if not isinstance(lake.engine, TracksDependents):
        return None
    views = dict.fromkeys(
        filter(None, [lake.standing([asset.name]).view_of(asset.name), asset.view])
    )
    for view in views:
        with suppress(QueryError):  # the role may not read it
            if faults := lake.engine.misfits(view, lake.store.schema, fields):
                return breaking_dependents(view, faults)
    return None


def refuse_any_overwrite(lake: Lake, manifest: Manifest) -> None:
    """Refuse a manifest in which dbt builds onto any stable view that has or would get a name."""
    standing = lake.standing()
    views = {v: h.asset for v, h in standing.views().items() if h.asset_key in standing.named}
    for node in manifest.relations if names_views(lake.config, manifest) else ():
        with suppress(ConfigError):  # which is for that model's publication to report
            built = lake.engine.locate(nodes.relation_of(node)) if nodes.marking(node) else None
            if built and (view := view_name(lake, node, built)):
                views[view] = nodes.asset_of(node)
    _refuse_overwrites(lake, manifest, views, {})


@contextmanager
def overwrites_first(given: LakeLike, config: Settings, manifest: Manifest) -> Iterator[None]:
    """If the block refuses a build that went onto a stable view, say that instead."""
    try:
        yield
    except DataraftError:
        if names_views(config, manifest):
            with suppress(LakeError, ConfigError), opened(given) as lake:
                refuse_any_overwrite(lake, manifest)
        raise


def _refuse_overwrites(
    lake: Lake, manifest: Manifest, views: Mapping[Relation, str], sources: Mapping[str, Relation]
) -> None:
    """Refuse if dbt builds a node under the name of one of these assets' views.

    `sources` has the relations of some nodes, in place of those in the manifest.
    """
    faults = []
    for view, asset in views.items():
        for node in _built_as(lake, manifest, view, sources):
            faults.append(f"dbt builds {node.unique_id} as {view}, the stable view of {asset}")
    if faults:
        raise PublicationRefused(
            "builds_onto_view",
            f"{'; '.join(faults[:10])}. Its readers would get unchecked rows. Have dbt build in a "
            "schema of its own, as with `+schema: build`. If dbt has already replaced the view, "
            "then run `dataraft adopt`. To give dbt these names for good, run `dataraft adopt "
            "--undo`, and take out `build_suffix` and `meta.dataraft.view`.",
        )


def _built_as(
    lake: Lake, manifest: Manifest, name: Relation, sources: Mapping[str, Relation]
) -> Iterable[Node]:
    """List the nodes that dbt builds under this name in the lake's database."""
    for node in manifest.relations_by_alias.get(name.name.lower(), ()):
        built = sources.get(node.unique_id) or nodes.relation_of(node)
        if lake.store.key(built) == lake.store.key(name):
            here = lake.engine.locate(built)
            if here and here.database is None:
                yield node


def _refuse_a_replaced_build(
    lake: Lake, manifest: Manifest, asset: DefinedAsset, adopted: Mapping[str, Adopted]
) -> None:
    """Refuse a build that lacks part of the history of the model, or of one upstream."""
    for key in sorted(manifest.lineage(asset.node.unique_id) & adopted.keys()):
        if (copy := adopted[key].copy) is None:
            continue
        if asset.adopted and has_outrun_its_copy(lake, manifest, adopted[key]):
            raise PublicationRefused(
                "superseded",
                f"{copy.source} has changed since `dataraft adopt` copied it for dbt, so this "
                "build lacks part of its history. Run `dataraft adopt --yes`, and build again.",
            )
        if asset.provenance.built_at < copy.at:
            raise PublicationRefused(
                "superseded",
                f"This build is out of date: `dataraft adopt` gave {key} its history at "
                f"{copy.at:%F %T} UTC, after dbt had built {asset.name}. Build again.",
            )
