"""Publishing, reading and operating releases, on every engine."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.warehouse import rows_of

import dataraft_dbt as dr

KEYED = "{columns: {id: {type: integer}, v: {nullable: true}}, key: [id]}"
TYPES = (
    "select cast(id as bigint) as id, cast(d as decimal(38,10)) as d, cast(f as double) as f, s, "
    "cast(z as timestamptz) as z, cast(day as date) as day, b, cast(l as int[]) as l from (values "
    "('9007199254740993', '1234567890123456789012345678.0123456789', '0.1', 'a\"'',\\N', "
    "'2025-03-01 08:00:00.000001+02:00', '2025-03-01', true, [1, null]), "
    "(null, null, null, '', null, null, null, null)) t(id, d, f, s, z, day, b, l)"
)
TYPED_ROWS = [
    (
        9007199254740993,
        Decimal("1234567890123456789012345678.0123456789"),
        0.1,
        "a\"',\\N",
        dt.datetime(2025, 3, 1, 6, 0, 0, 1, dt.timezone.utc),
        dt.date(2025, 3, 1),
        True,
        [1, None],
    ),
    (None, None, None, "", None, None, None, None),
]


def test_a_blocked_run_keeps_its_evidence_and_leaves_the_previous_release_current(warehouse):
    first = warehouse.publish("(values (1, 'a'), (2, 'b')) t(id, v)", KEYED)
    with pytest.raises(dr.PublicationBlocked) as raised:
        warehouse.publish("(values (3, 'a'), (3, 'b')) t(id, v)", KEYED, stop_on_failure=True)

    stored = dr.get_run(warehouse.lake, "orders")
    assert (stored.id, stored.status, stored.outputs) == (raised.value.result.id, "blocked", None)
    assert [check.failed_rows for check in stored.quality.failures] == [2]
    assert stored.samples() == [dr.Sample(check="key", columns=("id",), rows=(("3",), ("3",)))]
    assert warehouse.rows("published", "orders") == [(1, "a"), (2, "b")]
    assert warehouse.rows("products", first.outputs.table) == [(1, "a"), (2, "b")]
    assert dr.verify(warehouse.lake).ok


def test_values_arrive_whole_from_the_lake_a_mirror_and_an_export(warehouse, tmp_path):
    import pyarrow.parquet

    select, expected = TYPES, TYPED_ROWS
    if not warehouse.has_arrays:
        expected = [(*TYPED_ROWS[0][:-1], "[1,null]"), TYPED_ROWS[1]]
    elif not warehouse.has_nulls_in_arrays:  # nor a NULL in the place of one
        select = TYPES.replace("[1, null]", "[1]")
        expected = [(*TYPED_ROWS[0][:-1], [1]), (*TYPED_ROWS[1][:-1], [])]
    run = warehouse.publish(select)
    source = dr.source_release(warehouse.lake, "orders")
    assert rows_of(source) == expected
    assert dr.collect(run)["id"].dropna().tolist() == [9007199254740993]
    assert rows_of(source.where("f > 0", s=["a\"',\\N", "x"]).select("id")) == [TYPED_ROWS[0][:1]]

    dr.mirror(warehouse.lake, tmp_path / "mirror")
    mirrored = dr.source_release(tmp_path / "mirror", "orders")
    assert rows_of(mirrored) == expected
    assert mirrored.to_pandas().dtypes.to_dict() == source.to_pandas().dtypes.to_dict()
    assert dr.verify(tmp_path / "mirror").ok

    dr.export(source, tmp_path / "orders.parquet")
    exported = pyarrow.parquet.read_table(tmp_path / "orders.parquet").sort_by("id").to_pylist()
    assert [tuple(row.values()) for row in exported] == expected


def test_a_bundle_is_published_and_rolled_back_whole(warehouse):
    def publish(order_id, customer_id):
        warehouse.put(f"select {order_id} as id").put(f"select {customer_id} as id", "customers")
        positive = warehouse.contract("columns: {id: {min: 1}}")
        contracts = {"orders": None, "customers": positive}
        return dr.publish_bundle(
            warehouse.lake, warehouse.result, contracts, name="sales", stop_on_failure=False
        )

    def seen():
        return [rows_of(s) for _, s in sorted(dr.source_bundle(warehouse.lake, "sales").items())]

    first, blocked = publish(1, 1), publish(2, 0)
    assert (first.status, blocked.status) == ("published", "blocked")
    assert [run.outputs for run in blocked.runs.values()] == [None, None]
    assert seen() == [[(1,)], [(1,)]]
    second = publish(3, 4)
    assert seen() == [[(4,)], [(3,)]]
    dr.rollback_bundle(warehouse.lake, "sales", reason="wrong rates")
    assert seen() == [[(1,)], [(1,)]]
    assert warehouse.rows("published", "customers") == [(1,)]
    assert rows_of(dr.source_bundle(warehouse.lake, second.bundle)["orders"]) == [(3,)]


def test_a_rollback_takes_its_bundle_and_lasts_until_it_is_lifted(warehouse, tmp_path):
    def night(value, **options):
        warehouse.put(f"select {value} as id")
        return dr.publish_bundle(
            warehouse.lake, warehouse.result, ["orders", "customers"], **options
        )

    good, _ = night(1), night(10)
    [along] = dr.rollback(warehouse.lake, "orders", reason="ten times too high").along
    assert (along.asset, along.after) == ("customers", good.runs["customers"].id)
    with pytest.raises(dr.PublicationRefused, match=r"(?s)ten times too high.*rolled_back=WHY"):
        night(10)
    assert [state.status for state in dr.list_assets(warehouse.lake)] == ["rolled back"] * 2
    assert "Open incidents" in dr.report(warehouse.lake, tmp_path / "r.html").read_text()
    assert warehouse.rows("published", "orders") == [(1,)]
    assert night(2, waive={"rolled_back": "mended"}).status == "published"
    assert [state.rollback for state in dr.list_assets(warehouse.lake)] == [None, None]


def test_diff_rollback_tag_prune_and_retire(warehouse):
    lake = warehouse.lake
    first = warehouse.publish("(values (1, 'a'), (2, 'b'), (3, null), (4, 'd')) t(id, v)", KEYED)
    second = warehouse.publish("(values (2, 'B'), (3, 'c'), (4, 'd'), (5, 'e')) t(id, v)", KEYED)
    rows = dr.diff(lake, "orders").rows
    assert (rows.added, rows.removed, rows.changed, rows.unchanged) == (1, 1, 2, 1)
    assert rows.changed_by_column == {"v": 2}
    rows = dr.diff(lake, "orders", key=[]).rows
    assert (rows.added, rows.removed, rows.unchanged) == (3, 3, 1)

    assert dr.rollback(lake, "orders").after == first.id
    assert warehouse.rows("published", "orders")[0] == (1, "a")
    dr.tag(lake, "orders", "audit", second.id)
    assert dr.prune(lake, keep=0, apply=True).releases == ()
    dr.untag(lake, "orders", "audit")
    plan = dr.prune(lake, release=second.id, apply=True)
    assert ([entry.run for entry in plan.releases], plan.held_by) == ([second.id], (first.id,))
    with pytest.raises(dr.ReleasePruned):
        dr.source_release(lake, "orders", second.id)

    dr.retire(lake, "orders")
    with pytest.raises(dr.ReleaseNotFound, match="no current release"):
        dr.source_release(lake, "orders")
    assert len(warehouse.read(release=first.id)) == 4
    assert [asset.status for asset in dr.list_assets(lake)] == ["retired"]
    assert dr.verify(lake).ok


def test_columns_may_change_between_releases(warehouse):
    first = warehouse.publish("select 1 as id, 'a' as v")
    second = warehouse.publish("select 'x' as id, 2 as w")
    assert [check.name for check in second.quality.warnings] == ["schema_change"]
    assert warehouse.rows("published", "orders") == [("x", 2)]
    assert warehouse.read(release=first.id) == [(1, "a")]
    assert len(dr.diff(warehouse.lake, "orders").schema) == 3


def test_long_and_odd_asset_names_stay_apart(warehouse):
    names = ["é" * 90 + "a", "é" * 90 + "b", 'Sales."q1"; it\'s']
    for number, name in enumerate(names):
        warehouse.publish(f"select {number} as id", asset=name)
    assert [warehouse.read(name.upper()) for name in names] == [[(0,)], [(1,)], [(2,)]]
    assert dr.verify(warehouse.lake).ok


def test_someone_elses_table_is_never_replaced(warehouse):
    warehouse.publish("select 1 as id", model="customers")
    warehouse.sql(f"create table {warehouse.name('published', 'orders')} as select 7 as id")
    with pytest.raises(dr.PublicationRefused, match="not a view that dataraft made"):
        warehouse.publish("select 1 as id")
    assert warehouse.rows("published", "orders") == [(7,)]


def test_verify_finds_each_kind_of_tampering(warehouse):
    select = "(values (1, 10), (2, 20)) t(id, v)"
    names = ["cell", "swap", "row", "column", "table", "view", "edited", "deleted", "intact"]
    runs = {
        name: warehouse.publish(select if name == names[0] else None, asset=name) for name in names
    }
    assert dr.verify(warehouse.lake).ok
    entries = warehouse.unguard("_dataraft", "entries")
    for statement in [
        f"update {warehouse.part(runs['cell'])} set v = 21 where id = 2",
        f"update {warehouse.part(runs['swap'])} set v = 30 - v",
        f"delete from {warehouse.part(runs['row'])} where id = 2",
        f"alter table {warehouse.part(runs['column'])} rename column v to w",
        f"drop table {warehouse.part(runs['table'])}{warehouse.drops_views_with}",
        f"create or replace view {warehouse.name('published', 'view')} as "
        f"select id, v from {warehouse.part(runs['intact'])}",
        f"update {entries} set row_count = 3 where asset = 'edited'",
        f"delete from {entries} where asset = 'deleted'",
    ]:
        warehouse.sql(statement)

    problems = dr.verify(warehouse.lake).problems
    assert {problem.asset for problem in problems} == {*names[:7], None}
    orphans = [problem.message.lower() for problem in problems if not problem.asset]
    assert any(runs["deleted"].id in message for message in orphans), orphans


def test_check_needs_no_ledger_and_writes_none(warehouse):
    warehouse.put("(values (1, 'a'), (1, 'b')) t(id, v)")
    report = dr.check(warehouse.lake, warehouse.project.target, "orders", warehouse.contract(KEYED))
    assert [(check.name, check.failed_rows) for check in report.quality.failures] == [("key", 2)]
    assert dr.list_assets(warehouse.lake) == []


def test_a_half_read_stream_holds_up_no_thread_and_any_may_finish_it(warehouse):
    ids = ", ".join(f"({n})" for n in range(100))
    warehouse.publish(f"(values {ids}) t(id)")
    with ThreadPoolExecutor(1) as other, dr.Lake(warehouse.lake) as lake:
        source = dr.source_release(lake, "orders")
        batches, cut_off = source.to_batches(), source.where("id >= 0").to_batches()
        first = next(batches)
        next(cut_off)
        other.submit(dr.tag, lake, "orders", "q1").result(60)
        rest = other.submit(list, batches).result(60)
        assert sorted(n for b in [first, *rest] for n in b["id"].to_pylist()) == list(range(100))
        assert other.submit(source.to_arrow).result(60).num_rows == 100
    with pytest.raises(dr.LakeError, match="closed"):
        list(cut_off)


def test_under_any_contract_a_lost_or_narrowed_column_blocks(warehouse):
    contract = "{version: '%s', rows: {min: 1}}"
    wide = "select 1 as id, cast(1.5 as decimal(12, 2)) as amount, 'a' as note"
    narrow = "select 1 as id, cast(1.5 as decimal(12, 1)) as amount"
    if not warehouse.has_sized_decimals:
        narrow = "select 1 as id, 1 as amount"
    warehouse.publish(wide, contract % 1)
    [failure] = warehouse.publish(narrow, contract % 1).quality.failures
    assert failure.name == "breaking_change"
    assert "column amount went from" in failure.detail and "column note is gone" in failure.detail
    report = dr.check(warehouse.lake, warehouse.result, "orders", warehouse.contract(contract % 1))
    assert report.quality.failures == [failure]
    assert warehouse.publish(None, contract % 2).status == "published"
    assert len(dr.diff(warehouse.lake, "orders").contract.breaking) == 2
