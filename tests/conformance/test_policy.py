"""Standing waivers, retention, and the warning about lost rows, on every engine."""

from datetime import datetime, timedelta, timezone

import pytest
from msgspec.structs import replace

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

POSITIVE = "columns: {id: {min: 0}}"


def day(offset):
    return datetime.now(timezone.utc).date() + timedelta(days=offset)


def waiver(offset, check="id.min", asset="Orders"):
    return f"{{asset: {asset}, check: {check}, reason: reloading, until: {day(offset)}}}"


def with_settings(warehouse, **settings):
    lake = warehouse.lake
    return replace(lake if isinstance(lake, dr.LakeConfig) else dr.LakeConfig(lake), **settings)


def configure(shop, text):
    shop.project.write({"dataraft.yml": text})


def test_a_waiver_and_retention_work_together(warehouse):
    standing = dr.Waiver(asset="orders", check="id.min", reason="reloading", until=day(30))
    lake = with_settings(warehouse, waivers=[standing], retention=dr.Retention(keep=1))
    warehouse.put("select -1 as id")
    contract = warehouse.contract(POSITIVE)
    first, second = (dr.publish(lake, warehouse.result, "orders", contract) for _ in range(2))
    check = dr.get_run(lake, "orders").quality.check("id.min")
    assert (check.status, check.waiver) == ("waived", f"reloading (until {day(30)})")
    notes = [note for note in second.notes if " billed " not in note]
    assert (first.pruned, second.pruned, second.problems, notes) == ([], [first.id], [], [])
    with pytest.raises(dr.ReleasePruned):
        warehouse.read(release=first.id)
    assert warehouse.read() == [(-1,)]


def test_replacing_rows_with_none_warns_and_list_names_the_culprit(warehouse):
    assert warehouse.publish("select 1 as id", "dbt", "payments").quality == "passed"
    emptied = warehouse.publish("select 1 as id where false", "dbt", "payments")
    assert (emptied.status, emptied.quality) == ("published", "warned")
    assert "rows.emptied warned: no rows, where the earlier release has 1" in str(emptied)

    for model in ("orders", "customers", "payments"):
        warehouse.put("select 1 as id", model)
    models = {"customers": None, "orders": warehouse.contract("columns: {id: {min: 5}}")}
    dr.publish_bundle(warehouse.lake, warehouse.result, models, stop_on_failure=False)
    states = [(s.asset, s.status, s.held_with) for s in dr.list_assets(warehouse.lake)]
    assert states == [
        ("orders", "blocked", ()),
        ("customers", "held", ("orders",)),
        ("payments", "published", ()),
    ]


@pytest.mark.parametrize("contract", [None, "rows: {min: 0}"])
def test_only_the_loss_of_all_rows_warns(shop, contract):
    runs = [shop.publish(f"select range as id from range({n})", contract) for n in (0, 9, 1, 0, 0)]
    assert [len(run.quality.warnings) for run in runs] == [0, 0, 0, 1, 0]
    assert shop.publish(None, contract, waive={"rows.emptied": "expected"}).status == "published"


@pytest.mark.parametrize(
    ("offset", "quality", "note"),
    [
        (15, "waived", None),
        (14, "waived", "ends in 14 days"),
        (0, "waived", "ends today"),
        (-1, "failed", "no longer applies"),
    ],
)
def test_a_waiver_warns_and_then_lapses_in_check_and_publish(shop, capsys, offset, quality, note):
    configure(shop, f"waivers: [{waiver(offset)}]")
    shop.put("select -1 as id").put("select -1 as id", "customers")
    words = ["--contract", str(shop.contract(POSITIVE)), "--project-dir", str(shop.project.folder)]
    for command in ("check", "publish"):
        assert main([command, "orders", *words]) == (quality == "failed")
        printed = "".join(capsys.readouterr())
        assert f"id.min {quality}" in printed
        assert note in printed if note else "the waiver" not in printed
        assert main([command, "customers", *words]) == 1
        capsys.readouterr()
    assert dr.check(None, shop.result, "orders", shop.contract(POSITIVE)).quality == quality
    preview = dr.check_against(None, shop.result, "prod", {"orders": shop.contract(POSITIVE)})
    assert preview.assets["orders"].quality == quality
    told = [said for said in preview.notes if said.startswith("the waiver")]
    assert [note in said for said in told] == [True] * bool(note)


def test_rows_that_were_let_by_fail_once_their_waiver_has_lapsed(shop):
    configure(shop, f"waivers: [{waiver(0)}]")
    assert shop.publish("select range - 1 as id from range(50000)", POSITIVE).quality == "waived"
    configure(shop, f"waivers: [{waiver(-1)}]")
    [failure] = shop.publish(None, POSITIVE).quality.failures
    assert str(failure) == "id.min failed: 1 row of 50,000; must be at least 0"


def test_a_renewal_and_a_callers_reason_win_and_a_stale_waiver_is_noted(shop):
    waivers = [waiver(40), waiver(-3), waiver(40, "id.mn"), waiver(40, asset="ordrs")]
    configure(shop, f"waivers: [{', '.join(waivers)}]")
    run = shop.publish("select -1 as id", POSITIVE)
    assert run.quality == "waived"
    assert run.notes == [
        "the waiver of id.mn on orders names none of its checks. Did you mean 'id.min'?",
        "a waiver names 'ordrs', which is no asset. Did you mean 'orders'?",
    ]
    run = shop.publish(None, POSITIVE, waive={"id.min": "mine"})
    assert run.quality.check("id.min").waiver == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("waivers:\n- {asset: a, check: b, reason: c}", "line 2: the key 'until' is missing"),
        ("waivers:\n- {asset: a, check: b, until: 2027-01-01}", "the key 'reason' is missing"),
        (
            "waivers:\n- {asset: a, check: b, reason: ' ', until: 2027-01-01}",
            "'reason' has no value",
        ),
        ("waivers:\n- {asset: a, check: b, reason: c, until: 01/02/2027}", "line 2: .*year first"),
        ("waivers:\n- {asset: a, check: b, reason: c, until: }", "'until' has no value"),
        ("retention: {}", "needs `keep`, `older_than`, or both"),
        ("retention: {keep: 0}", "1 or more"),
        ("retention: {keep: , older_than: 1d}", "'keep' has no value"),
        ("retention: {older_than: 90}", "not a length of time"),
        ("retention: {older_than: 0d}", "above zero"),
        ("retention: 30", "must be a mapping"),
    ],
)
def test_a_faulty_setting_is_named(built_shop, tmp_path, text, message):
    (tmp_path / "dataraft.yml").write_text(text)
    with pytest.raises(dr.ConfigError, match=message):
        dr.LakeConfig.from_project(tmp_path, location=built_shop.lake)


def test_a_reason_may_be_in_any_script(shop):
    reason = "\u0645\u06cc\u200c\u0634\u0648\u062f \U0001f469\u200d\U0001f4bb"
    configure(shop, f"waivers: [{waiver(30).replace('reloading', reason)}]")
    shop.publish(None, POSITIVE)
    assert dr.get_run(shop.lake, "orders").quality.check("id.min").waiver.startswith(reason)


def test_retention_spares_what_prune_spares_and_other_assets(shop):
    others = [shop.publish(model="customers") for _ in range(3)]
    tagged = shop.publish()
    dr.tag(shop.lake, "orders", "audited")
    old, newer, newest = (shop.publish(f"select {n} as id") for n in range(3))
    configure(shop, "retention: {keep: 2, older_than: 1d}")
    young = shop.publish()
    assert young.pruned == []
    configure(shop, "retention: {keep: 2}\nmirror: mirror")
    assert shop.publish(None, "columns: {id: {min: 9}}").pruned == []
    run = shop.publish()
    assert run.to_dict()["pruned"] == [old.id, newer.id, newest.id]
    assert "Retention pruned 3 releases." in str(run)
    for lake in (shop.lake, shop.project.folder / "mirror"):
        for kept in (*others, tagged, young, run):
            assert dr.source_release(lake, kept.asset, kept.id).to_arrow().num_rows == 1
        with pytest.raises(dr.ReleasePruned):
            dr.source_release(lake, "orders", old.id)
        assert dr.verify(lake).ok


def test_a_rolled_back_release_does_not_push_out_the_one_to_roll_back_to(shop):
    configure(shop, "retention: {keep: 2}")
    good, bad = (shop.publish(f"select {n} as id") for n in (1, -1))
    dr.rollback(shop.lake, "orders")
    again = {"waive": {"rolled_back": "fixed"}}
    assert shop.publish("select 2 as id", **again).pruned == []
    assert dr.rollback(shop.lake, "orders").after == good.id
    assert shop.publish("select 3 as id", **again).pruned == [bad.id]
    assert good.id in shop.publish("select 4 as id", **again).pruned


def test_a_target_can_turn_retention_off(shop):
    configure(shop, "retention: {keep: 1}\ntargets: {prod: {retention: null}}")
    assert [shop.publish().pruned for _ in range(2)] == [[], []]


def test_a_failure_of_retention_leaves_the_release_postgres(postgres_warehouse):
    shop = postgres_warehouse
    lake = with_settings(shop, retention=dr.Retention(keep=1))
    first = dr.publish(lake, shop.result, "orders")
    pinned = shop.name(first.outputs.schema, first.outputs.table)
    shop.sql(f"create view {shop.schema}.in_the_way as select * from {pinned}")
    second = dr.publish(lake, shop.result, "orders")
    assert (second.is_current, second.pruned) == (True, [])
    assert second.problems[0].startswith("old releases were not pruned")
    shop.sql(f"drop view {shop.schema}.in_the_way")
    assert dr.publish(lake, shop.result, "orders").pruned == [first.id, second.id]


def test_a_crash_in_retention_leaves_the_release_and_tells_no_secret(shop, monkeypatch):
    configure(shop, "retention: {keep: 1}")
    monkeypatch.setattr(
        "dataraft_dbt.releases.prune.prune_routinely", lambda *_, **__: int("hunter2")
    )
    told = []
    run = shop.publish(stop_on_failure=True, notify=told.append)
    assert (run.problems, told) == (["old releases were not pruned: ValueError"], [run])
    assert dr.source_release(shop.lake, "orders").release == run.id
