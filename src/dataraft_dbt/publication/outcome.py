"""What a publication returns, also when its idempotency key shows it to be a repeat."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.project.nodes import asset_of
from dataraft_dbt.errors import DataraftError, LakeError, PublicationRefused, did_you_mean
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.orphans import note_orphans
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.ledger.adoptions import adoptions
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication import old_tables
from dataraft_dbt.publication.refusals.view_names import refuse_any_overwrite
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset

Outcome = RunResult | BundleResult


def replayed(given: LakeLike, assets: Sequence[Asset], request: Request) -> Outcome | None:
    """Give the outcome of an earlier call with this idempotency key, if it published all assets."""
    with opened(given, write=True) as lake:
        try:
            results = earlier_results(lake, assets, request.idempotency_key)
        except PublicationRefused:
            if not request.is_split:
                raise
            return None  # the groups that were held get another try
        if not results:
            return None
        # The first call may have died after its commit; an empty change finishes what it left.
        written = lake.write([asset.name for asset in assets], lambda revision: None)
        for result in results:
            result.problems.extend(written.problems)
        return outcome_of(results, request)


def earlier_results(lake: Lake, assets: Sequence[Asset], key: str | None) -> list[RunResult]:
    """Give the releases that an idempotency key has published: none, or one for each asset."""
    names = [asset.name for asset in assets]
    entries = lake.ledger.releases(*names, idempotency_key=key) if key else []
    if not (found := {entry.asset_key: entry.run for entry in entries}):
        return []
    if len(found) < len(assets):
        raise PublicationRefused(
            "key_reused",
            f"The idempotency key has published {', '.join(found)}, but not the rest of this "
            "bundle. Use a new key for a different bundle.",
        )
    runs, heads = lake.ledger.runs(found.values()), lake.ledger.heads(names)
    return [
        replace(
            result_of(lake, runs[found[a.key]]),
            current=heads[a.key].current_release,
            is_replay=True,
        )
        for a in assets
    ]


def result_of(lake: Lake, run: Run) -> RunResult:
    """Wrap a run's marker as the result that callers get."""
    current = run.id if run.status == "published" and not run.is_backfill else run.previous
    return RunResult(record=run, database=lake.engine.database, current=current, lake=lake.handle())


def outcome_of(
    results: Sequence[RunResult],
    request: Request,
    held: Sequence[Hold] = (),
    notes: Sequence[str] = (),
) -> Outcome:
    """Put results, holds and notes together as one asset's result, or as a bundle's."""
    if not request.is_bundle:
        return replace(results[0], notes=list(notes))
    ids = {r.record.bundle.id if r.record.bundle else None for r in results}
    only = ids.pop() if len(ids) == 1 else None
    return BundleResult(
        bundle=only if request.is_split else only or results[0].id,
        runs={result.asset: result for result in results},
        held={hold.asset: hold for hold in held},
        notes=list(notes),
        is_partial=request.is_split,
    )


def news_of(outcome: Outcome) -> Outcome | None:
    """Give the part of an outcome to announce: without runs that an earlier call has told of."""
    if isinstance(outcome, RunResult):
        return None if outcome.is_replay else outcome
    fresh = {asset: run for asset, run in outcome.runs.items() if not run.is_replay}
    if len(fresh) == len(outcome.runs):
        return outcome
    return replace(outcome, runs=fresh) if fresh else None


def notes_on(
    lake: Lake, build: BuildResult, results: Sequence[RunResult], request: Request
) -> list[str]:
    """Give notes on assets whose model is gone, and on waivers that match nothing or expire."""
    try:
        notes = note_orphans(lake, build.manifest.has_lost) if results else []
    except LakeError as error:  # the outcome stands
        notes = [f"assets whose model is gone could not be noted: {error}"]
    notes += _about_views(lake, build.manifest, results)
    checks = {run.asset: [check.name for check in run.quality.checks] for run in results}
    notes += [note for asset in checks for note in request.standing.notes(asset, checks[asset])]
    notes += waivers_of_no_asset(lake, build, request)
    if request.is_split:  # an unsplit request has been refused by now
        unknown = request.unknown_waivers(checks)
        notes += [f"no asset that was checked has a check {name!r} to waive." for name in unknown]
    return notes


def notes_on_cost(lake: Lake, billed_before: int | None) -> list[str]:
    """Give a note of the bytes that have been billed since, if the database bills by them."""
    if (billed := lake.engine.bytes_billed) is None:
        return []
    size = billed - (billed_before or 0)
    return [f"{lake.engine.kind.title} billed {size:,} bytes ({size / 2**30:,.2f} GiB) for this."]


def _about_views(lake: Lake, manifest: Manifest, results: Sequence[RunResult]) -> list[str]:
    """Give notes on the tables that an adoption leaves behind, and on overwritten stable views."""
    notes = []
    try:
        if any(run.kept_table for run in results):
            waiting = [one.table for one in adoptions(lake.ledger).values() if one.asset]
            if left := old_tables.left_behind(lake, manifest, waiting):
                notes.append(old_tables.note_on(left))
        if lake.ledger.names_views:
            refuse_any_overwrite(lake, manifest)
    except DataraftError as error:  # the outcome stands
        notes.append(str(error))
    return notes


def waivers_of_no_asset(lake: Lake, build: BuildResult, request: Request) -> list[str]:
    """Give a note for each standing waiver that names no asset of the project or the lake."""
    if not request.standing.by_asset:
        return []
    known = set()
    for node in build.manifest.relations:
        with suppress(DataraftError):  # a faulty marking is refused when its model is published
            known.add(asset_of(node).lower())
    try:
        known |= lake.ledger.heads().keys()
    except LakeError:  # the outcome stands
        return []
    return [
        f"a waiver names {asset!r}, which is no asset.{did_you_mean(asset, known)}"
        for asset in sorted(request.standing.by_asset.keys() - known)
    ]
