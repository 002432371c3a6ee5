"""What the ledger has against a publication, before anything is copied."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.errors import PublicationRefused, log
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.entries import Entry, RunEntry
from dataraft_dbt.ledger.incidents import ErasureRequest, erasure_holds, holds_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.readers import roles_of_model
from dataraft_dbt.ledger.records import Run, origin_of
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.ledger.withdrawals import Withdrawal, explain, withdrawals
from dataraft_dbt.publication.definition.release_definition import comparable
from dataraft_dbt.publication.refusals.objection import Objection
from dataraft_dbt.publication.refusals.view_names import objections_to_view
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import DefinedAsset

_MOST_DAYS_AHEAD = 7
_CLOCK_SKEW = timedelta(hours=1)  # dbt may have run on another machine


def admit(
    lake: Lake,
    build: BuildResult,
    standing: Standing,
    assets: Sequence[DefinedAsset],
    request: Request,
) -> bool:
    """Refuse, or note on each asset where it stands. Returns whether they are a backfill."""
    ledger, heads, day = lake.ledger, standing.heads, request.business_date
    if unseen := [asset.name for asset in assets if asset.key not in heads]:
        ledger.require_readable(unseen)  # or a hidden asset would be judged as a new one
    currents = ledger.runs(head.current_release for head in heads.values())
    _refuse_superseded(lake, build, assets)
    lake.engine.require_no_policy([asset.source for asset in assets])
    if request.version:
        _refuse_a_reused_version(ledger, assets)
    not_later = {r.id for r in currents.values() if day and (r.business_date or date.max) <= day}
    unsure = (head for head in heads.values() if head.current_release not in not_later)
    is_backfill = any(is_for_an_earlier_date(ledger, head, request) for head in unsure)
    held = withdrawals(ledger, [asset.name for asset in assets])
    _refuse_rolled_back([w for w in held.values() if "rolled_back" not in request.waivers(w.asset)])
    erasures = erasure_holds(ledger, heads.values())
    backfills = _backfills_for_other_days(ledger, assets, day)
    for asset in assets:
        if head := heads.get(asset.key):
            asset.name = head.asset
        asset.current = asset.earlier = currents.get((head and head.current_release) or "")
        if is_backfill and day:
            entry = ledger.release_before(asset.name, day)
            asset.earlier = ledger.run(entry.run) if entry else None
        waivers = request.waivers(asset.name)
        objections = [
            *_about_the_build(asset, backfills, day),
            *_about_a_rollback(held.get(asset.key)),
            *_about_grants(lake, asset),
            *objections_to_view(standing, asset),
            *_about_erasures(asset, erasures.get(asset.key, ())),
        ]
        asset.gates = tuple(_waived_or_refused(asset, waivers, one) for one in objections)
    return is_backfill


def judged_at(request: Request, is_backfill: bool) -> datetime:
    """Give the time at which freshness is judged: now, or for a backfill the end of its day."""
    if is_backfill and (day := request.business_date):
        return datetime.combine(day, time(), timezone.utc) + timedelta(days=1)
    return datetime.now(timezone.utc)


def is_for_an_earlier_date(ledger: Ledger, head: Entry, request: Request) -> bool:
    """Whether this is a backfill of the asset. Refuses an earlier date that wasn't meant as one."""
    day = request.business_date
    if day is None or head.current_release is None:
        return False
    reached = ledger.date_reached(head.asset, head.current_release)
    if reached is None or day >= reached:
        return False
    if not request.backfill:
        raise PublicationRefused(
            "earlier_date",
            f"The business date {day} is before {reached}, which {head.asset} has reached. "
            "To store it without making it current, make it a backfill.",
        )
    return True


def _refuse_rolled_back(held: Sequence[Withdrawal]) -> None:
    """Refuse the assets that these rollbacks hold, in one message. Does nothing if none."""

    def refusal(some: Sequence[Withdrawal]) -> PublicationRefused:
        return PublicationRefused("rolled_back", "\n  ".join(explain(some)))

    if held:
        raise refusal(held).caused_by({one.asset: refusal([one]) for one in held})


def _about_a_rollback(hold: Withdrawal | None) -> Iterator[Objection]:
    """Give the objection that a waiver of `rolled_back` answers, for the evidence."""
    if hold:
        yield Objection("rolled_back", f"{hold.release} was rolled back {hold.fact}")


def _about_the_build(
    asset: DefinedAsset, backfills: Sequence[Run], day: date | None
) -> Iterator[Objection]:
    """Object to a build of another origin, or one that doesn't fit the business date."""
    built_at = asset.provenance.built_at
    if asset.current and asset.current.origin != asset.origin and not _is_adopted_move(asset):
        yield Objection(
            "origin",
            f"{asset.name} is published from {asset.current.origin}, but this is {asset.origin}",
            "If this is another dbt target, give it its own `namespace` in dataraft.yml. If the "
            "model was renamed or moved, waive `origin`.",
        )
    if backfill := _backfill_of_the_build(asset, backfills):
        yield Objection(
            "backfilled",
            f"This build is about {backfill.business_date}: run {backfill.id} of {backfill.asset} "
            "took it as a backfill for that day",
            f"Build {asset.name} again; or, if its rows suit this date too, waive `backfilled`.",
        )
    if day and (ahead := (day - built_at.date()).days) > _MOST_DAYS_AHEAD:
        yield Objection(
            "future_date",
            f"The business date {day} is {ahead:,} days after the build, of {built_at.date()}",
            "Every earlier date would then be refused. Correct it, or waive `future_date`.",
        )


def _is_adopted_move(asset: DefinedAsset) -> bool:
    """Say whether an adoption has moved the model from its release's origin to where it is now."""
    if not (asset.adopted and asset.current):
        return False
    old, new = (
        origin_of(asset.adopted.node, r) for r in (asset.adopted.table, asset.adopted.built)
    )
    return (old, new) == (asset.current.origin, asset.origin)


def _about_erasures(asset: DefinedAsset, requests: Sequence[ErasureRequest]) -> Iterator[Objection]:
    """Object to an asset whose dbt table may still have erased rows."""
    if requests:
        remedy = "run that erasure again, with the same reason; or waive `erasure`"
        if any(request.is_shared for request in requests):
            remedy = "waive `erasure`, since erasures with one reason can't be told apart"
        yield Objection(
            "erasure",
            f"dbt's table for {asset.name} may still have the rows of "
            f"{' and '.join(map(str, requests))}",
            f"Remove them there and upstream, and {remedy}.",
        )


def _about_grants(lake: Lake, asset: DefinedAsset) -> Iterator[Objection]:
    """Object to a model with dbt `grants`, on an engine where we can't give them to its views."""
    if not lake.engine.kind.has_outside_access_control:
        return
    if lake.config.grants:
        log.warning("`grants` is not applied in %s. Use its access control.", lake.engine.label)
    if asset.grantees is not None:
        yield Objection(
            "grants",
            f"{asset.node.name} has dbt `grants`, which can't be given to its releases here",
            f"Give {asset.view} and the views of its releases the same "
            "readers in the server's access control, and then waive `grants`.",
        )


def _backfills_for_other_days(
    ledger: Ledger, assets: Sequence[DefinedAsset], day: date | None
) -> list[Run]:
    """Find the assets' last runs since the build that were backfills for other dates."""
    since = min(asset.provenance.built_at for asset in assets) - _CLOCK_SKEW
    ids = (
        entry.run
        for entry in ledger.last_runs_since(since)
        if entry.business_date not in (None, day) and not entry.became_current
    )
    return [run for run in ledger.runs(ids, skip_damaged=True).values() if run.is_backfill]


def _backfill_of_the_build(asset: DefinedAsset, backfills: Sequence[Run]) -> Run | None:
    """Find a backfill from the same dbt command, unless a waiver has overruled it since."""
    invocation, current = asset.provenance.invocation_id, asset.current
    found = [run for run in backfills if run.provenance.invocation_id == invocation]
    if current and current.provenance.invocation_id == invocation:
        found = [run for run in found if run.recorded_at > current.recorded_at]
    return next(iter(found), None)


def _waived_or_refused(
    asset: DefinedAsset, waivers: Mapping[str, str], objection: Objection
) -> CheckResult:
    """Give an objection as a waived check for the evidence, or raise it if it isn't waived."""
    if objection.name not in waivers:
        refusal = PublicationRefused(objection.reason, str(objection))
        raise refusal.caused_by({asset.name: copy.copy(refusal)})
    return objection.waived(waivers[objection.name])


def _refuse_superseded(lake: Lake, build: BuildResult, assets: Sequence[DefinedAsset]) -> None:
    """Refuse a build if a later one has made a run, or was held and has changed the readers."""
    later = lake.ledger.of_later_builds({a.origin: a.provenance.built_at for a in assets})
    if runs := [entry for entry in later if isinstance(entry, RunEntry)]:
        last = max(runs, key=lambda entry: entry.recorded_at)
        raise PublicationRefused(
            "superseded",
            f"This build is out of date: run {last.run} came from a later build of "
            f"{last.origin}, at {last.built_at:%F %T} UTC. Publish the latest, or build again.",
        )
    if not (later and (grants := lake.engine.grants)):
        return
    # A hold that knew of no build has no id, and this build's own tests end after its models.
    harmless = {"", *(invocation.id for invocation in build.invocations)}
    holds, recorded = holds_of(lake.ledger, later), lake.ledger.readers()[0]
    held = {one.origin: one.asset_key for one in later if holds[one].invocation_id not in harmless}
    for asset in assets:
        key = held.get(asset.origin)
        if key and key in recorded and recorded[key] != roles_of_model(grants, asset.grantees):
            raise PublicationRefused(
                "superseded",
                f"This build is out of date: {asset.name} was held after a later run of dbt, "
                "which has other `grants`. Build again.",
            )


def _refuse_a_reused_version(ledger: Ledger, assets: Sequence[DefinedAsset]) -> None:
    """Refuse a `version` that an asset has already published with another definition."""
    entries = ledger.releases(*(a.name for a in assets), version={a.version for a in assets})
    lasts = {(entry.asset_key, entry.version): entry for entry in entries}
    runs = ledger.runs(entry.run for entry in lasts.values())
    for asset in assets:
        if (entry := lasts.get((asset.key, asset.version))) is None:
            continue
        old, new = comparable(runs[entry.run].definition), comparable(asset.definition)
        changes = [
            "the contract" if key == "contract" else f"{key} ({old[key]}, now {new[key]})"
            for key in new
            if old[key] != new[key]
        ]
        if changes:
            raise PublicationRefused(
                "version_reused",
                f"Version {asset.version!r} of {entry.asset} was published as release {entry.run} "
                f"with another definition. What differs: {', '.join(changes)}. Give a new version.",
            )
