"""The lock files, mirrors and views of 0.1.0 and 0.2.0 follow what this version does to a lake."""

import pytest
from support import stored
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build

pytestmark = [
    pytest.mark.parametrize("warehouse", ["duckdb", stored.ON_POSTGRES], indirect=True),
    pytest.mark.parametrize("format", [1, 2]),
]
WAIVED = {"breaking_change": "other columns", "rolled_back": "the upgrade step"}


def test_a_lock_file_outlasts_a_release_and_a_prune_and_takes_new_pins(warehouse, format, tmp_path):
    stored.install(warehouse, format, tmp_path)
    lake, mirror, lock = warehouse.lake, tmp_path / "mirror", tmp_path / "dataraft.lock"

    def locked(asset):
        """The rows that the lock file gives, which must be the same from the mirror."""
        rows = warehouse.read(asset, lock=lock)
        assert rows_of(dr.source_release(mirror, asset, lock=lock)) == rows
        return rows

    audited = warehouse.read("orders", "audit")
    warehouse.publish("select 7 as id", waive=WAIVED)
    assert dr.prune(lake, keep=0, apply=True).releases
    assert locked("orders") == audited  # while the mirror is as the earlier version left it

    dr.lock(lake, ["customers"], lock)
    dr.mirror(lake, mirror)
    assert (locked("orders"), locked("customers")) == (audited, warehouse.read("customers"))

    dr.lock(lake, path=lock)
    assert locked("orders") == [(7,)]
    assert (dr.verify(lake).problems, dr.verify(mirror).problems) == ((), ())


def test_an_old_release_is_rolled_back_to_under_a_new_name(warehouse, format, tmp_path):
    stored.install(warehouse, format, tmp_path)
    lake, mirror = warehouse.lake, tmp_path / "mirror"
    old = dr.source_release(lake, "customers")
    built = load_build(warehouse.project.write(stored.WITH_A_NAMED_VIEW).dbt("build"))
    dr.publish(lake, built, "customers", waive={"view": "renamed", "breaking_change": "fewer"})
    assert (stored.ledger_format(warehouse), warehouse.rows("finance", "customers")) == (3, [(1,)])

    dr.rollback(lake, "customers")
    shown = warehouse.sql(f"select count(*) from {warehouse.name('finance', 'customers')}")
    assert (dr.source_release(lake, "customers").release, shown) == (old.release, [(old.rows,)])
    dr.mirror(lake, mirror)
    assert rows_of(dr.source_release(mirror, "customers")) == rows_of(old)
    assert (dr.verify(lake).problems, dr.verify(mirror).problems) == ((), ())
