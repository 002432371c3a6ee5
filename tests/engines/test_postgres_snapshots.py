"""A reader whose snapshot is older than a release gets all of it, or an error."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.interception import at_step
from support.postgres_server import PASSWORD

import dataraft_dbt as dr

psycopg = pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = pytest.mark.xdist_group("postgres")

OLD, NEW = "select 1 as id", "select generate_series(1, 3) as id"
# Each gives 3 for the new release, and another number for none of it.
QUERIES = [
    "select count(*) from {}",
    "select max(id) from {}",
    "select count(v.id) from generate_series(1, 5) as g left join {} as v on v.id = g",
    "select count(v.id) from generate_series(1, 5) as g full join {} as v on v.id = g",
    "select count(*) from generate_series(1, 5) as g join {} as v on v.id = g",
    "select 3 - count(*) from generate_series(1, 3) g where not exists (select from {} where id=g)",
    "select count(*) from generate_series(1, 5) as g where g in (select id from {})",
]


@pytest.fixture
def pg(postgres_warehouse):
    postgres_warehouse.lake = postgres_warehouse.config(grants=["analyst"])
    return postgres_warehouse


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("dataraft_dbt.engines.postgres.visibility.MAX_FROZEN_BYTES", -1)


@pytest.fixture(params=["small", "large"])
def expected(request):
    """What an older snapshot gets."""
    if request.param == "large":
        request.getfixturevalue("large")
    return 3 if request.param == "small" else "try again"


def outcome(connection, query):
    try:
        with connection.transaction():
            return connection.execute(query).fetchone()[0]
    except psycopg.errors.SerializationFailure:
        return "try again"


def test_a_transaction_that_began_before_an_erasure_from_the_first_part(pg, expected, monkeypatch):
    monkeypatch.setattr("dataraft_dbt.store.sharing.MIN_ROWS", 1)
    runs = [pg.put_as_written(f"select generate_series(1, {n}) as id").publish() for n in (3, 4)]
    assert len(runs[1].record.slices) == 2
    with pg.server.connect("analyst") as reader:
        reader.execute("begin isolation level repeatable read; select 1")
        dr.erase(pg.lake, where={"id": 2}, reason="asked", apply=True)
        query = QUERIES[0].format(pg.name("published", "orders"))
        assert outcome(reader, query) == expected
        reader.execute("rollback")
        assert outcome(reader, query) == 3
    assert dr.verify(pg.lake).problems == ()


def test_a_transaction_that_began_before_a_prune_trimmed_the_first_part(pg, expected, monkeypatch):
    monkeypatch.setattr("dataraft_dbt.store.sharing.MIN_ROWS", 1)
    rows = "select i as id, {} as n from generate_series(1, {}) as t(i)"
    runs = [pg.put_as_written(rows.format(*given)).publish() for given in [("i", 2), (7, 3)]]
    assert len(runs[1].record.slices) == 2
    with pg.server.connect("analyst") as reader:
        reader.execute("begin isolation level repeatable read; select 1")
        assert dr.prune(pg.lake, keep=1, apply=True).hidden_rows == 2
        assert outcome(reader, QUERIES[0].format(pg.name("published", "orders"))) == 3
        query = QUERIES[0].format(pg.name("products", runs[1].outputs.table))
        assert outcome(reader, query) == "try again"
        reader.execute("rollback")
        assert outcome(reader, query) == 3
    assert dr.verify(pg.lake).problems == ()


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
@pytest.mark.parametrize("new", [NEW, f"select 'moved' as first, id from ({NEW}) as t"])
def test_a_transaction_that_began_before_the_publication(pg, expected, isolation, new):
    pg.publish(OLD)
    with pg.server.connect("analyst") as reader:
        reader.execute(f"begin isolation level {isolation}; select 1")
        run = pg.publish(new)
        views = pg.name("published", "orders"), pg.name("products", run.outputs.table)
        queries = [query.format(view) for view in views for query in QUERIES]
        assert {outcome(reader, query) for query in queries} == {expected}
        reader.execute("commit")
        assert {outcome(reader, query) for query in queries} == {3}
    assert dr.verify(pg.lake).ok


def test_a_transaction_that_began_before_the_release_that_is_rolled_back_to(pg, large):
    view = pg.name("published", "orders")
    with pg.server.connect("analyst") as before, pg.server.connect("analyst") as after:
        before.execute("begin isolation level repeatable read; select 1")
        pg.publish(NEW)
        after.execute("begin isolation level repeatable read; select 1")
        pg.publish(OLD)
        dr.rollback(pg.lake, "orders")
        assert [outcome(r, QUERIES[0].format(view)) for r in (before, after)] == ["try again", 3]


def test_readers_at_the_default_isolation_that_wait_for_the_commit(pg, expected, monkeypatch):
    from dataraft_dbt.engines.postgres.writer import PostgresWriter

    pg.publish(OLD)
    view, server = pg.name("published", "orders"), f"{pg.namespace}_self"
    pg.sql(
        f"""create extension if not exists postgres_fdw;
        create server {server} foreign data wrapper postgres_fdw
          options (host '127.0.0.1', port '{pg.server.port}', dbname 'shop');
        create user mapping for public server {server}
          options (user 'analyst', password '{PASSWORD}');
        create foreign table analytics.remote (id int) server {server}
          options (schema_name '{pg.namespace}_published', table_name 'orders');
        create function analytics.counted() returns bigint stable language plpgsql
          as $$ begin return ({QUERIES[2].format(view)}); end $$;
        create materialized view analytics.kept as {QUERIES[2].format(view)}""",
        "postgres",
    )
    older = [
        "select count(*) from analytics.remote",
        "select analytics.counted()",
        "refresh materialized view analytics.kept; table analytics.kept",
    ]
    plain, apply, reads = [query.format(view) for query in QUERIES], PostgresWriter._apply, []

    def read(query):
        with pg.server.connect("postgres") as reader:
            try:
                cursor = reader.execute(query)
            except psycopg.errors.SerializationFailure:
                return "try again"
            cursor.nextset()
            return cursor.fetchone()[0]

    def apply_and_let_readers_queue(*arguments):
        apply(*arguments)
        reads.extend(pool.submit(read, query) for query in older + plain)
        deadline = time.monotonic() + 30
        while pg.sql("select count(*) from pg_locks where not granted")[0][0] < len(reads):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    monkeypatch.setattr(PostgresWriter, "_apply", apply_and_let_readers_queue)
    with ThreadPoolExecutor(len(older + plain)) as pool:
        pg.publish(NEW)
    assert [read.result() for read in reads] == [expected] * len(older) + [3] * len(plain)


def test_the_guard_leaves_a_consumers_plan_as_it_was(pg, large):
    part = pg.part(pg.publish("select generate_series(1, 20000) % 50 as id"))
    pg.sql(f"analyze {part}")

    def plan(relation):
        with pg.server.connect() as reader:
            reader.execute("set parallel_setup_cost = 0; set min_parallel_table_scan_size = 0")
            query = f"select count(*) from {relation} a join {relation} b using (id) where id < 9"
            [([found],)] = reader.execute(f"explain (format json) {query}").fetchall()
        return sorted(steps(found["Plan"]))

    def steps(node):
        if node["Node Type"] != "Result":
            yield node["Node Type"], node["Parallel Aware"], node["Plan Rows"]
        for child in node.get("Plans", []):
            yield from steps(child)

    assert plan(pg.name("published", "orders")) == plan(part)


def test_what_cannot_be_frozen_is_guarded(pg):
    pg.publish(OLD)
    count = QUERIES[0].format(pg.name("published", "orders"))
    for column in ["makeaclitem(0, 10, 'select', false)", "repeat('x', 3000000)"]:
        with pg.server.connect() as reader:
            reader.execute("begin isolation level repeatable read; select 1")
            pg.put_as_written(f"select id, {column} as t from ({NEW}) as t").publish()
            assert outcome(reader, count) == "try again"
        assert pg.sql(count) == [(3,)]


def test_a_check_that_meets_a_newer_release_starts_again(pg, large, monkeypatch):

    pg.publish(OLD, model="customers")
    pg.sql(
        "create function analytics.customer_count() returns bigint stable language plpgsql as "
        f"$$ begin return ({QUERIES[0].format(pg.name('published', 'customers'))}); end $$"
    )
    rule = "{name: three, check: analytics.customer_count() = 3}"
    contract = f"{{dialect: postgres, columns: {{id: {{}}}}, rules: [{rule}]}}"
    with at_step("Checking", lambda: pg.publish(NEW, model="customers")):
        assert pg.publish(OLD, contract).status == "published"


@pytest.mark.parametrize("edit", [("WHERE", "WHERE false AND"), ("COALESCE", "GREATEST")])
def test_verify_notices_an_edited_guard(pg, large, edit):
    pg.publish(NEW)
    view = pg.name("published", "orders")
    [(query,)] = pg.sql(f"select pg_get_viewdef('{view}'::regclass)")
    pg.sql(f"create or replace view {view} as {query.replace(*edit)}")
    assert [problem.kind for problem in dr.verify(pg.lake).problems] == ["view"]


def test_a_store_from_before_the_guards_gets_them_with_a_rollback(pg):
    pg.publish(NEW)
    pg.publish(OLD)
    for function in ("is_seen", "require_seen", "refuse"):
        pg.sql(f"drop function {pg.name('_dataraft_store', function)}")
    assert dr.verify(pg.lake).ok
    dr.rollback(pg.lake, "orders")
    assert pg.sql(QUERIES[0].format(pg.name("published", "orders")), "analyst") == [(3,)]
    assert dr.verify(pg.lake).ok


def test_a_transaction_that_locks_the_view_first_keeps_its_release(pg, large):
    pg.publish(NEW)
    view = pg.name("published", "orders")
    with pg.server.connect("analyst") as reader:
        reader.execute(f"begin isolation level repeatable read; lock {view} in access share mode")
        reader.execute("select 1")
        with pytest.raises(dr.LakeBusy):
            dr.publish(pg.config(lock_timeout=0.1), pg.result, "orders")
        assert outcome(reader, QUERIES[0].format(view)) == 3
