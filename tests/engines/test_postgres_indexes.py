"""A release on PostgreSQL is as quick to look into as dbt's table."""

import pytest

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

pytestmark = pytest.mark.xdist_group("postgres")
ROWS = 'select i as id, md5(i::text) as "odd USING name" from generate_series(1, 30000) as t(i)'


def plan(pg, condition):
    query = f"explain select * from {pg.name('published', 'orders')} where {condition}"
    return "\n".join(line for (line,) in pg.sql(query))


def test_shared_and_new_parts_get_the_models_indexes_and_statistics(postgres_warehouse):
    pg = postgres_warehouse.put_as_written(ROWS)
    pg.sql("alter table analytics.orders add primary key (id)")
    first = pg.publish()
    assert "Seq Scan" not in plan(pg, "id = 5")

    pg.sql('create index "an index" on analytics.orders ("odd USING name" desc)')
    pg.sql("update analytics.orders set id = -id where id % 10 = 0")
    run = pg.publish()
    assert run.record.parts[0] == first.record.parts[0]
    for condition in ("id = 5", """ "odd USING name" = 'A'"""):
        assert not any(
            f"Seq Scan on {s.part.table}" in plan(pg, condition) for s in run.record.slices
        )
    names = ", ".join(f"'{part.table}'" for part in run.record.parts)
    analyzed = f"select count(distinct tablename) from pg_stats where tablename in ({names})"
    assert pg.sql(analyzed) == [(3,)]
    assert dr.verify(pg.lake).ok


def test_no_index_ties_a_release_to_a_users_function(postgres_warehouse):
    pg = postgres_warehouse.put_as_written(ROWS)
    pg.sql("create function analytics.twice(x int) returns int immutable return 2 * x")
    pg.sql("create index on analytics.orders (analytics.twice(id))")
    pg.publish()
    pg.sql("drop table analytics.orders; drop function analytics.twice restrict")
    assert len(pg.read()) == 30000


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("1.0", "1.00"),
        ("0::float8", "'-0'::float8"),
        ("interval '1 month'", "interval '30 days'"),
        ("'{\"a\": 1}'::json", "'{\"a\":1}'::json"),
        ("'[0:0]={1}'::int[]", "'{1}'::int[]"),
        ("'a'::bpchar", "'a '::bpchar"),
    ],
)
def test_values_that_only_look_equal_are_not_shared(postgres_warehouse, monkeypatch, before, after):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    pg, rows = (
        postgres_warehouse,
        "select i, case when i = 1 then {} end as v from generate_series(1, 9) i",
    )
    pg.put_as_written(rows.format(before)).publish()
    run = pg.put_as_written(rows.format(after)).publish()
    assert [piece.shown for piece in run.record.slices] == [8, 1]
    text = "select t::text from {} as t order by i"
    assert pg.sql(text.format(pg.name("published", "orders"))) == pg.sql(
        text.format("analytics.orders")
    )
