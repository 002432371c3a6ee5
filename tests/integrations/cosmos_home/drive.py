"""Runs Cosmos DAGs in Airflow's own environment, and writes what happened to report.json."""

import json
import sys
from pathlib import Path

from airflow.models import DagBag
from airflow.utils.db import initdb
from airflow.utils.session import create_session
from sqlalchemy import text

initdb()
bag = DagBag()
assert not bag.import_errors, bag.import_errors
EVENTS = """select e.source_task_id, a.uri from asset_event e join asset a on a.id = e.asset_id
    where a.uri like 'dataraft:%' and e.source_dag_id = :dag and e.source_run_id = :run"""


def run(dag_id, conf):
    done = bag.dags[dag_id].test(run_conf=conf)
    with create_session() as session:
        events = session.execute(text(EVENTS), {"dag": dag_id, "run": done.run_id}).all()
    return {
        "state": done.state,
        "tasks": {
            task.task_id.removeprefix("dbt_task_group."): [task.state, task.try_number]
            for task in done.get_task_instances()
        },
        "events": {uri.rpartition("/")[2]: task for task, uri in events},
    }


report = {name: run(*arguments) for name, arguments in json.loads(sys.argv[1]).items()}
report["refusals"] = {name: bag.dags[name].description for name in ("no_callback", "asynchronous")}
Path("report.json").write_text(json.dumps(report, default=str))
