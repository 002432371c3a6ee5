"""`doctor` finds every promise kept, and leaves the lake as it was."""

import dataraft_dbt as dr


def test_every_promise_holds_and_nothing_is_left(warehouse):
    release = warehouse.publish("select 1 as id")
    found = dr.doctor(warehouse.lake)

    others = {p.name: (p.status, p.detail) for p in found.promises if p.status != "passed"}
    assert others.pop("grants") == ("not_needed", "no `grants` are set")
    with dr.Lake(warehouse.lake) as lake:
        if not lake.engine.grants:
            assert others.pop("model grants")[0] == "not_needed"
    assert (others, found.ok, len(found.promises), found.left) == ({}, True, 15, {})
    [race] = [promise for promise in found.promises if promise.name == "race"]
    assert ("5 races" in race.detail) or not warehouse.has_several_writers
    listed = warehouse.sql("select schema_name from information_schema.schemata")
    assert listed
    assert not [name for (name,) in listed if name.lower().startswith(found.namespace)]
    assert dr.get_run(warehouse.lake, "orders").id == release.id
    assert [asset.asset for asset in dr.list_assets(warehouse.lake)] == ["orders"]
