"""`publish` and `publish_bundle`, and the report of a night that leaves them no build."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date

from dataraft_dbt.contracts.loader import ContractLike
from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult, load_build
from dataraft_dbt.dbt.project.folders import find_project, find_target_path
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.arguments import as_date
from dataraft_dbt.lake.lake import LakeLike, given_settings
from dataraft_dbt.lake.results import BundleResult, RunResult
from dataraft_dbt.publication.refusals.no_build import Intent, intent_of, reporting_no_build
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.model_selection import marked_models
from dataraft_dbt.publication.steps import run_publication


def publish(
    lake: LakeLike,
    result: BuildLike,
    model: str,
    contract: ContractLike = None,
    *,
    asset: str | None = None,
    code_version: str | None = None,
    version: str | None = None,
    layer: str | None = None,
    business_date: date | str | None = None,
    notify: Callable[[RunResult], object] | None = None,
    stop_on_failure: bool = True,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    partial: bool | None = None,
) -> RunResult:
    """Freeze one dbt model, check the copy, and make it a release if it passes.

    Args:
        lake: A `Lake`, a `LakeConfig`, a connection, a path or a URL. None takes it from the dbt
            profile that the build used.
        result: A `BuildResult`, the path of dbt's target folder, a `dbtRunnerResult`, or a
            list of those.
        model: A unique id, or a name that only one node has.
        contract: A `Contract`, a YAML path, a pandera schema or model, `"dbt"`, or a list of
            those, which all apply. By default, the model's `meta.dataraft.contract`; with
            neither, quality reads `unvalidated`.
        asset: The name to publish under. By default, the node's.
        code_version: By default, a hash of the node, all that is upstream, and dbt's version.
        version: By default, a hash of the definition. One version names one definition.
        layer: The schema of the release's view. By default `marts` or `products`.
        business_date: The day that the data is about.
        notify: Called with the result once it is stored. If it raises, the outcome stands.
        stop_on_failure: Raise unless the run published.
        backfill: Store a release for a date before the current one's, without making it current.
        waive: Check names, each with the reason to let it by.
        idempotency_key: A key that has already published returns that run.
        partial: A failure in the build counts only if it affects this model. By default, the
            lake's `partial` setting.

    Raises:
        PublicationRefused: The build or the request won't do. No release was made.
        PublicationBlocked: A check failed or could not run. Its `result` is the stored run.
    """
    request = Request(
        models={model: contract},
        asset=asset,
        layer=layer,
        code_version=code_version,
        version=version,
        business_date=as_date(business_date),
        notify=notify,
        stop_on_failure=stop_on_failure,
        backfill=backfill,
        waive=waive or {},
        idempotency_key=idempotency_key,
        partial=partial,
    )
    with reporting_no_build(intent_of(lake, result, [model], None, notify)):
        build = build_for(lake, result)
    outcome = run_publication(lake, build, request)
    assert isinstance(outcome, RunResult)
    return outcome


def publish_bundle(
    lake: LakeLike,
    result: BuildLike,
    models: Mapping[str, ContractLike] | Iterable[str] | None = None,
    *,
    select: str | Sequence[str] | None = None,
    name: str | None = None,
    code_version: str | None = None,
    version: str | None = None,
    layer: str | None = None,
    business_date: date | str | None = None,
    notify: Callable[[BundleResult], object] | None = None,
    stop_on_failure: bool = True,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    partial: bool | None = None,
) -> BundleResult:
    """Publish several models from one consistent state: all of them, or none.

    The arguments that aren't described here are those of `publish`. A waiver applies to every
    asset that has the check, or to one asset if it is written `asset:check`.

    Args:
        models: The models' names, or a mapping from each to its contract, with None for its own.
            By default, the marked models that the build built.
        select: A dbt selector that chooses among the marked models, in the place of `models`.
        name: A name by which consumers can ask for the bundle.
        partial: Release each asset that is sound, and list the held ones in the result. Named
            bundles, and assets whose contracts read each other, still go together.
    """
    named = named_models(models, select)
    with reporting_no_build(intent_of(lake, result, named, name, notify)):
        build = build_for(lake, result)
    if models is None:
        with reporting_no_build(
            intent_of(lake, build, named, name, notify), is_of_the_project=True
        ):
            named = dict.fromkeys(marked_models(lake, build, select, name, idempotency_key))
    if not named:
        raise ConfigError("The bundle is empty. Name at least one model.")
    request = Request(
        models=named,
        layer=layer,
        code_version=code_version,
        version=version,
        is_bundle=True,
        bundle_name=name,
        business_date=as_date(business_date),
        notify=notify,
        stop_on_failure=stop_on_failure,
        backfill=backfill,
        waive=waive or {},
        idempotency_key=idempotency_key,
        partial=partial,
    )
    outcome = run_publication(lake, build, request)
    assert isinstance(outcome, BundleResult)
    return outcome


def reporting_missed_releases(
    find_lake: Callable[[], LakeLike],
    project_dir: StrPath | None,
    *,
    models: Iterable[str] = (),
    bundle: str | None = None,
    target_path: StrPath | None = None,
) -> AbstractContextManager[None]:
    """Record and announce that assets are held, if a `with` block fails to get their build.

    It is for an integration's code that runs dbt or fetches its artifacts, as `publish` reports
    its own failures. Any `DataraftError` but a `ConfigError` is reported, and then raised again.

    Args:
        find_lake: Gives the lake. It is called only after a failure.
        models: The names or unique ids of the models that were to be published. By default, the
            members of `bundle`, or else all marked models. Only those with a release are held.
        target_path: The folder that dbt was to write to, if it is not the project's usual one.
    """
    project = find_project(absolute(project_dir)) if project_dir else None
    folder = find_target_path(project, target_path) if project else None
    return reporting_no_build(
        Intent(
            find_lake=find_lake, project=project, folder=folder, models=list(models), bundle=bundle
        )
    )


def named_models(
    models: Mapping[str, ContractLike] | Iterable[str] | None, select: str | Sequence[str] | None
) -> Mapping[str, ContractLike]:
    """The models that a caller names, each with the contract given for it, if any."""
    if models is None:
        return {}
    if select is not None:
        raise ConfigError("Give either the models or `select`, not both.")
    listed = [models] if isinstance(models, str) else models
    return listed if isinstance(listed, Mapping) else dict.fromkeys(listed)


def build_for(lake: LakeLike, result: BuildLike) -> BuildResult:
    """Load the build that a call means, on the target that the lake's settings name."""
    config = given_settings(lake)
    return load_build(result, target=config.target if config else None)
