"""One publication: gate, define, freeze, check, commit, tell."""

from __future__ import annotations

from typing import Any

from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.gate import admit_build, admit_node
from dataraft_dbt.errors import PublicationBlocked
from dataraft_dbt.lake.draft import Draft
from dataraft_dbt.lake.lake import opened
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.publication import attempt
from dataraft_dbt.publication.admission import admit, already_published
from dataraft_dbt.publication.defining import define, require_whole_bundles, resolve_models
from dataraft_dbt.publication.outcome import outcome_of, replayed, tell
from dataraft_dbt.publication.request import Request
from dataraft_dbt.publication.whereabouts import locate_sources, with_project_settings


def run_publication(given: Any, build: BuildResult, request: Request) -> RunResult | BundleResult:
    # A retry must get its answer even if dbt has run again since, so this comes before the gate.
    if request.idempotency_key and (outcome := replayed(given, build, request)):
        return outcome

    admit_build(build)
    models = resolve_models(build.manifest, request.items)
    for model in models:
        admit_node(build, model.node)
    require_whole_bundles(build.manifest, models)

    given, config = with_project_settings(given, build)
    defined = [define(build, model, config) for model in models]

    with opened(given, write=True) as lake:
        sources = locate_sources(lake, build, models, request)

        def compose(draft: Draft) -> tuple[list[Run], bool]:
            if runs := already_published(lake.ledger, models, request.idempotency_key):
                return runs, True
            admitted = admit(draft, defined, sources, request)
            candidates = attempt.freeze(draft, admitted, request)
            evidence = attempt.check(draft, admitted, candidates, request)
            return attempt.record(draft, admitted, candidates, evidence, request), False

        runs, is_replay = lake.write([model.asset for model in models], compose, sources)
        outcome = outcome_of(given, lake, runs, request, is_replay=is_replay)

    if not is_replay:
        tell(outcome, request, config)
    if outcome.status != "published" and request.stop_on_failure:
        raise PublicationBlocked(str(outcome), outcome)
    return outcome
