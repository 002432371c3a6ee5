"""What is particular to Snowflake: dbt's names and types, clones, the commit, grants and cost."""

import datetime as dt
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pandera.pandas as pa
import pytest
from support.dbt_project import DbtProject
from support.interception import POSITIVE, before, crash_at, intercepted

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.engines.errors import QueryError

pytestmark = pytest.mark.snowflake

PROJECT = {
    "dbt_project.yml": """
name: shop
profile: shop
models:
  shop:
    +materialized: table
    +meta: {dataraft: {contract: [dbt, "contracts/{name}.yml"]}}
""",
    "seeds/raw.csv": "id,customer_id,amount,status\n1,1,10.5,paid\n2,1,3.25,open\n3,2,7,paid\n",
    "models/customers.sql": "{{ config(transient=false) }} select distinct customer_id as id "
    "from {{ ref('raw') }}",
    "models/orders.sql": "select id, customer_id, cast(amount as number(12,2)) as amount, status "
    "from {{ ref('raw') }} union all select 4, 2, {{ var('amount', 1) }}, 'open'",
    "models/recent.sql": "{{ config(materialized='view') }} select id, cast(cast("
    "'2025-03-01 02:00:00+00' as timestamp_tz) as date) as day from {{ ref('orders') }}",
    "contracts/orders.yml": """
columns:
  id: {type: integer}
  amount: {type: "decimal(12,2)", min: 0}
  Status: {values: [paid, open], pattern: '[a-z]+'}
key: [id]
extra_columns: allow
rules: [{name: small, check: amount * 2 < 100 and upper(status) <> 'LOST'}]
""",
    "models/properties.yml": """
models:
  - {name: customers, columns: [{name: id, data_tests: [unique]}]}
  - {name: recent, columns: [{name: day, data_type: date}]}
  - name: orders
    description: It's an order
    columns:
      - {name: id, data_type: "number(38,0)", description: The key, data_tests: [unique, not_null]}
      - {name: amount, data_type: "NUMBER(12, 2)"}
      - name: customer_id
        data_type: int
        constraints: [{type: foreign_key, to: "ref('customers')", to_columns: [id]}]
        data_tests: [{relationships: {arguments: {to: "ref('customers')", field: id}}}]
""",
}


@pytest.fixture
def lake(snowflake_warehouse):
    snowflake_warehouse.folded = ("orders", "customers", "payments")
    return snowflake_warehouse


def publish(lake, number, **options):
    return lake.publish(f"select {number} as id", POSITIVE, **options)


def sent_inside(statements):
    return [sql for statement in statements for sql in statement["inner"] or [statement["text"]]]


def test_a_real_project_from_the_profile_to_the_reader(snowflake_server, tmp_path, monkeypatch):
    server = snowflake_server
    outputs = {
        "prod": server.output("marts", database="real_prod", query_tag="nightly"),
        "dev": server.output("marts", database="real_dev"),
    }
    project = DbtProject.create(tmp_path / "shop", PROJECT, outputs)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    project.dbt("build")
    with server.recording() as statements:
        assert main(["publish"]) == 0
    assert {statement["tag"] for statement in statements} == {"nightly dataraft"}

    run = dr.get_run(None, "orders")
    assert {check.status for check in run.quality.checks} == {"passed"}
    assert {"id.type", "unique(id)", "foreign_key constraint 1"} < {
        c.name for c in run.quality.checks
    }
    frame = dr.collect(run).sort_values("ID")
    assert (list(frame), frame["ID"].dtype) == (["ID", "CUSTOMER_ID", "AMOUNT", "STATUS"], "int64")
    assert frame["AMOUNT"].tolist() == [Decimal(n) for n in ("10.5", "3.25", "7", "1")]
    paid = dr.source_release(None, "orders").where("amount > 5", status="paid").select("id")
    assert sorted(paid.to_arrow()["ID"].to_pylist()) == [1, 3]
    # Readers need no quotes, and the view's day is that of the account's time zone, as for dbt.
    assert server.sql("select max(day) from real_prod.published.recent") == [
        (dt.date(2025, 2, 28),)
    ]
    listed = server.sql("select asset, row_count from real_prod._dataraft.current_releases")
    assert sorted(listed) == [("customers", 2), ("orders", 4), ("recent", 4)]
    said = server.sql("show comments on view real_prod.published.orders")
    assert dict(said) == {"": "It's an order", "ID": "The key"}
    assert "AMOUNT" in dr.draft_contract(None, project.target, "orders")

    project.dbt("build", "--vars", json.dumps({"amount": -1}))
    assert main(["publish"]) == 1
    assert dr.failures(None, "orders", tmp_path / "failed.csv").checks == {"amount.min": 1}
    assert server.sql("select min(amount) from real_prod.published.orders") == [(1,)]
    dr.erase(None, ["orders"], where={"status": "open"}, reason="asked", apply=True)
    assert server.sql("select count(*) from real_prod.published.orders") == [(2,)]
    assert main(["verify"]) == 0

    server.connect(database="real_dev").close()
    with pytest.raises(dr.PublicationRefused, match="wrote to snowflake://fake/REAL_PROD"):
        dr.publish(server.url.replace("/shop", "/real_dev"), project.target, "orders")


def test_every_integer_type_is_a_number_with_no_scale(lake):
    types = {"integer": True, "int": True, "bigint": True, "decimal(38,0)": True, "number": True}
    types |= {"decimal(12,2)": False, "double": False, "string": False}
    lake.put_as_written("select cast(1 as number(38,0)) as id")
    with dr.Lake(lake.lake) as opened:
        for declared, fits in types.items():
            contract = dr.Contract(columns={"id": dr.Column(type=declared)})
            report = dr.check(opened, lake.result, "orders", contract)
            assert (not report.quality.failures) == fits, declared
    schema = pa.DataFrameSchema({"id": pa.Column(int, pa.Check(lambda ids: ids.dtype == "int64"))})
    assert lake.failures(None, schema) == {}


def test_a_release_is_a_permanent_table_and_a_permanent_model_is_never_copied(lake):
    def kind_of(run):
        part = lake.name("_dataraft_store", run.record.parts[0].table)
        asked = (
            f"select date_part(epoch_millisecond, current_timestamp()), get_ddl('table', '{part}')"
        )
        return lake.sql(asked)[0][1].lower().split()[3]

    def copies(statements):
        made = [sql for sql in sent_inside(statements) if " as select * from" in sql]
        return [sql for sql in made if sql.startswith("create table")]

    assert kind_of(publish(lake, -1)) == "transient"  # a blocked candidate is only a clone
    with lake.server.recording() as of_transient:
        assert kind_of(publish(lake, 1)) == "table"
    lake.sql("create or replace table analytics.orders as select 2 as id")
    with lake.server.recording() as of_permanent:
        assert kind_of(lake.publish(None, POSITIVE)) == "table"
    assert (len(copies(of_transient)), len(copies(of_permanent))) == (1, 0)
    lake.sql("drop table analytics.orders")
    assert lake.read() == [(2,)] and lake.stored() == ["part", "part", "shown"]
    assert dr.verify(lake.lake).problems == ()


def test_a_table_with_a_policy_is_refused(lake):
    lake.put("select 1 as id").sql("alter table analytics.orders add column twice int as (id * 2)")
    lake.sql("alter table analytics.orders add row access policy p on (id)")
    with pytest.raises(dr.PublicationRefused, match="has a row access policy"):
        lake.publish()
    assert dr.list_assets(lake.lake) == []


def test_a_bundle_starts_again_if_dbt_replaces_a_table_and_needs_time_travel(lake):
    def bundle():
        runs = dr.publish_bundle(lake.lake, lake.result, ["orders", "customers"]).runs
        return [lake.read(asset) for asset in runs]

    def rebuild():
        lake.put("select 2 as id").put("select 2 as id", "customers")

    with before("snowflake", "create or replace transient", rebuild):
        assert bundle() == [[(2,)], [(2,)]]
    lake.sql("alter table analytics.customers set data_retention_time_in_days = 0")
    with pytest.raises(dr.LakeError, match=r"CUSTOMERS from the same moment.*RETENTION"):
        bundle()
    assert "candidate" not in lake.stored()


def test_of_commits_that_overlap_one_wins_though_no_key_is_enforced(lake):
    publish(lake, 1)
    commit, start = crash_at("snowflake", "merge", lambda: publish(lake, 2)), threading.Barrier(6)

    def attempt(_):
        with lake.server.connect() as connection:
            start.wait()
            return connection.cursor().execute(commit).fetchone()[0]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(attempt, range(6))) == ["committed", *["taken"] * 5]
    entries = lake.name("_dataraft", "entries")
    assert lake.sql(f"select seq from {entries} order by 1") == [(1,), (2,)]
    # A rival's entry may not be visible to us yet.
    lake.sql(f"delete from {entries} where seq = 2")
    assert lake.sql(commit) == [("taken",)]


def test_threads_that_share_a_connection_do_not_share_a_commit(lake, monkeypatch):
    from dataraft_dbt.engines.errors import Collision
    from dataraft_dbt.engines.snowflake.engine import SnowflakeEngine

    publish(lake, 1)
    insert_once, commits, start = SnowflakeEngine.insert_once, [], threading.Barrier(6)

    def recording(engine, *commit):
        commits.append(commit)
        insert_once(engine, *commit)

    with monkeypatch.context() as patch:
        patch.setattr(SnowflakeEngine, "insert_once", recording)
        crash_at("snowflake", "merge", lambda: publish(lake, 2))

    def attempt(connection):
        with dr.Lake(lake.config(connection)) as opened:
            start.wait(60)
            try:
                opened.engine.insert_once(*commits[-1])
            except Collision:
                return "taken"
            return "committed"

    with lake.server.connect() as connection, ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(attempt, [connection] * 6)) == ["committed", *["taken"] * 5]
    assert lake.sql(f"select seq from {lake.name('_dataraft', 'entries')} order by 1") == [
        (1,),
        (2,),
    ]


def test_rule_sql_is_spelled_as_the_manual_has_it_or_refused_by_name(lake):
    rules = {
        "paged": {"query": "select id from {{ this }} order by id limit 1 offset 1"},
        "skipped": {"query": "select id from {{ this }} order by id offset 1"},
        "letter": {"check": "ascii(s) <> 233"},
        "numbered": {"query": "select id from {{ this }} qualify row_number() over () > 1"},
        "one_each": {"query": "select distinct on (id > 1) id from {{ this }}"},
        "copies": {"query": "select id from {{ this }} except all select 1"},
    }
    contract = dr.Contract(rules=[dr.Rule(name=name, **rule) for name, rule in rules.items()])
    lake.put("select * from (values (1, 'é'), (2, 'e'), (3, '')) as t(id, s)")
    checks = {
        c.name: c for c in dr.check(lake.lake, lake.result, "orders", contract).quality.checks
    }
    assert [checks[name].failed_rows for name in rules] == [1, 2, 1, 2, 2, None]
    assert "`except all` is not translated" in checks["copies"].detail


def test_an_error_in_a_value_is_withheld_whatever_the_value_says(lake):
    with dr.Lake(lake.lake) as opened, pytest.raises(QueryError) as raised:
        opened.engine.rows("select cast('SQL compilation error: secret' as bigint)")
    assert "secret" in raised.value.text and "secret" not in str(raised.value)


def test_a_slow_finisher_leaves_the_newer_release_alone(lake):
    with before("snowflake", "create or replace view", lambda: publish(lake, 2)):
        assert publish(lake, 1).problems == []
    assert lake.rows("published", "orders") == [(2,)]
    dr.retire(lake.lake, "orders")
    assert dr.verify(lake.lake).problems == ()


def test_views_that_fail_after_the_commit_are_finished_by_the_next_write(lake):
    def handler(sql, run):
        if "create or replace view" in sql:
            raise QueryError("the warehouse was suspended")
        return run()

    with intercepted("snowflake", handler):
        assert "views may be behind" in publish(lake, 1).problems[0]
    dr.tag(lake.lake, "orders", "first")
    assert lake.rows("published", "orders") == [(1,)]


def test_grants_reach_earlier_releases_survive_a_switch_and_go_no_further(lake):
    from snowflake.connector import ProgrammingError

    first, blocked = publish(lake, 1), publish(lake, -5)
    theirs = lake.name("published", "theirs")
    lake.sql(f"create view {theirs} as select 1 as id")
    with pytest.raises(dr.LakeError, match="Role 'NOBODY' does not exist"):
        dr.publish(lake.config(grants=["nobody"]), lake.result, "orders")
    lake.lake, ungranted = lake.config(grants=["analyst"]), lake.lake
    lake.publish("select 7 as id", model="customers")
    published = lake.name("published", "orders")
    lake.sql(f"grant usage on schema {published.partition('.')[0]} to role auditor")
    lake.sql(f"grant select on view {published} to role auditor")

    with (
        lake.server.connect(role="analyst") as analyst,
        lake.server.connect(role="auditor") as other,
    ):
        hidden = [
            lake.name("_dataraft_store", t) for t in ("samples", blocked.record.parts[0].table)
        ]
        for table in [theirs, *hidden]:
            with pytest.raises(ProgrammingError, match="not authorized"):
                analyst.cursor().execute(f"select * from {table}")
        publish(lake, 2)
        reading = lake.config(analyst)
        assert dr.source_release(reading, "orders", first.id).to_arrow()["ID"].to_pylist() == [1]
        assert dr.source_release(reading, "orders").to_arrow()["ID"].to_pylist() == [2]
        dr.rollback(ungranted, "orders")
        for reader in (analyst, other):
            assert reader.cursor().execute(f"select * from {published}").fetchall() == [(1,)]
        with pytest.raises(dr.LakeError, match="Insufficient privileges"):
            dr.tag(reading, "orders", "mine")


def test_a_publication_and_a_read_take_a_known_number_of_statements(lake):
    contract = dr.Contract(columns={"id": dr.Column(min=1, description="The key")}, key=["id"])
    lake.publish("select 1 as id", contract)
    with lake.server.recording() as publishing:
        lake.publish(None, contract)
    with lake.server.recording() as reading:
        lake.read()
    assert (len(publishing), len(sent_inside(publishing))) == (29, 38)
    assert len(reading) == 4
    assert {statement["tag"] for statement in publishing + reading} == {"dataraft"}


def test_floats_that_print_alike_have_other_digests(lake):
    texts = ["0.3", "0.30000000000000004", "-0.3", "0.6", "1", "0.9999999999999999", "5e-324"]
    texts += [
        "1e-323",
        "1.7976931348623157e308",
        "1.7976931348623155e308",
        "NaN",
        "inf",
        "-inf",
        "0",
    ]
    with dr.Lake(lake.lake) as opened:
        engine, fields = opened.engine, opened.engine.describe("select cast(1 as double) as f")
        tables = (f"(select cast('{text}' as double) as f)" for text in texts)
        sums = {engine.rows(engine.dialect.hash_sums(table, fields))[0] for table in tables}
    assert len(sums) == len(texts)


def test_a_commit_too_long_for_one_statement_goes_through_a_table(lake, monkeypatch):
    monkeypatch.setattr("dataraft_dbt.engines.staged.MAX_TEXT", 100)
    runs = dr.publish_bundle(lake.lake, lake.result, ["orders", "customers"]).runs
    assert len(runs) == 2 and dr.verify(lake.lake).problems == ()
    listed = lake.sql(f"show terse objects in schema {lake.namespace}__dataraft")
    assert not [name for name, *_ in listed if name.startswith("ARRIVING")]


def test_doctor_tries_the_grants_and_names_a_missing_privilege(lake):
    with lake.server.connect(role="analyst") as connection:
        assert "privilege: CREATE SCHEMA ON DATABASE SHOP." in str(dr.doctor(connection))
    publish(lake, 1)
    dr.tag(lake.config(grants=["analyst"]), "orders", "t")
    with dr.Lake(lake.lake) as opened:
        view = opened.store.default_view("orders")
        roles = ("ANALYST", "AUDITOR")
        assert [opened.engine.grants.may_read(role, view) for role in roles] == [True, False]


def test_a_schema_that_another_role_owns_is_found_before_the_commit(lake):
    publish(lake, 1)
    view, lake.lake = lake.name("published", "orders"), lake.config(grants=["analyst"])
    schema = view.partition(".")[0]
    lake.sql(f"grant ownership on schema {schema} to role auditor")
    with pytest.raises(dr.LakeError, match="Have its owner run `grant usage on schema"):
        publish(lake, 2)
    assert len(dr.history(lake.lake, "orders")) == 1
    lake.lake, granted = lake.config(), lake.lake
    assert publish(lake, 2).status == "published"
    lake.lake = granted

    with lake.server.connect(role="auditor") as owner:
        owner.cursor().execute(f"grant usage on schema {schema} to role analyst")
    assert publish(lake, 3).problems == []
    assert lake.sql_as("analyst", view) == [(3,)]
    lake.sql(f"alter schema {schema} enable managed access")
    with pytest.raises(dr.LakeError, match="disable managed access"):
        publish(lake, 4)
    assert lake.sql_as("analyst", view) == [(3,)]


def test_a_grant_that_fails_after_the_commit_is_named_and_holds_up_nothing(lake, monkeypatch):
    from dataraft_dbt.engines.snowflake.engine import SnowflakeEngine

    lake.lake = lake.config(grants=["analyst"])
    schema, commit = lake.name("published", "orders").partition(".")[0], SnowflakeEngine.insert_once

    def lose_the_schema(*arguments):
        commit(*arguments)
        lake.sql(f"grant ownership on schema {schema} to role auditor")
        lake.sql(f"alter schema {schema} enable managed access")

    with monkeypatch.context() as patch:
        patch.setattr(SnowflakeEngine, "insert_once", lose_the_schema)
        [problem] = publish(lake, 1).problems
    assert "grant select on view" in problem and "pending" not in lake.stored()
    lake.sql(f"alter schema {schema} disable managed access")
    assert publish(lake, 2).problems == []
    assert lake.sql_as("analyst", lake.name("published", "orders")) == [(2,)]


def test_without_a_history_of_statements_leftovers_go_by_their_age(lake, monkeypatch):
    from dataraft_dbt.engines.snowflake.engine import SnowflakeEngine
    from dataraft_dbt.store.staged import finish_commit

    monkeypatch.delattr(SnowflakeEngine, "recently_mentioned")
    publish(lake, 1)
    crash_at("snowflake", "merge", lambda: publish(lake, 2))
    publish(lake, 3)
    publish(lake, 4)
    assert "pending" in lake.stored()
    monkeypatch.setattr(finish_commit, "_SURELY_QUIET", timedelta())
    publish(lake, 5)
    assert lake.stored() == [*["part"] * 4, "shown"]
