"""Assets that miss their release without failing a check: saying why, on the record and aloud."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.provenance import Taint
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.dbt.gate.upstream import upstream_of
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.lookup import label_of
from dataraft_dbt.errors import (
    BuildFailed,
    ContractError,
    DataraftError,
    LakeError,
    LakeMissing,
    PublicationRefused,
    log,
    safe_cause,
)
from dataraft_dbt.lake.lake import Lake, LakeLike, impatient, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.ledger.entries import Entry, HoldEntry, RunEntry
from dataraft_dbt.ledger.incidents import Hold, holds_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.publication.definition.release_definition import built_contract
from dataraft_dbt.publication.refusals.lake_identity import locate_sources, require_built_here
from dataraft_dbt.publication.refusals.sequence import refuse_an_unfit_lake
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset

_MOST_CULPRITS = 20
_LONGEST_CAUSE = 1000
_FAILURES = ("build_failed", "failed_rows")
# The refusals of a command that named the wrong model, target, lake, date or key.
_MISTYPED = (
    "unknown_model", "ambiguous_model", "selection_syntax", "not_a_model", "ephemeral",
    "nothing_marked", "unknown_target", "target_mismatch", "other_database", "earlier_date",
    "future_date", "key_reused",
)  # fmt: skip


def is_incident(fault: Exception) -> bool:
    """Say whether a fault is to be recorded and announced. A mistyped command is not."""
    return getattr(fault, "is_incident", True) and reason_of(fault) not in _MISTYPED


def reason_of(fault: Exception) -> str:
    """Give a fault's short code: a refusal's reason, or else the kind of error."""
    if isinstance(fault, BuildFailed):
        return "build_failed"
    return fault.reason if isinstance(fault, PublicationRefused) else type(fault).__name__


def cause_of(fault: Exception) -> str:
    """Word a fault in one line, as the cause of a hold."""
    kind = "a refusal" if isinstance(fault, PublicationRefused) else "an error"
    if isinstance(fault, ContractError) and fault.__cause__:  # whose text may quote a secret
        return (
            f"by an error: its contract raised {type(fault.__cause__).__name__}. See the job's log."
        )
    return f"by {kind}: {textwrap.shorten(safe_cause(fault), _LONGEST_CAUSE, placeholder=' …')}"


def holds_for(
    build: BuildResult,
    group: Sequence[Asset],
    fault: Exception,
) -> list[Hold]:
    """Make a `Hold` for each asset of a group that `fault` stops."""
    timeline, reason = timeline_of(build), reason_of(fault)
    faults = _faults_by_asset(group, fault)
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
            cause = cause_of(faults.get(asset.name, fault))
        made = timeline.last(asset.node.unique_id)
        times = [one.finished_at for one in (made, *standing[asset.name]) if one]
        times += [taint.failure.at for taint in taints[asset.name]]
        refusal = reason_of(faults.get(asset.name, fault))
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
                is_mistyped=not names and not is_incident(faults.get(asset.name, fault)),
            )
        )
    return holds


def _faults_by_asset(group: Sequence[Asset], fault: Exception) -> dict[str, Exception]:
    """Find whose fault it is. The others learn only those names, since their readers may differ.

    A fault that doesn't say is that of the assets whose view, table or model it names.
    """
    if isinstance(fault, DataraftError) and fault.by_asset:
        by_key = {name.lower(): one for name, one in fault.by_asset.items()}
        return {asset.name: by_key[asset.key] for asset in group if asset.key in by_key}
    if reason_of(fault) in _FAILURES:  # dbt's results say
        return {}
    text = safe_cause(fault)

    def is_named(asset: Asset) -> bool:
        names = map(str, filter(None, [asset.view, asset.source, asset.node.unique_id]))
        return any(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text) for name in names)

    return {asset.name: fault for asset in group if is_named(asset)}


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
    """Record and announce the holds behind any fault in the block, and attach them to a refusal."""
    try:
        yield
    except Exception as fault:
        if is_incident(fault):
            for asset in assets:
                try_contract(asset, build, config)
            holds = _report(given, config, build, assets, request, fault)
            if isinstance(fault, PublicationRefused):
                fault.held = tuple(holds)
        raise


def _report(
    given: LakeLike,
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    request: Request,
    fault: Exception,
) -> list[Hold]:
    """Record and announce the holds behind a fault, and give them."""
    holds = holds_for(build, assets, fault)
    if isinstance(fault, LakeError):  # which has had its wait
        given = impatient(given)
    try:
        with opened(given, write=True) as lake:
            require_built_here(lake, build, assets, request)
            refuse_an_unfit_lake(lake, build)
            holds, incident = record_holds(lake, build, assets, holds, request.began_at)
    except LakeError as error:
        if _is_another_database(config, assets[0], error):
            return holds
        # A database that is down fails dbt too, and that must be heard all the more.
        incident, given = unrecorded(config, build, assets, holds, error), None
    except DataraftError:
        return holds  # the build is not this lake's, and neither is its failure
    tell([incident] if incident else [], config, given, request.notify, build.target_path)
    return holds


def _is_another_database(config: LakeConfig, asset: Asset, error: LakeError) -> bool:
    """Say whether a lake that can't be opened was given by a name that is not the build's."""
    if not isinstance(given := config.location, str | os.PathLike):
        return False
    is_named = (asset.built.database or "").lower() in label_of(given).lower()
    return not is_named and (isinstance(error, LakeMissing) or "://" in str(given))


def unrecorded(
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    holds: Sequence[Hold],
    error: LakeError,
) -> Incident | None:
    """Warn that the lake couldn't record the holds, and give the incident to announce anyway."""
    log.warning("The failure could not be recorded: %s", error)
    marked = {asset.name for asset in assets if nodes.marking(asset.node)}
    if not (news := [hold for hold in holds if hold.asset in marked and not hold.is_mistyped]):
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
    lake: Lake,
    build: BuildResult,
    assets: Sequence[Asset],
    holds: Sequence[Hold],
    began_at: datetime,
) -> tuple[list[Hold], Incident | None]:
    """Record the holds that are new.

    Returns all the holds, each with its asset's current release, and the incident to announce. That
    leaves out another lake's assets, and those that have had a release since the call `began_at`.
    """
    if not holds:
        return [], None
    ledger, by_name = lake.ledger, {asset.key: asset for asset in assets}
    target = build.target or lake.config.target

    def compose(revision: Revision) -> tuple[list[Hold], list[Hold], bool]:
        known = [replace(hold, current=revision.current(hold.asset)) for hold in holds]
        currents = ledger.releases(run=[hold.current for hold in known if hold.current])
        shown = {entry.asset_key: entry for entry in currents}
        recorded = recorded_gists(ledger, revision.heads)
        missed, is_repeat = [], True
        for hold in known:
            asset = by_name[hold.asset.lower()]
            is_known = asset.key in revision.heads or nodes.marking(asset.node) or hold.taints
            if hold.is_mistyped or not is_known:
                continue
            current = shown.get(asset.key)
            if not _is_this_lakes(lake, asset, current, target):
                continue
            if current and current.recorded_at >= began_at and not hold.culprits:
                continue  # it has its release: from another writer, or though an answer was lost
            is_news = _is_news(ledger, asset, hold, recorded.get(asset.key))
            is_outdated = hold.reason == "superseded"
            has_new_readers = not is_outdated and _has_new_readers(revision, ledger, asset, build)
            if is_news or has_new_readers:
                append_hold(revision, hold, asset.origin)
            if has_new_readers:
                revision.follow_grants(hold.asset, asset.grantees)
            if is_news or recorded.get(asset.key) == hold.gist:
                missed.append(hold)
            is_repeat &= not is_news
        return known, missed, is_repeat

    known, missed, is_repeat = lake.write([hold.asset for hold in holds], compose).value
    return known, replace(Incident.of(missed, lake), is_repeat=is_repeat) if missed else None


def recorded_gists(ledger: Ledger, heads: Mapping[str, Entry]) -> dict[str, str]:
    """Give, by asset key, the gist of each of these last entries that is a hold."""
    return {entry.asset_key: hold.gist for entry, hold in holds_of(ledger, heads.values()).items()}


def append_hold(revision: Revision, hold: Hold, origin: str) -> None:
    """Add a hold's entry to a revision."""
    entry = HoldEntry(
        asset=hold.asset,
        current_release=hold.current,
        origin=origin,
        built_at=hold.built_at,
        reason=f"held {hold.cause}",
    )
    revision.append(entry, msgspec.json.encode(hold).decode())


def _is_this_lakes(lake: Lake, asset: Asset, current: RunEntry | None, target: str | None) -> bool:
    """Say whether a build's model is the lake's asset, and not that of another target."""
    try:
        locate_sources(lake, [asset])
    except PublicationRefused:  # it lies in another database
        return False
    if current is None or current.origin == asset.origin:
        return True
    return target is not None and lake.ledger.run(current.run).provenance.target == target


def _has_new_readers(revision: Revision, ledger: Ledger, asset: Asset, build: BuildResult) -> bool:
    """Say whether the model's `grants` have changed. Those of an outdated build don't count."""
    if not revision.has_other_readers(asset.name, asset.grantees):
        return False
    later = build.generated_at + timedelta(microseconds=1)
    return not ledger.has_seen_build(asset.name, asset.origin, later)


def _is_news(ledger: Ledger, asset: Asset, hold: Hold, recorded: str | None) -> bool:
    """Say whether a hold needs an entry. `recorded` is the gist of the asset's standing hold."""
    if hold.culprits or hold.reason == "superseded":  # one entry for each build
        return not ledger.has_seen_build(asset.name, asset.origin, hold.built_at)
    return recorded != hold.gist
