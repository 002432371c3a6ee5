"""A large table takes a faster way into a part, which must hold the same rows in the same order."""

import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb import freezer

# More rows than a row group holds, so that several threads write them.
MANY = "from range(300000) as t(i)"
COLUMNS = {
    "extremes": "if(i % 2 = 0, 9223372036854775807 - i, -9223372036854775808 + i)::bigint as a, "
    "if(i % 2 = 0, 2147483647 - i, -2147483648 + i)::int as b, nullif(i, 5) as c",
    "decimals": "(i / 100)::decimal(9, 2) as a, (i / 100)::decimal(18, 3) as b, "
    "(if(i % 2 = 0, 1, -1) * (repeat('9', 38)::hugeint - i))::decimal(38, 0) as c",
    "times": "case i when 1 then 'infinity' when 2 then '-infinity' else make_timestamp(i) end "
    "as a, a::timestamptz as b, make_timestamp(i)::timestamp_ns as c, "
    "make_timestamp(i * 1000000)::timestamp_s as d",
    "text": "if(i % 9 = 0, null, md5(i::text) || chr(0) || 'é') as a, to_json(i) as b, "
    "['it''s', 'a, \"b\"'][1 + i % 2]::enum('it''s', 'a, \"b\"') as c, i::text::blob as d",
    "nested": "[i] as a, {'x y': md5(i::text), 'select': i} as b",
    "odd names": 'i as "a ""b"" c", md5(i::text) as "select", -i as _dataraft_row',
}


@pytest.fixture(autouse=True)
def every_table_is_large(monkeypatch):
    monkeypatch.setattr(freezer, "_LARGE_ROWS", 1)


def assert_release_is_the_table(shop):
    for probe in [
        "select column_name, column_type from (describe {})",
        "select count(*), sum(hash(n, line)) from "
        "(select row_number() over () as n, line::text as line from {} as line)",
    ]:
        assert shop.sql(probe.format("published.orders")) == shop.sql(probe.format("orders"))
    assert dr.verify(shop.lake).ok


@pytest.mark.parametrize("columns", COLUMNS)
def test_values_types_and_order_are_kept(shop, columns):
    shop.publish(f"select {COLUMNS[columns]} {MANY}")
    assert_release_is_the_table(shop)


@pytest.mark.parametrize("deleted", ["i < 10", "i % 1000 = 3", "i > 299990", "i % 12 > 0"])
def test_row_numbers_rise_and_their_gaps_are_counted_whatever_was_deleted(shop, deleted):
    shop.put(f"select i, md5(i::text) as t {MANY}")
    shop.sql(f"delete from orders where {deleted}")
    first = shop.publish()
    steps = f"select _dataraft_row as n, n - lag(n, 1, 0) over () as step from {shop.part(first)}"
    found = shop.sql(f"select min(step), max(n), sum(step - 1) from ({steps})")
    [piece] = first.record.slices
    assert found[0][0] >= 1
    assert found[0][1:] == (piece.rows, piece.part.gaps)

    shop.sql("insert into orders select -range, md5(range::text) from range(5000)")
    second = shop.publish()
    assert [piece.shown for piece in second.record.snapshot.slices] == [first.rows, 5000]
    assert_release_is_the_table(shop)


def test_compression_suits_the_whole_column_and_not_just_its_start(shop):
    run = shop.publish(
        "select (hash(if(i < 30000, i, i // 3000)) >> 1)::bigint as v from range(1000000) as t(i)"
    )
    shop.sql("checkpoint")
    stored = f"select compression from pragma_storage_info('{shop.part(run)}') where column_id = 0"
    assert ("RLE",) in shop.sql(stored)
