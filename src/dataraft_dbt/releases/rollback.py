"""Changing what consumers see without running dbt: rolling back, and retiring."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from dataraft_dbt.engines.relations import View
from dataraft_dbt.errors import ConfigError, ReleaseNotFound, ReleasePruned
from dataraft_dbt.lake.arguments import as_reason, require_booleans
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.ledger.entries import RunEntry, SwitchEntry
from dataraft_dbt.ledger.incidents import Switch, with_consequences
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.ledger.withdrawals import withdrawals
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.releases.lookup import (
    bundle_members,
    current_release,
    find_release,
    require_parts,
    require_rows,
)


def rollback(
    lake: LakeLike,
    asset: str,
    to: str | None = None,
    *,
    reason: str | None = None,
    alone: bool = False,
) -> Switch:
    """Make an earlier release current again.

    An asset that goes back gets no new release until a publication waives `rolled_back`.

    Args:
        to: A release's id or tag. By default, the release that the current one replaced. Naming the
            withdrawn release undoes a rollback.
        reason: Why, for the ledger and the notifiers.
        alone: Move only this asset. Otherwise the rest of its bundle goes with it, where those
            releases are still current.
    """
    require_booleans({"alone": alone})
    with opened(lake, write=True) as writing:
        ledger = writing.ledger

        def targets() -> list[Run]:
            head = ledger.head(asset)
            if to is not None:
                target = find_release(ledger, asset, to)
                return [target, *(() if alone else _beside(ledger, target))]
            if head.current_release is None:
                raise ReleaseNotFound(f"{asset} has no current release. Name the release to go to.")
            target = _replaced(ledger, current_release(ledger, head))
            return [target, *(() if alone else _before(ledger, _mates(ledger, asset)))]

        def compose(revision: Revision) -> list[Switch]:
            runs = targets()
            revision.require_turns(run.asset for run in runs)
            _require_the_bundles_rows(ledger, runs)
            return _switch(writing, revision, runs, reason)

        others = [] if alone else _may_go_along(ledger, asset, to)
        switches = writing.write([asset, *others], compose).value
        switches = with_consequences(ledger, switches)
        news, again = _news(writing, switches), writing.handle()
    tell(news, writing.config, again)
    return replace(switches[0], along=tuple(s for s in switches[1:] if s.before != s.after))


def rollback_bundle(
    lake: LakeLike, bundle: str, to: str | None = None, *, reason: str | None = None
) -> list[Switch]:
    """Roll back all the assets of a bundle in one step, and give the `Switch` of each.

    Args:
        bundle: A bundle's id or name.
        to: The id of the bundle to go to. By default, each asset goes back to what it showed before
            `bundle`, past any later releases.
        reason: Why, for the ledger and the notifiers.
    """
    with opened(lake, write=True) as writing:
        ledger = writing.ledger
        members = bundle_members(ledger, _newest_named(ledger, bundle) or bundle)
        wanted = {m.asset_key: m for m in (members if to is None else bundle_members(ledger, to))}
        if missing := [member.asset for member in members if member.asset_key not in wanted]:
            raise ConfigError(f"The bundle {to} has no release of {missing[0]}. Choose another.")

        def compose(revision: Revision) -> list[Switch]:
            if to is not None:
                targets = ledger.runs(wanted[member.asset_key].run for member in members)
                return _switch(writing, revision, targets.values(), reason)
            gone = ledger.rolled_back(*(member.asset for member in members))
            going = [m for m in members if m.run not in gone and revision.current(m.asset)]
            if not going:
                raise ConfigError(
                    f"The bundle {bundle} has been rolled back or retired already. To go further "
                    "back, name an asset, or the bundle to go to."
                )
            earlier = _before(ledger, going) or [_replaced(ledger, ledger.run(going[0].run))]
            return _switch(writing, revision, earlier, reason)

        switches = writing.write([member.asset for member in members], compose).value
        switches = with_consequences(ledger, switches)
        news, again = _news(writing, switches), writing.handle()
    tell(news, writing.config, again)
    return switches


def retire(lake: LakeLike, asset: str, *, reason: str | None = None) -> Switch:
    """Drop an asset's stable view, and record the `reason` in the ledger.

    Its releases stay readable by id until they are pruned. A new publication brings the asset back,
    and so does `rollback` with `to`.
    """

    def compose(revision: Revision) -> Switch:
        run = current_release(writing.ledger, writing.ledger.head(asset))
        revision.retire(run.asset, _why(reason))
        return Switch(asset=run.asset, before=run.id, after=None)

    with opened(lake, write=True) as writing:
        return writing.write([asset], compose).value


def _may_go_along(ledger: Ledger, asset: str, to: str | None) -> list[str]:
    """Name the assets that a rollback must lock, before it can know which of them move."""
    wanted = None if to is None else find_release(ledger, asset, to).bundle
    return [*(mate.asset for mate in _mates(ledger, asset)), *(wanted.assets if wanted else ())]


def _newest_named(ledger: Ledger, name: str) -> str | None:
    """Give the id of the newest bundle of this name of which any release is still current."""
    shown = (entry for entry in ledger.currents() if entry.bundle_name == name)
    newest = max(shown, key=lambda entry: entry.recorded_at, default=None)
    return newest.bundle if newest else None


def _mates(ledger: Ledger, asset: str) -> list[RunEntry]:
    """List the rest of the bundle of the asset's current, or retired, release, where current."""
    shown = [ledger.head(asset).current_release]
    if shown == [None]:
        shown = [e.run for e in ledger.recent(1, ["retire"], [asset]) if isinstance(e, SwitchEntry)]
    own = next(iter(ledger.releases(asset, run=shown)), None)
    if own is None or own.bundle is None:
        return []
    others = [one for one in bundle_members(ledger, own.bundle) if one.asset_key != own.asset_key]
    heads = ledger.heads(one.asset for one in others) if others else {}
    return [one for one in others if heads[one.asset_key].current_release == one.run]


def _before(ledger: Ledger, members: Sequence[RunEntry]) -> list[Run]:
    """Give the release that each of these replaced. One that replaced none is left out."""
    runs = ledger.runs(member.run for member in members)
    earlier = [runs[m.run].previous for m in members if not runs[m.run].is_backfill]
    found = ledger.runs(earlier)
    return [found[run] for run in earlier if run]


def _beside(ledger: Ledger, target: Run) -> list[Run]:
    """Choose the releases to which other assets go, along with the `target` that was asked for.

    Each is that asset's release in the target's bundle, or else the one it showed at that time.
    """
    members = bundle_members(ledger, target.bundle.id) if target.bundle else []
    alike = {member.asset_key: member.run for member in members}
    mates = _mates(ledger, target.asset)
    held = withdrawals(ledger, [target.asset, *alike])
    gone = ledger.rolled_back(target.asset, *(mate.asset for mate in mates))
    chosen: dict[str, str | None] = {}
    for mate in mates:
        then = None if mate.asset_key in alike else ledger.as_of(mate.asset, target.recorded_at)
        run = alike.get(mate.asset_key) or (then.current_release if then else None)
        while run and run in gone and target.id not in gone:  # what was withdrawn stays so
            run = ledger.run(run).previous
        chosen[mate.asset_key] = run
    if own := held.pop(target.asset.lower(), None):  # an undo brings back all that went with it
        went = (key for key, one in held.items() if one.rolled_back_at == own.rolled_back_at)
        chosen |= {key: alike[key] for key in went}
    return sorted(ledger.runs(chosen.values()).values(), key=lambda run: run.asset)


def _require_the_bundles_rows(ledger: Ledger, runs: Sequence[Run]) -> None:
    """Refuse if a release was pruned, and offer `--alone` if it is not the first asset's."""
    require_rows(ledger, runs[:1])
    try:
        require_rows(ledger, runs[1:])
    except ReleasePruned as error:
        raise ReleasePruned(f"{error} To move only {runs[0].asset}, add --alone.") from None


def _news(lake: Lake, switches: list[Switch]) -> list[Incident]:
    """Make the incident that announces the switches, unless none changed a release."""
    changed = [switch for switch in switches if switch.before != switch.after]
    return [Incident.of(changed, lake)] if changed else []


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
