"""The operator that publishes a build, and the Airflow assets that it updates."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any
from urllib.parse import quote

from msgspec.structs import asdict

import dataraft_dbt as dr
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines.location import Location
from dataraft_dbt.integrations.airflow.compat import Asset, AssetAlias, BaseOperator
from dataraft_dbt.integrations.airflow.connections import cloud_account, find_lake, render_lake
from dataraft_dbt.integrations.airflow.failures import no_futile_retries
from dataraft_dbt.lake.arguments import refuse_blanks

# Which assets a task publishes is known only once it has read the build. An alias allows for that.
RELEASES = AssetAlias("dataraft_releases")
# The XCom key under which a task that fails leaves the events of the releases that it did make.
UNSENT_EVENTS = "unsent_events"


def release_asset(asset: str, namespace: str | None = None) -> Asset:
    """Give the Airflow asset that each release of `asset` updates, for a DAG's `schedule`."""
    names = [namespace, asset] if namespace else [asset]
    return Asset("dataraft://releases/" + "/".join(quote(name.lower(), safe="") for name in names))


LOGICAL_DATE = "{{ ds | default('') }}"  # in Airflow 3, a run may have no logical date


class DataraftPublishOperator(BaseOperator):
    """Publish one bundle from a `target/` folder or a dbt Cloud run.

    The task returns each asset's `Outputs` as a dict, by the asset's name. All arguments are
    templated, and only `business_date` may render as empty text. Those that aren't described here
    are as for `publish_bundle`.

    Args:
        partial: Must render as True or False.
        target_path: The folder of dbt's artifacts, or a list of folders that make one build. By
            default, that of `project_dir`.
        project_dir: The dbt project. A dbt Cloud run needs it for contract files, inherited
            `meta.dataraft` and `dataraft.yml`.
        dbt_cloud_run_id: Instead of a folder: the output of a `DbtCloudRunJobOperator`. If that
            task doesn't wait for the run, put a `DbtCloudJobRunSensor` in between.
        dbt_cloud_conn_id: The dbt Cloud provider's connection, which must have a host.
        account_id: The dbt Cloud account. By default, the connection's login.
        step: The step of the dbt Cloud run, as for `DbtCloud.build_result`.
        lake: A path, a URL or a `LakeConfig`. Airflow doesn't store or show it, as it may hold a
            password. By default, the lake of dbt's profile, found by `profiles_dir` and `target`.
        lake_conn_id: An Airflow connection, instead of `lake`.
        bundle: The bundle's name.
        business_date: By default, the logical date. An earlier one than the current release's is
            stored as a backfill.
        idempotency_key: By default, made from the task instance and the dbt invocation.
    """

    template_fields: Sequence[str] = (
        "models",
        "select",
        "is_partial",
        "target_path",
        "project_dir",
        "profiles_dir",
        "target",
        "dbt_cloud_run_id",
        "dbt_cloud_conn_id",
        "account_id",
        "step",
        "lake_conn_id",
        "bundle",
        "layer",
        "code_version",
        "version",
        "business_date",
        "waive",
        "idempotency_key",
    )

    def __init__(
        self,
        *,
        models: Mapping[str, Any] | Sequence[str] | None = None,
        select: str | Sequence[str] | None = None,
        partial: bool | str | None = None,
        target_path: StrPath | list[StrPath] | None = None,
        project_dir: StrPath | None = None,
        profiles_dir: StrPath | None = None,
        target: str | None = None,
        dbt_cloud_run_id: Any = None,
        dbt_cloud_conn_id: str = "dbt_cloud_default",
        account_id: int | str | None = None,
        step: int | str | None = None,
        lake: Location | dr.LakeConfig | None = None,
        lake_conn_id: str | None = None,
        bundle: str | None = None,
        layer: str | None = None,
        code_version: str | None = None,
        version: str | None = None,
        business_date: date | str | None = LOGICAL_DATE,
        waive: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.outlets: list[Any] = [*self.outlets, RELEASES]
        self.models, self.bundle, self.layer = models, bundle, layer
        self.select, self.is_partial = select, partial  # `partial` is a method of every operator
        self.target_path, self.project_dir = target_path, project_dir
        self.profiles_dir, self.target = profiles_dir, target
        self.dbt_cloud_run_id, self.dbt_cloud_conn_id = dbt_cloud_run_id, dbt_cloud_conn_id
        self.account_id, self.step = account_id, step
        self.lake, self.lake_conn_id = lake, lake_conn_id
        self.code_version, self.version = code_version, version
        self.business_date, self.waive, self.idempotency_key = business_date, waive, idempotency_key
        # Noted now: a run id that renders as None must not fall back to the folder.
        self._is_cloud = dbt_cloud_run_id is not None

    def execute(self, context: Any) -> dict[str, dict[str, str]]:
        """Publish the bundle, update its Airflow assets, and return each asset's outputs."""
        instance = context["ti"]
        with no_futile_retries():
            # A run may have no date, but no other template may come to nothing.
            named = (name for name in self.template_fields if name != "business_date")
            refuse_blanks({name.removeprefix("is_"): getattr(self, name) for name in named})
            partial = _as_boolean("partial", self.is_partial)
            render_lake(self, context)
            with dr.reporting_missed_releases(
                lambda: find_lake(self),
                self.project_dir,
                models=self.expected_models(),
                bundle=self.bundle,
                target_path=None if isinstance(self.target_path, list) else self.target_path,
            ):
                build = self.load_build(context)
            lake = find_lake(self, None if self._is_cloud and self.target else build)
            links = {
                "airflow_task": f"{self.dag_id}.{self.task_id}",
                "airflow_run": instance.run_id,
            }
            outcome = dr.publish_bundle(
                lake,
                dr.load_build(build, links=links),
                self.models,
                select=self.select,
                partial=partial,
                name=self.bundle,
                layer=self.layer,
                code_version=self.code_version,
                version=self.version,
                business_date=self.business_date or None,
                backfill=bool(self.business_date),
                waive=self.waive,
                idempotency_key=self.idempotency_key or _key(instance, build),
                stop_on_failure=False,
            )
            events = _events_of(outcome, lake.namespace)
            if failure := self.failure_of(outcome):
                instance.xcom_push(key=UNSENT_EVENTS, value=events)
                raise failure
        self.log.info("%s", outcome)
        send_events(context, events)
        return {asset: asdict(run.outputs) for asset, run in outcome.runs.items() if run.outputs}

    def failure_of(self, outcome: dr.BundleResult) -> dr.DataraftError | None:
        """Give the error with which the task is to fail after this outcome, if any."""
        is_whole = outcome.status == "published"
        return None if is_whole else dr.PublicationBlocked(str(outcome), outcome)

    def expected_models(self) -> list[str]:
        """Name the models that miss their release if there is no build. An empty list is all."""
        return [self.models] if isinstance(self.models, str) else list(self.models or ())

    def load_build(self, context: Any) -> dr.BuildResult:
        """Load the build from the target folders, or from the dbt Cloud run."""
        from dataraft_dbt.dbt.project.folders import find_target_path, require_project

        if self._is_cloud:
            return self._load_cloud_run()
        if not (self.project_dir or self.target_path):
            raise dr.ConfigError("Give `project_dir`, `target_path` or `dbt_cloud_run_id`.")
        project = require_project(self.project_dir) if self.project_dir else None
        given: Any = self.target_path
        if project and isinstance(given, list):
            given = [find_target_path(project, path) for path in given]
        elif project:
            given = find_target_path(project, given)
        return dr.load_build(given, project, self.target)

    def _load_cloud_run(self) -> dr.BuildResult:
        """Fetch the build of `dbt_cloud_run_id` from dbt Cloud."""
        if self.target_path:
            raise dr.ConfigError("Give either `target_path` or `dbt_cloud_run_id`.")
        if self.lake is None and not (self.lake_conn_id or self.target):
            raise dr.ConfigError(
                "Say which database the job builds into: give `lake_conn_id`, `lake` or `target`."
            )
        cloud = cloud_account(self.dbt_cloud_conn_id, self.account_id)
        step = _as_number("step", self.step)
        return cloud.build_result(self.dbt_cloud_run_id, step=step, project_dir=self.project_dir)


def _events_of(outcome: dr.BundleResult, namespace: str | None) -> list[dict[str, Any]]:
    """Describe the event of each release in an outcome, as data that XCom can hold."""
    return [
        {
            "namespace": namespace,
            "extra": asdict(run.outputs)
            | {
                "business_date": run.business_date and run.business_date.isoformat(),
                "is_current": run.is_current,
            },
        }
        for run in outcome.runs.values()
        if run.outputs
    ]


def send_events(context: Any, events: Sequence[Mapping[str, Any]]) -> None:
    """Update the Airflow asset of each release. Airflow drops the events if the task fails."""
    for event in events:
        asset = release_asset(event["extra"]["asset"], event["namespace"])
        context["outlet_events"][RELEASES].add(asset, event["extra"])


def _as_boolean(name: str, value: object) -> bool | None:
    """Read an option as a boolean. A rendered template gives it as text."""
    if value is None:
        return None
    if (text := str(value).strip().lower()) not in ("true", "false"):
        raise dr.ConfigError(f"`{name}` must be True or False, and not {value!r}.")
    return text == "true"


def _as_number(name: str, value: object) -> int | None:
    """Read an option as a whole number. A rendered template gives it as text."""
    if value is None:
        return None
    if not (text := str(value).strip()).isdecimal():
        raise dr.ConfigError(f"`{name}` must be a whole number, and not {value!r}.")
    return int(text)


def _key(instance: Any, build: dr.BuildResult) -> str:
    """Give the idempotency key for a task instance and its build.

    A retry has the same key. A cleared run that has built again has new data, and gets a new one.
    """
    task = [instance.dag_id, instance.task_id, instance.run_id, instance.map_index]
    return (
        "airflow:" + hashlib.sha256(json.dumps([*task, build.invocation_id]).encode()).hexdigest()
    )
