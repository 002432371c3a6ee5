"""Dropping the rows of old releases. Their markers and evidence stay."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from numbers import Integral

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.relations import Part, Relation
from dataraft_dbt.errors import ConfigError, LakeError, log
from dataraft_dbt.lake.arguments import as_age, require_booleans
from dataraft_dbt.lake.lake import Lake, LakeLike, Written, opened
from dataraft_dbt.lake.settings import Retention
from dataraft_dbt.ledger.entries import PruneEntry, RunEntry
from dataraft_dbt.ledger.records import Run, parts_only_of
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.mirrors import progress
from dataraft_dbt.releases import trim
from dataraft_dbt.releases.lookup import find_run, require_rows
from dataraft_dbt.releases.row_diff import overlap


class PrunePlan(Struct, frozen=True, kw_only=True):
    """What `prune` would drop, or has dropped.

    Attributes:
        releases: The ledger entry of each release that goes. Its `asset` and `run` name the
            release.
        samples: The entries of the runs whose samples of failing rows go.
        parts: The stored tables that are dropped.
        views: The releases' own views, which are dropped too.
        candidates: The entries of the blocked runs whose kept rows go.
        held_by: If one release was named, the ids of the other runs that have some of its rows.
        trimmed: The stored tables that other releases still use, and that are written again without
            the values of pruned releases.
        hidden_rows: How many rows of those tables have such values.
        problems: What kept a table from being trimmed. The releases are pruned all the same.
        mirrors: The mirrors that still have rows of a release that goes.
        is_applied: Whether it was carried out, and not only planned.
    """

    releases: tuple[RunEntry, ...]
    samples: tuple[RunEntry, ...]
    parts: tuple[Relation, ...]
    views: tuple[Relation, ...]
    candidates: tuple[RunEntry, ...] = ()
    held_by: tuple[str, ...] = ()
    trimmed: tuple[Relation, ...] = ()
    hidden_rows: int = 0
    problems: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    is_applied: bool = False


def prune(
    lake: LakeLike,
    asset: str | Sequence[str] | None = None,
    *,
    keep: int | None = None,
    older_than: timedelta | str | None = None,
    release: str | None = None,
    apply: bool = False,
) -> PrunePlan:
    """Plan, and with `apply` carry out, the removal of old releases' rows. Their evidence stays.

    Give `keep`, `older_than` or both, or else one `release`. With both limits, a release goes only
    if it is past both. Current and tagged releases never go.

    Args:
        asset: The asset or assets to prune. By default, all.
        keep: How many of each asset's newest releases to keep. 2 or more also spares the release to
            which `rollback` would go.
        older_than: Prune only the releases that are older than this, such as `"90d"`.
        release: The id of one release, or of one blocked run, to prune.
        apply: Carry out the plan, which can't be undone. Otherwise nothing is changed.
    """
    require_booleans({"apply": apply})
    if (release is None) == (keep is None and older_than is None):
        raise ConfigError("Say what to prune: how many to keep, an age, or else one release.")
    if keep is not None and (not isinstance(keep, Integral) or keep < 0):
        raise ConfigError("The releases to keep must be a whole number, and can't be negative.")
    cutoff = _cutoff(older_than)

    with opened(lake, write=apply) as open_lake:
        assets = _assets(open_lake, asset, release)
        if apply:
            plan, _ = _drop(open_lake, assets, keep, cutoff, release).value
        else:
            plan, _ = _plan(open_lake, assets, keep, cutoff, release)
        plan = _with_trims(open_lake, plan, assets).value
        return replace(plan, mirrors=_mirrors_holding(open_lake, plan))


def prune_routinely(lake: Lake, assets: Sequence[str], retention: Retention) -> Written[PrunePlan]:
    """Apply the lake's `retention` after a publication.

    Few rows expire each night, so a large shared part is trimmed at most once in `trim.INTERVAL`.
    """
    dropped = _drop(lake, assets, retention.keep, _cutoff(retention.older_than), None)
    plan, urgent = dropped.value
    touched = {entry.asset_key for entry in plan.releases}
    waiting = trim.lately_trimmed(lake.ledger, touched) - urgent if touched else set()
    trimmed = _with_trims(lake, plan, touched - waiting)
    return Written(trimmed.value, tuple(dict.fromkeys(dropped.problems + trimmed.problems)))


def _cutoff(age: timedelta | str | None) -> datetime | None:
    """Give the time before which a release is older than `age`."""
    return None if age is None else datetime.now(timezone.utc) - as_age(age)


def _drop(
    lake: Lake,
    assets: Sequence[str],
    keep: int | None,
    cutoff: datetime | None,
    release: str | None,
) -> Written[tuple[PrunePlan, set[str]]]:
    """Commit the prune of the expired releases. Return what `_plan` does, marked as applied."""

    def compose(revision: Revision) -> tuple[PrunePlan, set[str]]:
        plan, urgent = _plan(lake, assets, keep, cutoff, release)
        for entry in dict.fromkeys((*plan.releases, *plan.samples, *plan.candidates)):
            current = revision.current(entry.asset)
            revision.append(PruneEntry(asset=entry.asset, run=entry.run, current_release=current))
        revision.drop(views=plan.views, parts=plan.parts, samples=[e.run for e in plan.samples])
        return replace(plan, is_applied=True), urgent

    return lake.write(assets, compose)


def _with_trims(lake: Lake, plan: PrunePlan, assets: Collection[str]) -> Written[PrunePlan]:
    """Trim the assets' shared parts after a prune, and add the outcome to the plan.

    Each asset's trim is a commit of its own, so a full disk or a damaged part stops no prune.
    """
    if not (assets and isinstance(lake.engine, AtomicEngine)):  # no other shares rows
        return Written(plan)
    gone = {entry.run for entry in (*plan.releases, *plan.candidates)}
    hidden: dict[Part, int] = {}
    problems = []
    after_commits: list[str] = []
    for asset, runs in trim.runs_with_rows(lake, assets, gone).items():
        try:
            found = _hidden_rows(lake, asset, runs, gone)
            if found and plan.is_applied:
                log.info("Trimming the parts of %s", asset)
                written = lake.write([asset], partial(trim.trim, lake, asset, found))
                found = written.value
                after_commits += written.problems
            hidden |= found
        except LakeError as error:
            problems.append(
                f"values of pruned releases may stay in the parts of {asset}, until a later prune "
                f"can write those again: {error}"
            )
            log.warning("The %s", problems[-1])
    plan = replace(
        plan,
        trimmed=tuple(Relation(lake.store.schema, part.table) for part in hidden),
        hidden_rows=sum(hidden.values()),
        problems=tuple(problems),
    )
    return Written(plan, tuple(after_commits))


def _hidden_rows(lake: Lake, asset: str, runs: list[Run], gone: set[str]) -> dict[Part, int]:
    """Count the rows to trim in each part, and again if another writer replaced parts meanwhile."""
    while True:
        try:
            return trim.hidden_rows(lake, runs)
        except LakeError:
            counted = {part for run in runs for part in run.parts}
            runs = trim.runs_with_rows(lake, [asset], gone).get(asset, [])
            if counted <= {part for run in runs for part in run.parts}:
                raise


def _assets(lake: Lake, asset: str | Sequence[str] | None, release: str | None) -> list[str]:
    """List the keys of the assets to prune: those named, the release's asset, or all."""
    if asset is not None:
        names = [asset] if isinstance(asset, str) else asset
        heads = lake.ledger.heads(names)
        found = (heads.get(name.lower()) or lake.ledger.head(name) for name in names)
        return list(dict.fromkeys(head.asset_key for head in found))
    if release is not None:
        return [lake.ledger.run(release).asset.lower()]
    return list(lake.ledger.heads())


def _plan(
    lake: Lake,
    assets: Sequence[str],
    keep: int | None,
    cutoff: datetime | None,
    release: str | None,
) -> tuple[PrunePlan, set[str]]:
    """Work out which releases, parts, views and samples a prune drops.

    Also returns the assets to trim at once: those with a shared column that no release will read.
    """
    ledger = lake.ledger
    heads, sampled, tags = ledger.heads(assets), ledger.sampled(), ledger.tags(assets)
    histories: defaultdict[str, list[RunEntry]] = defaultdict(list)
    for entry in ledger.unpruned_runs(assets):
        histories[entry.asset_key].append(entry)
    doomed: list[RunEntry] = []
    # Releases that were rolled back must not push out the one that a rollback would go to.
    currents = [head.current_release for head in heads.values()] if keep and keep > 1 else []
    fallbacks = {
        run.previous
        for run in ledger.runs(currents, skip_damaged=True).values()
        if not run.is_backfill
    }
    for key, entries in histories.items():
        protected = {
            e.run: f"has the tag {e.tag!r}. Remove the tag" for e in tags if e.asset_key == key
        }
        protected[heads[key].current_release or ""] = "is current. Roll back or retire the asset"
        if release is None:
            expired = _expired(entries, keep, cutoff)
            doomed += [e for e in expired if e.run not in protected and e.run not in fallbacks]
            continue
        run = find_run(ledger, heads[key], release)
        require_rows(ledger, [run])
        if run.id in protected:
            raise ConfigError(f"Release {run.id} of {run.asset} {protected[run.id]} first.")
        doomed += [entry for entry in entries if entry.run == run.id]
    releases = [entry for entry in doomed if entry.kind == "published"]
    kept = {run.id: run for run in ledger.kept_candidates(assets)} if doomed else {}
    candidates = [entry for entry in doomed if entry.run in kept]
    touched = {entry.asset_key for entry in (*releases, *candidates)}
    runs = ledger.runs(e.run for key in touched for e in histories[key] if e.kind == "published")
    blocked = [kept.pop(entry.run) for entry in candidates]
    others = (run for run in kept.values() if run.asset.lower() in touched)
    # A restored lake has the marker of a candidate, but not its rows.
    runs |= {run.id: run for run in others if lake.store.has_parts(run.release_view)}
    going = [runs.pop(entry.run) for entry in releases]
    plan = PrunePlan(
        releases=tuple(releases),
        samples=tuple(entry for entry in doomed if entry.run in sampled),
        candidates=tuple(candidates),
        parts=tuple(parts_only_of([*going, *blocked], runs.values())),
        views=tuple(run.release_view.relation for run in going),
        held_by=_holders(lake, going[0], runs.values()) if release and going else (),
    )
    return plan, trim.with_a_column_hidden(going, runs.values())


def _holders(lake: Lake, going: Run, others: Iterable[Run]) -> tuple[str, ...]:
    """List the other releases that share a row with the release that is being pruned.

    If that release's rows can't be read, any other might share one, so all are listed.
    """
    engine, is_lost = lake.engine, not lake.store.has_parts(going.release_view)
    readable = [other for other in others if lake.store.has_parts(other.release_view)]
    return tuple(other.id for other in readable if is_lost or overlap(engine, going, other))


def _expired(runs: Sequence[RunEntry], keep: int | None, cutoff: datetime | None) -> list[RunEntry]:
    """Select the runs that are neither among the last `keep` releases nor newer than `cutoff`.

    A run that was not published expires with the releases around it.
    """
    if keep:
        # Backfills don't count, or a batch of them would push out the release to roll back to.
        kept = [entry.seq for entry in runs if entry.became_current][-keep:]
        runs = [entry for entry in runs if kept and entry.seq < kept[0]]
    return [entry for entry in runs if cutoff is None or entry.recorded_at < cutoff]


def _mirrors_holding(lake: Lake, plan: PrunePlan) -> tuple[str, ...]:
    """List the mirrors that still have rows of the pruned releases."""
    prunes = lake.ledger.prunes([entry.run for entry in plan.releases])
    ends = {run: entry.seq for run, entry in prunes.items()}
    holders = lake.ledger.releases(run=plan.held_by)
    return tuple(
        mirror
        for mirror, reached in progress.reached(lake.ledger, lake.config.mirror).items()
        if any(
            entry.seq <= reached.get(entry.asset_key, 0) < ends.get(entry.run, float("inf"))
            for entry in (*plan.releases, *holders)
        )
    )
