"""What earlier versions wrote on a server opens whole, and takes new releases."""

import pytest
from support import stored
from support.interception import POSITIVE
from support.warehouse import rows_of

import dataraft_dbt as dr


@pytest.mark.parametrize("warehouse", stored.SERVERS, indirect=True)
def test_format_1_opens_whole_and_goes_on(warehouse, tmp_path):
    stored.install(warehouse, 1, tmp_path)
    lake = warehouse.lake

    for place, releases in ((lake, 4), (tmp_path / "mirror", 3)):
        found = dr.verify(place)
        assert (found.problems, found.releases) == ((), releases)
        assert rows_of(dr.source_release(place, "orders", lock=tmp_path / "dataraft.lock")) == [
            (2,)
        ]
        assert rows_of(dr.source_release(place, "customers"))[0][3] == "é\\n"
        assert "a \\ in it" in [step.reason for step in dr.history(place, "orders")]
    assert dr.get_run(lake, "orders").samples()[0].rows == (("-4",),)

    [erased] = dr.erase(lake, "payments", where={"id": 5}, reason="asked", apply=True).runs
    assert (erased.rows, erased.left) == (1, 0)

    warehouse.publish("select 6 as id", POSITIVE, waive={"rolled_back": "the upgrade step"})
    assert warehouse.rows("published", "orders") == [(6,)]
    assert warehouse.rows("published", "payments") == []
    assert len(warehouse.rows("_dataraft", "current_releases")) == 3
    dr.rollback(lake, "orders")
    assert warehouse.rows("published", "orders") == [(2,)]
    assert len(dr.prune(lake, keep=0, apply=True).releases) == 2
    dr.mirror(lake, tmp_path / "mirror")
    assert (dr.verify(lake).problems, dr.verify(tmp_path / "mirror").problems) == ((), ())

    stored.drop_our_schemas(warehouse)
    stored.unpack(warehouse, 1, tmp_path / "again")
    assert dr.restore(lake, tmp_path / "again/mirror").releases == 3
    assert warehouse.read(lock=tmp_path / "dataraft.lock") == [(2,)]
    assert dr.verify(lake).problems == ()
