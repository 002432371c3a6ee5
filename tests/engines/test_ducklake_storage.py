"""What DuckLake does to stored rows: Parquet's limits, inlining, and its upkeep."""

import threading

import duckdb
import pytest
from support import stored
from support.ducklake import ON_DUCKLAKE, ON_DUCKLAKE_POSTGRES
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.ducklake import digest
from dataraft_dbt.store import sharing

pytestmark = pytest.mark.ducklake
EXPIRY = [
    "call ducklake_expire_snapshots('shop', older_than => now())",
    "call ducklake_cleanup_old_files('shop', cleanup_all => true)",
]
UPKEEP = [
    "call ducklake_flush_inlined_data('shop')",
    "call ducklake_merge_adjacent_files('shop')",
    "call ducklake_rewrite_data_files('shop', delete_threshold => 0.0)",
    *EXPIRY,
    "call ducklake_delete_orphaned_files('shop', cleanup_all => true)",
    "checkpoint",
]
ALTERED = {
    f"{2**70 + 1}::hugeint": "round",
    f"{2**127 - 1}::hugeint": "round",
    f"[{{'n': {2**53 + 1}::uhugeint}}]": "round",
    "interval '1 microsecond'": "change an interval",
    "interval '-1 day'": "change an interval",
    "interval '-1 month 40 days'": "change an interval",
    "interval '1 day -1 second'": "change an interval",
    "map {'k': [to_milliseconds(4294967296)]}": "change an interval",
    "timetz '08:00:00+09:30'": "move a time",
    "'infinity'::timestamp_s": "fail to store",
    "'a' collate nocase": "lose its collation",
    "['a' collate nocase]": "lose its collation",
    "'a'::enum('a')": "not keep its type",
    "[1, 2]::int[2]": "not keep its type",
    "union_value(b := 2)": "not keep its type",
    "'01'::bit": "not keep its type",
    "5::bignum": "not keep its type",
    "'08:00:00'::time_ns": "not keep its type",
    "1::variant": "not keep its type",
}
KEPT = [
    f"{2**70}::hugeint",
    f"-{2**53}::hugeint",
    "[{'n': 5::uhugeint}, null]",
    "interval '14 months 40 days' + to_milliseconds(4294967295)",
    "map {'k': [interval '1 millisecond', null], 'j': []}",
    "timetz '08:00:00.000001+00'",
    "timestamp_s '1960-01-01'",
    "'infinity'::timestamp_ms",
    "timestamp_ns '2025-03-01 08:00:01.000000001'",
    "date '0044-03-15 (BC)'",
    "'-0.0'::double",
    "'nan'::double",
    "0.1::real",
    "0.1::double + 0.2::double",
    "'a' || chr(0) || '''b'",
    "['a,b', 'NULL', null]",
    "'\\x00\\xFF'::blob",
    """'{"b": 1,  "a": 1.0}'::json""",
    "'POINT(1 2)'::geometry",
    "null",
]


@pytest.fixture(params=[ON_DUCKLAKE, ON_DUCKLAKE_POSTGRES])
def house(request, monkeypatch):
    """With one `Lake`, which stays open."""
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    found = request.getfixturevalue(f"{request.param}_warehouse")
    with dr.Lake(dr.LakeConfig.from_project(found.project.folder)) as found.lake:
        found.sql = lambda statement: found.lake.engine.connection.execute(statement).fetchall()
        yield found


def files_of(house, run):
    part = run.record.parts[0].table
    return len(
        house.sql(f"from ducklake_list_files('shop', '{part}', schema => '_dataraft_store')")
    )


def as_view(house, select):
    house.sql(f"create or replace view main.orders as {select}")
    return house


@pytest.mark.parametrize("house", ["ducklake"], indirect=True)
def test_what_ducklake_would_change_is_refused(house):
    house.sql("drop table main.orders")
    for value, harm in ALTERED.items():
        as_view(
            house, f"select range as id, case when id = 7 then {value} end as odd from range(9)"
        )
        if "[2]" in value:  # which CASE doesn't take
            as_view(house, f"select {value} as odd")
        with pytest.raises(dr.LakeError, match=rf"column odd .* of main.orders: .* {harm}"):
            house.publish()
    assert house.lake.store.names("_dataraft_store") == set()


@pytest.mark.parametrize("house", ["ducklake"], indirect=True)
def test_a_value_that_dbts_table_holds_only_while_it_is_inlined_is_refused(house):
    house.publish("select interval '1 second' as span")
    house.sql("insert into main.orders values (interval '1 microsecond')")
    with pytest.raises(dr.LakeError, match="change an interval"):
        house.publish()
    assert len(house.read()) == 1


@pytest.mark.parametrize(
    ("house", "is_inlined"),
    [("ducklake", False), ("ducklake", True), ("ducklake_postgres", True)],
    indirect=["house"],
)
def test_all_else_is_stored_exactly(house, is_inlined):
    house.sql("drop table main.orders")
    if is_inlined:
        house.sql("call ducklake_set_option('shop', 'data_inlining_row_limit', 100)")
    values = [value for value in KEPT if not (is_inlined and "geometry" in value)]
    as_view(house, "select " + ", ".join(f"{value} as c{n}" for n, value in enumerate(values)))
    run, texts = house.publish(), "select columns(*)::varchar from {}.orders"
    assert files_of(house, run) == (not is_inlined)
    for statement in ("select 1", UPKEEP[0]):
        house.sql(statement)
        assert house.sql(texts.format("published")) == house.sql(texts.format("main"))
        assert dr.verify(house.lake).problems == ()


@pytest.mark.parametrize("house", ["ducklake"], indirect=True)
def test_shared_rows_outlast_all_upkeep(house):
    """Parts are in many small files, or inlined, so that merging and flushing have work to do."""
    for option, value in [("target_file_size", "'1kB'"), ("parquet_row_group_size", 2048)]:
        house.sql(f"call ducklake_set_option('shop', '{option}', {value})")
    house.sql("call ducklake_set_option('shop', 'data_inlining_row_limit', 50)")
    house.put("select range as id, md5(range::text) as v from range(20000)")
    expected, runs = {}, []

    def release(change):
        house.sql(change)
        runs.append(house.publish())
        expected[runs[-1].id] = house.rows("main", "orders")

    release("select 1")
    release("update main.orders set v = 'new' where id % 1000 = 7")
    files = files_of(house, runs[0])
    house.sql("call ducklake_set_option('shop', 'target_file_size', '100MB')")
    for number, statements in enumerate([UPKEEP[:-1], UPKEEP[-1:]]):
        house.sql("; ".join(statements))
        release(f"delete from main.orders where id % 500 = {number}")
        assert runs[-1].record.shared_rows == runs[-1].rows
    assert files_of(house, runs[0]) < files
    assert {run.id: house.read(release=run.id) for run in runs} == expected
    assert dr.verify(house.lake).problems == ()


@pytest.mark.parametrize("house", ["ducklake"], indirect=True)
def test_rows_with_the_same_rowid_are_released_once_each(house):
    """They were inserted and updated in one transaction, as by an incremental model with a hook."""
    house.put("select range as id, 0 as v from range(1000)")
    for first in (1000, 2000):
        house.sql(
            f"begin; insert into main.orders select range + {first}, 0 from range(50); "
            f"update main.orders set v = 1 where id >= {first}; commit"
        )
    assert house.sql("select count(*) - count(distinct rowid) from main.orders") == [(50,)]
    house.publish()
    house.sql("update main.orders set v = 2 where id >= 2030")
    run = house.publish()
    assert house.read() == house.rows("main", "orders")
    assert run.record.shared_rows == 1080


def test_erased_rows_leave_the_files_and_the_catalog_as_the_erasure_says(house):
    rows = "select range as id, 'user' || range || '@example.com' as email from range(50)"
    contract = "columns: {id: {}, email: {pattern: 'user[^7].*'}}"
    house.publish(rows)
    assert house.publish(None, contract).samples()[0].rows
    house.put("select 1 as id")
    done = dr.erase(house.lake, where={"email": "user7@example.com"}, reason="asked", apply=True)
    steps = [step for step in UPKEEP if step[5:].partition("(")[0] in " ".join(done.remains)]

    def traces():
        files = house.project.folder.glob("lake_files/**/*.parquet")
        tables = house.sql(
            "select table_name from __ducklake_metadata_shop.ducklake_inlined_data_tables"
        )
        sources = [f"'{file}'" for file in files]
        sources += [f"__ducklake_metadata_shop.{table}" for (table,) in tables]
        return sum("user7@" in repr(house.sql(f"select t::text from {one} t")) for one in sources)

    assert traces()
    for statement in steps:
        house.sql(statement)
    assert (traces(), dr.verify(house.lake).problems) == (0, ())
    assert len(rows_of(dr.source_release(house.lake, "orders"))) == 49


def test_after_the_upkeep_compact_takes_erased_values_out_of_a_catalog_file(ducklake_warehouse):
    house = ducklake_warehouse
    house.publish("select range as id, if(range = 3, 'zz-victim', 'u') as email from range(9)")
    house.publish(None, "columns: {id: {}, email: {pattern: 'u'}}")
    house.put("select 1 as id")
    dr.erase(house.lake, where={"email": "zz-victim"}, reason="asked", apply=True)
    house.sql("; ".join([UPKEEP[0], UPKEEP[2], *EXPIRY]))
    catalog = house.project.folder / "shop.ducklake"
    assert b"zz-victim" in catalog.read_bytes()
    dr.compact(house.lake)
    assert (b"zz-victim" in catalog.read_bytes(), dr.verify(house.lake).problems) == (False, ())


def test_no_digest_runs_beside_another_transaction(ducklake_warehouse, tmp_path, monkeypatch):
    """DuckLake can free a schema that another thread still reads, and then fail or crash."""
    house, threads, measure = ducklake_warehouse, [], digest.measure

    def watched(*arguments):
        threads.append(threading.current_thread())
        return measure(*arguments)

    monkeypatch.setattr(digest, "measure", watched)
    dr.publish_bundle(house.lake, house.result, ["orders", "customers"])
    dr.mirror(house.lake, tmp_path / "mirror")
    stored.drop_our_schemas(house)
    dr.restore(house.lake, tmp_path / "mirror")
    assert len(threads) >= 4 and set(threads) == {threading.current_thread()}


@pytest.mark.parametrize("where", ["true", "range <> 70000"])
@pytest.mark.parametrize("room", [0, 2**28])
def test_a_digest_is_that_of_the_rows_by_their_numbers(where, room, monkeypatch):
    from dataraft_dbt.engines.duckdb.digest import measure

    monkeypatch.setattr(digest, "MOST_WAITING_BYTES", room)
    session = Session(duckdb.connect(), "memory", pin=True)
    rows = "select nullif(range % 7, 0) as n, [range::text] as items, range + 1 as _dataraft_row"
    session.run(f"create table sorted as {rows} from range(150000) where {where}")
    for order in ("_dataraft_row // 50000 desc, _dataraft_row", "hash(_dataraft_row)"):
        session.run(f"create or replace table moved as from sorted order by {order}")
        assert digest.measure(session, "moved") == measure(session, "sorted")
    session.run("update moved set _dataraft_row = 3 - _dataraft_row where _dataraft_row < 3")
    assert digest.measure(session, "moved") != measure(session, "sorted")
