"""Airflow starts once and runs every Cosmos DAG; each test reads its part of the report.

The manual's DAG builds on PostgreSQL, and keeps its artifacts in a stand-in for S3.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.dbt_project import DBT, DbtProject
from support.documents import ROOT, examples
from support.orchestrated import FILES, parsed_project
from support.postgres_server import PostgresServer
from support.warm_dbt import launcher

import dataraft_dbt as dr

pytestmark = pytest.mark.xdist_group("airflow")

PYTHON = ROOT / ".venv-airflow/bin/python"
RUNS = {
    "manual": ["shop", {}],
    "after_all": ["after_all", {}],
    "build": ["build", {"fault": "test"}],
    "untested": ["untested", {}],
    "whole": ["whole", {}],
    "killed": ["whole", {"dies": "totals_run"}],
    "unparsed": ["whole", {"fault": "parse"}],
    "alone": ["alone", {}],
    "unmarked": ["unmarked", {"dies": "staged_run"}],
    "retried": ["retried", {"fault": "once"}],
    "watcher": ["watcher", {"fault": "model"}],
    "watcher_retried": ["watcher_retried", {"fault": "once"}],
    "overtaken": ["overtaken", {}],
    "unreadable": ["unreadable", {}],
    "skipped": ["skipped", {}],
    "new_seed": ["seeded", {}],
    "same_seed": ["seeded", {}],
}
SEEDED = {"seeds/regions.csv": "id\n1\n", "models/customers.sql": "from {{ ref('regions') }}"}
ALL = {"customers", "orders", "totals"}


@pytest.fixture(scope="module")
def bucket():
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=url, **keys)
    client.create_bucket(Bucket="pipelines")
    yield SimpleNamespace(client=client, extra=keys | {"endpoint_url": url})
    client.close()
    server.stop()


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture(scope="module")
def cosmos(bucket, postgres, tmp_path_factory):
    if not PYTHON.exists():
        pytest.skip("Airflow is not installed: run .ci/install-airflow")
    folder = tmp_path_factory.mktemp("cosmos")
    home = shutil.copytree(Path(__file__).with_name("cosmos_home"), folder / "home")
    (home / "dags/manual.py").write_text(examples("cosmos.md", "python")[0])
    outputs = {"prod": {"type": "duckdb", "path": "{{ env_var('FILE', 'shop.duckdb') }}"}}
    parsed = parsed_project(folder / "parsed", outputs)
    for name in {dag for dag, _ in RUNS.values()} - {"shop", "seeded"}:
        parsed.copy(folder / name)
    parsed.copy(folder / "seeded").write(SEEDED).dbt("parse")
    shop = DbtProject(folder / "shop").write(FILES)  # with no profile of its own
    output = postgres.output("analytics")
    warehouse = {key: output[key] for key in ("host", "port", "password")}
    warehouse |= {"conn_type": "postgres", "login": output["user"], "schema": output["dbname"]}
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
        "AIRFLOW_CONN_WAREHOUSE": json.dumps(warehouse),
        "AIRFLOW_CONN_AWS": json.dumps({"conn_type": "aws", "extra": bucket.extra}),
        "AIRFLOW_HOME": home,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
        "AIRFLOW__CORE__FERNET_KEY": "",
        "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
        "AIRFLOW__COSMOS__CACHE_DIR": folder / "cache",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "PROJECTS": folder,
        "SHOP": shop.folder,
        "DBT": launcher(DBT),
    }
    with (log := folder / "airflow.log").open("w") as file:
        command = [PYTHON, home / "drive.py", json.dumps(RUNS)]
        done = subprocess.run(command, cwd=folder, env=env, stdout=file, stderr=file, timeout=1500)
    assert done.returncode == 0, log.read_text()[-5000:]
    report = json.loads((folder / "report.json").read_text())
    return SimpleNamespace(**report, folder=folder, log=log.read_text())


def listed(cosmos, name):
    return {one.asset: one for one in dr.list_assets(cosmos.folder / name / "shop.duckdb")}


def test_the_manuals_dag_publishes_by_a_mapped_profile_through_a_bucket(cosmos, postgres, bucket):
    assert cosmos.manual["state"] == "success"
    assert cosmos.manual["events"] == dict.fromkeys(ALL, "publish")
    orders = dr.source_release(postgres.url(), "orders")
    assert orders.quality.check("unique(id)").status == "passed" and orders.provenance.tested_by
    assert (orders.provenance.target, orders.provenance.warnings) == ("prod", ())
    assert len(bucket.client.list_objects_v2(Bucket="pipelines")["Contents"]) == 5  # one a task
    assert postgres.output("analytics")["password"] not in cosmos.log


@pytest.mark.parametrize("name", ["after_all", "whole", "retried", "watcher_retried"])
def test_a_group_that_ends_well_is_released(cosmos, name):
    run = getattr(cosmos, name)
    assert (run["state"], run["events"]) == ("success", dict.fromkeys(ALL, "publish"))
    assert run["tasks"]["orders.run" if name != "after_all" else "orders_run"] == [
        "success",
        2 if "retried" in name else 1,
    ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("build", "unique(id)"), ("watcher", "model.shop.orders (error)"), ("untested", "not run")],
)
def test_with_partial_the_rest_is_released_and_sends_its_events(cosmos, name, cause):
    run, assets = getattr(cosmos, name), listed(cosmos, name)
    assert (run["state"], run["tasks"]["publish"]) == ("failed", ["failed", 1])
    assert run["events"] == {"customers": "publish_events"}
    assert assets["customers"].release and not (
        assets["orders"].release or assets["totals"].release
    )
    assert cause in assets["orders"].note and cause in assets["totals"].note


def test_a_task_that_leaves_no_results_holds_all_and_that_is_recorded(cosmos):
    for run in (cosmos.killed, cosmos.unparsed):
        assert (run["state"], run["events"]) == ("failed", {})
    steps = dr.history(cosmos.folder / "whole/shop.duckdb", "customers")
    assert [step.kind for step in steps][-2:] == ["held", "published"]
    assert "model.shop.totals (error)" in steps[-2].reason
    assert {one.status for one in listed(cosmos, "whole").values()} == {"held"}


def test_a_failed_task_that_holds_no_asset_still_fails_the_run(cosmos):
    assert cosmos.unmarked["state"] == "failed"
    assert cosmos.unmarked["events"] == {"customers": "publish_events"}


def test_only_the_last_run_of_each_task_is_kept(cosmos):
    assert len(list(cosmos.folder.glob("kept/whole/*customers_run/*"))) == 1


def test_a_group_of_one_task_publishes_its_model_alone(cosmos):
    assert (cosmos.alone["state"], set(listed(cosmos, "alone"))) == ("success", {"customers"})


def test_a_run_that_another_has_overtaken_is_refused(cosmos):
    assert cosmos.overtaken["tasks"]["publish"] == ["failed", 1]
    assert "Another run of this DAG has run the task" in cosmos.log


def test_a_seed_that_is_not_loaded_again_holds_nothing(cosmos):
    assert "`seed.shop.regions` is unchanged" in cosmos.log
    for run in (cosmos.new_seed, cosmos.same_seed):
        assert (run["state"], run["events"]) == ("success", {"customers": "publish"})


def test_an_error_of_the_storage_names_the_file_and_is_tried_again(cosmos):
    assert cosmos.unreadable["tasks"]["publish"] == ["failed", 2]
    [file] = cosmos.folder.glob("kept/unreadable/*/*.zip")
    assert f"can't be read from {file} (IsADirectoryError)" in cosmos.log


def test_nothing_is_published_or_held_if_the_group_was_skipped(cosmos):
    assert (cosmos.skipped["state"], cosmos.skipped["tasks"]["publish"][0]) == (
        "success",
        "skipped",
    )


@pytest.mark.parametrize("name", ["no_callback", "asynchronous"])
def test_a_group_that_would_keep_no_artifacts_is_refused_when_it_is_parsed(cosmos, name):
    assert "would not keep dbt's artifacts" in cosmos.refusals[name]
