"""A lock file against a mirror that is behind its lake."""

import pytest

import dataraft_dbt as dr
from dataraft_dbt.store import sharing


def test_a_mirror_serves_what_it_has_and_is_named_for_what_it_lacks(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    mirror, lock, lake = tmp_path / "mirror", tmp_path / "lock", tmp_path / "new.duckdb"
    for first in (0, 1):
        shop.publish(f"select range as id from range({first}, 50)")
    retained = dr.LakeConfig(shop.lake, retention=dr.Retention(keep=1))
    for first in (2, 3):  # the second leaves a row in the part, which a restore doesn't bring back
        dr.publish(retained, shop.put(f"select range id from range({first}, 50)").result, "orders")
    dr.mirror(shop.lake, mirror)
    dr.restore(lake, mirror)
    assert dr.history(lake, "orders")[0].kind == "restore"
    dr.lock(lake, ["orders"], lock)
    assert dr.source_release(mirror, "orders", lock=lock).rows == 47

    dr.erase(shop.put("select 9 as id").lake, where={"id": 7}, reason="asked", apply=True)
    dr.lock(shop.lake, ["orders"], lock)
    with pytest.raises(dr.LakeError, match="pinned after an erasure in another copy"):
        dr.source_release(lake, "orders", lock=lock)
    dr.mirror(lake, behind := tmp_path / "behind")
    with pytest.raises(dr.LakeError, match=r"doesn't have the digest.* may be behind"):
        dr.source_release(behind, "orders", lock=lock)
    shop.publish()
    dr.lock(shop.lake, ["orders"], lock)
    with pytest.raises(dr.ReleaseNotFound, match="may be behind"):
        dr.source_release(mirror, "orders", lock=lock)
