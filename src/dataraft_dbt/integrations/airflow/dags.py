"""A schedule of `dataraft.yml` as a DAG."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timezone
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import replace

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.provenance import PipelineRun
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.integrations.airflow.compat import DAG, task
from dataraft_dbt.integrations.airflow.connections import find_lake
from dataraft_dbt.integrations.airflow.failures import no_futile_retries
from dataraft_dbt.integrations.airflow.operators import LOGICAL_DATE, DataraftPublishOperator
from dataraft_dbt.integrations.schedules import runner
from dataraft_dbt.integrations.schedules.definitions import Definitions
from dataraft_dbt.integrations.schedules.pipelines import run_pipelines
from dataraft_dbt.integrations.schedules.plan import make_plan
from dataraft_dbt.lake.arguments import as_date, refuse_blanks
from dataraft_dbt.publication.dbt_runs import failure_as_build_failed
from dataraft_dbt.publication.refusals.no_build import reporting_no_build


def schedule_dag(
    project_dir: StrPath,
    schedule: str,
    *,
    dag_id: str | None = None,
    target: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    executable: StrPath | None = None,
    lake_conn_id: str | None = None,
    business_date: str | None = LOGICAL_DATE,
    **dag_options: Any,
) -> DAG:
    """Make a schedule's DAG, with the tasks `plan`, one `pipeline` each, `build` and `publish`.

    dbt runs only in tasks, never while Airflow parses the file. `dag_options` go to `DAG`. The
    other arguments are as for `DataraftPublishOperator`, and all but `dag_id` are templated.
    """
    definitions = Definitions(project_dir)
    project, defined = definitions.project, definitions.schedule(schedule)
    # The tasks get these as arguments, in which Airflow renders templates.
    given = {"target": target, "profiles_dir": profiles_dir, "target_path": target_path}
    where: dict[str, Any] = {key: value and str(value) for key, value in given.items()}

    def lake_of(
        where: dict[str, Any], lake_conn_id: str | None, built: dr.BuildResult | None = None
    ) -> dr.LakeConfig:
        place = SimpleNamespace(lake=None, lake_conn_id=lake_conn_id, project_dir=project, **where)
        return find_lake(place, built)

    def reporting(where: dict[str, Any], lake_conn_id: str | None) -> AbstractContextManager[None]:
        lake, folder = partial(lake_of, where, lake_conn_id), where["target_path"]
        intent = runner.schedule_intent(definitions, schedule, lake, folder)
        return reporting_no_build(intent, is_of_the_project=True)

    def plan(where: dict[str, Any], lake_conn_id: str | None) -> dict[str, Any]:
        with no_futile_retries():
            refuse_blanks(where)
            with reporting(where, lake_conn_id):
                planned, _ = make_plan(
                    Definitions(project), schedule, executable=executable, **where
                )
        runner.warn_of_unfilled_sources(planned)
        return planned.to_dict()

    def pipelines(planned: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"name": name, "sources": keys} for name, keys in planned["pipelines"].items()]

    def pipeline(
        name: str,
        sources: list[str],
        day: str | None,
        where: dict[str, Any],
        lake_conn_id: str | None,
    ) -> Any:
        with no_futile_retries():
            business_date = as_date(day or None)
            with reporting(where, lake_conn_id):
                [run] = run_pipelines(Definitions(project), {name: sources}, business_date)
        return _plain(run)

    def build(
        planned: dict[str, Any],
        runs: Sequence[Any] | None,
        where: dict[str, Any],
        lake_conn_id: str | None,
    ) -> dict[str, Any]:
        with no_futile_retries():
            with reporting(where, lake_conn_id):
                result = runner.build_selection(
                    project, planned["select"], executable=executable, **where
                )
            if not result.success and not (lake := lake_of(where, lake_conn_id, result)).partial:
                # This is refused, which records the failure and fails the task.
                with failure_as_build_failed(result):
                    dr.publish_bundle(lake, result, planned["publish"], name=defined.bundle)
        return {
            "schedule": schedule,
            "invocation_id": result.invocation_id,
            "pipelines": list(runs or ()),
            "models": planned["publish"],
        }

    defaults = {
        # As a bare string, so that its runs are dated like those of the DAGs that wait for them.
        "schedule": defined.cron,
        "start_date": datetime(2020, 1, 1, tzinfo=timezone.utc),
        "catchup": False,
        "max_active_runs": 1,  # two runs would build the same tables
    }
    if dag_options.get("catchup") and "start_date" not in dag_options:
        raise dr.ConfigError("`catchup` needs a `start_date`. Give the first day to run.")
    is_one_file = any(d.path for listed in definitions.destinations().values() for d in listed)
    with DAG(dag_id or f"dataraft_{schedule}", **defaults | dag_options) as dag:
        planned = task(plan, multiple_outputs=False)(where, lake_conn_id)
        ingest = task(
            pipeline,
            map_index_template="{{ task.op_kwargs['name'] }}",
            max_active_tis_per_dag=1 if is_one_file else None,  # DuckDB has one writer
        )
        runs = ingest.partial(
            day=business_date, where=where, lake_conn_id=lake_conn_id
        ).expand_kwargs(task(pipelines)(planned))
        # With no pipeline to run, Airflow skips that task.
        building = task(build, multiple_outputs=False, trigger_rule="none_failed")
        built = building(planned, runs, where, lake_conn_id)
        _PublishSchedule(
            task_id="publish",
            built=built,
            project_dir=project,
            lake_conn_id=lake_conn_id,
            bundle=defined.bundle,
            business_date=business_date,
            **where,
        )
    return dag


def _plain(value: Any) -> Any:
    """Convert a value to plain JSON types, for XCom."""
    return msgspec.json.decode(msgspec.json.encode(value))


class _PublishSchedule(DataraftPublishOperator):
    """The `publish` task of a schedule's DAG."""

    template_fields: Sequence[str] = (*DataraftPublishOperator.template_fields, "built")

    def __init__(self, *, built: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = built

    def load_build(self, context: Any) -> dr.BuildResult:
        """Load the build that this DAG run made. Refuse if another has replaced it."""
        build = super().load_build(context)
        if build.invocation_id != self.built["invocation_id"]:
            raise dr.PublicationRefused(
                "superseded",
                f"{build.target_path} holds another run of dbt than this DAG's. Clear the task "
                "`build`. Schedules that overlap need a `target_path` each.",
            )
        self.models = self.built["models"]
        pipelines = msgspec.convert(self.built["pipelines"], tuple[PipelineRun, ...])
        return replace(build, pipelines=pipelines, links={"schedule": self.built["schedule"]})
