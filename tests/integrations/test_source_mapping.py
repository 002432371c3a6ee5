import pytest
from hypothesis import given, strategies as st
from support.dbt_project import DbtProject

from dataraft_dbt.dbt.artifacts.manifest import Source
from dataraft_dbt.dbt.builds.profiles import Output
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.integrations.schedules.definitions import Destination
from dataraft_dbt.integrations.schedules.plan import plan_schedule
from dataraft_dbt.integrations.schedules.source_mapping import map_source

PLACE = {"host": "db", "port": 5432, "database": "wh", "schema": "crm", "table": "contacts"}


def mapped(adapter, destinations, identifier="contacts", quote='"'):
    relation = ".".join(f"{quote}{part}{quote}" for part in ("wh", "crm", identifier))
    source = Source("source.s.crm.c", "c", "wh", "crm", identifier, relation)
    output = Output("prod", adapter, {"host": "db", "port": "5432"})
    listed = {name: [Destination(**PLACE | changes)] for name, changes in destinations.items()}
    return map_source(source, output, listed, None)


@given(st.sets(st.sampled_from(sorted(PLACE))), st.sampled_from(["postgres", "trino"]))
def test_a_source_maps_only_if_every_part_agrees_and_a_miss_names_each_that_differs(parts, adapter):
    found = mapped(adapter, {"load": {part: 1 if part == "port" else "other" for part in parts}})
    assert found.pipelines == (() if parts else ("load",))
    assert {difference.part for difference in found.differences} == parts


def test_the_nearest_miss_is_the_same_table_elsewhere_not_its_neighbour():
    found = mapped("postgres", {"neighbour": {"table": "deals"}, "moved": {"host": "x", "port": 1}})
    assert str(found).endswith(
        "moved: its host is x, the source's db; its port is 1, the source's 5432"
    )


def test_every_pipeline_that_fills_a_source_is_mapped():
    found = mapped("trino", {"eu": {}, "other": {"schema": "x"}, "us": {"host": "DB"}})
    assert found.pipelines == ("eu", "us")


@pytest.mark.parametrize(
    ("adapter", "quote", "is_mapped"),
    [("trino", '"', True), ("postgres", '"', False), ("postgres", "", True)],
)
def test_case_counts_only_in_a_quoted_postgresql_name(adapter, quote, is_mapped):
    assert bool(mapped(adapter, {"load": {}}, "Contacts", quote).pipelines) == is_mapped


def test_on_duckdb_the_file_is_the_one_that_holds_the_sources_database(tmp_path):
    attach = [
        {"path": "landing/files.duckdb", "alias": "landing"},
        {"path": "password=hunter2", "type": "postgres", "alias": "remote"},
    ]
    names = ["own", "attached", "missing", "server", "files"]
    reads = " union all ".join(f"from {{{{ source('{name}', 't') }}}}" for name in names)
    files = {
        "models/m.sql": reads,
        "m.yml": "columns: {id: {}}",
        "selectors.yml": "selectors: [{name: all, definition: m}]",
        "models/sources.yml": """
sources:
  - {name: own, schema: RAW, tables: [{name: t}]}
  - {name: attached, database: landing, schema: raw, tables: [{name: t}]}
  - {name: missing, database: other, schema: raw, tables: [{name: t}]}
  - {name: server, database: remote, schema: raw, tables: [{name: t}]}
  - {name: files, schema: raw, meta: {external_location: t.csv}, tables: [{name: t}]}
""",
        "dataraft.yml": """
pipelines:
  here: {command: [x], destination: {path: ./landing/../shop.duckdb, schema: raw, table: t}}
  there: {command: [x], destination: {path: landing/files.duckdb, schema: raw, table: t}}
  namesake: {command: [x], destination: {path: dev/shop.duckdb, schema: raw, table: t}}
schedules:
  all: {selector: all, publish: {m: m.yml}}
""",
    }
    outputs = {"prod": {"type": "duckdb", "path": "shop.duckdb", "attach": attach}}
    plan = plan_schedule(DbtProject.create(tmp_path, files, outputs).folder, "all")
    assert plan.pipelines == {"here": ("source.shop.own.t",), "there": ("source.shop.attached.t",)}
    assert plan.publish == {"model.shop.m": "m.yml"}
    assert "source.shop.files.t has no pipeline: it reads an external_location" in str(plan)
    assert "hunter2" not in f"{plan}{plan.to_dict()}"


def pipelines_for(adapter, settings, destination, project=None):
    source = Source("source.s.crm.c", "c", "wh", "crm", "contacts", "wh.crm.contacts")
    listed = {"load": [Destination(**{"schema": "crm", "table": "contacts"} | destination)]}
    return map_source(source, Output("prod", adapter, settings), listed, project).pipelines


@pytest.mark.parametrize(
    ("destination", "is_mapped"),
    [
        ({"host": "acme-eu_1.snowflakecomputing.com", "port": 443}, True),
        ({"host": "ACME-EU-1.privatelink.snowflakecomputing.com"}, True),
        ({"host": "acme-eu_1", "database": "WH", "schema": "CRM", "table": "CONTACTS"}, True),
        ({"host": "acme-us.snowflakecomputing.com", "port": 443}, False),
        ({"host": "acme-eu_1", "database": "dev"}, False),
    ],
)
def test_on_snowflake_the_account_is_the_host(destination, is_mapped):
    found = pipelines_for("snowflake", {"account": "acme-eu_1"}, {"database": "wh"} | destination)
    assert bool(found) == is_mapped


@pytest.mark.parametrize(
    "path",
    [
        "dbname=crm_db host=db port=5432 password='x host=hunter2'",
        "postgresql://me:hunter2@db:5432/crm_db?sslmode=require",
        "postgres:host=db dbname=crm_db",
        "ducklake:postgres:dbname=crm_db host=db password=hunter2",
    ],
)
def test_a_server_that_duckdb_attaches_goes_by_its_host_and_either_name(path):
    settings = {"path": "/shop.duckdb", "attach": [{"path": path, "alias": "wh"}]}
    for database in ("wh", "crm_db"):
        assert pipelines_for("duckdb", settings, PLACE | {"database": database})
    assert not pipelines_for("duckdb", settings, PLACE | {"host": "staging"})
    assert not pipelines_for("duckdb", settings, PLACE | {"database": "other"})


@pytest.mark.parametrize("path", ["wh.ducklake", "ducklake:wh.ducklake"])
def test_a_ducklake_goes_by_its_catalogs_file(tmp_path, path):
    settings = {"path": f"ducklake:{tmp_path}/wh.ducklake"}
    assert pipelines_for("duckdb", settings, {"path": path}, tmp_path)
    assert not pipelines_for("duckdb", settings, {"path": path}, tmp_path / "dev")


@pytest.mark.parametrize(
    ("adapter", "settings"),
    [
        ("postgres", {"host": "", "port": 5432}),
        ("duckdb", {"attach": [{"path": "", "type": "postgres", "secret": "s", "alias": "wh"}]}),
    ],
)
def test_a_pipeline_is_not_skipped_because_the_profile_names_no_host(adapter, settings):
    with pytest.raises(ConfigError, match="Can't tell whether the pipeline load fills"):
        pipelines_for(adapter, settings, PLACE)
    assert not pipelines_for(adapter, settings, PLACE | {"table": "other"})


def on_bigquery(**destination):
    relation = "`acme-prod`.`crm`.`Contacts`"
    source = Source("source.s.crm.c", "c", "acme-prod", "crm", "Contacts", relation)
    output = Output("prod", "bigquery", {"method": "oauth", "project": "acme-prod"})
    place = {"database": "acme-prod", "schema": "crm", "table": "Contacts"} | destination
    return map_source(source, output, {"load": [Destination(**place)]}, None)


@pytest.mark.parametrize(
    ("destination", "differences"),
    [
        ({}, []),
        ({"host": "bigquery.googleapis.com"}, []),
        ({"database": "acme-dev"}, ["database"]),
        ({"table": "contacts"}, ["table"]),
        ({"database": None, "path": "dev.duckdb"}, ["file"]),
    ],
)
def test_on_bigquery_the_project_is_the_database_and_there_is_no_host(destination, differences):
    found = on_bigquery(**destination)
    assert [one.part for one in found.differences] == differences
    assert found.pipelines == (() if differences else ("load",))


@pytest.mark.parametrize("database", [None, "spark_catalog"])
def test_on_spark_a_source_has_no_database(database):
    source = Source("source.s.crm.c", "c", None, "crm", "contacts", "crm.contacts")
    listed = {"load": [Destination(**PLACE | {"database": database})]}
    found = map_source(source, Output("prod", "spark", {"host": "db"}), listed, None)
    assert found.pipelines == ("load",)


@pytest.mark.parametrize("key", ["host", "database"])
def test_a_pipeline_is_not_skipped_because_its_destination_leaves_out_a_part(key):
    with pytest.raises(ConfigError, match=f"Add `{key}` to its destination"):
        mapped("postgres", {"load": {key: None}})
    assert not mapped("postgres", {"load": {key: None, "table": "other"}}).pipelines
