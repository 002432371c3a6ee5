"""Changing what consumers see without copying data: rolling back, and retiring."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.storage import View
from dataraft_dbt.errors import ConfigError, ReleaseNotFound
from dataraft_dbt.lake.arguments import as_reason
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import Lake, opened
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.parts import require_parts
from dataraft_dbt.lake.records import Run
from dataraft_dbt.releases.finding import current_release, find_release, require_rows
from dataraft_dbt.releases.reading import bundle_members


class Switch(Struct, frozen=True, kw_only=True):
    """An asset's current release, before and after. None is no release."""

    asset: str
    before: str | None
    after: str | None


def rollback(lake: Any, asset: str, to: str | None = None, *, reason: str | None = None) -> Switch:
    """Make another release current: `to`, an id or tag; else the one that the current replaced."""

    def compose(draft: Draft) -> list[Switch]:
        ledger = draft.lake.ledger
        if to is not None:
            return _switch(draft, [find_release(ledger, asset, to)], reason)
        if ledger.head(asset).current_release is None:
            raise ReleaseNotFound(f"{asset} has no current release. Name the release to go to.")
        return _switch(
            draft, [_replaced(ledger, current_release(ledger, ledger.head(asset)))], reason
        )

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose)[0]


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
                return _switch(draft, ledger.runs(m.run for m in wanted.values()).values(), reason)
            currents = [current_release(ledger, draft.heads[m.asset_key]) for m in members]
            ids = {run.bundle.id if run.bundle else run.id for run in currents}
            if len(ids) > 1 or (members[0].bundle == bundle and ids != {bundle}):
                raise ConfigError(
                    f"The current releases are not all of the bundle {bundle!r}, so there is no "
                    "one step back. Name the bundle to go to."
                )
            return _switch(draft, [_replaced(ledger, run) for run in currents], reason)

        return writing.write(list(wanted), compose)


def retire(lake: Any, asset: str, *, reason: str | None = None) -> Switch:
    """Drop an asset's stable view. Its releases stay readable by id until they are pruned."""

    def compose(draft: Draft) -> Switch:
        run = current_release(draft.lake.ledger, draft.lake.ledger.head(asset))
        draft.append(asset, "retire", run=run.id, current_release=None, reason=_why(reason))
        draft.drop(views=[draft.lake.stable_view(run.asset)])
        return Switch(asset=run.asset, before=run.id, after=None)

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose)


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
    switches = [Switch(asset=r.asset, before=draft.current(r.asset), after=r.id) for r in runs]
    for run in runs:
        lost = [] if lake.engine.exists(run.release_view.relation) else _lost_views(lake, run)
        # Going to the current release is a change only if views need putting back.
        if (
            draft.current(run.asset) != run.id
            or lost
            or not lake.engine.shows(lake.as_current(run))
        ):
            draft.restore(lost)
            draft.append(
                run.asset, "rollback", run=run.id, current_release=run.id, reason=_why(reason)
            )
            draft.show(run)
    return switches


def _lost_views(lake: Lake, run: Run) -> list[View]:
    """Those of all the asset's releases, since a layer tends to be dropped whole."""
    kept = lake.ledger.kept_as_of(lake.ledger.heads([run.asset])).values()
    return [r.release_view for r in kept if not lake.engine.exists(r.release_view.relation)]


def _why(reason: str | None) -> str | None:
    return None if reason is None else as_reason("The reason", reason)
