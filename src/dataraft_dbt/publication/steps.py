"""One publication: gate, define, freeze, check, commit, tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.compiled import Compiled
from dataraft_dbt.dbt.gate import admit_artifacts
from dataraft_dbt.errors import DataraftError, PublicationBlocked, PublicationRefused
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import Lake, opened
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.notifiers.telling import tell
from dataraft_dbt.publication import attempt
from dataraft_dbt.publication.admission import admit, already_published
from dataraft_dbt.publication.dbt_session import reach_sources
from dataraft_dbt.publication.defining import Defined, resolve_models
from dataraft_dbt.publication.grouping import sort_out
from dataraft_dbt.publication.holding import holds_for, record_holds, report_refusal
from dataraft_dbt.publication.outcome import news_of, notes_on, outcome_of, replayed, results_of
from dataraft_dbt.publication.request import Request
from dataraft_dbt.publication.whereabouts import (
    locate_sources,
    require_the_builds_lake,
    with_project_settings,
)


def run_publication(given: Any, build: BuildResult, request: Request) -> RunResult | BundleResult:
    # A retry must get its answer even if dbt has run again since, so this comes before the gate.
    if request.idempotency_key and (outcome := replayed(given, build, request)):
        return outcome

    admit_artifacts(build)
    models = resolve_models(build.manifest, request.items)
    given, config = with_project_settings(given, build)
    request.follow(config)
    try:
        groups, held = sort_out(build, models, config, request)
    except PublicationRefused as refusal:
        report_refusal(given, config, build, models, request, refusal)
        raise

    results: list[RunResult] = []
    with opened(given, write=True) as lake:
        require_the_builds_lake(lake, build, request)
        reach_sources(lake, Compiled.of(build))
        with lake.mirroring_once():
            for group in groups:
                try:
                    results += _publish_together(given, lake, group, request)
                except DataraftError as fault:
                    if not request.is_split:
                        raise
                    held += holds_for(build, [one.model for one in group], config, fault, {})
            held, incident = record_holds(lake, models, held)
        for result in results:
            result.problems.extend(lake.problems)
        outcome = outcome_of(results, request, held, notes_on(lake, build, results, request))

    if incident:
        tell(incident, config, request.notify)
    if news := news_of(outcome):
        tell(news, config, request.notify)
    if outcome.status != "published" and request.stop_on_failure:
        raise PublicationBlocked(str(outcome), outcome)
    return outcome


def _publish_together(
    given: Any, lake: Lake, group: Sequence[Defined], request: Request
) -> list[RunResult]:
    models = [one.model for one in group]
    sources = locate_sources(lake, models)

    def compose(draft: Draft) -> tuple[list[Run], bool]:
        if runs := already_published(lake.ledger, models, request.idempotency_key):
            return runs, True
        admitted = admit(draft, group, sources, request)
        candidates = attempt.freeze(draft, admitted, request)
        evidence = attempt.check(draft, admitted, candidates, request)
        return attempt.record(draft, admitted, candidates, evidence, request), False

    runs, is_replay = lake.write([model.asset for model in models], compose, sources)
    return results_of(given, lake, runs, is_replay=is_replay)
