import json
import shutil
import sys

import pytest
from support.dbt_project import DbtProject
from support.documents import ROOT, examples, run_example
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.integrations.schedules.pipelines import PipelineFailed
from dataraft_dbt.integrations.schedules.plan import plan_schedule
from dataraft_dbt.integrations.schedules.runner import run_schedule

LOAD = """
import os, sys, duckdb
table, *rest = sys.argv[1:]
with open("ran.log", "a") as log:
    print(table, os.environ["DATARAFT_BUSINESS_DATE"], *rest, os.environ.get("KEY", ""), file=log)
if os.environ.get("BROKEN") == table:
    sys.exit(3)
with duckdb.connect("shop.duckdb") as lake:
    lake.execute("create schema if not exists raw")
    lake.execute(f"create or replace table raw.{table} as from range(3) t(id)")
"""
CONFIG = """
pipelines:
  sales:
    command: ["{{ env_var('PYTHON') }}", load.py, sales, "a b; $HOME", "{{ env_var('SECRET') }}"]
    env: {KEY: "{{ env_var('SECRET') }}"}
    destination: {path: shop.duckdb, schema: raw, table: sales}
  people:
    command: ["{{ env_var('PYTHON') }}", load.py, people]
    destination:
      - {path: shop.duckdb, schema: raw, table: addresses}
      - {path: shop.duckdb, schema: raw, table: people}
  unused:
    command: [nowhere, "{{ env_var('NEVER_SET') }}"]
    destination: {path: shop.duckdb, schema: raw, table: unused}
schedules:
  nightly: {selector: nightly, publish: [orders, customers], bundle: sales}
  board: {selector: board}
  outside: {selector: board, publish: [orders]}
  nothing: {selector: nothing}
  unknown: {selector: nope}
"""
FILES = {
    "load.py": LOAD,
    "dataraft.yml": CONFIG,
    "seeds/rates.csv": "id,rate\n1,2\n",
    "models/orders.sql": "select id from {{ source('raw', 'sales') }} "
    "left join {{ ref('rates') }} using (id) join {{ ref('customers') }} using (id)",
    "models/customers.sql": "{{ config(meta={'dataraft': true}) }} "
    "select id from {{ source('raw', 'people') }}",
    "models/orders/elsewhere.sql": "select id from {{ source('raw', 'unused') }}",
    "models/properties.yml": """
sources:
  - {name: raw, tables: [{name: sales}, {name: people}, {name: unused}]}
models:
  - {name: orders, config: {tags: [nightly]}, columns: [{name: id, data_tests: [unique]}]}
exposures:
  - {name: board, type: dashboard, owner: {name: finance}, depends_on: [ref('customers')]}
""",
    "selectors.yml": """
selectors:
  - {name: nightly, definition: "tag:nightly"}
  - {name: board, definition: "exposure:board"}
  - {name: nothing, definition: "tag:none"}
""",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("SECRET", "hunter2")
    return DbtProject.create(tmp_path / "shop", FILES)


def ran(project):
    log = project.folder / "ran.log"
    return [line.strip() for line in log.read_text().splitlines()] if log.exists() else []


def test_the_example_loads_with_dlt_builds_and_publishes_as_the_manual_says(tmp_path):
    leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb")
    folder = shutil.copytree(ROOT / "examples/ingestion", tmp_path / "crm", ignore=leftovers)
    assert examples("schedules.md", "yaml") == [(folder / "dataraft.yml").read_text()]
    done = run_example("schedules.md", "sh", folder, DLT_DATA_DIR=str(tmp_path / "dlt"))
    assert done.stdout.startswith(examples("schedules.md", "text")[0])
    source = dr.source_release(
        folder / "lake.duckdb", "customer_revenue", business_date="2026-03-01"
    )
    assert [float(row[2]) for row in rows_of(source)] == [155.5, 980.25, 0]
    assert [run.name for run in source.provenance.pipelines] == ["contacts", "invoices"]
    assert "tickets" not in done.stderr


def test_a_run_loads_builds_and_publishes_only_what_the_selector_needs_and_only_once(project):
    options = {"business_date": "2026-03-01", "idempotency_key": "night-1"}
    bundle = run_schedule(project.folder, "nightly", **options)
    assert ran(project) == ["sales 2026-03-01 a b; $HOME hunter2 hunter2", "people 2026-03-01"]
    results = json.loads((project.target / "run_results.json").read_text())["results"]
    built = {result["unique_id"].split(".")[2] for result in results}
    assert built == {"rates", "customers", "orders", "unique_orders_id"}
    assert rows_of(dr.source_bundle(project.lake, "sales")["orders"]) == [(0,), (1,), (2,)]

    orders = dr.get_run(project.lake, "orders").provenance
    sales, people = orders.pipelines
    assert (sales.name, sales.sources) == ("sales", ("source.shop.raw.sales",))
    assert sales.started_at < sales.finished_at <= people.started_at < orders.built_at
    assert bundle.runs["customers"].provenance.pipelines == (people,)
    assert orders.links == {"schedule": "nightly"}
    marker = json.dumps(bundle.to_dict())
    assert "hunter2" not in marker and "load.py" not in marker

    artifacts = {file: file.read_bytes() for file in project.target.glob("*.*")}
    again = run_schedule(project.folder, "nightly", **options)
    assert (again.bundle, again.runs["orders"].is_replay) == (bundle.bundle, True)
    assert len(ran(project)) == 2
    # That call planned too.
    assert {file: file.read_bytes() for file in project.target.glob("*.*")} == artifacts


def test_a_failed_pipeline_stops_the_build_but_not_the_other_pipelines(project, monkeypatch):
    monkeypatch.setenv("BROKEN", "sales")
    with pytest.raises(PipelineFailed, match="sales exited with code 3") as caught:
        run_schedule(project.folder, "nightly")
    assert "hunter2" not in str(caught.value)
    assert [line.split()[0] for line in ran(project)] == ["sales", "people"]
    assert not project.target.exists()


def test_a_missed_source_is_warned_of_and_a_failed_build_publishes_nothing(project, capsys):
    project.write({"dataraft.yml": CONFIG.replace("raw, table: people", "stage, table: people")})
    assert main(["run", "nightly", "--project-dir", str(project.folder)]) == 2
    said = capsys.readouterr().err
    assert "no pipeline. The nearest is people: its schema is stage, the source's raw" in said
    assert "The build did not succeed: model.shop.customers (error)" in said
    [held] = dr.list_assets(project.lake)
    assert (held.asset, held.status, held.release) == ("customers", "held", None)


def test_a_partial_run_releases_what_is_sound(team):
    selectors = "selectors: [{name: all, definition: 'fqn:*'}]"
    team.write({"selectors.yml": selectors, "dataraft.yml": "schedules: {all: {selector: all}}"})
    code, text = team.dataraft("run all --partial", FAULTS="orders")
    assert (code, "Released: customers. Held: orders." in text) == (1, True), text


def test_a_missing_program_is_refused_before_any_pipeline_runs(project):
    broken = CONFIG.replace("""["{{ env_var('PYTHON') }}", load.py, people]""", "[python load.py]")
    project.write({"dataraft.yml": broken})
    with pytest.raises(dr.ConfigError, match=r"line 8: the first item of `command`"):
        run_schedule(project.folder, "nightly")
    assert ran(project) == []


def test_a_plan_follows_an_exposure_to_its_marked_models_and_writes_nothing(project, capsys):
    assert main(["run", "board", "--plan", "--json", "--project-dir", str(project.folder)]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["pipelines"] == {"people": ["source.shop.raw.people"]}
    assert plan["publish"] == {"model.shop.customers": None}
    assert not (ran(project) or project.lake.exists() or project.target.exists())


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("outside", "line 18: the selector 'board' doesn't build model.shop.orders"),
        ("nothing", "line 19: the selector 'nothing' names no model"),
        ("unknown", "could not resolve the selector 'nope'"),
        ("nihgtly", "no schedule 'nihgtly'. Did you mean 'nightly'"),
    ],
)
def test_a_schedule_that_cannot_publish_is_refused_when_planned(project, schedule, message):
    with pytest.raises(dr.DataraftError, match=message):
        plan_schedule(project.folder, schedule)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("""[nowhere, "{{ env_var('NEVER_SET') }}"]""", "python x.py", "13: no shell runs"),
        ("    env:", "    evn:", "5: unknown key 'evn'. Did you mean 'env'"),
        ("table: unused", "tabel: unused", "14: unknown key 'tabel'"),
        ("table: unused", "table: unused, host: db", "14: a destination has either"),
        ("path: shop.duckdb, schema: raw, table: people", "schema: a, table: b", "11: a"),
        ("table: unused", """table: "{{ env_var('NO_SUCH') }}" """, "14: the environment variable"),
        ("bundle: sales", "cron: 2 am", "16: `cron` has five fields"),
        ("{selector: nightly, ", "{", "16: the key 'selector' is missing"),
        ("  board:", "  the board:", "17: a name is"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(project, old, new, message):
    project.write({"dataraft.yml": CONFIG.replace(old, new)})
    with pytest.raises(dr.ConfigError, match=f"dataraft.yml, line {message}"):
        run_schedule(project.folder, "nightly")


def test_a_bad_date_is_refused_before_any_pipeline_runs(project):
    with pytest.raises(dr.ConfigError, match="2026-02-30"):
        run_schedule(project.folder, "nightly", business_date="2026-02-30")
    assert ran(project) == []


def relate(project, model, to):
    test = {"relationships": {"arguments": {"to": to, "field": "id"}}}
    columns = [{"name": "id", "data_tests": [test]}]
    project.write(
        {"models/related.yml": json.dumps({"models": [{"name": model, "columns": columns}]})}
    )


def test_a_test_that_points_into_a_schedule_from_outside_is_left_out(project):
    relate(project, "elsewhere", "ref('customers')")
    on_source = """{name: unused, columns: [{name: id, data_tests: [
        {relationships: {arguments: {to: "ref('customers')", field: id}}}]}]}"""
    properties = FILES["models/properties.yml"].replace("{name: unused}", on_source)
    project.write({"models/properties.yml": properties})
    assert run_schedule(project.folder, "board").status == "published"


@pytest.mark.parametrize(
    ("to", "key"),
    [
        ("ref('elsewhere')", "model.shop.elsewhere"),
        ("source('raw', 'sales')", "source.shop.raw.sales"),
    ],
)
def test_a_published_models_test_must_read_only_what_the_selector_names(project, to, key):
    relate(project, "customers", to)
    with pytest.raises(dr.ConfigError, match=f"leaves out: {key}. Add that"):
        run_schedule(project.folder, "board")
    assert ran(project) == []


def test_a_published_models_test_across_two_selected_branches_runs(project):
    relate(project, "customers", "source('raw', 'sales')")
    both = "selectors: [{name: board, definition: {union: [customers, 'source:raw.sales']}}]"
    project.write({"selectors.yml": both})
    assert run_schedule(project.folder, "board").status == "published"
    assert [line.split()[0] for line in ran(project)] == ["sales", "people"]


@pytest.mark.parametrize("files", [{}, {"promise.yml": "colums: {}"}])
def test_a_missing_or_invalid_contract_is_refused_before_any_pipeline_runs(project, files):
    config = CONFIG.replace("[orders, customers]", "{orders: promise.yml}")
    project.write({"dataraft.yml": config, **files})
    with pytest.raises(dr.ContractError, match=r"promise\.yml"):
        run_schedule(project.folder, "nightly")
    assert ran(project) == []


def test_an_earlier_date_is_refused_before_any_pipeline_runs(project):
    project.write({"dataraft.yml": CONFIG + "namespace: prod"})
    run_schedule(project.folder, "board", business_date="2026-03-02")
    with pytest.raises(dr.PublicationRefused, match="make it a backfill"):
        run_schedule(project.folder, "board", business_date="2026-03-01")
    assert ran(project) == ["people 2026-03-02"]
