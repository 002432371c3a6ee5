"""The releases that went into a model, through dbt sources over our own views."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from dataraft_dbt.dbt.provenance import Provenance, SourceState
from dataraft_dbt.dbt.timeline import timeline_of
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.records import Entry
from dataraft_dbt.publication.defining import Defined
from dataraft_dbt.sql.text import literal

_PINNED = re.compile(r".+__(r[0-9a-f]{12})")


def with_releases_read(lake: Lake, defined: Defined) -> Provenance:
    """A release is named only if it is certain that no other was read."""
    provenance, manifest = defined.provenance, defined.build.manifest
    states = dict(provenance.sources)
    layers = {lake.schema(layer).lower() for layer in lake.config.layers}
    for source in filter(None, map(manifest.sources.get, provenance.upstream)):
        schema, name = (source.schema or "").lower(), source.identifier.lower()
        if (source.database or "").lower() not in (
            "",
            (defined.model.built.database or "").lower(),
        ):
            continue
        shown = None
        if schema == lake.published.lower():
            shown = _shown(lake, name, _times_read(defined, source.unique_id))
        elif schema in layers and (pinned := _PINNED.fullmatch(name)):
            entry = lake.ledger.last(kind="published", run=pinned[1])
            shown = entry and replace(entry, current_release=entry.run)
        if shown and shown.current_release:
            state = states.get(source.unique_id, SourceState())
            states[source.unique_id] = replace(
                state, asset=shown.asset, release=shown.current_release
            )
    return replace(provenance, sources=states)


def _times_read(defined: Defined, source: str) -> list[datetime | None]:
    """The first and last moment at which a table can have taken its rows; None for just now."""
    build, timeline = defined.build, timeline_of(defined.build)
    times: list[datetime | None] = []
    for reading in timeline.readings(defined.model.node):
        node = build.manifest.nodes.get(reading.key)
        is_unbuilt = node and not node.is_live and reading.made is None
        if is_unbuilt and source in build.manifest.lineage(reading.key):
            return []  # there is no telling when that table was built
        if reading.key == source and reading.read_at is None:
            times.append(None)
        elif reading.key == source and reading.read_at is not None:
            ran = build.invocations[reading.read_at]
            elapsed = timedelta(seconds=ran.run_results.elapsed_time)
            times += [ran.finished_at - elapsed, ran.finished_at]
    return times


def _shown(lake: Lake, view: str, times: list[datetime | None]) -> Entry | None:
    heads = lake.ledger.heads().values() if times else ()
    head = next((h for h in heads if lake.stable_view(h.asset).name.lower() == view), None)
    if head is None:
        return None
    last = {None: head} | {
        time: lake.ledger.last(f"recorded_at <= {literal(time)}", asset_key=head.asset_key)
        for time in times
        if time
    }
    places = [entry.seq if (entry := last[time]) else 0 for time in times]
    between = lake.ledger.entries(
        f"seq between {min(places)} and {max(places)}", asset_key=head.asset_key
    )
    is_certain = min(places) > 0 and len({entry.current_release for entry in between}) == 1
    return between[0] if is_certain else None
