"""`contract="dbt"` accepts whatever dbt enforced, and lists what only dbt can judge."""

import json

import duckdb
import pytest
from support.dbt_project import DUCKDB_OUTPUTS, DbtProject

import dataraft_dbt as dr

pytestmark = pytest.mark.new_duckdb
EVERYWHERE = (
    "integer; int8; smallint; bool; text; varchar(3); char(2); char; numeric; numeric(10); "
    "decimal(12, 2); float; float(10); real; double precision; date; time; timetz; timestamp; "
    "timestamp(3); timestamp with time zone; interval; uuid; bytea; json; bit; integer[]; "
    "text array; integer array[2]; int[][]; varchar(3)[]; kinds.mood; kinds.mood[]; TEXT"
)
TYPES = {
    "duckdb": f"{EVERYWHERE}; hugeint; uinteger; varint; timestamp_ns; datetime; string; blob; "
    "enum('a', 'b'); struct(a int, \"b c\" text); map(text, int); union(n int, t text); int[3]; "
    "struct(m kinds.mood)[]; struct(d decimal, v varchar(2)); kinds.cents; timestamp(0); bpchar",
    "postgres": f"{EVERYWHERE}; kinds.citext; int4range; tsvector; jsonb; kinds.cents; money; xml; "
    'kinds.place; inet; cidr; point; name; oid; "char"; bit varying(4); bit(3); bpchar; '
    "interval day to second; interval(2); timestamptz(3); time(0); character varying; "
    "numeric(5, -2); pg_catalog.int4; timestamp(2) without time zone; int4multirange",
}
SET_UP = {
    "duckdb": "create type kinds.cents as bigint; create sequence kinds.calls",
    "postgres": "create domain kinds.cents as bigint; create type kinds.place as (zip int); "
    "create sequence kinds.calls; create extension citext schema kinds",
}
ORDERS = "{{ ref('orders') }}"
COLUMNS = "adapter.get_columns_in_relation(ref('orders')) | map(attribute='name') | list"
NOTHING = "select 1 where false"
LISTED = {
    "has_column": f"select 1 where {{{{ 'id' not in {COLUMNS} }}}}",
    "has_two_columns": f"select 1 from {ORDERS} where {{{{ {COLUMNS} | length != 2 }}}}",
    "in_catalog": f"-- depends_on: {ORDERS}\nselect 1 from information_schema.tables "
    "where table_name like 'part%' or table_name like 'candidate%'",
    "few_rows": "{% set most = run_query('select max(id) from ' ~ ref('orders'))[0][0] "
    f"if execute else 0 %}} select * from {ORDERS} where id > {{{{ most }}}}",
    "by_scratch": "{% do run_query('create temp table scratch as select 0 as id') %} "
    f"select * from {ORDERS} join scratch using (id)",
    "by_other_name": f"-- depends_on: {ORDERS}\n"
    "select * from {{ ref('all_orders') }} where id > 5",
}
PROPERTIES = """
models:
  - name: people
    columns:
      - {name: addr.zip, data_type: int, constraints: [{type: not_null}]}
      - {name: addr.described_but_absent}
"""
TABLE = "{{ config(materialized='table') }} "


def typed_model(name, kinds, materialized):
    select = ", ".join(f"cast(null as {kind}) as c{n}" for n, kind in enumerate(kinds))
    columns = [{"name": f"c{n}", "data_type": kind} for n, kind in enumerate(kinds)]
    config = {"materialized": materialized, "contract": {"enforced": True}}
    return {
        f"models/{name}.sql": f"select {select}",
        f"models/{name}.yml": json.dumps(
            {"models": [{"name": name, "config": config, "columns": columns}]}
        ),
    }


class Built:
    def __init__(self, folder, request):
        self.engine, self.project = request.param, DbtProject(folder)
        if self.engine == "postgres":
            self.server = request.getfixturevalue("postgres_server")
            self.server.sql("create database listed owner publisher", "postgres")
            output = self.server.output("listed") | {"dbname": "listed"}
        else:
            output = DUCKDB_OUTPUTS["prod"] | {"schema": "listed"}
        self.types = TYPES[self.engine].split("; ")
        hidden = "ctid is null" if self.engine == "postgres" else "rowid < 0"
        address = "cast(row(7) as kinds.place)" if self.engine == "postgres" else "{zip: 7}"
        files = {
            "models/orders.sql": TABLE + "select 1 as id, 2 as amount",
            "models/all_orders.sql": f"select * from {ORDERS}",
            "models/dice.sql": "select n, random() < 0.5 as is_odd "
            "from generate_series(1, 999) t(n)",
            "models/people.sql": TABLE + f"select {address} as addr",
            "models/properties.yml": PROPERTIES,
            **{f"tests/{name}.sql": sql for name, sql in LISTED.items()},
            "tests/each_column.sql": f"select * from {ORDERS} where false "
            f"{{% for name in {COLUMNS} %}} or {{{{ name }}}} is null {{% endfor %}}",
            "tests/hidden_column.sql": f"select 1 from {ORDERS} where {hidden}",
            "tests/writes.sql": f"select 1 from {ORDERS} where nextval('kinds.calls') < 0",
            "tests/odd.sql": "{{ config(severity='warn') }} "
            "select n from {{ ref('dice') }} where is_odd",
            **typed_model("typed_table", self.types, "table"),
            **typed_model("typed_view", self.types, "view"),
        }
        if self.engine == "duckdb":
            files["models/most.sql"] = "{{ config(materialized='table_function') }} select 1 as n"
        DbtProject.create(folder, files, {"prod": output})
        self.sql(
            f"create schema kinds; create type kinds.mood as enum ('a'); {SET_UP[self.engine]}"
        )
        self.project.dbt("build")

    def sql(self, statement):
        if self.engine == "postgres":
            return self.server.sql(statement, database="listed")
        with duckdb.connect(self.project.lake) as connection:
            return connection.execute(statement).fetchall()

    def publish(self, model):
        return dr.publish(None, self.project.target, model, "dbt", stop_on_failure=False)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("duckdb", marks=pytest.mark.xdist_group("listed")),
        pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
    ],
)
def built(request, tmp_path_factory):
    return Built(tmp_path_factory.mktemp("listed") / "shop", request)


def statuses(quality):
    return {check.name: check.status for check in quality.checks if check.kind == "dbt_test"}


def test_what_the_copy_cannot_show_neither_blocks_nor_passes(built):
    run = built.publish("orders")
    listed = dict.fromkeys([*LISTED, "hidden_column"], "not_enforced")
    if built.engine == "postgres":  # a table is read in the snapshot that it was copied in
        listed |= {"hidden_column": "passed", "writes": "not_enforced"}
    assert statuses(run.quality) == {"each_column": "passed", "writes": "passed", **listed}
    assert run.status == "published"
    for check in run.quality.checks:
        assert check.detail.endswith("it passed in dbt's build") == (check.status == "not_enforced")
    assert dr.check(None, built.project.target, "orders", "dbt").ok


def test_a_listed_test_that_fails_now_blocks(built):
    built.sql("insert into listed.orders values (9, null)")
    try:
        failures = built.publish("orders").quality.failures
    finally:
        built.sql("delete from listed.orders where id = 9")
    assert {check.name: check.failed_rows for check in failures} == dict.fromkeys(
        ["few_rows", "by_other_name", "each_column"], 1
    )


def test_a_column_that_went_after_the_build_blocks(built):
    built.sql("alter table listed.orders rename column id to gone")
    try:
        found = statuses(built.publish("orders").quality)
    finally:
        built.sql("alter table listed.orders rename column gone to id")
    assert (found["few_rows"], found["each_column"]) == ("error", "error")


def test_it_is_the_copy_of_a_view_that_is_judged(built):
    for _ in range(3):
        run = built.publish("dice")
        assert run.quality.check("odd").failed_rows == dr.collect(run)["is_odd"].sum()


@pytest.mark.parametrize("model", ["typed_table", "typed_view"])
def test_every_type_that_dbt_enforced_is_accepted(built, model):
    run = built.publish(model)
    assert [str(check) for check in run.quality.failures] == []
    found = {kind: run.quality.check(f"c{n}.type") for n, kind in enumerate(built.types)}
    assert (found["text array"].status, found["numeric(10)"].status) == ("passed", "passed")
    assert found["kinds.mood"].status == "not_enforced"
    assert found["kinds.mood"].detail.endswith("dbt enforced the model's contract")


def test_a_column_with_a_dot_is_a_member(built):
    assert built.publish("people").quality.check("addr.zip.type").status == "passed"
    for address, failing in [
        ("select cast(null as int) as zip", "addr.zip.not_null"),
        ("select 'x' as zip", "addr.zip.type"),
    ]:
        value = "to_jsonb(addr)" if built.engine == "postgres" else "addr"
        built.sql(
            "drop table listed.people; "
            f"create table listed.people as select {value} as addr from ({address}) as addr"
        )
        warnings = built.publish("people").quality.warnings
        assert [check.name for check in warnings if check.name != "schema_change"] == [failing]


@pytest.mark.xdist_group("listed")
@pytest.mark.parametrize("built", ["duckdb"], indirect=True)
def test_a_table_function_is_refused_for_what_it_is(built):
    for verb in (dr.publish, dr.check):
        with pytest.raises(dr.PublicationRefused, match="is a table function"):
            verb(None, built.project.target, "most")
