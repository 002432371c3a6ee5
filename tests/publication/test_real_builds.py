"""Each kind of dbt node, and builds that follow one another."""

import json
import subprocess
import sys

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.warehouse import TABLE, Warehouse

import dataraft_dbt as dr

SECRET = "hunter2-in-vars"
OUTPUTS = {
    "prod": {
        "type": "duckdb",
        "path": "shop.duckdb",
        "attach": [{"path": "raw.duckdb"}],
        "settings": {"TimeZone": "Asia/Tokyo"},
    },
    "dev": {"type": "duckdb", "path": "shop.duckdb", "schema": "dev"},
    "laptop": {"type": "duckdb", "path": "laptop.duckdb"},
    "twin": {"type": "duckdb", "path": "twin/shop.duckdb"},
}
FILES = {
    "seeds/rates.csv": "id\n1\n",
    "models/plain.sql": "{{ config(materialized='table') }} select {{ var('n', 2) }} as id",
    "models/a_view.sql": "select id + 1 as id from {{ ref('plain') }}",
    "models/growing.sql": "{{ config(materialized='incremental') }} select 4 as id",
    "models/outside.sql": "{{ config(materialized='external', location='o.parquet') }} select 5 id",
    "models/in_python.py": "def model(dbt, session):\n    return session.sql('select 6 as id')",
    "models/fct.sql": "{{ config(alias='My Orders', schema='fin') }} select 7 as id",
    "models/dim_v1.sql": "select 8 as id",
    "models/dim_v2.sql": "select 9 as id",
    "models/twice.sql": "select 10 as id",
    "models/attached.sql": "select id from raw.main.events",
    "models/local_day.sql": "select day(timestamptz '2025-03-12 23:00:00+00') as id",
    "models/tokened.sql": TABLE + " where '{{ var('token', '') }}' <> 'x'",
    "models/properties.yml": """
models:
  - {name: dim, latest_version: 1, versions: [{v: 1}, {v: 2}]}
  - name: tokened
    columns:
      - name: id
        data_tests:
          - accepted_values:
              arguments: {values: [1]}
              config: {where: "'{{ var('token', '') }}' <> 'x'"}
""",
    "snapshots/history.sql": """{% snapshot history %}
{{ config(unique_key='id', strategy='check', check_cols='all') }} select 15 as id
{% endsnapshot %}""",
    "dbt_packages/lib/dbt_project.yml": "name: lib",
    "dbt_packages/lib/models/twice.sql": "{{ config(alias='lib_twice') }} select 11 as id",
    "twin/.keep": "",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = DbtProject.create(tmp_path_factory.mktemp("kinds") / "shop", FILES, OUTPUTS)
    with duckdb.connect(project.folder / "raw.duckdb") as raw:
        raw.execute("create table events as select 12 as id")
    project.dbt("build", "--vars", json.dumps({"token": SECRET}))
    return project


@pytest.fixture
def kinds(built, tmp_path):
    return Warehouse(built.copy(tmp_path / "shop"))


def test_each_kind_of_node_is_published_from_its_own_relation(kinds):
    expected = {
        "rates": 1,
        "plain": 2,
        "a_view": 3,
        "growing": 4,
        "outside": 5,
        "in_python": 6,
        "fct": 7,
        "model.shop.dim.v1": 8,
        "model.shop.dim.v2": 9,
        "model.shop.twice": 10,
        "attached": 12,
        "local_day": 13,
        "history": 15,
    }
    bundle = dr.publish_bundle(kinds.lake, kinds.result, list(expected))
    assert [dr.collect(run)["id"][0] for run in bundle.runs.values()] == list(expected.values())
    assert {"dim_v1", "dim_v2", "fct"} <= bundle.runs.keys()
    assert dr.collect(kinds.publish(model="model.lib.twice", asset="lib"))["id"][0] == 11
    for ambiguous in ("dim", "twice"):
        with pytest.raises(dr.PublicationRefused, match=f"model.shop.{ambiguous}"):
            kinds.publish(model=ambiguous)
    with pytest.raises(dr.ConfigError, match="would both be the asset"):
        dr.publish_bundle(kinds.lake, kinds.result, ["model.shop.twice", "model.lib.twice"])


def test_a_full_refresh_changes_no_release_and_supersedes_the_older_build(kinds):
    models = ["plain", "a_view", "growing"]
    first = dr.publish_bundle(kinds.lake, kinds.result, models, idempotency_key="once")
    elsewhere = kinds.project.folder / "later"
    later = dr.build(
        kinds.project.folder,
        select=models,
        vars={"n": 20},
        full_refresh=True,
        target_path=elsewhere,
    )
    assert [dr.collect(run)["id"][0] for run in first.runs.values()] == [2, 3, 4]
    second = dr.publish(None, later, "a_view")
    assert kinds.read("a_view") == [(21,)]
    assert second.code_version == first.runs["a_view"].code_version
    assert dr.diff(kinds.lake, "a_view").upstream == {}
    with pytest.raises(dr.PublicationRefused, match="came from a later build") as raised:
        kinds.publish(model="a_view")
    assert raised.value.reason == "superseded"
    retried = dr.publish_bundle(kinds.lake, kinds.result, models, idempotency_key="once")
    assert retried.bundle == first.bundle


def test_another_targets_build_never_replaces_production(kinds):
    production = kinds.publish(model="plain")
    builds = {
        target: dr.build(
            kinds.project.folder, select="plain", target=target, target_path=target + "_t"
        )
        for target in ("dev", "laptop", "twin")
    }
    for target, reason in [("dev", "origin"), ("laptop", "database"), ("twin", "database")]:
        with pytest.raises(dr.PublicationRefused) as raised:
            dr.publish(kinds.lake, builds[target], "plain")
        assert raised.value.reason == f"other_{reason}"

    kinds.project.write({"dataraft.yml": "targets: {dev: {namespace: dev}}"})
    assert dr.publish(kinds.lake, builds["dev"], "plain").outputs.schema == "dev_products"
    assert kinds.rows("dev_published", "plain") == [(2,)]
    assert dr.source_release(kinds.lake, "plain").release == production.id


def test_a_secret_in_vars_is_stored_nowhere(kinds, tmp_path, caplog):
    caplog.set_level("DEBUG")
    assert SECRET in (kinds.project.target / "manifest.json").read_text()
    runs = [
        kinds.publish(None, "dbt", "tokened"),
        kinds.publish("select 0 as id", "dbt", "tokened"),
    ]
    assert [run.status for run in runs] == ["published", "blocked"]
    dr.mirror(kinds.lake, tmp_path / "mirror")
    stored = [
        kinds.sql("from _dataraft.entries"),
        kinds.sql("from _dataraft_store.samples"),
        kinds.sql(f"from '{tmp_path}/mirror/ledger/*.parquet'"),
        dr.report(kinds.lake, tmp_path / "report.html", rows=True).read_text(),
        [run.to_dict() for run in runs],
        caplog.text.replace(str(tmp_path), ""),
    ]
    assert SECRET not in str(stored)
    assert str(tmp_path) not in str(stored[0])


def test_dbt_runner_in_the_same_process(tmp_path):
    project = DbtProject.create(tmp_path / "shop", {"models/orders.sql": TABLE})
    script = """
import dataraft_dbt as dr
from dbt.cli.main import dbtRunner
run = dr.publish("shop.duckdb", dbtRunner().invoke(["build", "--quiet"]), "orders")
print(dr.collect(run).to_dict("list"), dr.source_release("shop.duckdb", "orders").rows)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True
    )
    assert done.stdout.endswith("{'id': [1]} 1\n"), done.stderr


def test_a_later_build_that_wrote_no_results_still_supersedes(kinds):
    kinds.project.dbt("build", "--select", "plain", "--no-write-json")
    with pytest.raises(dr.PublicationRefused, match="shows a later run"):
        dr.publish(None, kinds.project.target, "plain")
