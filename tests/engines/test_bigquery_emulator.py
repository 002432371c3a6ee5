"""The strict layer refuses what BigQuery refuses, so that the other tests mean something."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.bigquery import VIEWER, principal

pytestmark = pytest.mark.bigquery
ANN = principal("ann")
ANALYSED = {"labels": {}}


@pytest.fixture
def server(bigquery_server):
    bigquery_server.reset()
    bigquery_server.sql(
        "create schema d; create table d.t as select 1 as id, date '2025-01-01' as day;"
        "create view d.v as select id from d.t; create snapshot table d.s clone d.t"
    )
    return bigquery_server


def refused(message):
    from google.api_core.exceptions import GoogleAPICallError

    return pytest.raises(GoogleAPICallError, match=message)


def change(server, dataset, entry):
    client = server.client()
    found = client.get_dataset(dataset)
    found._properties["access"].append(entry)
    client.update_dataset(found, ["access_entries"])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("begin transaction; create table d.n (a int64); commit transaction", "in a transaction"),
        ("create snapshot table d.n clone d.v", "type VIEW"),
        ("create table d.n clone d.v", "type VIEW"),
        ("insert into d.s (id) values (2)", "immutable"),
        ("alter table d.s add column a int64", "type SNAPSHOT"),
        ("drop table d.s", "type SNAPSHOT"),
        ("select * from d.T", "Not found"),
        ("select * from d.t for system_time as of timestamp '2020-01-01'", "snapshot time"),
        (f"grant `{VIEWER}` on table d.t to 'ann'", "unknown type"),
        (f"grant `{VIEWER}` on table d.t to '{principal('misspelt')}'", "does not exist"),
    ],
)
def test_what_bigquery_refuses_is_refused(server, statement, message):
    with refused(message):
        server.sql(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "select id || 'a' = 1 is null or not id from d.t",
        "select id::string from d.t",
        "select 1; insert into d.t (id) select '2'",
        "assert (select strlen('a')) = 1",
    ],
)
def test_the_analyser_rejects_what_duckdb_would_run(server, statement):
    with refused("400"):
        server.sql(statement, **ANALYSED)
    assert [sql for _, sql in server.reset()] == [statement]


def test_a_transaction_that_meets_another_is_aborted_even_on_other_rows(server):
    from google.cloud.bigquery import ConnectionProperty, QueryJobConfig

    server.sql("insert into d.t (id) values (2)")
    opened = server.client().query("begin transaction", QueryJobConfig(create_session=True))
    first = {
        "connection_properties": [ConnectionProperty("session_id", opened.session_info.session_id)]
    }
    server.sql("update d.t set id = 10 where id = 1", **first)
    with refused("aborted due to concurrent update against table shop:d.t"):
        server.sql("begin transaction; update d.t set id = 20 where id = 2; commit transaction")
    server.sql("begin transaction; insert into d.t (id) values (3); commit transaction")
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(server.sql, "update d.t set id = id + 1 where id = 10")
        time.sleep(0.2)
        server.sql("commit transaction", **first)
        queued.result()
    assert server.sql("select id from d.t order by id") == [(2,), (3,), (11,)]


def test_nan_is_unequal_and_unordered(server):
    server.sql("create table d.f as select cast('nan' as float64) as x union all select 1.0")
    compared = "select x = x, x != x, x > 0, x between 0 and x from d.f where is_nan(x)"
    assert server.sql(compared) == [(False, True, False, False)]
    assert math.isnan(server.sql("select min(x) from d.f")[0][0])


def test_bytes_are_billed_limited_and_recorded_with_the_labels(server):
    with server.recording() as jobs:
        assert server.client().query_and_wait("select id from d.v").total_bytes_processed == 8
        job = server.client().query("select id from d.t")
        server.sql("select count(*) from d.t", maximum_bytes_billed=1, labels={"app": "ours"})
    assert job.total_bytes_billed == 10 * 2**20
    assert [one["bytes_billed"] for one in jobs] == [10 * 2**20, 10 * 2**20, 0]
    assert jobs[-1]["labels"] == {"app": "ours"}
    with refused("exceeded limit for bytes billed: 1000"):
        server.sql("select id from d.t", maximum_bytes_billed=1000)
    with refused("invalid characters"):
        server.sql("select 1", labels={"app": "Ours"})


def test_a_required_partition_filter_reaches_clones_and_views(server):
    server.sql(
        "create table d.p partition by day options (require_partition_filter = true) as "
        "select * from d.t; create table d.c clone d.p; create view d.w as select * from d.c"
    )
    for where in ("true", "day is null or id = 1"):
        with refused("partition elimination"):
            server.sql(f"select id from d.w where {where}")
    assert server.sql("select id from d.w where (day is null or day is not null)") == [(1,)]
    server.sql("alter table d.c set options (require_partition_filter = false)")
    assert server.sql("select id from d.w") == [(1,)]


def test_a_dataset_that_begins_with_an_underscore_is_hidden(server):
    server.sql("create schema _h")
    listed = server.sql("select schema_name from INFORMATION_SCHEMA.SCHEMATA")
    assert ("d",) in listed and ("_h",) not in listed
    with refused("hidden"):
        change(server, "_h", {"view": {"projectId": "shop", "datasetId": "d", "tableId": "v"}})


def test_a_job_stays_in_one_location(server):
    server.sql("create schema far options (location = 'EU')")
    with refused("not found in location EU"):
        server.sql("create snapshot table far.s clone d.t")


def test_a_datasets_default_expiry_reaches_a_snapshot(server):
    server.sql("create schema e options (default_table_expiration_days = 1)")
    server.sql("create snapshot table e.s clone d.t options (description = 'a'); ")
    server.sql(
        "create table e.c clone d.t; alter table e.c set options (expiration_timestamp=null)"
    )
    snapshot, clone = map(server.client().get_table, ("e.s", "e.c"))
    assert (snapshot.expires - snapshot.created).days == 1
    assert clone.expires is None


def test_a_snapshot_has_the_rows_of_its_moment_without_the_streaming_buffer(server):
    assert server.client().insert_rows_json("d.t", [{"id": 2}]) == []
    [(moment,)] = server.sql("select current_timestamp()")
    server.sql("insert into d.t (id) values (3)")
    then = f"d.t for system_time as of timestamp '{moment}'"
    server.sql(f"create snapshot table d.n clone {then}", **ANALYSED)
    assert server.sql(f"select id from {then} order by id") == [(1,), (2,)]
    assert server.sql("select id from d.n") == [(1,)]
    assert server.client().get_table("d.t").streaming_buffer.estimated_rows == 1
    server.flush()
    assert server.sql("create table d.c clone d.t; select count(*) from d.c") == [(3,)]


def test_a_reader_needs_a_role_on_the_view_and_the_view_an_authorization(server):
    server.sql("create schema p; create view p.v as select id from d.t")
    with refused("Access Denied: Table shop:p.v"):
        server.sql("select * from p.v", ANN)
    server.sql(f"grant `{VIEWER}` on view p.v to '{ANN}'", **ANALYSED)
    with refused("Access Denied: Table shop:d.t"):
        server.sql("select * from p.v", ANN)
    views = {"dataset": {"projectId": "shop", "datasetId": "p"}, "targetTypes": ["VIEWS"]}
    change(server, "d", {"dataset": views})
    view = server.client().get_table("p.v")
    view.view_query = "select id + 1 as next from d.t"
    assert server.client().update_table(view, ["view_query"]).schema[0].name == "next"
    assert server.sql("select * from p.v", ANN) == [(2,)]
    for denied in ("select * from d.t", "assert (select id from d.t) = 1", "drop view p.v"):
        with refused("Access Denied"):
            server.sql(denied, ANN)
    with refused("Access Denied"):
        server.client(ANN).get_table("d.t")
    server.sql(f"revoke `{VIEWER}` on view p.v from '{ANN}'")
    with refused("Access Denied"):
        server.sql("select * from p.v", ANN)


def test_a_clone_keeps_policy_tags_and_row_access_policies_and_a_query_keeps_neither(server):
    from google.cloud.bigquery import PolicyTagList, SchemaField

    client, tags = server.client(), PolicyTagList(["projects/shop/taxonomies/1/policyTags/2"])
    table = client.get_table("d.t")
    table.schema = [SchemaField("id", "INT64", policy_tags=tags), table.schema[1]]
    client.update_table(table, ["schema"])
    policy = "create row access policy {} on d.t grant to ('{}') filter using ({})"
    server.sql(policy.format("others", ANN, "id > 1"))
    with refused("full access"):
        server.sql("create table d.c clone d.t")
    server.sql(policy.format("everything", principal("owner"), "true"))
    server.sql("create table d.c clone d.t; create table d.q as select * from d.t")
    server.sql(f"grant `{VIEWER}` on schema d to '{ANN}'")
    assert [client.get_table(t).schema[0].policy_tags for t in ("d.c", "d.q")] == [tags, None]
    assert [server.sql(f"select id from {t}", ANN) for t in ("d.c", "d.q")] == [[], [(1,)]]


def test_dbt_builds_its_tables(built_on_bigquery, bigquery_server):
    assert bigquery_server.sql("select id from analytics.payments") == [(1,)]
