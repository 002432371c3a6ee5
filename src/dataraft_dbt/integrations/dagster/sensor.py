"""The sensor that shows Dagster the rollbacks and releases that were made without it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

import dataraft_dbt as dr
from dataraft_dbt.integrations.dagster.events import metadata_of, verdicts_on
from dataraft_dbt.integrations.dagster.lakes import lake_of
from dataraft_dbt.integrations.dagster.partitions import partition_of
from dataraft_dbt.integrations.dagster.specs import ASSET

_DATA_VERSION = "dagster/data_version"
_LOCK_SECONDS = 5  # Dagster gives a sensor a minute


def release_sensor(
    assets: dg.AssetsDefinition, *, lake: Any = None, resource: str = "dbt", **options: Any
) -> dg.SensorDefinition:
    """Make a sensor that reports rollbacks, and releases made outside Dagster, as materializations.

    Args:
        assets: What `with_releases` returned.
        lake: Where to look, such as a mirror. By default, the lake of the dbt resource's profile.
        resource: The key of the `DbtCliResource`.
        options: For Dagster's `sensor`, such as `name` and `minimum_interval_seconds`.
    """
    if not (specs := [spec for spec in assets.specs if ASSET in spec.metadata]):
        raise dr.ConfigError("These assets have no releases. Decorate them with `with_releases`.")

    def look(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if _is_running(context.instance, assets):
            # That run reports its own releases, and its dbt may need a DuckDB file to itself.
            return dg.SensorResult(skip_reason="A run of these assets is in progress.")
        where = lake or lake_of(getattr(context.resources, resource), write=False)
        seen: dict[str, int] = json.loads(context.cursor or "{}")
        try:
            with (
                dg.partition_loading_context(dynamic_partitions_store=context.instance),
                dr.Lake(where, read_only=True, lock_timeout=_LOCK_SECONDS) as opened,
            ):
                events = list(_news(context.instance, opened, assets, specs, seen))
        except (dr.LakeBusy, dr.LakeMissing) as error:
            return dg.SensorResult(skip_reason=str(error))
        return dg.SensorResult(asset_events=events, cursor=json.dumps(seen))

    defaults: dict[str, Any] = {
        "name": f"{assets.op.name}_releases",
        "description": "Shows rollbacks, and releases that were made outside Dagster.",
        "default_status": dg.DefaultSensorStatus.RUNNING,
        "minimum_interval_seconds": 60,
        "required_resource_keys": None if lake else {resource},
    }
    return dg.sensor(**defaults | options)(look)


def _is_running(instance: dg.DagsterInstance, assets: dg.AssetsDefinition) -> bool:
    """Say whether the last run that was to materialize any of the assets has yet to end."""
    records = instance.get_asset_records(list(assets.keys))
    ids = {record.asset_entry.last_run_id for record in records}
    runs = (instance.get_run_by_id(run_id) for run_id in ids if run_id)
    return any(run and not run.is_finished for run in runs)


def _news(
    instance: dg.DagsterInstance,
    lake: dr.Lake,
    assets: dg.AssetsDefinition,
    specs: Sequence[dg.AssetSpec],
    seen: dict[str, int],
) -> Iterator[Any]:
    """Yield the events that Dagster lacks, and note in `seen` each asset's last ledger entry."""
    currents = {status.asset.lower(): status.release for status in dr.list_assets(lake)}
    for spec in specs:
        if (asset := spec.metadata[ASSET].lower()) not in currents:
            continue
        last = dr.history(lake, asset, limit=1)[0].seq
        known, seen[asset] = seen.get(asset), last
        if known == last:
            continue
        # At the first look, and in a lake that was made anew, only the present counts.
        steps = dr.history(lake, asset, limit=last - known) if known and known < last else []
        checks = [check for check in assets.check_specs if check.asset_key == spec.key]
        for step in reversed(steps):
            if step.is_backfill and partition_of(spec, step.business_date):
                yield from _unless_shown(instance, spec, dr.get_run(lake, asset, step.run))
        change = next((s for s in steps if s.kind in ("rollback", "retire") or s.is_current), None)
        what = _described(change) if change and not change.is_current else None
        if current := currents[asset]:
            run = dr.get_run(lake, asset, current)
            if events := list(_unless_shown(instance, spec, run, what)):
                yield from events
                yield from (dg.AssetCheckEvaluation(**one) for one in verdicts_on(run, checks))
        elif what:
            yield dg.AssetObservation(spec.key, description=f"{what} It has no current release.")


def _described(step: dr.Step) -> str:
    """Word a rollback or a retirement."""
    what = "Rolled back" if step.kind == "rollback" else "Retired"
    return f"{what} by {step.actor}" + (f": {step.reason.rstrip('.')}." if step.reason else ".")


def _unless_shown(
    instance: dg.DagsterInstance, spec: dg.AssetSpec, run: dr.RunResult, rollback: str | None = None
) -> Iterator[dg.AssetMaterialization]:
    """Yield a release's materialization, unless it is Dagster's last for its partition.

    A rollback is always told, since it may lead back to the release of an earlier partition.
    """
    partition = partition_of(spec, run.business_date)
    if spec.partitions_def and not (partition or rollback):
        made_by = run.provenance.links.get("dagster_run")
        if made_by and instance.has_run(made_by):  # for a partition that the date doesn't tell
            return
    wanted = dg.AssetRecordsFilter(spec.key, asset_partitions=[partition] if partition else None)
    shown = [r.asset_materialization for r in instance.fetch_materializations(wanted, 1).records]
    if rollback or not any(one and (one.tags or {}).get(_DATA_VERSION) == run.id for one in shown):
        yield dg.AssetMaterialization(
            spec.key,
            description=rollback or "Released outside Dagster.",
            metadata=metadata_of(run) | ({"rollback": rollback} if rollback else {}),
            partition=partition,
            tags={_DATA_VERSION: run.id, f"{_DATA_VERSION}_is_user_provided": "true"},
        )
