"""Changing what consumers see without running dbt: rolling back, and retiring."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from dataraft_dbt.engines.relations import View
from dataraft_dbt.errors import ConfigError, LakeBusy, ReleaseNotFound
from dataraft_dbt.lake.arguments import as_reason
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.ledger.entries import RunEntry, SwitchEntry
from dataraft_dbt.ledger.incidents import Switch
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.releases.lookup import (
    bundle_members,
    current_release,
    find_release,
    require_parts,
    require_rows,
)


def rollback(
    lake: LakeLike, asset: str, to: str | None = None, *, reason: str | None = None
) -> Switch:
    """Make another release current: `to`, an id or tag, or else the one before the current.

    The other assets of a named bundle go with it, to what they showed beside that release.
    """
    with opened(lake, write=True) as writing:
        ledger = writing.ledger

        def compose(revision: Revision) -> list[Switch]:
            mates = _mates(ledger, asset)  # again, as another writer may have come first
            if any(mate.asset_key not in revision.heads for mate in mates):
                raise LakeBusy(f"The bundle of {asset} got other members meanwhile. Try again.")
            if to is not None:
                target = find_release(ledger, asset, to)
            elif revision.current(asset) is None:
                raise ReleaseNotFound(f"{asset} has no current release. Name the release to go to.")
            else:
                target = _replaced(ledger, current_release(ledger, ledger.head(asset)))
            along = [
                _beside(ledger, m, target) for m in mates if revision.current(m.asset) == m.run
            ]
            return _switch(writing, revision, [target, *filter(None, along)], reason)

        switches = writing.write([asset, *(m.asset for m in _mates(ledger, asset))], compose).value
        incident = _incident(writing, switches)
    if incident:
        tell(incident, writing.config)
    return replace(switches[0], along=tuple(switches[1:]))


def rollback_bundle(
    lake: LakeLike, bundle: str, to: str | None = None, *, reason: str | None = None
) -> list[Switch]:
    """Roll back all the assets of a bundle in one step.

    `bundle` is an id or a name. Its assets go back to what they showed before it, or to their
    releases in the bundle whose id is `to`.
    """
    with opened(lake, write=True) as writing:
        ledger = writing.ledger
        members = bundle_members(ledger, bundle)
        wanted = {member.asset_key: member for member in bundle_members(ledger, to or bundle)}
        if missing := [member.asset for member in members if member.asset_key not in wanted]:
            raise ConfigError(f"The bundle {to} has no release of {missing[0]}. Choose another.")

        def compose(revision: Revision) -> list[Switch]:
            if to is not None:
                targets = ledger.runs(wanted[member.asset_key].run for member in members)
                return _switch(writing, revision, targets.values(), reason)
            currents = [current_release(ledger, revision.heads[m.asset_key]) for m in members]
            ids = {run.bundle.id if run.bundle else run.id for run in currents}
            if len(ids) > 1 or (members[0].bundle == bundle and ids != {bundle}):
                raise ConfigError(
                    f"The current releases are not all of the bundle {bundle!r}, so there is no "
                    "one step back. Name the bundle to go to."
                )
            return _switch(writing, revision, [_replaced(ledger, run) for run in currents], reason)

        switches = writing.write([member.asset for member in members], compose).value
        incident = _incident(writing, switches)
    if incident:
        tell(incident, writing.config)
    return switches


def retire(lake: LakeLike, asset: str, *, reason: str | None = None) -> Switch:
    """Drop an asset's stable view. Its releases stay readable by id until they are pruned."""

    def compose(revision: Revision) -> Switch:
        run = current_release(writing.ledger, writing.ledger.head(asset))
        revision.retire(run.asset, _why(reason))
        return Switch(asset=run.asset, before=run.id, after=None)

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose).value


def _mates(ledger: Ledger, asset: str) -> list[RunEntry]:
    """List the other members of the named bundle of the asset's current, or retired, release."""
    shown = [ledger.head(asset).current_release]
    if shown == [None]:
        shown = [e.run for e in ledger.recent(1, ["retire"], [asset]) if isinstance(e, SwitchEntry)]
    own = next(iter(ledger.releases(asset, run=shown)), None)
    if own is None or own.bundle_name is None:
        return []
    members = bundle_members(ledger, own.bundle_name)
    others = [member for member in members if member.asset_key != own.asset_key]
    return others if len(others) < len(members) else []


def _beside(ledger: Ledger, mate: RunEntry, target: Run) -> Run | None:
    """Choose the release to which a bundle's other member goes back along with `target`.

    It is that member's release in the target's bundle, or else the one it showed at that time.
    """
    for entry in ledger.releases(mate.asset, bundle=target.bundle.id) if target.bundle else ():
        return ledger.run(entry.run)
    then = ledger.as_of(mate.asset, target.recorded_at)
    return ledger.run(then.current_release) if then and then.current_release else None


def _incident(lake: Lake, switches: list[Switch]) -> Incident | None:
    """Make the incident that announces the switches, or None if none changed a release."""
    changed = [switch for switch in switches if switch.before != switch.after]
    return Incident.of(changed, lake) if changed else None


def _replaced(ledger: Ledger, run: Run) -> Run:
    """Give the release that was current before this one, or raise `ReleaseNotFound`."""
    if run.previous is None or run.is_backfill:
        raise ReleaseNotFound(
            f"Release {run.id} of {run.asset} replaced no other. Name the release to go to, or "
            "retire the asset."
        )
    return ledger.run(run.previous)


def _switch(
    lake: Lake, revision: Revision, targets: Iterable[Run], reason: str | None
) -> list[Switch]:
    """Add to the revision the entries and views that make each target release current."""
    runs = list(targets)
    require_rows(lake.ledger, runs)
    require_parts(lake.store, runs)
    befores, switches = lake.ledger.runs(revision.current(run.asset) for run in runs), []
    for run in runs:
        latest = befores.get(revision.current(run.asset) or "", run)
        switches.append(
            Switch(
                asset=run.asset,
                before=revision.current(run.asset),
                after=run.id,
                reason=_why(reason),
                owner=latest.owner,
                exposures=latest.provenance.exposures,
            )
        )
        lost = [] if lake.engine.exists(run.release_view.relation) else _lost_views(lake, run)
        # Going to the current release is a change only if views need putting back.
        if (
            revision.current(run.asset) != run.id
            or lost
            or lake.store.wrong_views([revision.standing.as_current(run.asset, run.release_view)])
        ):
            revision.restore(lost)
            entry = SwitchEntry(
                asset=run.asset,
                kind="rollback",
                run=run.id,
                current_release=run.id,
                bundle=run.bundle.id if run.bundle else None,
                bundle_name=run.bundle.name if run.bundle else None,
                reason=_why(reason),
            )
            revision.append(entry)
            revision.show(run)
    return switches


def _lost_views(lake: Lake, run: Run) -> list[View]:
    """List the asset's release views that no longer exist, so that they can be made again.

    All its releases are looked at, because a layer's schema tends to be dropped whole.
    """
    kept = lake.ledger.kept_as_of(lake.ledger.heads([run.asset])).values()
    return [r.release_view for r in kept if not lake.engine.exists(r.release_view.relation)]


def _why(reason: str | None) -> str | None:
    """Validate an optional reason."""
    return None if reason is None else as_reason("The reason", reason)
