"""One run of a schedule: pipelines, build, publish."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.run_results import RunResults
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.profiles import target_name
from dataraft_dbt.dbt.project.folders import find_target_path
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.integrations.schedules.definitions import Definitions
from dataraft_dbt.integrations.schedules.pipelines import run_pipelines
from dataraft_dbt.integrations.schedules.plan import SchedulePlan, make_plan
from dataraft_dbt.lake.arguments import as_date
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, located, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import BundleResult
from dataraft_dbt.publication.api import publish_bundle
from dataraft_dbt.publication.dbt_runs import build, failure_as_build_failed
from dataraft_dbt.publication.outcome import replayed
from dataraft_dbt.publication.refusals.ledger_state import is_for_an_earlier_date
from dataraft_dbt.publication.refusals.no_build import Intent, reporting_no_build
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import assets_for


def run_schedule(
    project_dir: StrPath,
    schedule: str,
    *,
    lake: LakeLike = None,
    target: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    executable: StrPath | None = None,
    business_date: date | str | None = None,
    notify: Callable[[BundleResult], object] | None = None,
    stop_on_failure: bool = True,
    backfill: bool = False,
    waive: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    partial: bool | None = None,
) -> BundleResult:
    """Run a schedule: the pipelines that fill its sources, `dbt build`, and then one publication.

    `schedule` is a name under `schedules` in the `dataraft.yml` of `project_dir`. By default,
    `lake` is that of the dbt target. The other arguments are those of `build` and `publish_bundle`.
    If the `idempotency_key` has published before, nothing runs again.

    Raises:
        PipelineFailed: A pipeline failed, so nothing was built or published.
        BuildFailed: dbt failed.
        PublicationBlocked: A check failed or could not run.
    """
    definitions = Definitions(project_dir)
    project = definitions.project
    dbt_options = {
        "target": target,
        "profiles_dir": profiles_dir,
        "target_path": target_path,
        "executable": executable,
    }
    options: dict[str, Any] = {
        "business_date": as_date(business_date),
        "notify": notify,
        "stop_on_failure": stop_on_failure,
        "backfill": backfill,
        "waive": waive or {},
        "idempotency_key": idempotency_key,
        "partial": partial,
    }
    # What can be refused without the data is refused before hours of loading.
    if not isinstance(lake, Lake | LakeHandle | LakeConfig):
        # The lake is that of the build to come, whichever target the last build used.
        coming = target_name(project, profiles_dir=profiles_dir, target=target)
        lake = LakeConfig.from_project(
            project, target=coming, profiles_dir=profiles_dir, location=lake
        )
    settings = lake
    intent = schedule_intent(definitions, schedule, lambda: settings, target_path, notify)
    with reporting_no_build(intent, is_of_the_project=True):
        plan, manifest = make_plan(definitions, schedule, **dbt_options)
    request = Request(models=plan.publish, is_bundle=True, bundle_name=plan.bundle, **options)
    parsed = BuildResult(manifest, RunResults(manifest.metadata, []), project_dir=project)
    assets, (lake, config) = assets_for(manifest, request), located(lake, parsed)
    request.follow(config)
    with suppress(LakeError):  # the first pipeline may be what creates the database
        if idempotency_key and isinstance(earlier := replayed(lake, assets, request), BundleResult):
            return earlier
        if request.business_date and not backfill:
            with opened(lake) as reading:
                for head in reading.ledger.heads(asset.name for asset in assets).values():
                    is_for_an_earlier_date(reading.ledger, head, request)

    warn_of_unfilled_sources(plan)
    with reporting_no_build(intent, is_of_the_project=True):
        pipelines = run_pipelines(definitions, plan.pipelines, request.business_date)
        result = build_selection(project, plan.select, **dbt_options)
    result = replace(result, pipelines=pipelines, links={"schedule": schedule})
    with failure_as_build_failed(result):
        return publish_bundle(lake, result, plan.publish, name=plan.bundle, **options)


def schedule_intent(
    definitions: Definitions,
    schedule: str,
    find_lake: Callable[[], LakeLike],
    target_path: StrPath | None,
    notify: Callable[[Any], object] | None = None,
) -> Intent:
    """Say what a schedule is to publish, for the case that it fails before dbt has built."""
    project = definitions.project
    folder = find_target_path(project, target_path)
    return Intent(
        find_lake=find_lake, project=project, folder=folder, schedule=schedule, notify=notify
    )


def warn_of_unfilled_sources(plan: SchedulePlan) -> None:
    """Log a warning for each source in the plan that no pipeline fills."""
    for source in plan.sources:
        if not source.pipelines and not source.is_external:
            log.warning("%s. It is read as it stands.", source)


def build_selection(project: Path, select: Sequence[str], **dbt_options: Any) -> BuildResult:
    """Run `dbt build` on exactly these selectors, with only the tests that stay inside them."""
    # By default dbt would also run the tests that point into the selection from outside it.
    # So would `buildable`, for those on sources. No test is lost, as all parents are selected.
    only_inside = "--indirect-selection=cautious"
    # One argument each: the system limits an argument's length far sooner than their number.
    return build(
        project, args=[only_inside, "--select", *select], stop_on_failure=False, **dbt_options
    )
