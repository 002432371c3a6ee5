"""Handing back a stored outcome, and telling others of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import Lake, LakeHandle, log, opened
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.notifiers.configured import announce
from dataraft_dbt.notifiers.outcomes import Outcome, runs_of
from dataraft_dbt.publication.admission import already_published
from dataraft_dbt.publication.defining import resolve_models
from dataraft_dbt.publication.request import Request
from dataraft_dbt.publication.whereabouts import with_project_settings


def replayed(given: Any, build: BuildResult, request: Request) -> Outcome | None:
    models = resolve_models(build.manifest, request.items)
    given, _ = with_project_settings(given, build)
    with opened(given, write=True) as lake:
        if not (runs := already_published(lake.ledger, models, request.idempotency_key)):
            return None
        # The first call may have died after its commit; an empty change finishes what it left.
        lake.write([model.asset for model in models], lambda draft: None)
        return outcome_of(given, lake, runs, request, is_replay=True)


def outcome_of(
    given: Any, lake: Lake, runs: Sequence[Run], request: Request, *, is_replay: bool
) -> Outcome:
    if is_replay:
        heads = lake.ledger.heads(run.asset for run in runs)
        current = [heads[run.asset.lower()].current_release for run in runs]
    else:
        current = [
            r.id if r.status == "published" and not r.is_backfill else r.previous for r in runs
        ]
    handle = LakeHandle(given, lake)
    results = [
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
    if not request.is_bundle:
        return results[0]
    bundle = runs[0].bundle.id if runs[0].bundle else runs[0].id
    return BundleResult(bundle=bundle, runs={result.asset: result for result in results})


def tell(outcome: Outcome, request: Request, config: LakeConfig) -> None:
    """Call each notifier, with the lake released. One that raises changes nothing."""
    configured = [partial(announce, notice) for notice in config.notify]
    for notify in filter(None, [request.notify, *configured]):
        try:
            notify(outcome)
        except Exception as error:
            # Another library's message may hold a URL that is a secret, or data.
            cause = str(error) if isinstance(error, DataraftError) else type(error).__name__
            _record_failure(outcome, f"a notification failed: {cause}")


def _record_failure(outcome: Outcome, problem: str) -> None:
    runs = runs_of(outcome)
    log.warning("The outcome stands, but %s", problem)

    def compose(draft: Draft) -> None:
        for run in runs:
            draft.add_event("notify_failed", run.id, problem)

    for run in runs:
        run.problems.append(problem)
    try:
        with opened(runs[0].lake, write=True) as lake:
            lake.write([], compose)
    except DataraftError as error:
        log.warning("That could not be recorded: %s", error)
