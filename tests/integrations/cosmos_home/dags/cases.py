"""Cosmos DAGs beyond the manual's. Each has a copy of the project, in `$PROJECTS/<its name>`."""

import os
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, TaskGroup, TriggerRule, task
from airflow.sdk.exceptions import AirflowSkipException
from cosmos import (
    DbtTaskGroup,
    ExecutionConfig,
    ExecutionMode,
    InvocationMode,
    ProfileConfig,
    ProjectConfig,
    RenderConfig,
    SeedRenderingBehavior,
    TestBehavior,
)

import dataraft_dbt as dr
from dataraft_dbt.integrations.cosmos import KeepArtifacts, publish_after

PROJECTS = Path(os.environ["PROJECTS"])
KEEP = KeepArtifacts(PROJECTS / "kept")


def group_of(
    name,
    tests="AFTER_EACH",
    mode="LOCAL",
    select=(),
    seeds="ALWAYS",
    group_id="dbt_task_group",
    **arguments,
):
    project = PROJECTS / name
    # dbt runs in a copy of the project, where a new file of a relative name would be lost.
    variables = {"FAULT": "{{ dag_run.conf.get('fault', '') }}", "FILE": f"{project}/shop.duckdb"}
    group = DbtTaskGroup(
        group_id,
        project_config=ProjectConfig(
            project, manifest_path=project / "target/manifest.json", env_vars=variables
        ),
        profile_config=ProfileConfig("shop", "prod", project / "profiles.yml"),
        render_config=RenderConfig(
            test_behavior=TestBehavior[tests],
            seed_rendering_behavior=SeedRenderingBehavior[seeds],
            select=list(select),
            emit_datasets=False,
        ),
        execution_config=ExecutionConfig(
            ExecutionMode[mode],
            None if mode == "AIRFLOW_ASYNC" else InvocationMode.SUBPROCESS,
            dbt_executable_path=os.environ["DBT"],
            async_py_requirements=["dbt-duckdb"],  # only that mode reads them
        ),
        operator_args={"callback": KEEP, "retry_delay": timedelta(0)} | arguments,
    )
    if mode == "WATCHER":  # tasks run one at a time here, so no watcher may come first
        built = group.get_child_by_label("dbt_producer_watcher_done")
        built.trigger_rule = TriggerRule.ALL_DONE
        built >> [one for one in group.iter_tasks() if hasattr(one, "producer_task_id")]
    return group


def dies_if_told(context, operator):
    """As a worker that is killed, it calls no callback."""
    if context["dag_run"].conf.get("dies") == operator.task_id.rpartition(".")[2]:
        raise RuntimeError("the worker is gone")


WATCHER = {"mode": "WATCHER", "deferrable": False, "poke_interval": 0.1}
for name, partial, options in [
    ("after_all", False, {"tests": "AFTER_ALL"}),
    ("build", True, {"tests": "BUILD"}),
    ("untested", True, {"tests": "NONE"}),
    ("whole", False, {"interceptors": [dies_if_told]}),
    ("alone", False, {"select": ["customers"]}),
    ("unmarked", True, {"select": ["customers", "staged"], "interceptors": [dies_if_told]}),
    ("seeded", False, {"select": ["+customers"], "seeds": "WHEN_SEED_CHANGES"}),
    ("retried", False, {"retries": 1}),
    ("watcher", True, WATCHER),
    ("watcher_retried", False, WATCHER | {"retries": 1}),
]:
    with DAG(name):
        publish_after(group_of(name, **options), partial=partial)

with DAG("overtaken"):  # another run of the DAG builds the model before this one publishes

    @task
    def other_run(ti):
        theirs = {"dag_id": ti.dag_id, "task_id": "dbt_task_group.customers_run", "run_id": "other"}
        KEEP(PROJECTS / "overtaken", context={"ti": type("Instance", (), theirs)})

    group = group_of("overtaken", select=["customers"], **WATCHER)
    group >> other_run() >> publish_after(group)

with DAG("unreadable"):

    @task
    def spoil():
        [file] = PROJECTS.glob("kept/unreadable/*/*.zip")
        file.unlink()
        file.mkdir()

    group = group_of("unreadable", select=["customers"])
    group >> spoil() >> publish_after(group, retries=1, retry_delay=timedelta(0))

with DAG("skipped"):

    @task
    def not_today():
        raise AirflowSkipException

    not_today() >> (group := group_of("skipped", select=["customers"]))
    publish_after(group)

with DAG("nested"):  # which has only to load
    for name in ("one", "two"):
        publish_after(group_of("skipped", group_id=name), task_group=TaskGroup(f"after_{name}"))

for name, options in [
    ("no_callback", {"callback": None}),
    ("asynchronous", {"mode": "AIRFLOW_ASYNC"}),  # whose models would need BigQuery's provider
]:
    with DAG(name) as refused:
        try:
            publish_after(group_of("seeded", select=["regions"], **options))
        except dr.ConfigError as error:
            refused.description = str(error)
