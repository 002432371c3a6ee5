"""A lake of format 2 or 3 opens whole and goes on, with all that these formats added."""

import pyarrow.parquet
import pytest
from support import stored
from support.ducklake import ON_DUCKLAKE
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

ON_SNOWFLAKE = pytest.param("snowflake", marks=pytest.mark.snowflake)


def on_day(day, first, last):
    return [(number, day) for number in range(first, last + 1) if number not in (5, 50, 310)]


def assert_whole(lake, lock):
    found = dr.verify(lake)
    assert (found.problems, found.releases) == ((), 5)
    steps = sorted(dr.history(lake, "orders", limit=None), key=lambda step: step.seq)
    pruned, *kept = (step.run for step in steps if step.kind == "published")
    assert [rows_of(dr.source_release(lake, "orders", run)) for run in kept] == [
        on_day(2, 0, 299),
        on_day(3, 10, 319),
        on_day(4, 20, 329),
    ]
    with pytest.raises(dr.ReleasePruned):
        dr.source_release(lake, "orders", pruned)
    assert [step.erased_rows for step in steps if step.kind == "erase"] == [2, 2, 2]
    assert "a \\ in it" in [step.reason for step in steps]
    assert dr.source_release(lake, "orders").release == kept[1]
    assert dr.source_release(lake, "orders", lock=lock).release == kept[0]
    customers = dr.source_release(lake, "customers")
    is_escaped = customers.record.provenance.adapter == "snowflake"  # where `\n` is a new line
    assert rows_of(customers)[0][3] == ("é\n" if is_escaped else "é\\n")
    statuses = {asset.asset: asset.status for asset in dr.list_assets(lake)}
    assert statuses == {"orders": "blocked", "payments": "held", "customers": "published"}


def assert_goes_on_and_is_restored(warehouse, format, tmp_path, monkeypatch):
    lake, mirror, lock = warehouse.lake, tmp_path / "mirror", tmp_path / "dataraft.lock"
    assert_whole(lake, lock)
    assert_whole(mirror, lock)
    assert pyarrow.parquet.read_metadata(mirror / "current/orders.parquet").num_rows == 308
    assert warehouse.rows("published", "orders") == on_day(3, 10, 319)
    assert dr.get_run(lake, "orders").samples()[0].rows[0][0] == "-1"
    dr.failures(lake, "orders", tmp_path / "failing.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "failing.parquet")["id"].to_pylist() == [-1]
    old, is_shared = (
        dr.source_release(lake, "orders"),
        warehouse.engine not in ("snowflake", "trino"),
    )
    snapshot = old.record.snapshot
    assert [bool(snapshot.removed), bool(snapshot.constants)] == [is_shared] * 2

    monkeypatch.setattr(sharing, "MIN_ROWS", 100)
    warehouse.put_as_written(f"select * from {warehouse.name('published', 'orders')} where id > 10")
    with pytest.raises(dr.PublicationRefused, match="held after a rollback by fixture"):
        warehouse.publish(None, old.contract)
    run = warehouse.publish(None, old.contract, waive={"rolled_back": "the upgrade step"})
    assert (run.record.shared_rows, warehouse.read()) == (307 * is_shared, on_day(3, 11, 319))
    dr.mirror(lake, mirror)
    assert (dr.verify(lake).problems, dr.verify(mirror).problems) == ((), ())

    stored.drop_our_schemas(warehouse)
    stored.unpack(warehouse, format, tmp_path / "again")
    dr.restore(lake, tmp_path / "again/mirror")
    assert_whole(lake, lock)


@pytest.mark.parametrize(
    "warehouse", ["duckdb", ON_DUCKLAKE, *stored.SERVERS, ON_SNOWFLAKE], indirect=True
)
def test_format_2_opens_whole_goes_on_and_is_restored(warehouse, tmp_path, monkeypatch):
    stored.install(warehouse, 2, tmp_path)
    assert_goes_on_and_is_restored(warehouse, 2, tmp_path, monkeypatch)


@pytest.mark.parametrize("warehouse", ["duckdb", stored.ON_POSTGRES], indirect=True)
def test_format_3_does_too_and_keeps_its_views_name(warehouse, tmp_path, monkeypatch):
    stored.install(warehouse, 3, tmp_path)
    assert stored.ledger_format(warehouse) == 3
    assert dr.source_release(warehouse.lake, "customers").contract.rows.max_change == "auto"
    assert_goes_on_and_is_restored(warehouse, 3, tmp_path, monkeypatch)
    assert [row[0] for row in warehouse.rows("finance", "customers")] == [1, 2]
