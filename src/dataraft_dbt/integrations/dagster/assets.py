"""The decorator that adds releases to `@dbt_assets`, and the step that builds and publishes."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import dagster as dg
from dagster_dbt import DbtProject
from dagster_dbt.errors import DagsterDbtCliRuntimeError

import dataraft_dbt as dr
from dataraft_dbt.integrations.dagster.dbt_step import DbtStep
from dataraft_dbt.integrations.dagster.events import metadata_of, verdicts_on
from dataraft_dbt.integrations.dagster.lakes import lake_of
from dataraft_dbt.integrations.dagster.partitions import business_date_of
from dataraft_dbt.integrations.dagster.specs import OTHER_CHECKS, Release, releases_of

WAIVE_TAG = "dataraft/waive"


def with_releases(
    project: DbtProject | str | os.PathLike[str],
    *,
    key_prefix: str = "published",
    partial: bool | None = None,
) -> Callable[[dg.AssetsDefinition], dg.AssetsDefinition]:
    """Make a decorator that gives `@dbt_assets` an asset for each marked model's release.

    The step then publishes the selected releases once dbt has built their models.

    Args:
        project: The `DbtProject`, or its folder. Its manifest and contracts declare the checks.
        key_prefix: The release of `orders` is the asset `<key_prefix>/orders`.
        partial: Release the sound models though others failed. By default, as in `dataraft.yml`.
    """
    files = project if isinstance(project, DbtProject) else DbtProject(os.fspath(project))

    def decorate(models: dg.AssetsDefinition) -> dg.AssetsDefinition:
        if not isinstance(models, dg.AssetsDefinition):
            raise dr.ConfigError("Put `@with_releases(...)` on the line above `@dbt_assets(...)`.")
        releases, op = releases_of(models, files, key_prefix), models.op
        compute: Any = op.compute_fn
        if not compute.has_context_arg():
            raise dr.ConfigError(f"Give {op.name} a first parameter `context`, and pass it to dbt.")
        function = compute.decorated_fn
        step = _Step(models, releases, files, partial)

        @functools.wraps(function)
        def build_and_publish(context: dg.AssetExecutionContext, **arguments: Any) -> Iterator[Any]:
            yield from step.run(context, function, arguments)

        from_parameters = {one.name for one in compute.get_resource_args()}
        return dg.multi_asset(
            name=op.name,
            specs=[*models.specs, *(release.spec for release in releases)],
            check_specs=[*models.check_specs, *(c for one in releases for c in one.checks)],
            can_subset=True,
            required_resource_keys=set(op.required_resource_keys) - from_parameters or None,
            op_tags=op.tags,
            backfill_policy=models.backfill_policy,
            retry_policy=op.retry_policy,
            pool=op.pool,
            allow_arbitrary_check_specs=True,  # for the tests of sources
        )(build_and_publish)

    return decorate


@dataclass(frozen=True)
class _Step:
    """Runs dbt, publishes the selected releases, and tells Dagster of the outcome."""

    models: dg.AssetsDefinition
    releases: Sequence[Release]
    project: DbtProject
    partial: bool | None

    def run(
        self,
        context: dg.AssetExecutionContext,
        function: Callable[..., Any],
        arguments: dict[str, Any],
    ) -> Iterator[Any]:
        """Yield the events of dbt and then of the releases. Raise if any was not made."""
        chosen = self._chosen(context)
        dbt = DbtStep(context, self.models, {one.model for one in chosen}, arguments)
        waivers, dbts_error = _waivers_of(context), None
        try:
            yield from dbt.run(function)
        except DagsterDbtCliRuntimeError as error:
            if not chosen:
                raise
            dbts_error = error  # publishing records it, and may release what it doesn't affect
        except Exception as error:
            if chosen:
                cause = f"the step raised {type(error).__name__}. See its log."
                with suppress(dr.DataraftError), self._reporting(dbt, chosen):
                    raise dr.DataraftError(cause) from error
            raise
        try:
            yield from self._stored_verdicts(context, dbt, chosen)
            if chosen:
                outcome = self._publish(context, dbt, chosen, waivers)
                yield from _events_of(context, chosen, outcome)
                if outcome.status != "published":
                    raise dr.PublicationBlocked(str(outcome), outcome)
        except dr.DataraftError as error:
            yield from _held(context, chosen, getattr(error, "held", ()))
            may_pass = error.is_transient or dbts_error is not None
            raise dg.Failure(str(error), allow_retries=may_pass) from dbts_error
        if dbts_error:
            raise dbts_error

    def _chosen(self, context: dg.AssetExecutionContext) -> list[Release]:
        """List the releases that the run has selected, and warn of models built without theirs."""
        selected = context.selected_asset_keys
        if strange := selected - self.models.keys - {one.spec.key for one in self.releases}:
            raise dg.Failure(
                f"{min(strange).to_user_string()} got its key after `with_releases`. Set keys with "
                "a `DagsterDbtTranslator` and the `key_prefix` of `with_releases` instead.",
                allow_retries=False,
            )
        left = [
            r.spec.key for r in self.releases if r.model in selected and r.spec.key not in selected
        ]
        if left:
            names = ", ".join(key.to_user_string() for key in left)
            context.log.warning(f"No release is made of {names}: this run selects only the models.")
        return [one for one in self.releases if one.spec.key in selected]

    def _reporting(self, dbt: DbtStep, chosen: Sequence[Release]) -> AbstractContextManager[None]:
        """Record and announce an error in the block as what holds the chosen releases."""
        nodes, folder = [one.marked.node for one in chosen], self.project.project_dir
        return dr.reporting_missed_releases(lambda: lake_of(dbt.resource), folder, models=nodes)

    def _publish(
        self,
        context: dg.AssetExecutionContext,
        dbt: DbtStep,
        chosen: Sequence[Release],
        waivers: dict[str, str],
    ) -> dr.BundleResult:
        """Publish the chosen releases from the commands that the function ran."""
        with self._reporting(dbt, chosen):
            build = dr.load_build(dbt.builds(), links={"dagster_run": context.run.run_id})
        day = business_date_of(context)
        outcome = dr.publish_bundle(
            lake_of(dbt.resource, build),
            build,
            [one.marked.node for one in chosen],
            partial=self.partial,
            business_date=day,
            backfill=day is not None,
            waive=waivers,
            idempotency_key=f"dagster:{_first_try(context)}:{context.op.name}",
            stop_on_failure=False,
        )
        context.log.info(str(outcome))
        return outcome

    def _stored_verdicts(
        self, context: dg.AssetExecutionContext, dbt: DbtStep, chosen: Sequence[Release]
    ) -> Iterator[dg.AssetCheckResult]:
        """Answer the checks that were selected without their release, from its stored evidence."""
        asked = {check.asset_key for check in context.selected_asset_check_keys}
        unchosen = [one for one in self.releases if one.spec.key in asked and one not in chosen]
        if not unchosen:
            return
        try:
            with dr.Lake(lake_of(dbt.resource, write=False), read_only=True) as lake:
                runs = [_current_run(context, lake, one.marked.asset) for one in unchosen]
        except dr.LakeMissing as absence:
            context.log.info(str(absence))
            return
        for release, run in zip(unchosen, runs, strict=True):
            if run:
                yield from _check_results(context, release, run)


def _current_run(
    context: dg.AssetExecutionContext, lake: dr.Lake, asset: str
) -> dr.RunResult | None:
    """Read the run of an asset's current release, or log that it has none."""
    try:
        return dr.get_run(lake, asset, dr.source_release(lake, asset).release)
    except dr.ReleaseNotFound as absence:
        context.log.info(str(absence))
        return None


def _events_of(
    context: dg.AssetExecutionContext, chosen: Sequence[Release], outcome: dr.BundleResult
) -> Iterator[Any]:
    """Yield a materialization for each release that was made, and the results of all checks."""
    runs = {asset.lower(): run for asset, run in outcome.runs.items()}
    for release in chosen:
        if (run := runs.get(release.marked.asset.lower())) is None:
            continue
        if run.is_replay and not (run.is_current or run.record.is_backfill):
            context.log.warning(f"{run.asset} has moved on from this run's release, {run.id}.")
            continue
        try:
            metadata, results = metadata_of(run), list(_check_results(context, release, run))
        except Exception:  # the release stands, and Dagster must learn of it
            context.log.exception(f"The details of run {run.id} could not be reported.")
            metadata, results = {}, []
        if run.status == "published":
            version = dg.DataVersion(run.id)
            yield dg.MaterializeResult(
                asset_key=release.spec.key, data_version=version, metadata=metadata
            )
        yield from results
    yield from _held(context, chosen, list(outcome.held.values()))


def _check_results(
    context: dg.AssetExecutionContext, release: Release, run: dr.RunResult
) -> Iterator[dg.AssetCheckResult]:
    """Yield a run's result for each of the release's checks that is selected."""
    selected = context.selected_asset_check_keys
    for fields in verdicts_on(run, release.checks):
        if dg.AssetCheckKey(release.spec.key, fields["check_name"]) in selected:
            yield dg.AssetCheckResult(**fields)


def _held(
    context: dg.AssetExecutionContext, chosen: Sequence[Release], holds: Sequence[dr.Hold]
) -> Iterator[dg.AssetCheckResult]:
    """Fail the shared check of each held asset, so that the asset's own page says why."""
    keys = {release.marked.node: release.spec.key for release in chosen}
    for hold in holds:
        if dg.AssetCheckKey(keys[hold.node], OTHER_CHECKS) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(
                asset_key=keys[hold.node],
                check_name=OTHER_CHECKS,
                passed=False,
                description=str(hold),
            )


def _first_try(context: dg.AssetExecutionContext) -> str:
    """Give the id of the run that this one retries, or else its own.

    To run a successful run again is no retry: it asks for new releases.
    """
    run = context.run
    while run.parent_run_id:
        parent = context.instance.get_run_by_id(run.parent_run_id)
        if parent is None or parent.is_success:
            break
        run = parent
    return str(run.run_id)


def _waivers_of(context: dg.AssetExecutionContext) -> dict[str, str]:
    """Read the run's tag `dataraft/waive`, which is `CHECK=REASON`."""
    if (text := context.run.tags.get(WAIVE_TAG)) is None:
        return {}
    check, _, reason = text.partition("=")
    if not (check.strip() and reason.strip()):
        remedy = f"Write the tag {WAIVE_TAG} as CHECK=REASON, and not as {text!r}."
        raise dg.Failure(remedy, allow_retries=False)
    return {check.strip(): reason.strip()}
