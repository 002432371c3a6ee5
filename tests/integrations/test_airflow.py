"""Airflow starts once and runs every DAG; each test reads its part of the report."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.dbt_cloud import ACCOUNT, TOKEN, CloudServer, files_of, make_certificate
from support.dbt_project import DBT, DbtProject
from support.documents import BIN, ROOT, examples
from support.postgres_server import PostgresServer, binaries

import dataraft_dbt as dr
from dataraft_dbt.engines.trino.connection import _url_settings

pytestmark = pytest.mark.xdist_group("airflow")

PYTHON = os.environ.get("DATARAFT_TEST_AIRFLOW_PYTHON") or ROOT / ".venv-airflow/bin/python"
RUNS = {
    "today": ["from_folder", "2026-03-02"],
    "undated_sensor": ["on_each_release", None],
    "early_sensors": ["early_sensors", None],
    "undated": ["from_cloud", None],
    **{
        name: [name, "2026-03-02"]
        for name in (
            "sensors",
            "failures",
            "partly",
            "templated",
            "on_postgres",
            "dataraft_nightly",
            "dataraft_no_pipeline",
            "dataraft_bad_pipeline",
        )
    },
    "cloud_with_sensor": ["cloud_with_sensor", None],
    # Last, since a build that was backfilled serves no other date.
    "catch_up": ["from_folder", "2026-03-01"],
    "report": ["daily_report", "2026-03-01"],
}
SMALL = {
    "models/one.sql": "select 1 as id",
    "models/two.sql": "from {{ source('raw', 't') }}",
    "models/sources.yml": "sources: [{name: raw, tables: [{name: t}]}]",
    "selectors.yml": "selectors: [{name: one, definition: one}, {name: two, definition: two}]",
    "dataraft.yml": """
pipelines:
  broken: {command: ["false"], destination: {path: shop.duckdb, schema: raw, table: t}}
schedules:
  no_pipeline: {selector: one, publish: [one]}
  bad_pipeline: {selector: two, publish: [two]}
""",
}
FIRST_RUN = """
import pendulum
from airflow.timetables.base import TimeRestriction
since = TimeRestriction(pendulum.datetime(2026, 3, 2), None, catchup=True)
waiting = DAG("waiting", schedule="0 2 * * *", start_date=pendulum.datetime(2026, 1, 1))
for one in (dag, waiting):
    run = one.timetable.next_dagrun_info(last_automated_data_interval=None, restriction=since)
    print(f"starts {run.run_after.date()}, dated {run.logical_date.date()}")
"""
SERVER = {"host": "127.0.0.1", "port": 1, "login": "a@b", "password": "p/w:1"}  # never opened
TRINO = {"conn_type": "trino", "host": "127.0.0.1", "port": 1, "login": "me", "schema": "marts"}
SNOWFLAKE = {"conn_type": "snowflake", "login": "me", "password": "p/w:1"}  # never opened either
EXTRAS = {"account": "ab1", "region": "eu", "database": "wh", "extra__snowflake__role": "etl"}
SAME_NAMES = {
    "session_properties": {"query_max_run_time": "2h"},
    "client_tags": ["etl"],
    "roles": {"wh": "writer"},
    "timezone": "Asia/Tokyo",
}
JWT_EXTRAS = {"catalog": "wh", "auth": "jwt", "verify": False, **SAME_NAMES}
KERBEROS_EXTRAS = {
    "catalog": "wh",
    "auth": "kerberos",
    "kerberos__ca_bundle": "/etc/ca.pem",
    "kerberos__mutual_authentication": "true",
}


@pytest.fixture(scope="module")
def postgres():
    if not binaries():
        pytest.skip("PostgreSQL is not installed: run .ci/install-postgres")
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture(scope="module")
def airflow(built_shop, postgres, tmp_path_factory):
    if not Path(PYTHON).exists():
        pytest.skip("Airflow is not installed: run .ci/install-airflow")
    folder = tmp_path_factory.mktemp("airflow")
    home = shutil.copytree(Path(__file__).with_name("airflow_home"), folder / "home")
    for number, code in enumerate(examples("airflow.md", "python")):
        (home / f"dags/manual_{number}.py").write_text(code)
    shop = built_shop.copy(folder / "shop").write({"strict.yml": "columns: {id: {min: 5}}"})
    leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb")
    crm = shutil.copytree(ROOT / "examples/ingestion", folder / "crm", ignore=leftovers)
    small, certificate = DbtProject.create(folder / "small", SMALL), make_certificate(folder)
    marked = "{{ config(meta={'dataraft': true}) }} select "
    models = {"models/sound.sql": marked + "1 as id", "models/broken.sql": marked + "nosuch"}
    partly = DbtProject.create(folder / "partly", models)
    partly.dbt("build", check=False)
    output = postgres.output("analytics")
    files = {"models/orders.sql": "select 1 as id", "dataraft.yml": "namespace: prod"}
    on_postgres = DbtProject.create(folder / "on_postgres", files, {"prod": output})
    on_postgres.dbt("build")

    with CloudServer(certificate, [("dbt build", files_of(shop.target))]) as cloud:
        connections = {
            "DBT_CLOUD_DEFAULT": {
                "conn_type": "dbt_cloud",
                "host": cloud.host,
                "login": str(ACCOUNT),
                "password": TOKEN,
            },
            "LAKE": {"conn_type": "generic", "host": str(shop.lake)},
            "WAREHOUSE": {key: output[key] for key in ("host", "port", "password")}
            | {"conn_type": "postgres", "login": output["user"], "schema": output["dbname"]},
            "POSTGRES": SERVER
            | {
                "conn_type": "postgres",
                "schema": "wh",
                "extra": {"sslmode": "require", "cursor": "x"},
            },
            "SNOWFLAKE_KEY": SNOWFLAKE | {"extra": EXTRAS | {"private_key_file": "key.p8"}},
            "SNOWFLAKE_OAUTH": SNOWFLAKE | {"extra": EXTRAS | {"refresh_token": "r&t"}},
            "SNOWFLAKE_OKTA": SNOWFLAKE
            | {"extra": EXTRAS | {"refresh_token": "r", "token_endpoint": "https://okta.example"}},
            "TRINO": SERVER
            | {"conn_type": "trino", "extra": {"catalog": "wh", "protocol": "https"}},
            "TRINO_JWT": TRINO | {"extra": JWT_EXTRAS | {"jwt__file": str(folder / "token")}},
            "TRINO_KERBEROS": TRINO | {"extra": KERBEROS_EXTRAS},
        }
        (folder / "token").write_text("a.b.c\n")
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            **{f"AIRFLOW_CONN_{name}": json.dumps(value) for name, value in connections.items()},
            **dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], certificate),
            "AIRFLOW_HOME": home,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__CORE__FERNET_KEY": "",
            "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
            "NO_PROXY": "127.0.0.1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",  # the Python that has dlt
            "DLT_DATA_DIR": folder / "dlt",
            "SHOP": shop.folder,
            "LAKE": shop.lake,
            "CRM": crm,
            "ON_POSTGRES": on_postgres.folder,
            "PARTLY": partly.folder,
            "SMALL": small.folder,
            "DBT": shop.executable,
        }
        with (log := folder / "airflow.log").open("w") as file:
            command = [PYTHON, home / "drive.py", json.dumps(RUNS)]
            done = subprocess.run(
                command, cwd=folder, env=env, stdout=file, stderr=file, timeout=1200
            )
    assert done.returncode == 0, log.read_text()[-5000:]
    report = json.loads((folder / "report.json").read_text())
    return SimpleNamespace(
        **report, folder=folder, lake=shop.lake, log=log.read_text(), cloud=cloud
    )


def release(run, asset, task="publish"):
    assert run["tasks"][task][0] == "success"
    return run["returned"][task][asset]["release"]


def test_the_provider_is_registered(airflow):
    assert "dataraft-dbt" in airflow.providers


def test_a_folder_is_published_for_the_logical_date_and_its_outputs_are_returned(airflow):
    source = dr.source_release(airflow.lake, "orders", business_date="2026-03-02")
    outputs = airflow.today["returned"]["publish"]["orders"]
    assert dr.Outputs(**outputs) == source.outputs
    assert source.provenance.links["airflow_task"] == "from_folder.publish"


def test_a_catch_up_run_is_a_backfill(airflow):
    earlier = dr.source_release(airflow.lake, "orders", business_date="2026-03-01")
    assert earlier.release == release(airflow.catch_up, "orders")
    assert dr.source_release(airflow.lake, "orders").release == release(airflow.today, "orders")


def test_an_asset_is_updated_only_by_a_release_and_starts_the_dag_that_waits_for_it(airflow):
    orders = [extra for _, uri, extra in airflow.events if uri == "dataraft://releases/orders"]
    assert [(extra["release"], extra["is_current"]) for extra in orders] == [
        (release(airflow.today, "orders"), True),
        (release(airflow.catch_up, "orders"), False),
    ]
    assert {task for task, _, _ in airflow.events} == {"publish", "dies", "sound", "on"}
    assert airflow.queued == [["on_each_release"]]


def test_only_a_failure_that_may_pass_is_retried(airflow):
    tasks = airflow.failures["tasks"]
    assert tasks["blocked"] == tasks["refused"] == tasks["no_run_id"] == ["failed", 1]
    assert tasks["no_lake"] == ["failed", 2]
    assert "customers: blocked by 1 of" in airflow.log


def test_the_sound_part_of_a_failed_build_is_released(airflow):
    assert airflow.partly["tasks"] == {"sound": ["success", 1], "held": ["failed", 1]}
    listed = dr.list_assets(airflow.folder / "partly/shop.duckdb")
    assert [(one.asset, one.status) for one in listed] == [
        ("broken", "held"),
        ("sound", "published"),
    ]


def test_partial_and_the_lake_are_templated_and_only_a_boolean_is_taken(airflow):
    tasks = airflow.templated["tasks"]
    assert tasks["on"] == tasks["wait"] == ["success", 1]
    assert tasks["off"] == tasks["word"] == tasks["blank"] == ["failed", 1]
    assert "`partial` must be True or False, and not 'no thanks'" in airflow.log
    assert "`partial` has a blank value" in airflow.log


def test_a_retry_after_the_commit_does_not_publish_twice(airflow):
    assert airflow.failures["tasks"]["dies"] == ["success", 2]
    published = [e.run for e in dr.history(airflow.lake, "customers") if e.kind == "published"]
    assert published == [release(airflow.failures, "customers", "dies")]


def test_the_sensor_waits_for_the_release_of_its_date(airflow):
    assert airflow.report["returned"]["wait"]["release"] == release(airflow.catch_up, "orders")
    assert airflow.undated_sensor["returned"]["pin"]["release"] == release(airflow.today, "orders")
    late = dr.source_release(airflow.lake, "late")
    assert airflow.sensors["returned"]["late"]["release"] == late.release
    assert airflow.sensors["tasks"]["other_day"][0] == "failed"
    assert "orders has no release for 2020-01-01" in airflow.log


def test_the_sensor_waits_for_a_file_to_come_and_says_when_it_has_no_date(airflow):
    # One try each: a timeout and a refusal are final, and any other error is retried.
    assert airflow.early_sensors["tasks"] == {"no_file": ["failed", 1], "no_date": ["failed", 1]}
    assert "not_yet.duckdb: No such file" in airflow.log
    # In Airflow 2 every run has a date.
    assert ("There is no date to wait for" in airflow.log) != airflow.is_old


@pytest.mark.parametrize("name", ["undated", "cloud_with_sensor"])
def test_the_real_dbt_cloud_operators_run_is_published(airflow, name):
    run = getattr(airflow, name)
    assert run["state"] == "success"
    source = dr.source_release(airflow.lake, "payments", release(run, "payments"))
    assert source.provenance.links["dbt_cloud_run"].endswith(f"/runs/{run['returned']['job']}/")
    assert TOKEN not in airflow.log


def test_the_real_provider_fetches_the_same_artifacts_as_our_client(airflow):
    served = airflow.cloud.steps[-1][1]["manifest.json"]
    assert json.loads((airflow.folder / "fetched.json").read_text()) == json.loads(served)


def test_a_schedule_becomes_a_dag_of_its_mapped_pipelines_build_and_publish(airflow):
    run = airflow.dataraft_nightly
    assert run["state"] == "success"
    assert set(run["tasks"]) == {"plan", "pipelines", "contacts", "invoices", "build", "publish"}
    source = dr.source_release(airflow.folder / "crm/lake.duckdb", "customer_revenue")
    assert (source.release, source.rows) == (release(run, "customer_revenue"), 3)
    assert {pipeline.name for pipeline in source.provenance.pipelines} == {"contacts", "invoices"}
    assert airflow.cron == "0 2 * * *"


def test_a_schedules_dag_needs_no_pipeline_but_stops_at_one_that_fails(airflow):
    assert airflow.dataraft_no_pipeline["tasks"]["publish"][0] == "success"
    states = {task: state for task, (state, _) in airflow.dataraft_bad_pipeline["tasks"].items()}
    assert states["broken"] == "failed"
    assert states["build"] == states["publish"] == "upstream_failed"


def test_a_postgresql_connection_is_a_lake_in_the_projects_namespace(airflow, postgres):
    source = dr.source_release(dr.LakeConfig(postgres.url(), namespace="prod"), "orders")
    assert source.release == release(airflow.on_postgres, "orders")
    assert source.release == airflow.on_postgres["returned"]["wait"]["release"]
    assert "dataraft://releases/prod/orders" in [uri for _, uri, _ in airflow.events]
    assert postgres.output("analytics")["password"] not in airflow.log


def test_a_servers_connection_becomes_a_url_with_its_credentials_escaped(airflow):
    server = "a%40b:p%2Fw%3A1@127.0.0.1:1/wh"
    assert airflow.urls["postgres"] == f"postgresql://{server}?sslmode=require"
    assert airflow.urls["trino"] == f"trino://{server}?http_scheme=https"


def test_a_snowflake_connections_password_is_what_its_way_of_logging_in_makes_of_it(airflow):
    from dataraft_dbt.engines.snowflake.connection import profile_of

    key, oauth = (profile_of(airflow.urls[f"snowflake_{way}"]).settings for way in ("key", "oauth"))
    both = {"account": "ab1.eu", "database": "wh", "role": "etl", "password": ""}
    by_key = {"user": "me", "private_key_path": "key.p8", "private_key_passphrase": "p/w:1"}
    assert (both | by_key).items() <= key.items()
    by_token = {"token": "r&t", "oauth_client_id": "me", "oauth_client_secret": "p/w:1"}
    assert (both | by_token | {"authenticator": "oauth"}).items() <= oauth.items()
    assert "`token_endpoint`, which is not supported" in airflow.other_issuer


def test_a_trino_connection_keeps_its_extras(airflow):
    jwt = {"method": "jwt", "jwt_token": "a.b.c", "cert": False, "schema": "marts", **SAME_NAMES}
    assert jwt.items() <= _url_settings(airflow.urls["trino_jwt"]).items()
    kerberos = {"method": "kerberos", "cert": "/etc/ca.pem", "mutual_authentication": True}
    kerberos["principal"] = "airflow"  # from Airflow's own configuration
    assert kerberos.items() <= _url_settings(airflow.urls["trino_kerberos"]).items()


@pytest.mark.parametrize("version", ["2.11.0", "3.0.0"])
def test_the_manuals_dags_load_in_the_oldest_airflows(version, tmp_path):
    if not (python := ROOT / f".venv-airflow/oldest/{version}/bin/python").exists():
        pytest.skip(f"Airflow {version} is not installed: run .ci/install-airflow")
    cosmos = "import dataraft_dbt.integrations.cosmos"  # whose DAG would need a server to load
    code = "\n".join([*examples("airflow.md", "python"), cosmos, FIRST_RUN, "print(*dag.task_ids)"])
    env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    env |= {"AIRFLOW_HOME": tmp_path, "SHOP": tmp_path, "CRM": ROOT / "examples/ingestion"}
    done = subprocess.run(
        [python, "-c", code], env=env | {"DBT": DBT}, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert {"plan", "pipeline", "build", "publish"} <= set(done.stdout.split())
    # The schedule's DAG and one that waits for it date their runs alike.
    start = "2026-03-03" if version.startswith("2.") else "2026-03-02"
    assert done.stdout.count(f"starts {start}, dated 2026-03-02") == 2
