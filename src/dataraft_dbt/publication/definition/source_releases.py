"""The releases that went into a model, through dbt sources over our own views."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.provenance import Provenance, SourceState
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.engines.names import RELEASE_SUFFIX
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.entries import Entry
from dataraft_dbt.publication.request.asset import DefinedAsset

StableViews = Mapping[str, tuple[Entry, int]]


def stable_views(lake: Lake) -> StableViews:
    """Map each stable view, in lower case, to its asset's head and the `seq` that named it."""
    standing = lake.standing()
    heads = sorted(standing.heads.values(), key=lambda head: head.current_release is not None)
    firsts = {key: entry.seq for key, entry in standing.named.items()}
    return {str(standing.view_of(h.asset)).lower(): (h, firsts.get(h.asset_key, 0)) for h in heads}


def with_releases_read(
    lake: Lake, build: BuildResult, asset: DefinedAsset, views: Callable[[], StableViews]
) -> Provenance:
    """Give the asset's provenance with the release that each of its sources showed, where it's
    certain. `views` calls `stable_views`, at most once for several assets.
    """
    provenance, manifest = asset.provenance, build.manifest
    states = dict(provenance.sources)
    layers = {lake.schema(layer).lower() for layer in lake.config.layers}
    for source in filter(None, map(manifest.sources.get, provenance.upstream)):
        schema, name = (source.schema or "").lower(), source.identifier.lower()
        if (source.database or "").lower() not in ("", (asset.built.database or "").lower()):
            continue
        shown: Entry | None = None
        if schema in layers and (pinned := RELEASE_SUFFIX.search(name)):
            for entry in lake.ledger.releases(run=pinned[1]):
                shown = replace(entry, current_release=entry.run)
        elif schema == lake.store.published.lower() or lake.ledger.names_views:
            head = views().get(f"{schema}.{name}")
            shown = head and _shown(lake, *head, _times_read(build, asset.node, source.unique_id))
        if shown and shown.current_release:
            state = states.get(source.unique_id, SourceState())
            states[source.unique_id] = replace(
                state, asset=shown.asset, release=shown.current_release
            )
    return replace(provenance, sources=states)


def _times_read(build: BuildResult, model: Node, source: str) -> list[datetime | None]:
    """List the first and last moments at which the model's lineage read a source. None
    is just now.
    """
    times: list[datetime | None] = []
    for reading in timeline_of(build).readings(model):
        node = build.manifest.nodes.get(reading.key)
        is_unbuilt = node and not node.is_live and reading.made is None
        if is_unbuilt and source in build.manifest.lineage(reading.key):
            return []  # there is no telling when that table was built
        if reading.key == source and reading.read_at is None:
            times.append(None)
        elif reading.key == source and reading.read_at is not None:
            ran = build.invocations[reading.read_at]
            times += [ran.ran_from, ran.finished_at]
    return times


def _shown(lake: Lake, head: Entry, named_at: int, times: list[datetime | None]) -> Entry | None:
    """Find an entry of the release that a stable view showed at all these times, if
    only one did.
    """
    if not times:
        return None
    lasts = [lake.ledger.as_of(head.asset, time) if time else head for time in times]
    places = [entry.seq if entry else 0 for entry in lasts]
    between = lake.ledger.since(head.asset, min(places), max(places))
    is_certain = min(places) > named_at and len({entry.current_release for entry in between}) == 1
    return between[0] if is_certain else None
