"""Users' views on `published.*`, which belong to a role that the publisher is no member of."""

import pytest
from support.interception import at_step

import dataraft_dbt as dr

psycopg = pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = pytest.mark.xdist_group("postgres")


@pytest.fixture
def pg(postgres_warehouse):
    pg = postgres_warehouse
    pg.lake, pg.view = pg.config(grants=["analyst"]), pg.name("published", "orders")
    pg.sql("grant usage, create on schema analytics to analyst")
    return pg


def analyst(pg, statement):
    return pg.sql(statement.format(pg.view), "analyst")


def release(pg, columns):
    return pg.put_as_written(f"select {columns}").publish(waive={"rolled_back": "new rows"})


def formers(pg):
    store = f"{pg.namespace}__dataraft_store"
    return len(pg.sql(f"select 1 from pg_views where schemaname = '{store}'"))


def test_views_follow_every_release_that_has_the_columns_they_use(pg):
    first = release(pg, "1 as id, 'a' as s, array[[1]] as l")
    analyst(
        pg,
        """create view analytics.board as select s, id, l from {0};
        create view analytics.above as select id from analytics.board;
        create materialized view analytics.kept as select id from {0};
        create view analytics.counted as select count(*) from {0};
        create function analytics.top() returns int begin atomic select max(id) from {0}; end""",
    )

    def require_shown(number, text, columns):
        assert [row[:2] for row in analyst(pg, "table analytics.board")] == [(text, number)]
        analyst(pg, "refresh materialized view analytics.kept")
        others = "select *, analytics.top() from analytics.above, analytics.kept, analytics.counted"
        assert analyst(pg, others) == [(number, number, 1, number)]
        with pg.server.connect("analyst") as reader:
            assert [c.name for c in reader.execute(f"table {pg.view}").description] == columns
        assert dr.verify(pg.lake).ok

    release(pg, "2 as id, 'b' as s, array[2] as l, true as appended")
    require_shown(2, "b", ["id", "s", "l", "appended"])
    dr.rollback(pg.lake, "orders")
    require_shown(1, "a", ["id", "s", "l"])
    analyst(pg, "create view analytics.later as select id from {}")
    release(pg, "3 as id, 0.5 as middle, 'c' as s, array[3] as l")
    require_shown(3, "c", ["id", "middle", "s", "l"])
    release(pg, "array[4] as l, 'd'::varchar(5) as s, 4::smallint as id")
    require_shown(4, "d", ["l", "s", "id"])
    assert (analyst(pg, "table analytics.later"), formers(pg)) == ([(4,)], 2)
    dr.rollback(pg.lake, "orders", first.id)
    assert len(dr.prune(pg.lake, keep=0, apply=True).releases) == 3
    require_shown(1, "a", ["id", "s", "l"])


@pytest.mark.parametrize(
    ("reader", "columns", "fault"),
    [
        (
            "view analytics.v as select s from {}",
            "1 id",
            "analytics.v uses the column s, which goes",
        ),
        ("view analytics.v as select 1 from {} where s > ''", "1 id", "column s, which goes"),
        ("view analytics.v as select id, to_json(o) from {} o", "1 id", "column s, which goes"),
        ("view analytics.v as select id from {}", "1.5 id", "changes from integer to numeric"),
        (
            "function analytics.f() returns setof {0} language sql as 'table {0}'",
            "'a' s, 1 id",
            r"analytics.f\(\) uses its row type",
        ),
    ],
)
def test_a_change_that_would_break_a_reader_is_refused_by_name(pg, reader, columns, fault):
    first = release(pg, columns)
    current = release(pg, "2 as id, 'b' as s")
    analyst(pg, f"create {reader}")
    with pytest.raises(dr.LakeError, match=fault):
        dr.rollback(pg.lake, "orders", first.id)
    with pytest.raises(dr.LakeError, match=fault):
        release(pg, columns)
    assert dr.source_release(pg.lake, "orders").release == current.id
    assert (analyst(pg, "table {}"), formers(pg)) == ([(2, "b")], 0)


def test_a_view_is_protected_after_a_change_of_columns_too_and_leaves_nothing(pg):
    release(pg, "1 as id, 'a' as s")
    analyst(pg, "create view analytics.board as select s from {}")
    release(pg, "'b' as s")
    with pytest.raises(dr.LakeError, match=r"analytics\.board uses the column s"):
        release(pg, "3 as id")
    with pytest.raises(dr.LakeError, match=r"published\.orders would .* analytics\.board depends"):
        dr.retire(pg.lake, "orders")
    analyst(pg, "drop view analytics.board")
    dr.retire(pg.lake, "orders")
    assert formers(pg) == 0


def test_a_view_made_midway_on_a_column_that_goes_raises_and_gives_no_nulls(pg, monkeypatch):

    release(pg, "1 as id, 'a' as s")

    def make_views():
        for column in ("id", "s"):
            analyst(pg, f"create view analytics.{column} as select {column} from {{}}")

    with at_step("Checking", make_views):
        release(pg, "2 as id")
    assert analyst(pg, "table analytics.id") == [(2,)]
    with pytest.raises(psycopg.errors.RaiseException, match="no longer has the text column s"):
        analyst(pg, "table analytics.s")


@pytest.mark.parametrize("options", ["", "with (security_invoker = on)"])
def test_a_revoke_reaches_a_view_that_was_made_on_other_columns(pg, options):
    release(pg, "1 as id, 'a' as s")
    analyst(pg, f"create view analytics.board {options} as select s from {{}}")
    release(pg, "'b' as s")
    pg.sql(f"revoke select on {pg.view} from analyst")
    with pytest.raises(psycopg.errors.RaiseException, match=r"board reads .* no longer may"):
        analyst(pg, "table analytics.board")
    pg.sql(f"grant select on {pg.view} to analyst")
    assert analyst(pg, "table analytics.board") == [("b",)]


def test_a_view_in_the_way_is_named_only_in_the_hold_of_its_own_asset(pg):
    models = ["orders", "customers"]
    dr.publish_bundle(pg.lake, pg.put("select 1 as id, 2 as bonus").result, models)
    pg.sql(f"create view analytics.layoffs as select bonus from {pg.name('published', 'orders')}")
    with pytest.raises(dr.LakeError, match="layoffs"):
        dr.publish_bundle(
            pg.lake, pg.put("select 1 as id").result, models, business_date="2025-03-01"
        )
    notes = {one.asset: one.note for one in dr.list_assets(pg.lake)}
    assert ("analytics.layoffs" in notes["orders"], notes["customers"]) == (
        True,
        "held with orders",
    )
    pg.sql("drop view analytics.layoffs")
