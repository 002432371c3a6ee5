"""Assets that never reach their checks: saying why, and putting dbt's failures on the record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.provenance import Taint
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.dbt.gate.upstream import upstream_of
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.lookup import label_of
from dataraft_dbt.errors import DataraftError, LakeError, PublicationRefused, log
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.ledger.entries import HoldEntry
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.publication.definition.release_definition import built_contract
from dataraft_dbt.publication.refusals.lake_identity import locate_sources, require_built_here
from dataraft_dbt.publication.refusals.sequence import refuse_an_unfit_lake
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset

_MOST_CULPRITS = 20
_FAILURES = ("build_failed", "failed_rows")


def holds_for(
    build: BuildResult,
    group: Sequence[Asset],
    fault: DataraftError,
    faults: Mapping[str, DataraftError],
) -> list[Hold]:
    """Make a `Hold` for each asset of a group that `fault` stops. `faults` are those of single
    assets.
    """
    timeline = timeline_of(build)
    reason = getattr(fault, "reason", type(fault).__name__)
    standing = {asset.name: timeline.culprits(asset.node) for asset in group}
    taints = {asset.name: _taints_of(asset, build) for asset in group}
    own = {name: list(map(timeline.name, culprits)) for name, culprits in standing.items()}
    for name in own:
        if not own[name] and getattr(faults.get(name), "reason", reason) in _FAILURES:
            own[name] = list(dict.fromkeys(f"{one.failure.test} (fail)" for one in taints[name]))
    shared = [culprit for culprits in own.values() for culprit in culprits]
    mates = some_of([name for name in own if own[name] or (not shared and name in faults)])
    if reason == "build_failed" and not shared and not faults:
        failures = timeline.failures_in_build_of(asset.node for asset in group)
        shared = [timeline.name(one) for one in failures if one.status != "skipped"]
        mates = "the whole build"
    shared_names = list(dict.fromkeys(shared))
    holds = []
    for asset in group:
        names = own[asset.name] or shared_names
        is_bystander = not own[asset.name] and bool(names or (mates and asset.name not in faults))
        if is_bystander:
            cause = f"with {mates}, by {some_of(names)}" if names else f"with {mates}"
        elif names and not standing[asset.name]:  # a green build doesn't show why
            cause = f"by {some_of(names)}: {faults.get(asset.name, fault)}"
        elif names:
            cause = f"by {some_of(names)}"
        else:
            cause = f"by a refusal: {faults.get(asset.name, fault)}"
        made = timeline.last(asset.node.unique_id)
        times = [one.finished_at for one in (made, *standing[asset.name]) if one]
        times += [taint.failure.at for taint in taints[asset.name]]
        refusal = getattr(faults.get(asset.name), "reason", reason)
        holds.append(
            Hold(
                asset=asset.name,
                node=asset.node.unique_id,
                reason="build_failed" if names and refusal not in _FAILURES else refusal,
                cause=cause,
                culprits=tuple(names[:_MOST_CULPRITS]),
                is_bystander=is_bystander,
                owner=asset.owner(build.manifest),
                exposures=tuple(nodes.downstream_exposures(build.manifest, asset.node)),
                invocation_id=build.invocation_id,
                built_at=max(times, default=build.generated_at),
                taints=upstream_of(build).lasting(taints[asset.name]),
            )
        )
    return holds


def _taints_of(asset: Asset, build: BuildResult) -> tuple[Taint, ...]:
    """Give the failed rows that hold an asset, by the ledger's word if it has been asked."""
    if asset.taints is not None:
        return asset.taints
    return tuple(upstream_of(build).taints(asset.node))


def try_contract(asset: Asset, build: BuildResult, config: LakeConfig) -> None:
    """Load a refused asset's contract if that is possible, to learn its owner and what it reads."""
    with suppress(DataraftError):
        asset.contract = asset.contract or built_contract(asset, build, config.dialect)


@contextmanager
def reporting_holds(
    given: LakeLike,
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    request: Request,
) -> Iterator[None]:
    """Record and announce the holds, if a failed model or test is behind a refusal in the block."""
    try:
        yield
    except PublicationRefused as refusal:
        if refusal.reason in _FAILURES:
            _report(given, config, build, assets, request, refusal)
        raise


def _report(
    given: LakeLike,
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    request: Request,
    refusal: PublicationRefused,
) -> None:
    """Record and announce the holds behind a refusal, and attach them to it."""
    for asset in assets:
        try_contract(asset, build, config)
    holds = holds_for(build, assets, refusal, {})
    if not (holds := [hold for hold in holds if hold.culprits]):
        return
    incident = None
    try:
        with opened(given, write=True) as lake:
            require_built_here(lake, build, assets, request)
            refuse_an_unfit_lake(lake, build)
            holds, incident = record_holds(lake, assets, holds)
    except LakeError as error:
        # A database that is down fails dbt too, and that must be heard all the more.
        incident = unrecorded(config, build, assets, holds, error)
    except PublicationRefused:
        pass  # the build is not this lake's, and neither is its failure
    refusal.held = tuple(holds)
    if incident:
        tell(incident, config, request.notify)


def unrecorded(
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    holds: Sequence[Hold],
    error: LakeError,
) -> Incident | None:
    """Warn that the lake couldn't record the holds, and give the incident to announce
    all the same.
    """
    log.warning("The failure could not be recorded: %s", error)
    marked = {asset.name for asset in assets if nodes.marking(asset.node)}
    if not (news := [hold for hold in holds if hold.culprits and hold.asset in marked]):
        return None
    return Incident(
        status="held",
        assets=news,
        database=assets[0].built.database or "",
        adapter=build.manifest.adapter,
        label=label_of(config.location or ""),
        config=config,
    )


def record_holds(
    lake: Lake, assets: Sequence[Asset], holds: Sequence[Hold]
) -> tuple[list[Hold], Incident | None]:
    """Record the holds that are new. Gives all with their current release, and an incident of the
    new.
    """
    if not holds:
        return [], None
    by_name = {asset.key: asset for asset in assets}

    def compose(revision: Revision) -> tuple[list[Hold], list[Hold]]:
        known, news = [replace(hold, current=revision.current(hold.asset)) for hold in holds], []
        currents = lake.ledger.releases(run=[hold.current for hold in known if hold.current])
        origins = {entry.asset_key: entry.origin for entry in currents}
        for hold in known:
            asset = by_name[hold.asset.lower()]
            is_known = asset.key in revision.heads or nodes.marking(asset.node)
            if not hold.culprits or not (is_known or hold.taints):
                continue
            with suppress(PublicationRefused):  # it lies in another database
                locate_sources(lake, [asset])
                # A failure on another target says nothing about this asset.
                is_ours = origins.get(asset.key, asset.origin) == asset.origin
                if is_ours and not lake.ledger.has_seen_build(
                    asset.name, asset.origin, hold.built_at
                ):
                    entry = HoldEntry(
                        asset=hold.asset,
                        current_release=hold.current,
                        origin=asset.origin,
                        built_at=hold.built_at,
                        reason=f"held {hold.cause}",
                    )
                    revision.append(entry, msgspec.json.encode(hold).decode())
                    revision.follow_grants(hold.asset, asset.grantees)
                    news.append(hold)
        return known, news

    known, news = lake.write([hold.asset for hold in holds], compose).value
    return known, Incident.of(news, lake) if news else None
