"""Each engine's types give the same values by every way of reading, from a lake or its mirror."""

import csv
import datetime as dt
import random
from decimal import Decimal

import duckdb
import pandas
import pyarrow.parquet
import pytest

import dataraft_dbt as dr
from dataraft_dbt.diagnosis.cases import TWINS, as_text, cast

# For each column, two values that are easily taken for one another. `TWINS` has the plain types.
EVERYWHERE = {
    "single": ("cast(0.5 as real)", "cast(0.25 as real)"),
    "code": tuple(f"cast('550e8400-e29b-41d4-a716-44665544000{n}' as uuid)" for n in (1, 2)),
    "items": ("array[9007199254740993, null]", "array[9007199254740993]"),
}
TYPES = {
    "bigquery": {
        "bytes": ("from_hex('00ff')", "from_hex('00')"),
        "items": ("[9007199254740993, 1]", "[9007199254740993]"),
        "record": tuple(f"struct({n} as n, 'x' as s)" for n in "12"),
    },
    "duckdb": EVERYWHERE
    | {
        "huge": (f"{2**127 - 1}::hugeint", f"{2**127 - 2}::hugeint"),
        "total": ("5::hugeint", "6::hugeint"),
        "unsigned": (f"{2**64 - 1}::ubigint", f"{2**64 - 2}::ubigint"),
        "seconds": tuple(f"timestamp_s '2025-03-01 08:00:0{n}'" for n in (1, 2)),
        "span": ("interval '1 day 1 microsecond'", "interval '1 day'"),
        "bytes": ("'\\x00\\xFF'::blob", "'\\x00'::blob"),
        "label": tuple(f"'{label}'::enum('b', 'a')" for label in "ab"),
        "caseless": ("'a' collate nocase", "'A' collate nocase"),
        "record": tuple(f"{{'n': {2**127 - n}::hugeint, 's': ['x']}}" for n in (1, 2)),
        "pairs": ("map {'k': 1.5}", "map {'k': 1.6}"),
        "fixed": ("[1, 2]::int[2]", "[2, 1]::int[2]"),
    },
    "postgres": EVERYWHERE
    | {
        "rate": ("1.2345::numeric", "1.235::numeric"),
        "share": ("(1 / 3.0) * (2 / 3.0)", "(10 / 2.0) * (4 / 2.0)"),
        "hundreds": ("1234::numeric(3,-2)", "1334::numeric(3,-2)"),
        "padded": ("'a'::char(3)", "'b'::char(3)"),
        "codes": ("array['a'::char(3)]", "array['b'::char(3)]"),
        "span": ("interval '1 day 1 microsecond'", "interval '1 day'"),
        "bytes": ("'\\x00ff'::bytea", "'\\x00'::bytea"),
        "bits": ("''::varbit", "'0'::varbit"),
        "address": ("'10.0.0.9'::inet", "'10.0.0.10'::inet"),
        "grid": ("array[[1, null], [2, 3]]", "array[[1, 2], [2, 3]]"),
        "rates": ("array[1.5]", "array[1.25]"),
        "shares": ("array[(1 / 3.0) * (2 / 3.0)]", "array[1.0]"),
        "Twin": ("1", "2"),
        "twin": ("-3", "-4"),
    },
    "snowflake": {name: pair for name, pair in EVERYWHERE.items() if name not in ("code", "items")}
    | {
        "huge": tuple(f"cast('{10**38 - n}' as number(38,0))" for n in (1, 2)),
        "bytes": ("to_binary('00ff', 'HEX')", "to_binary('00', 'HEX')"),
        "Twin": ("1", "2"),
        "twin": ("-3", "-4"),
    },
    "trino": EVERYWHERE
    | {
        "bytes": ("X'00ff'", "X'00'"),
        "record": tuple(
            f"cast(row({n}, array['x']) as row(n int, s array(varchar)))" for n in "12"
        ),
        "pairs": ("map(array['k', 'j'], array[1.5, 2.5])", "map(array['k'], array[1.5])"),
    },
}
TYPES["spark"] = {
    "single": EVERYWHERE["single"],
    "items": ("array(9007199254740993, null)", "array(9007199254740993)"),
    "bytes": ("X'00ff'", "X'00'"),
    "record": tuple(f"named_struct('n', {n}, 's', array('x'))" for n in "12"),
    "pairs": ("map('k', 1.5, 'j', 2.5)", "map('k', 1.5)"),
}
TYPES["ducklake"] = EVERYWHERE | {
    **{name: TYPES["duckdb"][name] for name in ("total", "unsigned", "seconds", "bytes", "pairs")},
    "huge": (f"{2**126}::hugeint", f"{2**125}::hugeint"),
    "span": ("interval '1 day 1 millisecond'", "interval '1 day'"),
    "record": tuple(f"{{'n': {n}::hugeint, 's': ['x']}}" for n in (1, 2)),
}
BEYOND_DUCKDB = {"share", "shares"}
NESTED = {"items", "record", "pairs", "fixed", "grid", "rates", "shares", "codes"}


def types_on(warehouse):
    with dr.Lake(warehouse.lake) as lake:
        dialect = lake.engine.dialect
    twins = {
        name: tuple(cast(dialect, dialect.literal(as_text(value)), kind) for value in values[:2])
        for name, (kind, values) in TWINS.items()
        if name != "blank"  # whose second value is NULL, like each of the third row's
        and dialect.takes_column("twin", kind)
    }
    return twins | TYPES[warehouse.storage]


def put(warehouse, rows):
    """Publish rows, each a dict of SQL values, as the engine itself reads that SQL."""
    names = ", ".join(f'"{name}"' for name in ["id", *rows[0]])
    values = ", ".join(f"({', '.join([str(id), *row.values()])})" for id, row in enumerate(rows, 1))
    select = f"select * from (values {values}) t({names})"
    getattr(warehouse, "put_as_written", warehouse.put)(select).publish()


def both(warehouse, tmp_path):
    """The lake, and a mirror of it."""
    dr.mirror(warehouse.lake, tmp_path / "mirror")
    return warehouse.lake, tmp_path / "mirror"


def plain(value):
    """One form for a value, whichever library gave it. Text never becomes a number."""
    if isinstance(value, pyarrow.MonthDayNano):
        return dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, dict) and "nanoseconds" in value:
        return plain(pyarrow.MonthDayNano(tuple(value.values())))
    if hasattr(value, "_names"):  # Trino's row
        return plain(dict(zip(value._names, value, strict=True)))
    if isinstance(value, list) and value and isinstance(value[0], dict) and "key" in value[0]:
        return {pair["key"]: pair["value"] for pair in value}
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return dict(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if pandas.isna(value):
        return None
    if type(value) is dt.date:
        return dt.datetime.combine(value, dt.time())
    return str(value) if type(value).__name__ in ("UUID", "IPv4Address") else value


def by_id(names, rows):
    ordered = sorted((list(map(plain, row)) for row in rows), key=lambda row: row[0])
    return dict(zip(names, zip(*ordered, strict=True), strict=True))


def arrow_rows(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def csv_rows(source, path):
    """Numbers are parsed by Python, and the rest by DuckDB."""
    with dr.export(source, path, raw=True).path.open(encoding="utf-8", newline="") as file:
        lines = sorted(list(csv.reader(file))[1:])
    rows = source.select([name for name in source.columns if name not in BEYOND_DUCKDB]).to_duckdb()
    kinds = iter(rows.types)
    columns = []
    for name, texts in zip(source.columns, zip(*lines, strict=True), strict=True):
        if name in BEYOND_DUCKDB:
            numbers = [Decimal(text.strip("[]")) for text in texts[:2]]
            columns.append([*([[n] for n in numbers] if name == "shares" else numbers), None])
        else:
            cast = f"select cast(? as {next(kinds)})"
            columns.append([duckdb.execute(cast, [text]).fetchall()[0][0] for text in texts[:2]])
            last = [] if texts[2] == "[]" else texts[2] or None  # where no array is NULL
            columns[-1].append(int(last) if name == "id" else last)
    return zip(*columns, strict=True)


def ways_to_read(source, folder):
    narrow = source.select([name for name in source.columns if name not in BEYOND_DUCKDB])
    exported = pyarrow.parquet.read_table(dr.export(source, folder / "rows.parquet").path)
    batches = pyarrow.Table.from_batches(list(source.to_batches()))
    return {
        "arrow": by_id(source.columns, arrow_rows(source.to_arrow())),
        "batches": by_id(batches.column_names, arrow_rows(batches)),
        "pandas": by_id(source.columns, source.to_pandas().itertuples(index=False)),
        "polars": by_id(source.columns, source.to_polars().rows()),
        "duckdb": by_id(narrow.columns, narrow.to_duckdb().fetchall()),
        "parquet": by_id(source.columns, arrow_rows(exported)),
        "csv": by_id(source.columns, csv_rows(source, folder / "rows.csv")),
    }


def ids(source):
    return sorted(source.select("id").to_arrow()["id"].to_pylist())


def test_every_way_of_reading_gives_what_sql_gives(warehouse, tmp_path):
    types = types_on(warehouse)
    first, second = ({name: pair[n] for name, pair in types.items()} for n in (0, 1))
    nulls = dict.fromkeys(types, "null")
    put(warehouse, [first, first, nulls])
    put(warehouse, [first, second, nulls])
    view = warehouse.name("published", "orders")
    truth = by_id(["id", *types], warehouse.sql(f"select * from {view}"))
    assert all(values[0] != values[1] for values in truth.values())
    fraction = "000001" if warehouse.keeps_microseconds_of_intervals else "001"
    in_parquet = {"span": (f"1 day 00:00:00.{fraction}", "1 day", None)}

    for place in both(warehouse, tmp_path):
        with dr.Lake(place, read_only=True) as lake:
            source = dr.source_release(lake, "orders")
            for way, columns in ways_to_read(source, tmp_path).items():
                expected = truth | in_parquet if way == "parquet" else truth
                assert columns == {name: expected[name] for name in columns}, (place, way)

            for name in types.keys() - NESTED - {"bytes", "span", "address"}:
                assert ids(source.where(**{name: [truth[name][0], None]})) == [1, 3], (place, name)
            narrowed = source.where("words is not null", id=[2, 3]).to_arrow()
            assert by_id(source.columns, arrow_rows(narrowed)) == {
                name: values[1:2] for name, values in truth.items()
            }

            rows = dr.diff(lake, "orders", key="id").rows
            assert (rows.changed, rows.changed_by_column) == (1, dict.fromkeys(types, 1)), place
            assert dr.diff(lake, "orders", key=[]).rows.unchanged == 2


CONDITIONS = {
    "bigquery": {"big > 9007199254740992": [1], "words = ''": [2]},
    "duckdb": {
        "caseless = 'A'": [2],
        "caseless collate nocase = 'A'": [1, 2],
        "caseless = (select min(caseless) from {{ this }})": [2],
        "list_contains(nested.names, 'A')": [2],
        f"huge > {2**127 - 2}": [1],
    },
    "ducklake": {f"huge > {2**125}": [1], "list_contains(record.s, 'x') and record.n = 2": [2]},
    "postgres": {
        "rate > 1.2346": [2],
        "rate = 1.2345": [1],
        "padded = 'a' and length(padded) = 1 and padded like 'a'": [1],
        "share is not null and address is not null": [1, 2],
        "(document ->> 'k') = 'b'": [2],
        "ancient < date '0001-01-01'": [1],
    },
    "snowflake": {"big > 9007199254740992": [1], "words = ''": [2]},
    "spark": {"big > 9007199254740992": [1], "words = ''": [2]},
    "trino": {"big > 9007199254740992": [1], "words = ''": [2]},
}
MORE = {
    "duckdb": {"nested": tuple(f"{{'names': ['{s}' collate nocase]}}" for s in "aA")},
    "postgres": {
        "document": tuple(f"""'{{"k": "{s}"}}'::jsonb""" for s in "ab"),
        "ancient": ("date '0044-03-15 BC'", "date '12345-01-01'"),
    },
}


def test_a_condition_keeps_the_same_rows_in_a_mirror_or_is_refused(warehouse, tmp_path):
    types = types_on(warehouse) | MORE.get(warehouse.storage, {})
    put(warehouse, [{name: pair[n] for name, pair in types.items()} for n in (0, 1)])
    direct, mirrored = (dr.source_release(place, "orders") for place in both(warehouse, tmp_path))
    for condition, kept in CONDITIONS[warehouse.storage].items():
        assert ids(direct.where(condition)) == ids(mirrored.where(condition)) == kept, condition
    if warehouse.engine == "postgres":
        assert ids(direct.where("share = 10")) == ids(direct.where(address="10.0.0.10")) == [2]
        for refused in (mirrored.where("share = 10"), mirrored.where(address="10.0.0.10")):
            with pytest.raises(dr.ConfigError, match="as text, so it can't compare"):
                ids(refused)
        with pytest.raises(dr.ConfigError, match="not translated"):
            ids(direct.where("cast(document as varchar) like '%b%'"))
        for source in (direct, mirrored):
            with pytest.raises(dr.ConfigError, match="two columns are called Twin"):
                ids(source.where('"Twin" > 0'))
            with pytest.raises(dr.ConfigError, match="every number in share, shares"):
                source.to_duckdb()


# A column before, the same column afterwards, and whether its value has changed.
RETYPED = [
    ("cast(0.5 as decimal(2,2))", "cast(0.5 as decimal(9,4))", False),
    ("cast(0 as decimal(2,2))", "0", False),
    ("cast(-0.5 as decimal(2,2))", "cast(0.5 as decimal(9,4))", True),
    ("cast(0.1 as decimal(30,25))", "cast(0.1 as double precision)", False),
    ("1234567890123456", "cast(1234567890123456 as double precision)", False),
    ("9007199254740993", "cast(9007199254740993 as double precision)", True),
    ("100", "cast('100' as varchar)", False),
    ("cast(100 as double precision)", "cast('100' as varchar)", True),
]
RETYPED_ON = {
    "postgres": [
        ("'a'::char(3)", "'a'::text", False),
        ("1.5::numeric", "1.50000000000000000000000000000000000000000::numeric", False),
        ("array[1.5, 10]", "array[1.500, 10.0]", False),
        ("1e50::numeric", "1e50::numeric + 1", True),
    ],
    "spark": [("map('k', 1, 'j', 2)", "map('j', 2, 'k', 1)", False)],
    "trino": [("map(array['k', 'j'], array[1, 2])", "map(array['j', 'k'], array[2, 1])", False)],
}


def test_a_diff_of_retyped_columns_is_the_same_in_a_mirror(warehouse, tmp_path):
    cases = {f"c{n}": case for n, case in enumerate(RETYPED + RETYPED_ON.get(warehouse.engine, []))}
    for side in (0, 1):
        put(warehouse, [{name: case[side] for name, case in cases.items()}])
    for place in both(warehouse, tmp_path):
        found = dr.diff(place, "orders", key="id").rows.changed_by_column
        assert found == {name: 1 for name, case in cases.items() if case[2]}, place


@pytest.fixture(
    params=["duckdb", pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))]
)
def with_endless_times(request):
    return request.getfixturevalue(f"{request.param}_warehouse")


@pytest.mark.new_duckdb
def test_times_that_python_lacks_are_never_turned_into_others(with_endless_times, tmp_path):
    warehouse = with_endless_times
    seconds = warehouse.seconds_type
    long = "interval '-1 year -1 month 3 days' + interval '3000000 hours'"
    row = {
        "day": "date '-infinity'",
        "seconds": f"cast('infinity' as {seconds})",
        "clock": "time '24:00:00'",
        "span": long,
        "spans": f"array[{long}]",
        "clocks": "array[time '24:00:00']",
    }
    put(warehouse, [row])
    span = "-1 year -1 month 3 days 3000000:00:00"
    expected = ["-infinity", "infinity", dt.timedelta(hours=24), span, [span]]
    texts = ["-infinity", "infinity", "24:00:00", span, f"['{span}']"]
    for place in both(warehouse, tmp_path):
        whole = dr.source_release(place, "orders")
        source = whole.select(list(row)[:-1])
        assert source.to_pandas().iloc[0].tolist() == list(source.to_polars().row(0)) == expected
        assert list(source.to_duckdb().select("columns(*)::text").fetchall()[0]) == texts
        lines = dr.export(source, tmp_path / "rows.csv").path.read_text().splitlines()
        assert list(csv.reader(lines))[1] == texts
        exported = dr.export(source, tmp_path / "rows.parquet").path
        assert list(duckdb.sql(f"select columns(*)::text from '{exported}'").fetchall()[0]) == texts
        for read in (whole.to_pandas, whole.to_polars):
            with pytest.raises(dr.ConfigError, match="column clocks"):
                read()


@pytest.mark.xdist_group("postgres")
def test_any_postgres_numeric_arrives_as_its_number_or_is_refused(postgres_warehouse, tmp_path):
    pick = random.Random(5)

    def numeric(size):
        whole, fraction = ("".join(pick.choices("0019", k=pick.randrange(size))) for _ in "wf")
        return f"{pick.choice('+-')}0{whole}.{fraction}"

    columns = {f"c{size}": [numeric(size) for _ in range(8)] for size in range(2, 60, 4)}
    columns["short"] = ["NaN", "-Infinity", *(numeric(7) for _ in range(6))]
    columns["long"] = ["Infinity", *(f"1.{'0' * 20}{n}" for n in range(7))]
    rows = zip(*columns.values(), strict=True)
    put(
        postgres_warehouse,
        [{c: f"'{n}'::numeric" for c, n in zip(columns, r, strict=True)} for r in rows],
    )

    def numbers(values):
        assert not any(isinstance(value, str) for value in values)
        return ["NaN" if value != value else Decimal(str(value)) for value in values]

    for place in both(postgres_warehouse, tmp_path):
        with dr.Lake(place, read_only=True) as lake:
            source, refused = dr.source_release(lake, "orders"), set()
            frame, polars_frame = source.to_pandas(), source.to_polars()
            for name, texts in columns.items():
                expected = numbers(list(map(Decimal, texts)))
                assert (
                    numbers(frame[name].tolist())
                    == numbers(polars_frame[name].to_list())
                    == expected
                )
                kept = [id for id, number in enumerate(expected, 1) if number == expected[3]]
                assert ids(source.where(**{name: expected[3]})) == kept
                try:
                    assert numbers(source.select(name).to_arrow()[name].to_pylist()) == expected
                except dr.ConfigError:
                    refused.add(name)
            assert "long" in refused
            assert all(int(name[1:]) > 38 for name in refused - {"long"})


@pytest.mark.xdist_group("postgres")
def test_postgres_money_is_a_number(postgres_warehouse, tmp_path):
    for second in ("-2", "-2.25"):
        prices = [f"'{amount}'::money" for amount in ("1234.5", second)]
        put(postgres_warehouse, [{"price": p, "prices": f"array[{p}]"} for p in prices])
    amounts = (Decimal("1234.5"), Decimal("-2.25"))
    for place in both(postgres_warehouse, tmp_path):
        source = dr.source_release(place, "orders")
        for rows in (source.to_pandas().itertuples(index=False), source.to_polars().rows()):
            found = by_id(source.columns, rows)
            assert (found["price"], found["prices"]) == (amounts, tuple([n] for n in amounts))
        assert ids(source.where(price=[1234.5, -2.251])) == ids(source.where("price > 0")) == [1]
        assert dr.diff(place, "orders", key="id").rows.changed == 1


def test_an_integer_of_any_length_is_found_by_its_value(shop, tmp_path):
    numbers = [10**90 + 1, 10**90]
    put(shop, [{"n": f"'{n}'::bignum"} for n in numbers])
    for place in both(shop, tmp_path):
        source = dr.source_release(place, "orders").where(n=numbers[0])
        assert source.to_pandas().to_dict("list") == {"id": [1], "n": numbers[:1]}


def test_a_release_that_has_lost_rows_is_not_read_as_whole(warehouse):
    run = warehouse.publish("(values (1), (2), (3)) t(id)")
    warehouse.sql(f"delete from {warehouse.part(run)} where id = 2")
    with pytest.raises(dr.LakeError, match=r"gave 2 rows. Run `dataraft verify`"):
        dr.source_release(warehouse.lake, "orders").to_pandas()
