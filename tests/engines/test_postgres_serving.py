"""The current release reads about as few pages as dbt's table, however its rows are shared."""

import pytest

import dataraft_dbt as dr

pytestmark = pytest.mark.xdist_group("postgres")
QUERIES = [
    "select * from analytics.few join {} t using (id)",
    "select * from {} t where id in (select id from analytics.few)",
    "select * from {} t where id = 7",
    "select * from {} t order by id desc limit 100",
    "select max(id) from {} t",
]


@pytest.fixture
def pg(postgres_warehouse):
    rows = "select g as id, 0 as amount, md5(g::text) as note from generate_series(1, 30000) g"
    pg = postgres_warehouse.put_as_written(rows)
    pg.sql("create unique index on analytics.orders (id)")
    pg.first, pg.view = pg.publish(), pg.name("published", "orders")
    return pg


def night(pg, day):
    pg.sql(f"update analytics.orders set amount = {day} where id % 100 = {day}")
    return pg.publish(waive={"rolled_back": "new rows"})


def pages(pg, query):
    [([found],)] = pg.sql(f"explain (analyze, buffers, timing off, format json) {query}")
    return found["Plan"]["Shared Hit Blocks"] + found["Plan"]["Shared Read Blocks"]


def serving_tables(pg):
    listed = f"select tablename from pg_tables where schemaname = '{pg.namespace}__dataraft_store'"
    return [name for (name,) in pg.sql(listed) if name.startswith("shown_")]


def test_lookups_joins_and_ends_use_the_index_after_nights_of_changes(pg):
    pg.sql("create table analytics.few as select g * 1999 as id from generate_series(1, 10) g")
    for day in range(1, 7):
        assert night(pg, day).record.shared_rows >= 28_000
    pg.sql("analyze analytics.few, analytics.orders")
    for query in QUERIES:
        assert pages(pg, query.format(pg.view)) <= 3 * pages(pg, query.format("analytics.orders"))
    assert len(serving_tables(pg)) == 1


def test_it_follows_rollbacks_and_erasures_and_is_not_copied_for_an_unchanged_table(pg):
    night(pg, 1)
    [table] = serving_tables(pg)
    pg.publish()
    assert serving_tables(pg) == [table]
    third = night(pg, 2)
    dr.rollback(pg.lake, "orders")
    assert pg.sql(f"select sum(amount) from {pg.view}") == [(300,)]
    dr.erase(pg.lake, where={"id": 101}, reason="asked", apply=True)
    [erased] = serving_tables(pg)
    assert pg.sql(f"select sum(amount) from {pg.name('_dataraft_store', erased)}") == [(299,)]
    assert dr.verify(pg.lake).problems == ()
    dr.rollback(pg.lake, "orders", pg.first.id)
    assert serving_tables(pg) == []
    dr.rollback(pg.lake, "orders", third.id)
    dr.retire(pg.lake, "orders")
    assert serving_tables(pg) == []


def test_verify_finds_a_changed_value_and_a_rollback_mends_it(pg):
    run = night(pg, 1)
    table = pg.unguard("_dataraft_store", *serving_tables(pg))
    pg.sql(f"update {table} set amount = 9 where id = 7")
    [problem] = dr.verify(pg.lake).problems
    assert f"does not show release {run.id}" in problem.message
    dr.rollback(pg.lake, "orders", run.id)
    assert (dr.verify(pg.lake).problems, len(serving_tables(pg))) == ((), 1)
    assert pages(pg, f"select * from {pg.view} where id = 7") < 10


def test_a_releases_comment_goes_with_it_and_an_administrators_stays(pg):
    def described(day, text):
        pg.sql(f"update analytics.orders set amount = {day} where id = {day}")
        pg.publish(contract=dr.Contract(description=text, extra_columns="allow"))
        return pg.sql(f"select obj_description('{pg.view}'::regclass)")[0][0]

    assert [described(1, "one"), described(2, "two"), described(2, "three")] == [
        "one",
        "two",
        "three",
    ]
    pg.sql(f"comment on view {pg.view} is 'mine'")
    assert described(3, "four") == "mine"
