"""Handing back a stored outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.model import GATES
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.errors import LakeError, PublicationRefused
from dataraft_dbt.lake.incidents import Hold
from dataraft_dbt.lake.lake import Lake, LakeHandle, opened
from dataraft_dbt.lake.orphans import note_orphans
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.publication.admission import already_published
from dataraft_dbt.publication.defining import resolve_models
from dataraft_dbt.publication.request import SAFEGUARDS, Request
from dataraft_dbt.publication.whereabouts import with_project_settings

Outcome = RunResult | BundleResult


def replayed(given: Any, build: BuildResult, request: Request) -> Outcome | None:
    models = resolve_models(build.manifest, request.items)
    given, config = with_project_settings(given, build)
    request.follow(config)
    with opened(given, write=True) as lake:
        try:
            runs = already_published(lake.ledger, models, request.idempotency_key)
        except PublicationRefused:
            if not request.is_split:
                raise
            return None  # the groups that were held get another try
        if not runs:
            return None
        # The first call may have died after its commit; an empty change finishes what it left.
        lake.write([model.asset for model in models], lambda draft: None)
        return outcome_of(results_of(given, lake, runs, is_replay=True), request)


def results_of(given: Any, lake: Lake, runs: Sequence[Run], *, is_replay: bool) -> list[RunResult]:
    if is_replay:
        heads = lake.ledger.heads(run.asset for run in runs)
        current = [heads[run.asset.lower()].current_release for run in runs]
    else:
        current = [
            r.id if r.status == "published" and not r.is_backfill else r.previous for r in runs
        ]
    handle = LakeHandle(given, lake)
    return [
        RunResult(
            record=run,
            database=lake.engine.database,
            current=seen,
            lake=handle,
            is_replay=is_replay,
            problems=list(lake.problems),
        )
        for run, seen in zip(runs, current, strict=True)
    ]


def outcome_of(
    results: Sequence[RunResult],
    request: Request,
    held: Sequence[Hold] = (),
    notes: Sequence[str] = (),
) -> Outcome:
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
    """The outcome, less the runs that an earlier call with the same key has told of."""
    if isinstance(outcome, RunResult):
        return None if outcome.is_replay else outcome
    fresh = {asset: run for asset, run in outcome.runs.items() if not run.is_replay}
    if len(fresh) == len(outcome.runs):
        return outcome
    return replace(outcome, runs=fresh) if fresh else None


def notes_on(
    lake: Lake, build: BuildResult, results: Sequence[RunResult], request: Request
) -> list[str]:
    nodes, project = build.manifest.nodes, build.manifest.project_name

    def is_gone(node: str) -> bool | None:
        # Other dbt projects may publish into the same lake.
        return node not in nodes if node.split(".")[1:2] == [project] else None

    try:
        notes = note_orphans(lake, is_gone) if results else []
    except LakeError as error:  # the outcome stands
        notes = [f"assets whose model is gone could not be noted: {error}"]
    if request.is_split:  # an unsplit request has been refused by now
        notes += [
            f"no asset that was checked has a check {name!r} to waive."
            for name in request.waive
            if not any(_has_check(result, name) for result in results)
        ]
    return notes


def _has_check(result: RunResult, waived: str) -> bool:
    prefix = f"{result.asset.lower()}:"
    name = waived[len(prefix) :] if waived.lower().startswith(prefix) else waived
    return name in (*GATES, *SAFEGUARDS, *(check.name for check in result.quality.checks))
