"""Runs DAGs in Airflow's own environment, and writes what happened to report.json."""

import json
import sys
from datetime import datetime, timezone
from pathlib import Path

import airflow
from airflow.models import DagBag, xcom
from airflow.providers_manager import ProvidersManager
from airflow.utils.db import initdb
from airflow.utils.session import create_session
from sqlalchemy import select, text

from dataraft_dbt import ConfigError
from dataraft_dbt.integrations.airflow.connections import lake_location

IS_OLD = airflow.__version__.startswith("2.")
ASSET = "dataset" if IS_OLD else "asset"
SNOWFLAKE = ("snowflake_key", "snowflake_oauth")
TRINO = ("trino", "trino_jwt", "trino_kerberos")
XCOM = xcom.XCom if IS_OLD else xcom.XComModel

initdb()
bag = DagBag()
assert not bag.import_errors, bag.import_errors
if IS_OLD:
    bag.sync_to_db()


def rows(statement):
    with create_session() as session:
        return [list(row) for row in session.execute(statement)]


def parsed(value):
    return json.loads(value) if isinstance(value, bytes) else value  # Airflow 2 stores bytes


def run(dag_id, day):
    when = day and datetime.fromisoformat(day).replace(tzinfo=timezone.utc)
    done = bag.dags[dag_id].test(**{"execution_date" if IS_OLD else "logical_date": when})
    returned = select(XCOM.task_id, XCOM.value).where(
        XCOM.dag_id == dag_id, XCOM.run_id == done.run_id, XCOM.key == "return_value"
    )
    tasks = sorted(done.get_task_instances(), key=lambda task: task.map_index)
    return {
        "state": done.state,
        "tasks": {
            task.rendered_map_index if task.map_index >= 0 else task.task_id: [
                task.state,
                task.try_number,
            ]
            for task in tasks
        },
        "returned": {task: parsed(value) for task, value in rows(returned)},
    }


report = {name: run(*arguments) for name, arguments in json.loads(sys.argv[1]).items()}
events = f"""select e.source_task_id, a.uri, e.extra
    from {ASSET}_event e join {ASSET} a on a.id = e.{ASSET}_id order by e.id"""
report["events"] = [[task, uri, json.loads(extra)] for task, uri, extra in rows(text(events))]
report["queued"] = rows(text(f"select distinct target_dag_id from {ASSET}_dag_run_queue"))
report["is_old"] = IS_OLD
report["providers"] = list(ProvidersManager().providers)
report["urls"] = {name: lake_location(name) for name in ("postgres", *SNOWFLAKE, *TRINO)}
try:
    report["other_issuer"] = lake_location("snowflake_okta")
except ConfigError as error:
    report["other_issuer"] = str(error)
timetable = bag.dags["dataraft_nightly"].timetable
report["cron"] = getattr(timetable, "expression", None) or timetable.summary
Path("report.json").write_text(json.dumps(report, default=str))
