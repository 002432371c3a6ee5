"""What earlier versions wrote opens whole, and what later ones write is left alone."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet
import pytest
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

FIXTURES = sorted(Path(__file__).parent.glob("format-1-duckdb-*.tar.xz"))
WAIVED = {"id.min": "x", "rolled_back": "the upgrade step"}


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


@pytest.mark.parametrize("name", ["shop.duckdb", "mirror"])
def test_it_opens_whole_and_verifies(stored, name):
    lake = stored / name
    found = dr.verify(lake)
    assert (found.problems, found.releases, found.parts) == ((), 5, 4)
    current = dr.source_release(lake, "orders")
    assert rows_of(current) == [(n, None if n % 2 else f"é{n}") for n in range(1600)]
    assert current.contract.rules == (dr.Rule(name="small", check="id < 1000", severity="warn"),)
    assert current.quality.warnings[0].failed_rows == 600
    [undone] = [e.run for e in dr.history(lake, "orders") if str(e.business_date) == "2025-03-04"]
    assert len(rows_of(dr.source_release(lake, "orders", undone))) == 1200
    with pytest.raises(dr.ReleaseNotFound, match="rolled back"):
        dr.source_release(lake, "orders", business_date="2025-03-04")
    assert dr.source_release(lake, "orders", lock=stored / "dataraft.lock").rows == 1500
    with pytest.raises(dr.ReleasePruned):
        dr.source_release(lake, "orders", business_date="2025-03-01")
    assert dr.get_run(lake, "orders").quality.failures[0].name == "id.min"
    row = dr.collect(dr.source_bundle(lake, "pair")["customers"]).iloc[0]
    assert (row["huge"], row["money"], row["s"]) == (2**127 - 1, Decimal("1.10"), {"k": ["x y"]})


def test_it_takes_new_releases_and_its_mirror_follows(stored, shop):
    shutil.copy(stored / "shop.duckdb", shop.lake)
    run = shop.publish(contract=dr.source_release(shop.lake, "orders").contract, waive=WAIVED)
    assert (run.status, run.rows) == ("published", 2)
    assert len(shop.rows("_dataraft", "current_releases")) == 3
    assert dr.mirror(shop.lake, stored / "mirror").files_copied == 1
    assert dr.verify(shop.lake).ok
    assert dr.verify(stored / "mirror").ok


def test_its_releases_share_rows_with_new_ones_and_keep_their_digests(stored, shop, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    shutil.copy(stored / "shop.duckdb", shop.lake)
    old = dr.source_release(shop.lake, "orders")
    assert shop.sql("select format from _dataraft.lake") == [(1,)]
    run = shop.publish("from published.orders where id <> 7", old.contract, waive=WAIVED)
    assert (run.rows, run.record.slices[0].part) == (1599, old.record.slices[0].part)
    assert shop.sql("select max(format), count(distinct lake_id) from _dataraft.lake") == [(2, 1)]
    dr.mirror(shop.lake, stored / "mirror")
    for lake in (shop.lake, stored / "mirror"):
        assert rows_of(dr.source_release(lake, "orders")) == sorted(shop.sql("from orders"))
        assert dr.source_release(lake, "orders", lock=stored / "dataraft.lock").rows == 1500
        assert dr.verify(lake).ok


def test_its_mirror_restores_a_lake_and_gets_its_current_files(stored):
    mirror, lake = stored / "mirror", stored / "new.duckdb"
    with pytest.raises(dr.LakeError, match="Run `dataraft mirror` first"):
        dr.dbt_sources(mirror)
    assert dr.restore(lake, mirror).releases == 5
    assert dr.source_release(lake, "orders", lock=stored / "dataraft.lock").rows == 1500
    dr.mirror(lake, mirror)
    assert (dr.verify(lake).problems, dr.verify(mirror).problems) == ((), ())
    for asset in ("orders", "customers", "payments"):
        then, now = (dr.source_release(place, asset) for place in (stored / "shop.duckdb", lake))
        assert then.to_arrow().equals(now.to_arrow())
        assert (
            pyarrow.parquet.read_metadata(mirror / f"current/{asset}.parquet").num_rows == now.rows
        )


def test_rows_are_erased_from_its_cut_slices(stored):
    lake, gone = stored / "shop.duckdb", (3, 1100, 1300, 1599)
    ids = [e.run for e in dr.history(lake, "orders") if e.kind == "published" and not e.is_pruned]
    before = {run: rows_of(dr.source_release(lake, "orders", run)) for run in ids}
    dr.mirror(lake, stored / "mirror")
    assert dr.erase(lake, "orders", where={"id": gone}, reason="asked", apply=True).problems == ()
    dr.compact(lake)
    for place in (lake, stored / "mirror"):
        assert dr.verify(place).problems == ()
        for run, rows in before.items():
            left = [row for row in rows if row[0] not in gone]
            assert rows_of(dr.source_release(place, "orders", run)) == left
        assert dr.source_release(place, "orders", lock=stored / "dataraft.lock").rows == 1497


def test_a_newer_format_is_refused_untouched(shop, tmp_path):
    shop.publish()
    dr.mirror(shop.lake, tmp_path / "mirror")
    index = tmp_path / "mirror/index.json"
    index.write_text(json.dumps({"format": 3}))
    for call in (dr.verify, lambda mirror: dr.mirror(shop.lake, mirror)):
        with pytest.raises(dr.LakeError, match=r"format 3.*Upgrade"):
            call(tmp_path / "mirror")
    assert json.loads(index.read_text()) == {"format": 3}

    shop.sql("insert into _dataraft.lake select 4, lake_id, created_at from _dataraft.lake")
    before = shop.lake.read_bytes()
    for call in (shop.publish, shop.read, lambda: dr.prune(shop.lake, keep=0, apply=True)):
        with pytest.raises(dr.LakeError, match=r"format 4.*Upgrade"):
            call()
    assert shop.lake.read_bytes() == before
