"""Releases share parts, and still equal the live relation exactly."""

import random

import duckdb
import pytest
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import freezing, sharing

ROWS = "select range as id, 'v' || range % 7 as v from range({}, {})"


def layout(run):
    return [(piece.part.table, piece.rows) for piece in run.record.snapshot.slices]


def test_unchanged_appended_and_recently_replaced_rows_are_not_copied_again(shop):
    first = shop.publish(ROWS.format(0, 300_000))
    [(base, _)] = layout(first)
    assert layout(shop.publish()) == [(base, 300_000)]
    shop.sql(f"insert into orders {ROWS.format(300_000, 303_000)}")
    appended = shop.publish()
    assert [rows for _, rows in layout(appended)] == [300_000, 3000]
    shop.sql("delete from orders where id >= 299000; insert into orders values (-1, 'new')")
    replaced = shop.publish()
    assert (layout(replaced)[0], layout(replaced)[1][1]) == ((base, 299_000), 1)
    assert shop.read() == sorted(shop.sql("from orders"))
    rows = dr.diff(shop.lake, "orders", key=["id"]).rows
    assert (rows.added, rows.removed, rows.changed, rows.unchanged) == (1, 4000, 0, 299_000)

    plan = dr.prune(shop.lake, keep=1, apply=True)
    assert [part.name for part in plan.parts] == [layout(appended)[1][0]]
    assert len(shop.read()) == 299_001
    assert dr.verify(shop.lake).ok


def test_the_whole_contract_runs_on_shared_rows(shop):
    contract = "{columns: {id: {min: %d}, v: {}}, key: [id]}"
    shop.publish(ROWS.format(0, 5000), contract % 0)
    assert shop.failures(None, contract % 10) == {"id.min": 10}
    shop.sql("insert into orders values (7, 'again')")
    assert shop.failures(None, contract % 0) == {"key": 2}


def test_a_release_has_few_parts_however_many_appends(shop):
    shop.put(ROWS.format(0, 20_000))
    with duckdb.connect(shop.lake) as connection:
        parts = {}
        for day in range(40):
            connection.execute(f"insert into orders {ROWS.format(day * 100, day * 100 + 100)}")
            slices = dr.publish(connection, shop.result, "orders").record.snapshot.slices
            assert len(slices) <= sharing.MAX_PARTS
            parts |= {piece.part.table: piece.part.rows for piece in slices}
    assert sum(parts.values()) < 20_000 + 4 * 4000


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("0.0::double", "'-0.0'::double"),
        ("interval 1 month", "interval 30 days"),
        ("[]::int[]", "null::int[]"),
        ("[[1],[2]]", "[[1,2]]"),
        ("['NULL']", "[null::text]"),
        ("0::hugeint", "-1::hugeint"),
        ("'a' collate nocase", "'A' collate nocase"),
        ("'a' collate nocase", "'a'"),
        ("'a'::enum('a', 'b')", "'a'::enum('a', 'c')"),
        ("1::int", "1::bigint"),
        ("{'f': 0.0::double}", "{'f': '-0.0'::double}"),
        ("union_value(a := 1)::union(a int, b int)", "union_value(b := 1)::union(a int, b int)"),
        ("'12:00:00+00'::timetz", "'13:00:00+01'::timetz"),
    ],
)
def test_values_that_only_look_equal_are_never_shared(shop, before, after):
    first = shop.publish(f"select {before} as v from range(3)")
    second = shop.publish(f"select {after} as v from range(3)")
    assert layout(first) != layout(second)
    probe = "select typeof(v), v::text, v::text = upper(v::text) from {}"
    assert shop.sql(probe.format("published.orders")) == shop.sql(probe.format("orders"))
    assert dr.verify(shop.lake).ok


@pytest.mark.parametrize("collations", [("collate nocase", ""), ("", "collate nocase")])
@pytest.mark.parametrize(
    ("value", "text"),
    [("'a' {}", "v"), ("['a' {}]", "v[1]"), ("{{'f': ['a' {}]}}", "v.f[1]")],
)
@pytest.mark.parametrize("large_rows", [1, 10**9])
def test_a_release_compares_text_as_the_table_does(
    shop, monkeypatch, collations, value, text, large_rows
):
    monkeypatch.setattr(freezing, "_LARGE_ROWS", large_rows)
    for collation in collations:
        shop.publish(f"select {value.format(collation)} as v from range(2000)")
        probe = f"select count(*) filter ({text} = 'A') from {{}}"
        assert shop.sql(probe.format("published.orders")) == shop.sql(probe.format("orders"))


@pytest.mark.parametrize(
    "tampering",
    [
        "update {} set v = 'x' where id = 4000",
        "delete from {} where id = 4000",
        "insert into {} values (1, 'x', 1)",
        "update {} set _dataraft_row = 8001 - _dataraft_row where id in (3999, 4000)",
        "alter table {} alter v type text using upper(v)",
        "update {} set v = 'x' where id = 9; update orders set v = 'x' where id = 9",
        "drop table {}",
    ],
)
def test_a_tampered_part_is_not_passed_on(shop, tampering):
    first = shop.publish(ROWS.format(0, 5000))
    shop.sql(tampering.format(shop.part(first)))
    second = shop.publish()
    assert shop.read() == sorted(shop.sql("from orders"))
    problems = dr.verify(shop.lake).problems
    assert problems
    assert all(second.id not in problem.releases for problem in problems)


def test_a_view_is_read_once_and_shared_only_if_it_gave_the_same_rows(shop):
    shop.sql(f"drop table orders; create view orders as {ROWS.format(0, 5000)}")
    assert layout(shop.publish()) == layout(shop.publish())
    shop.sql("create or replace view orders as select random() as v from range(2000)")
    half = "{columns: {v: {}}, rules: [{name: half, check: v < 0.5, severity: warn}]}"
    for _ in range(2):
        run = shop.publish(None, half)
        assert run.quality.check("half").failed_rows == (dr.collect(run)["v"] >= 0.5).sum()
    assert dr.verify(shop.lake).parts == 3


def test_columns_named_like_ours_are_the_users(shop):
    select = "select -range as rowid, 1 as _dataraft_row, 2 as _dataraft_place from range({})"
    shop.publish(select.format(2000))
    assert len(layout(shop.publish(select.format(2500)))) == 2
    assert shop.read() == sorted(shop.sql("from orders"))


@pytest.mark.parametrize("seed", range(4))
def test_every_surviving_release_equals_a_plain_copy(shop, seed, monkeypatch, tmp_path):
    monkeypatch.setattr(sharing, "MIN_SHARED_ROWS", 1)
    monkeypatch.setattr(sharing, "_GLANCE_ROWS", 2)
    monkeypatch.setattr(sharing, "MAX_PARTS", 4)
    monkeypatch.setattr(freezing, "_LARGE_ROWS", 1 if seed % 2 else 10**9)
    pick = random.Random(seed)
    shop.put("select range::int as id, range % 3 as v, md5(id::text) as t from range(60)")
    copies, shared = {}, 0
    with duckdb.connect(shop.lake) as connection:
        for step in range(40):
            n = pick.randrange(70 + step)
            append = f"insert into orders (id) select {60 + step} from range({pick.randrange(9)})"
            connection.execute(
                pick.choice(
                    [append] * 12
                    + ["select 1", f"delete from orders where id >= {57 + step}"] * 2
                    + [
                        f"update orders set v = {pick.choice(['null', '9'])} where id = {n}",
                        f"update orders set t = upper(t) where id = {n}",
                        f"delete from orders where id = {n}",
                        "create or replace table orders as from orders order by id desc",
                        f"alter table orders add column c{step} double default 0.5",
                        f"alter table orders alter id type {pick.choice(['int', 'bigint'])}",
                    ]
                )
            )
            run = dr.publish(connection, shop.result, "orders", waive={"rolled_back": "changed"})
            connection.execute(f"create table copy_{run.id} as from orders")
            copies[run.id] = run.outputs.table
            shared += len(layout(run)) > 1
            if pick.random() < 0.1 and step:
                dr.rollback(connection, "orders", pick.choice(list(copies)))
            if pick.random() < 0.2:
                for entry in dr.prune(connection, keep=pick.randrange(1, 6), apply=True).releases:
                    del copies[entry.run]
                dr.mirror(connection, tmp_path / "mirror")
        dr.mirror(connection, tmp_path / "mirror")
        for release, view in copies.items():
            found, copy = (
                connection.sql(f"from products.{view}"),
                connection.table(f"copy_{release}"),
            )
            assert (found.columns, found.types) == (copy.columns, copy.types)
            assert found.order("all").fetchall() == copy.order("all").fetchall()
            sources = [
                dr.source_release(x, "orders", release) for x in (connection, tmp_path / "mirror")
            ]
            assert rows_of(sources[0]) == rows_of(sources[1])
        assert dr.verify(connection).ok
    assert shared > 10
    assert dr.verify(tmp_path / "mirror").ok


@pytest.mark.new_duckdb
def test_a_variant_keeps_its_own_type(shop):
    first = shop.publish("select 1::variant as v")
    second = shop.publish("select '1'::variant as v")
    assert shop.sql("select variant_typeof(v) from published.orders") == [("VARCHAR",)]
    assert first.record.snapshot.digest != second.record.snapshot.digest
    assert not dr.diff(shop.lake, "orders").is_equal


@pytest.mark.parametrize(
    ("value", "read"),
    [("null", None), ("[]", []), ("[null]", [None]), ("{'a': 1, 'b': null}", {"a": 1, "b": None})],
)
def test_a_null_with_no_type_is_shared_and_reads_as_itself(shop, tmp_path, value, read):
    first = shop.publish(f"select range as id, {value} as v from range(2000)")
    assert layout(shop.publish()) == layout(first)
    dr.mirror(shop.lake, tmp_path / "mirror")
    for place in (shop.lake, tmp_path / "mirror"):
        release = dr.source_release(place, "orders")
        assert release.to_arrow()["v"].to_pylist() == [read] * 2000
        assert release.to_duckdb().select("v").fetchall() == [(read,)] * 2000
        assert dr.verify(place).ok
