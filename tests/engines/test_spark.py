"""What Spark and Databricks do beyond the conformance suite."""

import logging
import os
import signal
import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.interception import POSITIVE, before, crash_at, intercepted

import dataraft_dbt as dr
from dataraft_dbt.contracts.rule_sql import parse_rule
from dataraft_dbt.engines.errors import Collision, Forbidden, NotFound, QueryError
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.lookup import connect, label_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.policies import read_query
from dataraft_dbt.engines.spark.session import sorted_error
from dataraft_dbt.engines.spark.types import common_type

NO_CACHE = {"set:hiveconf:spark.sql.catalog.spark_catalog.cache-enabled": "false"}
ON_BOTH = [pytest.param(e, marks=pytest.mark.xdist_group("spark")) for e in ("spark", "databricks")]


@pytest.fixture(params=ON_BOTH)
def house(request):
    return request.getfixturevalue(f"{request.param}_warehouse")


@pytest.mark.parametrize(
    ("reported", "common"),
    [
        ("timestamp", "timestamptz"),
        ("string collate UTF8_LCASE", "varchar"),
        ("array<decimal(10,2)>", "decimal(10,2)[]"),
        ("map<string,array<timestamp_ntz>>", "map(varchar, timestamp[])"),
        ('struct<a b:float,c,"d:struct<e:binary>>', 'struct("a b" real, "c,""d" struct("e" blob))'),
        ("interval day to second", "interval"),
    ],
)
def test_a_reported_type_gets_the_common_spelling(reported, common):
    assert common_type(reported) == common


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("[DELTA_CONCURRENT_APPEND] Files were added by hunter2", Collision),
        ("[INSUFFICIENT_PERMISSIONS] User does not have SELECT on Table 'a.b.c'", Forbidden),
        ("x.Y: Error running query: [TABLE_OR_VIEW_NOT_FOUND] x.Z: The table `a`", NotFound),
        ("[RequestId=1-a ErrorClass=TABLE_DOES_NOT_EXIST.RESOURCE_DOES_NOT_EXIST] `a`", NotFound),
        ("[CAST_INVALID_INPUT] The value 'hunter2 [TABLE_OR_VIEW_NOT_FOUND]'", QueryError),
        ("java.lang.RuntimeException: no sure value: [PERMISSION_DENIED] hunter2", QueryError),
    ],
)
def test_an_error_gets_its_kind_and_quotes_no_data(text, kind):
    error = sorted_error(text)
    assert type(error) is kind and "hunter2" not in str(error)


@pytest.mark.parametrize(
    "check",
    [
        "reflect('java.lang.System', 'getenv', 'HOME') = ''",
        "secret('scope', 'key') = ''",
        "exists (select transform(id) using 'cat' as (a) from {{ this }})",
    ],
)
def test_a_rule_runs_no_code_and_reads_no_secret(check):
    with pytest.raises(dr.ContractError, match="A rule reads only"):
        parse_rule(check, "spark", "expression")


@pytest.mark.parametrize(
    ("query", "said", "tables"),
    [
        ("select extract(year from t.d), 'user(' from (s.t join `U` on true)", [], ["s.t", "u"]),
        ("select user from c.s.t where current_user = 'a'", ["calls current_user()"], ["c.s.t"]),
        ("select c.s.mask(x) from t", ["calls mask(), so there is no telling"], ["t"]),
        ("select * from identifier('s.t')", ["calls identifier(), so there is no"], []),
        ("select from from", ["has SQL that dataraft can't read"], []),
    ],
)
def test_a_views_query_is_followed_or_else_refused(query, said, tables):
    faults, found = read_query(query, "databricks")
    assert len(faults) == len(said) and all(map(str.startswith, faults, said))
    assert sorted(map(".".join, found)) == tables


def test_a_session_that_the_server_has_ended_is_replaced(spark_server):
    from TCLIService.ttypes import TCloseSessionReq

    with dr.Lake(spark_server.url) as lake:
        for client in lake.engine.session._idle:
            client._connection.client.CloseSession(
                TCloseSessionReq(client._connection.sessionHandle)
            )
        assert lake.engine.rows("select current_timezone()") == [("UTC",)]


def test_a_server_with_icebergs_extensions_is_refused_for_writing(spark_server):
    def with_extensions(sql, run):
        name = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
        return [("spark.sql.extensions", name)] if sql == "set spark.sql.extensions" else run()

    with intercepted("spark", with_extensions), pytest.raises(dr.ConfigError, match="extensions"):
        dr.Lake(spark_server.url)


def test_a_filter_on_a_release_finds_nan(spark_warehouse):
    """Iceberg's bounds for a file leave it out."""
    house = spark_warehouse
    house.publish("(values (1, 1.5::double), (2, 'NaN'::double)) t(id, f)")
    assert house.sql(f"select id from {house.name('published', 'orders')} where f > 9") == [(2,)]


def test_a_server_that_is_not_there_is_named_without_the_password():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with pytest.raises(dr.LakeError, match=f"Can't reach spark://127.0.0.1:{port}") as error:
        dr.list_assets(f"spark://me:hunter2@127.0.0.1:{port}")
    assert "hunter2" not in str(error.value)


def test_a_profile_of_another_method_is_refused():
    with pytest.raises(dr.ConfigError, match="needs `method: thrift`"):
        connect(Profile("spark", {"method": "odbc", "host": "127.0.0.1"}), write=True, timeout=1)


def test_airflows_connections_become_urls():
    from dataraft_dbt.engines.databricks import airflow_connection as databricks
    from dataraft_dbt.engines.databricks.connection import profile_of, ways_to_log_in
    from dataraft_dbt.engines.spark import airflow_connection as spark

    def connection(host, **extra):
        return SimpleNamespace(
            conn_id="c", host=host, port=None, login="me", password="p@ss", extra_dejson=extra
        )

    found = spark.location_of(connection("h", auth_mechanism="LDAP"))
    assert found == "spark://me:p%40ss@h/?auth=LDAP"
    assert label_of(found) == "spark://h:10000/spark_catalog"
    where = {"http_path": "/sql/1.0/warehouses/x", "catalog": "Main"}
    found = databricks.location_of(connection("https://h/", **where))
    assert (label_of(found), profile_of(found).settings["token"]) == (
        "databricks://h:443/main",
        "p@ss",
    )
    found = databricks.location_of(connection("h", service_principal_oauth=True, **where))
    login = {"client_id": "me", "client_secret": "p@ss", "auth_type": "oauth-m2m"}
    assert ways_to_log_in(profile_of(found).settings)[0] == login
    with pytest.raises(dr.ConfigError, match="lacks the extra `http_path`"):
        databricks.location_of(connection("h"))


def test_a_bundle_is_copied_from_one_moment_and_in_its_partitions(house):
    house.put("select 1 as id", "customers")
    house.sql(f"drop table {house.schema}.orders")
    creating = f"create table {house.schema}.orders using {house.format} partitioned by (id)"
    house.sql(f"{creating} as select 1 as id, 'a' as note")

    def write_to_both():
        house.sql(f"insert into {house.schema}.orders values (2, 'b')")
        house.sql(f"insert into {house.schema}.customers values (2)")

    with before(house.engine, "create table", write_to_both):
        runs = dr.publish_bundle(house.lake, house.result, ["orders", "customers"]).runs
    assert house.read() == [(1, "a")]
    assert house.read("customers") == [(1,)]
    with dr.Lake(house.lake) as lake:
        snapshot = runs["orders"].record.snapshot
        part = lake.engine.description(Relation(snapshot.store, snapshot.parts[0].table))
    assert part.layout == " partitioned by (`id`)"
    house.sql(f"drop table {house.schema}.orders")
    assert house.read() == [(1, "a")]
    house.put("select 1 as id")


def test_a_callers_connection_keeps_its_settings_and_gives_the_same_verdict(house):
    is_spark = house.engine == "spark"
    zone = "spark.sql.session.timeZone" if is_spark else "timezone"
    house.put("select 1 as id, timestamptz '2025-03-01 00:30:00+00' as at")
    contract = "{columns: {id: {}, at: {}}, rules: [{name: r, check: 'day(at) = 1'}]}"
    connection = house.server.connect(**{"configuration": NO_CACHE} if is_spark else {})
    with closing(connection), closing(connection.cursor()) as cursor:
        run = dr.publish(house.config(connection), house.result, "orders", house.contract(contract))
        assert dr.source_release(house.config(connection), "orders").to_arrow().num_rows == 1
        cursor.execute(f"set {zone}")
        assert cursor.fetchall()[0][1] == "America/St_Johns"
    assert dr.get_run(house.lake, "orders").id == run.id


def test_a_setting_that_the_caller_changes_meanwhile_is_pinned_and_kept(spark_server):
    connection, key = spark_server.connect(configuration=NO_CACHE), "spark.sql.caseSensitive"
    with closing(connection), closing(connection.cursor()) as cursor, dr.Lake(connection) as lake:
        for value in ("true", "false", "true"):
            cursor.execute(f"set {key}={value}")
            assert lake.engine.rows("select ID from range(1)") == [(0,)]
            cursor.execute(f"set {key}")
            assert cursor.fetchall() == [(key, value)]


def test_a_callers_connection_that_caches_tables_is_refused(spark_server):
    connection = spark_server.connect()
    with closing(connection), pytest.raises(dr.ConfigError, match="would miss new releases"):
        dr.list_assets(connection)


def test_an_open_lake_sees_the_releases_of_others(spark_warehouse):
    house = spark_warehouse
    house.publish("select 1 as id")
    with dr.Lake(house.lake) as lake:
        first = dr.get_run(lake, "orders").id
        assert house.publish("select 2 as id").id == dr.get_run(lake, "orders").id != first


def test_a_digest_is_the_same_in_dbts_session_and_tells_nested_values_apart(spark_warehouse):
    house, digests = spark_warehouse, set()
    same = "cast(0.0000000001 as decimal(38,18)) as d, timestamp_ntz '2025-03-09 02:30:00' as t"
    twins = ["array('a', 'b')", "array('a,1:b')", "array('a', null)", "array('a')", "array('~')"]
    with dr.Lake(house.lake) as lake:
        engine, table = lake.engine, Relation(house.schema, "orders")
        for value in twins:
            house.put_as_written(f"select {same}, {value} as v")
            digests.add(ours := engine.measure(table))
        with engine.as_dbt(""):
            assert engine.rows("select current_timezone()") == [("America/St_Johns",)]
            assert engine.measure(table) == ours
    assert len(digests) == len(twins)


def test_a_wide_struct_and_a_variable_come_back_whole(spark_warehouse):
    members = {f"m{number}": number for number in range(40)}
    listed = ", ".join(f"'{name}', {number}" for name, number in members.items())
    spark_warehouse.put_as_written(f"select named_struct({listed}) as wide")
    spark_warehouse.publish(idempotency_key="${env:HOME}")
    assert spark_warehouse.read() == [(members,)]
    assert spark_warehouse.publish(idempotency_key="${env:HOME}").is_replay


def test_a_decimal_that_spark_would_round_stops_the_check(spark_warehouse):
    rows = "select cast(0.100000000000000001 as decimal(38,18)) as n"
    contract = "{columns: {n: {}}, rules: [{name: r, check: 'n + n = 0.2'}]}"
    assert spark_warehouse.failures(rows, contract) == {"r": "error"}
    assert spark_warehouse.failures(rows.replace("00000000000000001", ""), contract) == {}


def test_a_view_that_asks_who_reads_it_is_refused_also_beneath_another(house):
    schema = house.schema
    house.sql(f"drop table {schema}.customers")
    house.put("select 1 as id, 'current_user' as note")
    try:
        house.sql(f"create view {schema}.mine as select id from {schema}.orders where note <> 'x'")
        house.sql(f"create view {schema}.customers as select m.id from {schema}.mine as m")
        assert house.publish(model="customers").status == "published"
        house.sql(f"alter view {schema}.mine as select id from {schema}.orders where note = user()")
        with pytest.raises(dr.PublicationRefused, match=r"mine, which calls user\(\)"):
            house.publish(model="customers")
    finally:
        for view in ("customers", "mine"):
            house.sql(f"drop view if exists {schema}.{view}")
        house.put("select 1 as id", "customers")


def test_a_switch_alters_the_view_and_logs_no_statement(house, caplog):
    house.publish("select 1 as id")
    house.put("(values (2), (-77001)) t(id)")
    sent = []
    caplog.clear()
    caplog.set_level(logging.INFO, "databricks.sql.unsafe")  # whose records only pytest gets
    caplog.set_level(logging.INFO)
    with intercepted(house.engine, lambda sql, run: sent.append(sql) or run()):
        house.publish(None, POSITIVE, waive={"id.min": "known"})
    assert [sql for sql in sent if "-77001" in sql] and "77001" not in caplog.text
    assert [sql for sql in sent if sql.startswith("alter view")]
    assert not [sql for sql in sent if "or replace" in sql]
    described = [sql for sql in sent if sql.startswith("describe table extended")]
    assert sum(house.schema in sql for sql in described) == 1


def test_ctrl_c_cancels_a_statement_on_the_server(spark_server):
    slow = "select max(xxhash64(sha2(cast(id as string), 512))) from range(0, 100000000000, 1, 2)"
    threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with dr.Lake(spark_server.url, read_only=True) as lake:
        with pytest.raises(KeyboardInterrupt):
            lake.engine.rows(slow)
            time.sleep(5)
        # It had both of the server's cores, so this would wait for it.
        assert lake.engine.rows("select max(id) from range(3)") == [(2,)]


def test_a_write_whose_client_goes_away_runs_to_its_end(spark_warehouse):
    """An interrupted commit could leave the table locked."""
    house = spark_warehouse
    table = f"{house.schema}.slow"
    house.sql(f"create table {table} (slept string) using iceberg")
    sleep = "java_method('java.lang.Thread', 'sleep', 4000 + id)"
    with dr.Lake(house.lake) as lake, pytest.raises(KeyboardInterrupt):
        threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
        lake.engine.rows(f"insert into {table} select {sleep} from range(1)")
    deadline = time.monotonic() + 60
    while not house.sql(f"select 1 from {table}"):
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_a_ledger_that_two_could_commit_to_is_refused(spark_warehouse):
    house = spark_warehouse
    house.publish("select 1 as id")
    weaker = "set tblproperties ('write.merge.isolation-level' = 'snapshot')"
    house.sql(f"alter table {house.name('_dataraft', 'entries')} {weaker}")
    with pytest.raises(dr.LakeError, match="two writers could both commit"):
        house.publish("select 2 as id")
    assert house.read() == [(1,)]


def test_a_retirement_that_dies_after_its_rename_is_finished_by_the_next_write(spark_warehouse):
    house = spark_warehouse
    run = house.publish("select 1 as id")
    with dr.Lake(house.lake, read_only=True) as lake:
        published = lake.store.published
        emptying = f"alter view {lake.engine.qualified(Relation(published, 'retired_'))[:-1]}"
    crash_at(house.engine, emptying, lambda: dr.retire(house.lake, "orders"))
    assert dr.verify(house.lake).problems == ()
    dr.prune(house.lake, release=run.id, apply=True)
    with dr.Lake(house.lake, read_only=True) as lake:
        [left] = lake.engine.names(published)
    assert house.rows("published", left) == [("retired",)]
    assert dr.verify(house.lake).problems == ()


def test_a_view_that_a_slow_publisher_makes_during_a_retirement_goes_too(spark_warehouse):
    house, made = spark_warehouse, []

    def keeping(sql, run):
        made.extend([sql] * (sql.startswith("create view") and "_published`.`orders`" in sql))
        return run()

    def making_it_again(sql, run):
        rows = run()
        if " rename to " in sql and "retired_" in sql:
            house.server.sql(made.pop())
        return rows

    with intercepted(house.engine, keeping):
        house.publish("select 1 as id")
    with intercepted(house.engine, making_it_again):
        dr.retire(house.lake, "orders")
    assert not made and dr.verify(house.lake).problems == ()


def test_a_lock_that_a_broken_commit_left_is_named():
    error = sorted_error(
        "org.apache.hive.service.cli.HiveSQLException: Error running query: "
        "org.apache.iceberg.exceptions.CommitFailedException: org.apache.iceberg.hive."
        "LockException: Timed out after 181479 ms waiting for lock on _dataraft.events\n\tat org"
    )
    assert "a lock on _dataraft.events" in str(error) and "hive.txn.timeout" in str(error)
