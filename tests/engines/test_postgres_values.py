"""Values leave PostgreSQL whole, and a digest follows them and nothing else."""

import datetime as dt
import random
from decimal import Decimal

import duckdb
import pyarrow
import pytest

import dataraft_dbt as dr
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.standard import literal

pytestmark = pytest.mark.xdist_group("postgres")

VALUES = {
    "'-Infinity'::float8": float("-inf"),
    "0.1::float8 + 0.2": 0.30000000000000004,
    "5e-324::float8": 5e-324,
    "false": False,
    "1 / 3.0": Decimal("0.33333333333333333333"),
    "1200.000::numeric": Decimal(1200),
    "0.000000000000000000000000000000000000000000::numeric": Decimal(0),
    "1234::numeric(3, -2)": Decimal(1200),
    "1e40::numeric": Decimal(10**40),
    "'\\x00ff'::bytea": b"\0\xff",
    "''::bytea": b"",
    "'a'::char(3)": "a  ",
    "time '23:59:59.5'": dt.time(23, 59, 59, 500000),
    "timestamp '0001-01-01'": dt.datetime.min,
    "interval '-1 year -2 months 3 days -04:00:00.25'": (-14, 3, -14400250000000),
    "'{\"a\":  [1]}'::json": '{"a":  [1]}',
    "'10.0.0.1'::inet": "10.0.0.1",
    "array['a\"', null, 'NULL', '']": ['a"', None, "NULL", ""],
    "array[[1.5, null], [2, 3]]": [[Decimal("1.5"), None], [2, 3]],
    "array[date '2025-03-01']": [dt.date(2025, 3, 1)],
    "array[true]": [True],
    "'{}'::int[]": [],
}
AS_TEXT = {
    "timestamp '294276-12-31'": "294276-12-31 00:00:00",
    "'[0:1]={1,2}'::int[]": "[0:1]={1,2}",
}


def select_all(values):
    columns = ", ".join(f"{sql} as c{n}" for n, sql in enumerate(values))
    return f"select v.* from (select {columns}) v right join (values (true), (false)) b(b) on b"


def assert_holds(source, values):
    rows = [list(row.values()) for row in source.to_arrow().to_pylist()]
    assert sorted(rows, key=lambda row: row[0] is None) == [
        [*values.values()],
        [None] * len(values),
    ]


def test_each_type_arrives_whole_from_the_lake_and_a_mirror(postgres_warehouse, tmp_path):
    pg = postgres_warehouse.put_as_written(select_all(VALUES))
    pg.publish()
    assert_holds(dr.source_release(pg.lake, "orders"), VALUES)
    dr.mirror(pg.lake, tmp_path / "mirror")
    assert_holds(dr.source_release(tmp_path / "mirror", "orders"), VALUES)
    pg.publish()
    assert dr.diff(pg.lake, "orders").rows.unchanged == 2


def test_exports_of_a_number_with_no_size_are_read_together(postgres_warehouse, tmp_path):
    pg, totals = postgres_warehouse, ["10.5", "1234.125", "0.33333333333333333333", "-7"]
    for day, total in enumerate(totals):
        pg.put_as_written(f"select sum({total}::numeric) as total, array[{total}::numeric] as l")
        pg.publish()
        dr.mirror(pg.lake, tmp_path / "mirror")
        source = dr.source_release(tmp_path / "mirror" if day % 2 else pg.lake, "orders")
        assert source.to_arrow().schema.types[0] == pyarrow.decimal128(38, 20)
        dr.export(source, tmp_path / f"{day}.parquet")
    with duckdb.connect() as reader:
        found = reader.execute(f"from '{tmp_path}/*.parquet' order by 1").fetchall()
    assert found == [(total, [total]) for total in sorted(map(Decimal, totals))]
    assert dr.export(source, tmp_path / "out.csv").path.read_text().splitlines()[1][:3] == "-7,"

    pg.put_as_written("select unnest(array[-1e29, 0.5]) as total").publish()
    assert pg.read() == [(Decimal("-1e29"),), (Decimal("0.5"),)]


def test_what_arrow_cannot_hold_arrives_as_text(postgres_warehouse, tmp_path):
    postgres_warehouse.put_as_written(select_all(AS_TEXT)).publish()
    dr.mirror(postgres_warehouse.lake, tmp_path / "mirror")
    for place in (postgres_warehouse.lake, tmp_path / "mirror"):
        source = dr.source_release(place, "orders")
        assert_holds(source, AS_TEXT)
        assert tuple(AS_TEXT.values()) in source.to_duckdb().fetchall()


def test_infinite_and_distant_times_arrive_as_they_do_from_duckdb(postgres_warehouse, shop):
    select = (
        "select cast(s as date) as d, cast(s as timestamptz) as z "
        "from (values ('infinity'), ('-infinity'), ('2025-03-01 12:00:00+00'), (null), "
        "('12345-03-01 12:00:00.5+00'), ({})) t(s)"
    )
    found = []
    for warehouse, ancient in [
        (postgres_warehouse, "'0044-03-15 01:00:00+00 BC'"),
        (shop, "'0044-03-15 (BC) 01:00:00+00'"),
    ]:
        getattr(warehouse, "put_as_written", warehouse.put)(select.format(ancient)).publish()
        days, times = dr.source_release(warehouse.lake, "orders").to_arrow().columns
        found.append([days.cast(pyarrow.int32()), times.cast(pyarrow.int64())])
    assert found[0] == found[1]


def test_random_texts_arrive_whole_over_many_batches(postgres_warehouse):
    pick = random.Random(3)
    texts = ["".join(pick.choices("\"\\,()\n\r '\ufeffé😀N", k=n % 7)) for n in range(3000)]
    texts.append("x" * 5_000_000)
    rows = ", ".join(f"({n}, {literal(text)})" for n, text in enumerate(texts))
    postgres_warehouse.put_as_written(f"select * from (values {rows}) t(n, s)").publish()
    assert postgres_warehouse.read() == list(enumerate(texts))


def test_a_half_read_stream_holds_up_nothing(postgres_warehouse):
    pg = postgres_warehouse
    pg.publish("select id from generate_series(1, 1000) t(id)")
    with dr.Lake(pg.config(lock_timeout=1)) as lake:
        batches = dr.source_release(lake, "orders").to_batches()
        read = next(batches).num_rows
        dr.publish(lake, pg.result, "orders")
        assert len(dr.prune(pg.config(lock_timeout=1), keep=1, apply=True).releases) == 1
        assert read < 1000 == read + sum(batch.num_rows for batch in batches)


def test_a_digest_ignores_row_order_and_nothing_else(postgres_warehouse):
    def digest(rows, columns="a, t"):
        postgres_warehouse.put(f"(values {rows}) v({columns})")
        with dr.Lake(postgres_warehouse.lake) as lake:
            return lake.engine.measure(Relation("analytics", "orders"))

    base = "(1, 'x'), (2, '')"
    others = ["(2, 'x'), (1, '')", "(1, 'x'), (2, null)", "(1::bigint, 'x'), (2, '')"]
    others += [f"{base}, (1, 'x'), (1, 'x')", f"{base}, (2, ''), (2, '')"]
    assert digest(base) == digest("(2, ''), (1, 'x')")
    assert len({digest(base), digest(base, "a, b"), *map(digest, others)}) == 7


def test_a_view_is_copied_as_dbts_session_sees_it(postgres_warehouse):
    postgres_warehouse.sql(
        "drop table analytics.orders; create view analytics.orders as "
        "select (timestamptz '2025-03-01 23:00Z')::date as day"
    )
    postgres_warehouse.publish()
    assert postgres_warehouse.read() == [(dt.date(2025, 3, 2),)]


def test_integer_keys_are_judged_exactly(postgres_warehouse):
    contract = "{columns: {id: {}}, key: [id]}"
    ids = ", ".join(f"({n})" for n in [-(2**63) + 1, -65, -64, -1, 0, 63, 64, 2**63 - 1])
    assert postgres_warehouse.failures(f"(values {ids}) t(id)", contract) == {}
    assert postgres_warehouse.failures(f"(values {ids}, (-1)) t(id)", contract) == {"key": 2}
