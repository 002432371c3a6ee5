"""DAGs beyond those of the manual."""

import os
from datetime import timedelta

from airflow import DAG
from airflow.providers.dbt.cloud.operators.dbt import (
    DbtCloudGetJobRunArtifactOperator,
    DbtCloudRunJobOperator,
)
from airflow.providers.dbt.cloud.sensors.dbt import DbtCloudJobRunSensor

import dataraft_dbt as dr
from dataraft_dbt.integrations.airflow import (
    DataraftPublishOperator,
    DataraftReleaseSensor,
    schedule_dag,
)

SHOP, LAKE = os.environ["SHOP"], os.environ["LAKE"]
RETRIES = {"retries": 1, "retry_delay": timedelta(0)}


class DiesAfterItsCommit(DataraftPublishOperator):
    def execute(self, context):
        outputs = super().execute(context)
        if context["ti"].try_number == 1:
            raise RuntimeError("the worker is gone")
        return outputs


class PublishesOnceItHasMissed(DataraftReleaseSensor):
    def poke(self, context):
        if not (found := super().poke(context)):
            dr.publish(LAKE, f"{SHOP}/target", "orders", asset="late", business_date=context["ds"])
        return found


with DAG("failures", default_args=RETRIES):
    folder = {"target_path": f"{SHOP}/target", "lake": LAKE}
    DataraftPublishOperator(task_id="blocked", models={"customers": "strict.yml"}, **folder)
    DataraftPublishOperator(task_id="refused", models=["nope"], **folder)
    DataraftPublishOperator(task_id="no_lake", models=["orders"], project_dir=SHOP, lake="gone.db")
    DiesAfterItsCommit(task_id="dies", models=["{{ 'custom' ~ 'ers' }}"], **folder)
    DataraftPublishOperator(
        task_id="no_run_id",
        dbt_cloud_run_id="{{ '' }}",
        models=["orders"],
        project_dir=SHOP,
        lake=LAKE,
    )

with DAG("partly", default_args=RETRIES | {"project_dir": os.environ["PARTLY"], "partial": True}):
    DataraftPublishOperator(task_id="sound", select="sound", target_path=["target"])
    DataraftPublishOperator(task_id="held", models=["broken"])

PARAMS = {"on": True, "off": False, "word": "no thanks", "blank": "", "lake": "shop.duckdb"}
with DAG("templated", default_args=RETRIES | {"project_dir": os.environ["PARTLY"]}, params=PARAMS):
    lake = os.environ["PARTLY"] + "/{{ params.lake }}"
    off, word, blank, on = (
        DataraftPublishOperator(
            task_id=name,
            models=["sound"],
            partial=f"{{{{ params.{name} }}}}",
            lake=lake,
            trigger_rule="all_done",
        )
        for name in ("off", "word", "blank", "on")
    )
    wait = DataraftReleaseSensor(task_id="wait", asset="sound", lake=lake, timeout=0)
    off >> word >> blank >> on >> wait

with DAG("sensors", default_args={"poke_interval": 0.1, "lake_conn_id": "lake"}):
    PublishesOnceItHasMissed(task_id="late", asset="late", timeout=120)
    DataraftReleaseSensor(
        task_id="other_day", asset="orders", business_date="2020-01-01", timeout=0
    )

with DAG("early_sensors", default_args=RETRIES | {"timeout": 0, "asset": "orders"}):
    DataraftReleaseSensor(task_id="no_file", lake="not_yet.duckdb", business_date=None)
    DataraftReleaseSensor(task_id="no_date", lake=LAKE)

with DAG("cloud_with_sensor"):
    job = DbtCloudRunJobOperator(task_id="job", job_id=5, wait_for_termination=False)
    ended = DbtCloudJobRunSensor(task_id="ended", run_id=job.output, poke_interval=0.1)
    ended >> DataraftPublishOperator(
        task_id="publish",
        models=["payments"],
        dbt_cloud_run_id=job.output,
        lake_conn_id="lake",
        step="{{ 3 + 1 }}",
    )
    ended >> DbtCloudGetJobRunArtifactOperator(
        task_id="fetch", run_id=job.output, path="manifest.json", output_file_name="fetched.json"
    )

with DAG("on_postgres", default_args={"lake_conn_id": "warehouse"}):
    where = {"project_dir": os.environ["ON_POSTGRES"]}
    publish = DataraftPublishOperator(task_id="publish", models=["orders"], **where)
    publish >> DataraftReleaseSensor(task_id="wait", asset="orders", timeout=0, **where)

for name in ("no_pipeline", "bad_pipeline"):
    globals()[name] = schedule_dag(
        os.environ["SMALL"], name, target="{{ 'pr' ~ 'od' }}", executable=os.environ["DBT"]
    )
