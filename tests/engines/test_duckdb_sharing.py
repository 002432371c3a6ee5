"""What DuckDB's own values, collations and fast paths could get wrong in a shared release."""

import duckdb
import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import freezer
from dataraft_dbt.store import row_matching, sharing

ROWS = "select range as id, 'v' || range % 7 as v from range({}, {})"


@pytest.fixture(autouse=True)
def small_tables_share(monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)


def layout(run):
    return [(piece.part.table, piece.shown) for piece in run.record.snapshot.slices]


@pytest.mark.parametrize(
    ("change", "joins"),
    [
        ("select 1", []),
        (f"insert into orders {ROWS.format(-3000, 0)}", []),
        ("update orders set v = 'new' where id % 100 = 7", [1]),
        ("delete from orders where id % 100 = 7; insert into orders values (7, 'new')", [1]),
        ("delete from orders where id between 9000 and 20000 or id < 3000", []),
        (
            "create or replace table orders as from orders where id % 100 <> 7 union all "
            "select 7, 'new'",
            [3, 1],
        ),
        ("create or replace table orders as from orders order by hash(id)", [1]),
    ],
)
def test_rows_that_keep_their_order_need_no_large_join(shop, monkeypatch, change, joins):
    found, join = [], row_matching.Matcher._join

    def counting(self, pairs, **options):
        found.append(len(pairs))
        return join(self, pairs, **options)

    monkeypatch.setattr(row_matching.Matcher, "_join", counting)
    monkeypatch.setattr(row_matching, "WINDOW_ROWS", 120_000)
    monkeypatch.setattr(row_matching, "GLANCE_FROM_ROWS", 200_000)
    first = shop.publish(ROWS.format(0, 300_000))
    shop.sql(change)
    assert layout(shop.publish())[0][0] == layout(first)[0][0]
    assert found == joins
    for one, other in [("orders", "published.orders"), ("published.orders", "orders")]:
        assert shop.sql(f"from {one} except all from {other}") == []


def test_rows_are_paired_whatever_became_of_their_row_ids(shop, monkeypatch, tmp_path):
    monkeypatch.setattr(freezer, "_LARGE_ROWS", 1)
    shop.put(ROWS.format(0, 400_000)).sql("delete from orders where id % 5 < 2")
    first = shop.publish()
    assert first.record.parts[0].gaps == 160_000
    for day, change in enumerate(
        [
            "delete from orders where id % 100 = 3",
            "update orders set v = 'new' where id % 100 = 4",
            "create or replace table orders as from orders",  # which numbers them anew
            "delete from orders where id % 100 = 7",
        ],
        1,
    ):
        shop.sql(f"{change}; checkpoint")
        part, rows = layout(shop.publish())[0]
        assert (part, rows) == (layout(first)[0][0], 240_000 - 4000 * (day - (day > 2)))
        for one, other in [("orders", "published.orders"), ("published.orders", "orders")]:
            assert shop.sql(f"from {one} except all from {other}") == []
    dr.mirror(shop.lake, tmp_path / "mirror")
    dr.restore(restored := tmp_path / "restored.duckdb", tmp_path / "mirror")
    for place in (shop.lake, tmp_path / "mirror", restored):
        assert dr.source_release(place, "orders", first.id).to_arrow().num_rows == 240_000
        assert dr.verify(place).ok


def test_ids_whose_hashes_collide_stay_apart(shop):
    ids = "select format('ORDER-0{}-ITEM-0{}', range // 10, range % 10) as id from range(100)"
    shop.sql(f"create table ids as {ids}")
    twins = shop.sql("select min(id), max(id) from ids group by hash(id) having count(*) > 1")
    one, other = twins[0] if twins else ("ORDER-00-ITEM-01", "ORDER-01-ITEM-00")
    shop.publish(f"from ids where id <> '{one}'")
    run = shop.publish(f"from ids where id <> '{other}' order by id desc")
    assert [rows for _, rows in layout(run)] == [98, 1]
    assert shop.read() == sorted(shop.sql("from orders"))


def test_a_release_has_few_parts_however_many_appends(shop):
    shop.put(ROWS.format(0, 20_000))
    with duckdb.connect(shop.lake) as connection:
        parts = {}
        for day in range(40):
            connection.execute(f"insert into orders {ROWS.format(day * 100, day * 100 + 100)}")
            slices = dr.publish(connection, shop.result, "orders").record.snapshot.slices
            assert len(slices) <= freezer.DuckDbFreezer.max_parts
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
    first = shop.publish(f"select range as id, {before} as v from range(3)")
    second = shop.publish(f"select range as id, {after} as v from range(3)")
    assert first.record.parts != second.record.parts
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
    monkeypatch.setattr(freezer, "_LARGE_ROWS", large_rows)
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


@pytest.mark.new_duckdb
@pytest.mark.parametrize("is_altered", [False, True])
def test_a_part_whose_older_guard_allows_an_alter_is_measured_and_gets_the_new(shop, is_altered):
    first = shop.publish(ROWS.format(0, 5000))
    part = shop.name("_dataraft_store", first.record.parts[0].table)
    shop.sql(
        f"create or replace trigger no_update before update on {part} for each statement "
        "insert into _dataraft_store.write_guard select error('immutable')"
    )
    change = "alter table {} alter v type text using upper(v)"
    for table in (part, "orders") if is_altered else ():
        shop.sql(change.format(table))
    second = shop.publish()
    assert (layout(second) == layout(first)) != is_altered
    dr.compact(shop.lake)
    part = shop.name("_dataraft_store", second.record.parts[0].table)
    with pytest.raises(duckdb.DependencyException):
        shop.sql(change.format(part))
    with pytest.raises(duckdb.InvalidInputException, match="immutable"):
        shop.sql(f"update {part} set v = 'x'")


def test_a_view_is_read_once_and_shared_only_if_it_gave_the_same_rows(shop):
    shop.sql(f"drop table orders; create view orders as {ROWS.format(0, 5000)}")
    assert layout(shop.publish()) == layout(shop.publish())
    shop.sql("create or replace view orders as select random() as v from range(2000)")
    half = "{columns: {v: {}}, rules: [{name: half, check: v < 0.5, severity: warn}]}"
    for _ in range(2):
        run = shop.publish(None, half, waive={"breaking_change": "other columns"})
        assert run.quality.check("half").failed_rows == (dr.collect(run)["v"] >= 0.5).sum()
    assert dr.verify(shop.lake).parts == 3


def test_columns_named_like_ours_are_the_users(shop):
    select = (
        "select -range as rowid, 1 as _dataraft_row, 2 as _dataraft_place, 3 as word from range({})"
    )
    shop.publish(select.format(2000))
    assert len(layout(shop.publish(select.format(2500) + " where range <> 9"))) == 2
    assert shop.read() == sorted(shop.sql("from orders"))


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
