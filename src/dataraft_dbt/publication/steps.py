"""One publication: gate, define, freeze, check, commit, prune, tell."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.gate.refusals import admit_artifacts
from dataraft_dbt.errors import DataraftError, LakeError, PublicationBlocked, log, safe_cause
from dataraft_dbt.lake.lake import Lake, LakeLike, located, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import RunResult
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.dispatch import tell
from dataraft_dbt.publication.attempt import Attempt
from dataraft_dbt.publication.outcome import (
    Outcome,
    earlier_results,
    news_of,
    notes_on,
    notes_on_cost,
    outcome_of,
    replayed,
    result_of,
)
from dataraft_dbt.publication.refusals.groups import sort_out
from dataraft_dbt.publication.refusals.holds import (
    holds_for,
    record_holds,
    reporting_holds,
    unrecorded,
)
from dataraft_dbt.publication.refusals.lake_identity import locate_sources, require_built_here
from dataraft_dbt.publication.refusals.no_build import intent_of, reporting_no_build
from dataraft_dbt.publication.refusals.sequence import refuse_an_unfit_lake
from dataraft_dbt.publication.refusals.view_names import overwrites_first
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset, assets_for
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session


def run_publication(given: LakeLike, build: BuildResult, request: Request) -> Outcome:
    """All that `publish` and `publish_bundle` do, once their arguments are a `Request`."""
    intent = intent_of(given, build, request.models, request.bundle_name, request.notify)
    with reporting_no_build(intent):
        if not request.idempotency_key:
            admit_artifacts(build)
        assets = assets_for(build.manifest, request)
    with reporting_no_build(intent, is_of_the_project=True):
        given, config = located(given, build)
    request.follow(config)
    if request.idempotency_key:
        # A retry must get its answer even if dbt has run again since.
        with reporting_holds(given, config, build, assets, request):
            replay = replayed(given, assets, request)
        if replay:
            return replay
        with reporting_no_build(intent):
            admit_artifacts(build)

    results: list[RunResult] = []
    if not any(invocation.left_to_us for invocation in build.invocations):
        return _release(given, config, build, assets, request, results)
    from dataraft_dbt.publication.due_tests import DueTests

    with reporting_holds(given, config, build, assets, request):
        tests = DueTests(given, build, assets, request)
        tests.run_before_gate()
    with tests.recording(results):
        return _release(given, config, tests.build, assets, request, results)


def _release(
    given: LakeLike,
    config: LakeConfig,
    build: BuildResult,
    assets: Sequence[Asset],
    request: Request,
    results: list[RunResult],
) -> Outcome:
    """Take the assets from the gate to the notifiers, and add each run to `results` at once."""
    with (
        reporting_holds(given, config, build, assets, request),
        overwrites_first(given, config, build.manifest),
    ):
        groups, held = sort_out(build, assets, request, config)
    defined = {asset.key: asset for group in groups for asset in group}
    assets = [defined.get(asset.key, asset) for asset in assets]

    unwritten = None
    with reporting_holds(given, config, build, assets, request), opened(given, write=True) as lake:
        billed_before = lake.engine.bytes_billed
        require_built_here(lake, build, assets, request)
        refuse_an_unfit_lake(lake, build)
        share_dbt_session(lake, Compiled.of(build))
        with lake.mirroring_once() as mirrors_problems:
            for group in groups:
                try:
                    results += _publish_together(lake, build, request, group)
                except DataraftError as fault:
                    if not request.is_split:
                        raise
                    held += holds_for(build, group, fault)
            try:
                held, incident = record_holds(lake, build, assets, held, request.began_at)
            except LakeError as error:
                incident, unwritten = unrecorded(config, build, assets, held, error), error
                for result in results:  # they stand, and must be told of
                    result.problems.append(f"the held assets were not recorded: {error}")
            _apply_retention(lake, results)
        for result in results:
            result.problems.extend(mirrors_problems)
        notes = notes_on(lake, build, results, request) + notes_on_cost(lake, billed_before)
        outcome = outcome_of(results, request, held, notes)

    news = [one for one in (incident, news_of(outcome)) if one]
    tell(news, config, None if unwritten else given, request.notify, build.target_path)
    if unwritten and not results:
        raise unwritten
    if outcome.status != "published" and request.stop_on_failure:
        raise PublicationBlocked(str(outcome), outcome)
    return outcome


def _publish_together(
    lake: Lake, build: BuildResult, request: Request, assets: Sequence[DefinedAsset]
) -> list[RunResult]:
    """Publish one group of assets in one change, and give their results."""

    def compose(revision: Revision) -> list[RunResult]:
        # A call with the same key may have won a race.
        earlier = earlier_results(lake, assets, request.idempotency_key)
        runs = [] if earlier else Attempt(lake, revision, build, request, assets).run()
        return earlier or [result_of(lake, run) for run in runs]

    locate_sources(lake, assets)
    written = lake.write([a.name for a in assets], compose, [a.source for a in assets])
    for result in written.value:
        result.problems.extend(written.problems)
    return written.value


def _apply_retention(lake: Lake, results: Sequence[RunResult]) -> None:
    """Prune the released assets by the `retention` setting. The releases stand if that fails."""
    released = {run.asset.lower(): run for run in results if run.status == "published"}
    if not (released and (retention := lake.config.retention)):
        return
    from dataraft_dbt.releases.prune import prune_routinely

    log.info("Pruning old releases")
    try:
        pruned = prune_routinely(lake, list(released), retention)
    except Exception as error:
        problems = [f"old releases were not pruned: {safe_cause(error)}"]
        log.warning("The release stands, but %s", problems[0])
    else:
        problems = [*pruned.problems, *pruned.value.problems]
        for entry in pruned.value.releases:
            released[entry.asset_key].pruned.append(entry.run)
    for run in released.values():
        run.problems.extend(problems)
