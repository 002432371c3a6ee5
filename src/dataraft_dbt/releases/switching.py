"""Changing what consumers see without copying data: rolling back, and retiring."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.engines.storage import View
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.arguments import as_reason
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.incidents import Incident, Switch
from dataraft_dbt.lake.lake import Lake, opened
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.parts import require_parts
from dataraft_dbt.lake.records import Entry, Run
from dataraft_dbt.notifiers.telling import tell
from dataraft_dbt.releases.finding import (
    bundle_members,
    current_release,
    find_release,
    require_rows,
)
from dataraft_dbt.sql.text import literal


def rollback(lake: Any, asset: str, to: str | None = None, *, reason: str | None = None) -> Switch:
    """Make another release current: `to`, an id or tag; else the one that the current replaced.

    The other assets of a named bundle go with it, to what they showed beside that release.
    """
    with opened(lake, write=True) as writing:
        ledger = writing.ledger
        mates = _mates(ledger, asset)

        def compose(draft: Draft) -> list[Switch]:
            if to is not None:
                target = find_release(ledger, asset, to)
            elif draft.current(asset) is None:
                raise ReleaseNotFound(f"{asset} has no current release. Name the release to go to.")
            else:
                target = _replaced(ledger, current_release(ledger, ledger.head(asset)))
            along = [_beside(ledger, m, target) for m in mates if draft.current(m.asset) == m.run]
            return _switch(draft, [target, *filter(None, along)], reason)

        switches = writing.write([asset, *(mate.asset for mate in mates)], compose)
        incident = _incident(writing, switches)
    if incident:
        tell(incident, writing.config)
    return replace(switches[0], along=tuple(switches[1:]))


def rollback_bundle(
    lake: Any, bundle: str, to: str | None = None, *, reason: str | None = None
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

        def compose(draft: Draft) -> list[Switch]:
            if to is not None:
                targets = ledger.runs(wanted[member.asset_key].run for member in members)
                return _switch(draft, targets.values(), reason)
            currents = [current_release(ledger, draft.heads[m.asset_key]) for m in members]
            ids = {run.bundle.id if run.bundle else run.id for run in currents}
            if len(ids) > 1 or (members[0].bundle == bundle and ids != {bundle}):
                raise ConfigError(
                    f"The current releases are not all of the bundle {bundle!r}, so there is no "
                    "one step back. Name the bundle to go to."
                )
            return _switch(draft, [_replaced(ledger, run) for run in currents], reason)

        switches = writing.write([member.asset for member in members], compose)
        incident = _incident(writing, switches)
    if incident:
        tell(incident, writing.config)
    return switches


def retire(lake: Any, asset: str, *, reason: str | None = None) -> Switch:
    """Drop an asset's stable view. Its releases stay readable by id until they are pruned."""

    def compose(draft: Draft) -> Switch:
        run = current_release(draft.lake.ledger, draft.lake.ledger.head(asset))
        draft.append(asset, "retire", run=run.id, current_release=None, reason=_why(reason))
        draft.drop(views=[draft.lake.stable_view(run.asset)])
        return Switch(asset=run.asset, before=run.id, after=None)

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose)


def _mates(ledger: Ledger, asset: str) -> list[Entry]:
    """The other releases of the named bundle that the asset's current, or last, release is in."""
    head = ledger.head(asset)
    shown = head if head.current_release else ledger.last(asset_key=head.asset_key, kind="retire")
    release = shown and (shown.current_release or shown.run)
    own = ledger.last(asset_key=head.asset_key, kind="published", run=release) if release else None
    if own is None or own.bundle_name is None:
        return []
    members = bundle_members(ledger, own.bundle_name)
    others = [member for member in members if member.asset_key != own.asset_key]
    return others if len(others) < len(members) else []


def _beside(ledger: Ledger, mate: Entry, target: Run) -> Run | None:
    """The mate's release in the target's bundle; else the one that it showed at that time."""
    key, bundle = mate.asset_key, target.bundle
    if bundle and (entry := ledger.last(asset_key=key, kind="published", bundle=bundle.id)):
        return ledger.run(entry.run or "")
    then = ledger.last(f"recorded_at <= {literal(target.recorded_at)}", asset_key=key)
    return ledger.run(then.current_release) if then and then.current_release else None


def _incident(lake: Lake, switches: list[Switch]) -> Incident | None:
    changed = [switch for switch in switches if switch.before != switch.after]
    return Incident.of(changed, lake) if changed else None


def _replaced(ledger: Ledger, run: Run) -> Run:
    if run.previous is None or run.is_backfill:
        raise ReleaseNotFound(
            f"Release {run.id} of {run.asset} replaced no other. Name the release to go to, or "
            "retire the asset."
        )
    return ledger.run(run.previous)


def _switch(draft: Draft, targets: Iterable[Run], reason: str | None) -> list[Switch]:
    lake, runs = draft.lake, list(targets)
    require_rows(lake.ledger, runs)
    require_parts(lake.engine, runs)
    befores, switches = lake.ledger.runs(draft.current(run.asset) for run in runs), []
    for run in runs:
        latest = befores.get(draft.current(run.asset) or "", run)
        switches.append(
            Switch(
                asset=run.asset,
                before=draft.current(run.asset),
                after=run.id,
                reason=_why(reason),
                owner=latest.owner,
                exposures=latest.provenance.exposures,
            )
        )
        lost = [] if lake.engine.exists(run.release_view.relation) else _lost_views(lake, run)
        # Going to the current release is a change only if views need putting back.
        if (
            draft.current(run.asset) != run.id
            or lost
            or not lake.engine.shows(lake.as_current(run))
        ):
            draft.restore(lost)
            draft.append(
                run.asset,
                "rollback",
                run=run.id,
                current_release=run.id,
                bundle=run.bundle and run.bundle.id,
                bundle_name=run.bundle and run.bundle.name,
                reason=_why(reason),
            )
            draft.show(run)
    return switches


def _lost_views(lake: Lake, run: Run) -> list[View]:
    """Those of all the asset's releases, since a layer tends to be dropped whole."""
    kept = lake.ledger.kept_as_of(lake.ledger.heads([run.asset])).values()
    return [r.release_view for r in kept if not lake.engine.exists(r.release_view.relation)]


def _why(reason: str | None) -> str | None:
    return None if reason is None else as_reason("The reason", reason)
