"""A lake that is lost comes back from its mirror, and carries on."""

import json
import random
import re

import pytest
from support.ducklake import ON_DUCKLAKE
from support.interception import POSITIVE, crash_at

import dataraft_dbt as dr
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.store import sharing

SCHEMAS = ("published", "products", "_dataraft", "_dataraft_store")
ON_POSTGRES = pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))
ON_TRINO = pytest.param("trino", marks=pytest.mark.xdist_group("trino"))


@pytest.fixture
def untrimmed(monkeypatch):
    """Parts keep the rows of pruned releases, as between two trims under `retention`."""
    monkeypatch.setattr("dataraft_dbt.releases.trim.hidden_rows", lambda *_: {})


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "the [mirror]'s"


def lose(warehouse, mirror):
    """Sync, and leave only what dbt built."""
    dr.mirror(warehouse.lake, mirror)
    for schema in SCHEMAS:
        warehouse.sql(f"drop schema {warehouse.name(schema, '')[:-3]} cascade")


def put(warehouse, select):
    return warehouse.put_as_written(select).publish()


def test_history_ids_and_views_come_back_and_the_same_mirror_goes_on(warehouse, mirror, tmp_path):
    lake, lock = warehouse.lake, tmp_path / "dataraft.lock"
    first = warehouse.publish("select 1 as id", POSITIVE, business_date="2025-03-01")
    dr.lock(lake, ["orders"], lock)
    warehouse.publish("select -1 as id", POSITIVE)
    second = warehouse.publish("select 2 as id", POSITIVE)
    warehouse.publish("select 3 as id where false", model="customers")
    dr.retire(lake, "customers", reason="It's \\ gone")
    history = [dr.history(lake, asset) for asset in ("orders", "customers")]
    lose(warehouse, mirror)
    index = (mirror / "index.json").read_bytes()

    done = dr.restore(lake, mirror)
    assert (done.assets, done.releases, done.entries) == (2, 3, 6)
    assert (mirror / "index.json").read_bytes() == index
    assert dr.verify(lake).problems == ()
    for asset, steps in zip(("orders", "customers"), history, strict=True):
        assert [step for step in dr.history(lake, asset) if step.kind != "restore"] == steps
    assert warehouse.rows("published", "orders") == [(2,)]
    assert warehouse.rows("products", first.outputs.table) == warehouse.read(lock=lock) == [(1,)]
    assert [row[1] for row in warehouse.rows("_dataraft", "current_releases")] == [second.id]
    with pytest.raises(dr.LakeError, match="already has a ledger"):
        dr.restore(lake, mirror)

    assert warehouse.publish("select 4 as id", POSITIVE).record.previous == second.id
    assert dr.mirror(lake, mirror).files_copied == (4 if warehouse.commits_in_stages else 1)
    assert dr.verify(mirror).problems == ()


@pytest.mark.parametrize("warehouse", ["duckdb", ON_DUCKLAKE, ON_POSTGRES], indirect=True)
def test_shared_parts_come_back_less_what_was_pruned_and_are_shared_again(
    warehouse, mirror, monkeypatch, tmp_path, untrimmed
):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1000)
    lake, pick, kept = warehouse.lake, random.Random(3), {}

    def publish(day):
        changed = f"id % 50 = {pick.randrange(50)}"
        run = put(
            warehouse,
            f"select id, case when {changed} then {day} else 0 end as v, {day} as loaded "
            f"from generate_series(1, {3000 + 10 * day}) t(id) where id % 97 <> {day}",
        )
        kept[run.id] = sorted(warehouse.sql(f"select * from {warehouse.schema}.orders"))
        return run

    publish(0)
    for day in (1, 3, 5):
        before = publish(day)
        dr.lock(lake, ["orders"], tmp_path / "lock")
        lose(warehouse, mirror)
        dr.restore(lake, mirror)
        after = publish(day + 1)
        restored = dr.source_release(lake, "orders", lock=tmp_path / "lock").record
        assert after.record.parts[0] == restored.parts[0]
        assert (
            bool(restored.parts[0].gaps)
            == (day > 1)
            == (restored.parts[0] != before.record.parts[0])
        )
        dr.mirror(lake, mirror)
        for place in (lake, mirror):
            assert dr.verify(place).problems == ()
            for release, rows in kept.items():
                found = dr.source_release(place, "orders", release).to_arrow().to_pylist()
                assert sorted(tuple(row.values()) for row in found) == rows
        dr.untag(lake, "orders", f"locked-{before.id}")
        dr.prune(lake, keep=1, apply=True)
        kept = {after.id: kept[after.id]}


EVERYWHERE = [
    "true",
    "-9223372036854775807",
    f"cast('{'9' * 28}.0000000001' as decimal(38,10))",
    "cast('0.0000000001' as decimal(12,10))",
    "cast(0.1 as real)",
    *(f"cast('{n}' as double precision)" for n in ("0.30000000000000004", "NaN", "-Infinity")),
    "cast('1e-300' as double precision)",
    *(f"cast('{text}' as varchar)" for text in ("", "\\.", "a,\"é😀\\N\r\n\t'' ", "NULL")),
    "date '0001-01-01'",
    "time '23:59:59.999999'",
    "timestamp '1969-12-31 23:59:59.000001'",
    "cast('550e8400-e29b-41d4-a716-446655440001' as uuid)",
    "array[9007199254740993, null]",
    "array['a\"b', 'NULL', '', null, '{\\,}']",
]
BEYOND_PYTHON = [
    "timestamptz '2025-03-01 08:00:00.000001+09'",
    *(f"'{sign}infinity'::{kind}" for sign in "- " for kind in ("date", "timestamptz")),
    "date '12345-01-01'",
    "time '24:00:00'",
    "timetz '08:00:00+09:30'",
    "interval '-1 year -1 month 3 days' - interval '1 microsecond'",
    "interval '3000000 hours'",
    "array[interval '1 month']",
    """'{"b": 1,  "a": 1.0}'::json""",
]
NOT_IN_DUCKLAKE = r"timetz|^interval|\d{30}|::(bit|enum|union|int\[2)|collate"
VALUES = {
    "bigquery": ["cast('5e-324' as double)", "'\\x00'::blob", "{'n': 1, 's': ['x']}"],
    "duckdb": [
        *BEYOND_PYTHON,
        f"{2**127 - 1}::hugeint",
        f"{2**128 - 1}::uhugeint",
        f"'{10**90}'::bignum",
        f"{2**64 - 1}::ubigint",
        "5::hugeint",
        "1::tinyint",
        "timestamp_s '2025-03-01 08:00:01'",
        "timestamp_ms '2025-03-01 08:00:01.001'",
        "timestamp_ns '2025-03-01 08:00:01.000000001'",
        "date '0044-03-15 (BC)'",
        "'\\x00\\xFF'::blob",
        "'0101'::bit",
        "'a'::enum('b', 'a', 'it''s')",
        "'a' collate nocase",
        "{'n': 5::hugeint, 'a b': ['x'], 'u': uuid '550e8400-e29b-41d4-a716-446655440001'}",
        "map {'k': 1.5}",
        "[1, 2]::int[2]",
        "union_value(b := 2)::union(a int, b int)",
        "[]",
        "null",
    ],
    "postgres": [
        *BEYOND_PYTHON,
        "case when n = 1 then 1.50 else 1.5 end",
        "array[1.0, 1.00]",
        "(1 / 3.0) * (2 / 3.0)",
        "'NaN'::numeric(5,2)",
        "1234::numeric(3,-2)",
        "'-0'::float8",
        "'a'::char(3)",
        "array['a'::char(3)]",
        "'a'::varchar(5)",
        "timestamptz '0044-03-15 10:00:00+00 BC'",
        "date '0044-03-15 BC'",
        "timestamp '294276-01-01'",
        "timestamp(0) '2025-03-01 08:00:01'",
        "'\\x00ff'::bytea",
        "array['\\x00ff'::bytea, '']",
        "''::varbit",
        "B'01'",
        "'10.0.0.9'::inet",
        "'-1234.5'::money",
        "int4range(1, 5)",
        "array[[1, null], [2, 3]]",
        "'[0:1]={1,2}'::int[]",
        "case when n = 1 then array[[1]] else '{}' end",
        "array[true]",
        """'{"a": 1.0}'::jsonb""",
    ],
    "snowflake": [
        "cast('2025-03-01 08:00:00.000001+09:00' as timestamp_tz)",
        "cast('9999-12-31 23:59:59' as timestamp_ntz)",
        f"cast('{10**38 - 1}' as number(38,0))",
        "cast('5e-324' as double)",
        "to_binary('00ff', 'HEX')",
        """parse_json('{"a":[1,null]}')""",
    ],
    "spark": [
        "timestamp '2025-03-01 08:00:00.000001+09:00'",
        "timestamp_ntz '0001-01-01 00:00:00'",
        "cast('-0.0' as double)",
        "cast(0.1 as float)",
        "cast(0.0000000001 as decimal(38,18))",
        "'$' || '{env:HOME}' || char(0)",
        "X'00ff'",
        "named_struct('n', 1, 's s', array(X'00'), 'r', cast(null as struct<x: int>))",
        "map('k', array(date '2025-03-01'), 'j', null)",
    ],
    "trino": [
        "timestamp '2025-03-01 08:00:00.000001 +09:00'",
        "-0e0",
        "X'00ff'",
        "cast(row(1, array[X'00'], null) as row(n int, s array(varbinary), r row(x int)))",
        "map(array['k', 'j'], array[array[date '2025-03-01'], null])",
    ],
}

VALUES["ducklake"] = [
    *(v for v in VALUES["duckdb"] if not re.search(NOT_IN_DUCKLAKE, v)),
    "timetz '08:00:00+00'",
    "interval '1 year 3 days 1 millisecond'",
]


def test_values_and_types_come_back_with_their_digest(warehouse, mirror):
    values = EVERYWHERE + VALUES[warehouse.storage]
    if warehouse.has_escapes_in_texts and warehouse.reads_standard_sql:
        values = [value.replace("\\", "\\\\") for value in values]
    for word, is_known in (("uuid", warehouse.has_uuids), ("array", warehouse.has_nulls_in_arrays)):
        values = [value for value in values if is_known or word not in value]
    takes_column = dialect_of(warehouse.engine).takes_column
    values = [value for value in values if takes_column("c", value.partition(" ")[0])]
    listed = ", ".join(f'{value} as "C {at}"' for at, value in enumerate(values))
    rows = f"(select n, {listed} from (values (1), (2)) t(n)) v"
    select = f"select v.* from (values (1), (2), (3)) a(n) left join {rows} on v.n = a.n"
    run = put(warehouse, select) if warehouse.reads_standard_sql else warehouse.publish(select)
    view = warehouse.name("published", "orders")
    caseless = f"""select count(*) from {view} where "C {len(values) - 7}" = 'A'"""
    lose(warehouse, mirror)
    dr.restore(warehouse.lake, mirror)
    assert dr.source_release(warehouse.lake, "orders").digest == run.record.snapshot.digest
    assert dr.verify(warehouse.lake).problems == ()
    if warehouse.storage == "duckdb":
        assert warehouse.sql(caseless) == [(2,)]


@pytest.mark.new_duckdb
@pytest.mark.parametrize("value", ["1::variant", "['a' collate nocase]"])
def test_a_column_that_cannot_come_back_is_named_and_nothing_is_restored(shop, mirror, value):
    shop.publish(model="customers")
    shop.publish(f"select 1 as id, {value} as odd")
    lose(shop, mirror)
    with pytest.raises(dr.LakeError, match=r"of orders .* the column odd \(.* Nothing was"):
        dr.restore(shop.lake, mirror)
    assert shop.sql("select table_name from duckdb_tables() where schema_name <> 'main'") == []


def test_a_restore_that_dies_shows_nothing_and_can_be_run_again(warehouse, mirror):
    run = warehouse.publish("select 1 as id")
    lose(warehouse, mirror)
    crash_at(
        warehouse.engine, warehouse.commit_statement, lambda: dr.restore(warehouse.lake, mirror)
    )
    assert dr.list_assets(warehouse.lake) == []
    dr.restore(warehouse.lake, mirror)
    assert (warehouse.read(release=run.id), dr.verify(warehouse.lake).problems) == ([(1,)], ())
    dr.tag(warehouse.lake, "orders", "looked")
    assert warehouse.rows("published", "orders") == [(1,)]
    assert dr.verify(warehouse.lake).problems == ()


@pytest.mark.parametrize("warehouse", [ON_TRINO], indirect=True)
def test_more_than_one_statement_holds_comes_back(warehouse, mirror):
    text = "rpad(cast(n as varchar), 600, chr(39) || 'é')"
    warehouse.put_as_written(f"select {text} as words from unnest(sequence(1, 2000)) t(n)")
    for _ in range(3):
        run = warehouse.publish(contract=dr.Contract(description="x" * 170_000))
        dr.prune(warehouse.lake, keep=1, apply=True)
    lose(warehouse, mirror)
    dr.restore(warehouse.lake, mirror)
    assert dr.source_release(warehouse.lake, "orders").digest == run.record.snapshot.digest
    assert dr.verify(warehouse.lake).problems == ()


def test_a_union_that_no_digest_vouches_for_is_refused(shop, mirror, tmp_path, untrimmed):
    rows = "select range as id, union_value(a := null)::union(a int, b text) as u from range({})"
    shop.publish(rows.format(20_001))
    shop.publish(rows.format(20_000))
    dr.prune(shop.lake, keep=1, apply=True)
    dr.mirror(shop.lake, mirror)
    with pytest.raises(dr.LakeError, match=r"the column u .* can't come back exactly"):
        dr.restore(tmp_path / "new.duckdb", mirror)


def test_what_cannot_be_restored_is_refused_with_its_cause(shop, mirror, tmp_path):
    def refused(cause, lake=tmp_path / "new.duckdb", place=mirror):
        with pytest.raises(dr.DataraftError, match=cause):
            dr.restore(lake, place)

    refused("Name the mirror", place=None)
    refused("There is no mirror")
    refused("neither a database nor a mirror", place=tmp_path)
    assert not (tmp_path / "new.duckdb").exists()
    shop.publish()
    dr.mirror(shop.lake, mirror)
    refused("can only be read", lake=mirror)
    refused("Can't create", lake=tmp_path / "absent/new.duckdb")
    refused("the `namespace` that it had", lake=dr.LakeConfig(shop.lake, namespace="other"))
    shop.sql("drop schema _dataraft cascade")
    refused("has lost its ledger", lake=shop.lake)
    shop.sql("drop schema _dataraft_store cascade; drop view published.orders")
    shop.sql("create table published.orders (mine int)")
    refused("is not a view that dataraft made", lake=shop.lake)
    [file] = mirror.glob("data/orders/*")
    file.write_bytes(file.read_bytes().replace(b"DuckDB", b"DuckDb"))
    refused("has changed since it was mirrored")
    file.unlink()
    refused("lacks some of its rows")
    assert dr.list_assets(tmp_path / "new.duckdb") == []


@pytest.mark.xdist_group("postgres")
def test_another_engines_mirror_is_refused_on_postgres(shop, postgres_warehouse, mirror):
    shop.publish()
    dr.mirror(shop.lake, mirror)
    with pytest.raises(dr.LakeError, match="Restore it on duckdb"):
        dr.restore(postgres_warehouse.lake, mirror)


@pytest.mark.xdist_group("postgres")
def test_postgres_numbers_without_their_text_come_back_equal(postgres_warehouse, mirror, caplog):
    put(postgres_warehouse, "select * from (values (1.5), (1.25)) t(rate)")
    rows = postgres_warehouse.rows("published", "orders")
    lose(postgres_warehouse, mirror)
    index = json.loads((mirror / "index.json").read_text())
    assert [file.pop("texts") for file in index["parts"].values()] == [["rate"]]
    (mirror / "index.json").write_text(json.dumps(index))
    dr.restore(postgres_warehouse.lake, mirror)
    assert "numbers in rate come back equal" in caplog.text
    assert postgres_warehouse.rows("published", "orders") == rows
    assert dr.verify(postgres_warehouse.lake).problems == ()


def test_each_throwaway_runner_carries_on_by_the_command(team, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    team.write({"dataraft.yml": "targets: {prod: {mirror: mirror}}"})
    team.run("build -t prod").publish()
    for is_built in (False, True):
        (team.folder / "prod.duckdb").unlink()
        if is_built:
            team.load("prod")
            team.run("build -t prod")
        code, printed = team.dataraft("restore --target prod")
        assert (code, "(assets: 2, " in printed) == (0, True), printed
        if not is_built:
            team.load("prod")
            team.run("build -t prod")
        assert team.publish() == ["customers", "orders"]
    assert dr.verify("mirror").releases == dr.verify("prod.duckdb").releases == 6
