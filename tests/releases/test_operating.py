import duckdb
import pytest
from support.dbt_project import DbtProject
from support.warehouse import rows_of

import dataraft_dbt as dr

KEYED = "{columns: {id: {}, v: {nullable: true}}, key: [id]}"


def releases(shop, count):
    return [shop.publish(f"select {n} as id").id for n in range(count)]


def test_a_rollback_is_recorded_copies_nothing_and_can_be_undone(shop, monkeypatch):
    monkeypatch.setenv("DATARAFT_ACTOR", "on-call")
    ids = releases(shop, 3)
    tables = shop.sql("select table_name from duckdb_tables() order by 1")
    assert dr.rollback(shop.lake, "orders", reason="bad rates").after == ids[1]
    step = dr.history(shop.lake, "orders")[0]
    assert (step.kind, step.run, step.actor, step.reason) == (
        "rollback",
        ids[1],
        "on-call",
        "bad rates",
    )
    assert dr.rollback(shop.lake, "orders").after == ids[0]
    with pytest.raises(dr.ReleaseNotFound, match="replaced no other"):
        dr.rollback(shop.lake, "orders")
    assert dr.rollback(shop.lake, "orders", ids[2]).before == ids[0]
    assert shop.sql("select table_name from duckdb_tables() order by 1") == tables


def test_a_rollback_never_lands_on_a_release_that_was_rolled_away_from(shop):
    good, _ = releases(shop, 2)
    dr.rollback(shop.lake, "orders")
    shop.publish(waive={"rolled_back": "mended"})
    assert dr.rollback(shop.lake, "orders").after == good


def test_a_retired_asset_can_be_pruned_and_its_name_used_again(shop):
    shop.publish(contract="columns: {id: {}}")
    dr.retire(shop.lake, "orders", reason="unused")
    assert shop.sql("from duckdb_views() where schema_name = 'published'") == []
    assert len(dr.prune(shop.lake, keep=0, apply=True).parts) == 1
    assert shop.publish(model="customers", asset="orders").is_current


def test_a_tag_moves_only_when_told_to(shop):
    ids = releases(shop, 2)
    dr.tag(shop.lake, "orders", "q1", ids[0])
    with pytest.raises(dr.ConfigError, match="move it"):
        dr.tag(shop.lake, "orders", "q1")
    assert dr.tag(shop.lake, "orders", "q1", move=True) == ids[1]
    with pytest.raises(dr.ConfigError, match="taken for an id"):
        dr.tag(shop.lake, "orders", ids[0])


def test_prune_plans_first_spares_current_and_tagged_and_keeps_evidence(shop):
    blocked = shop.publish("select 0 as id", "columns: {id: {min: 1}}")
    ids = releases(shop, 5)
    dr.tag(shop.lake, "orders", "audit", ids[1])
    dr.rollback(shop.lake, "orders", ids[0])
    assert dr.prune(shop.lake, keep=1, older_than="1d").releases == ()
    plan = dr.prune(shop.lake, keep=1)
    assert ([entry.run for entry in plan.releases], plan.is_applied) == (ids[2:4], False)
    assert (shop.read(release=ids[2]), len(blocked.samples())) == ([(2,)], 1)

    dr.prune(shop.lake, older_than="0s", apply=True)
    steps = dr.history(shop.lake, "orders", limit=None)
    assert {step.run for step in steps if step.is_pruned} == set(ids[2:])
    assert blocked.samples() == []
    assert dr.get_run(shop.lake, "orders", blocked.id).quality.failures[0].failed_rows == 1
    assert dr.diff(shop.lake, "orders", ids[2]).rows is None
    for protected, message in [(ids[0], "is current"), (ids[1], "has the tag 'audit'")]:
        with pytest.raises(dr.ConfigError, match=message):
            dr.prune(shop.lake, release=protected, apply=True)
    with pytest.raises(dr.ReleasePruned):
        dr.rollback(shop.lake, "orders", ids[3])
    with pytest.raises(dr.ConfigError, match="Say what to prune"):
        dr.prune(shop.lake, apply=True)


def test_pruning_one_release_says_who_still_holds_its_rows(shop, tmp_path):
    first = shop.publish("select 1 as id")
    twin, copy = shop.publish(), shop.publish("(values (0), (1)) t(id)")
    shop.publish("select 2 as id")
    dr.mirror(shop.lake, tmp_path / "mirror")
    plan = dr.prune(shop.lake, release=first.id, apply=True)
    assert (set(plan.held_by), plan.parts) == ({twin.id, copy.id}, ())
    assert plan.mirrors == (str(tmp_path / "mirror"),)


def test_diff_counts_duplicates_and_tells_lookalikes_apart(shop):
    select = (
        "select s collate nocase as s, f::double as f, i::interval as i from (values {}) t(s, f, i)"
    )
    shop.publish(select.format("('a', '1', '1 month'), " * 3 + "(null, '0', null)"))
    changed = "('A', '1', '1 month'), ('a', '1', '30 days'), (null, '-0.0', null), "
    shop.publish(select.format(changed + "('a', '1', '1 month')"))
    rows = dr.diff(shop.lake, "orders").rows
    assert (rows.added, rows.removed, rows.unchanged) == (3, 3, 1)
    with pytest.raises(dr.ConfigError, match="repeats or is NULL"):
        dr.diff(shop.lake, "orders", key="s")


def test_diff_reports_schema_contract_and_a_key_that_was_waived(shop):
    shop.publish("select 1::int as id, 1.5::decimal(3,1) as v", KEYED)
    wider = "select 1::bigint as id, 1.50::decimal(9,2) as v"
    shop.publish(wider, KEYED.replace("id: {}", "id: {min: 0}"))
    found = dr.diff(shop.lake, "orders")
    assert (len(found.schema), found.contract.other) == (2, ("id.min changed from unset to 0",))
    assert (found.rows.key, found.rows.unchanged, found.is_equal) == (("id",), 1, False)
    shop.publish(f"{wider} from range(2)", KEYED, waive={"key": "known"})
    rows = dr.diff(shop.lake, "orders").rows
    assert (rows.key, rows.added) == ((), 1)


def test_diff_names_the_upstream_nodes_that_changed(tmp_path):
    files = {"models/base.sql": "select 1 as id", "models/top.sql": "from {{ ref('base') }}"}
    project = DbtProject.create(tmp_path / "shop", files)
    dr.publish(None, project.dbt("build"), "top")
    dr.publish(None, project.write({"models/base.sql": "select 2 as id"}).dbt("build"), "top")
    assert dr.diff(project.lake, "top").upstream == {"model.shop.base": "changed"}


@pytest.mark.parametrize(
    "tampering",
    [
        "delete from {} where seq = 2",
        "delete from {} where seq = 3",
        "delete from {}",
        "update {} set body = replace(body, 'unvalidated', 'passed') where seq = 1",
        "update {} set body = 'junk' where seq = 3",
        "update {} set recorded_at = recorded_at - interval 1 day where seq = 3",
    ],
)
def test_verify_finds_an_edited_or_deleted_marker_even_where_parts_are_shared(shop, tampering):
    for _ in range(3):
        shop.publish()
    shop.sql(tampering.format(shop.unguard("_dataraft", "entries")))
    assert not dr.verify(shop.lake)


def test_verify_of_a_lake_without_releases_does_not_pass(shop):
    with pytest.raises(dr.ReleaseNotFound):
        dr.verify(shop.lake)


def test_a_lock_file_gives_the_same_data_again_and_keeps_it_from_pruning(shop, tmp_path):
    path = tmp_path / "dataraft.lock"
    first = shop.publish("select 1 as id")
    assert dr.lock(shop.lake, ["orders"], path).is_tagged
    shop.publish("select 2 as id")
    assert dr.prune(shop.lake, keep=0, apply=True).releases == ()
    dr.mirror(shop.lake, tmp_path / "mirror")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert rows_of(dr.source_release(tmp_path / "mirror", "ORDERS", lock=path)) == [(1,)]

    other = dr.LakeConfig(shop.lake, namespace="other")
    dr.publish(other, shop.result, "orders")
    with pytest.raises(dr.LakeError, match="another lake"):
        dr.source_release(other, "orders", lock=path)
    path.write_text(path.read_text().replace(first.record.snapshot.digest, "sha256:0"))
    with pytest.raises(dr.LakeError, match="doesn't have the digest"):
        shop.read(lock=path)
    dr.lock(shop.lake, path=path)
    assert shop.read(lock=path) == [(2,)]


def test_locking_without_write_access_warns(shop, tmp_path, caplog):
    shop.publish()
    with duckdb.connect(shop.lake, read_only=True) as connection:
        assert not dr.lock(connection, "orders", tmp_path / "l").is_tagged
    assert "aren't tagged" in caplog.text
    assert shop.read(lock=tmp_path / "l") == [(1,)]


def test_a_second_dbt_project_builds_on_current_and_pinned_releases(shop, tmp_path):
    described = "{description: '{{ 1/0 }} {% bad', columns: {id: {description: 'no'}}}"
    shop.publish("select 1 as id", described, asset="no")
    dr.lock(shop.lake, ["no"], tmp_path / "l")
    shop.publish("select 20 as id", described, asset="no")
    files = {
        "models/current.yml": dr.dbt_sources(shop.lake),
        "models/pinned.yml": dr.dbt_sources(shop.lake, lock=tmp_path / "l", name="pinned"),
        "models/both.sql": "{{ config(materialized='table') }} select a.id + b.id as id "
        "from {{ source('releases', 'no') }} a, {{ source('pinned', 'no') }} b",
    }
    attach = [{"path": str(shop.lake), "read_only": True}]
    outputs = {"prod": {"type": "duckdb", "path": "finance.duckdb", "attach": attach}}
    finance = DbtProject.create(tmp_path / "finance", files, outputs)
    assert dr.collect(dr.publish(None, finance.dbt("build"), "both"))["id"].tolist() == [21]


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("0.1::float", "0.1::double", 1),
        ("0.1::float", "0.1::float::double", 0),
        ("5::int", "5::double", 0),
        ("9007199254740993", "9007199254740993::double", 1),
        ("100::decimal(10,2)", "100::hugeint", 0),
        ("100::decimal(10,2)", "1::hugeint", 1),
        ("null::int", "null::double", 0),
    ],
)
def test_diff_compares_retyped_numbers_by_value(shop, before, after, changed):
    shop.publish(f"select 1::int as id, {before} as v")
    shop.publish(f"select 1::double as id, {after} as v")
    rows = dr.diff(shop.lake, "orders", key="id").rows
    assert (rows.added, rows.changed) == (0, changed)


def test_backfills_do_not_push_out_the_release_to_roll_back_to(shop):
    days = ["2025-03-01", "2025-03-02", "2024-01-01", "2024-01-02"]
    waive = {"backfilled": "one build serves every day"}
    runs = [shop.publish(business_date=day, backfill=True, waive=waive) for day in days]
    dr.prune(shop.lake, keep=2, apply=True)
    assert dr.rollback(shop.lake, "orders").after == runs[0].id


def test_a_release_that_lost_its_table_is_named_and_can_be_pruned(shop, tmp_path):
    ids = releases(shop, 3)
    shop.sql(f"drop table {shop.part(dr.get_run(shop.lake, 'orders', ids[0]))}")
    for call in (dr.diff, dr.rollback, lambda lake, *_: dr.mirror(lake, tmp_path / "m")):
        with pytest.raises(dr.LakeError, match=f"{ids[0]} of orders can't be read"):
            call(shop.lake, "orders", ids[0])
    assert dr.prune(shop.lake, release=ids[1], apply=True).held_by == ()
    dr.prune(shop.lake, release=ids[0], apply=True)
    assert dr.verify(shop.lake).ok


def test_verify_finds_a_retired_view_put_back_and_a_dropped_ledger(shop):
    run = shop.publish()
    dr.retire(shop.lake, "orders")
    shop.sql(f"create view published.orders as from {shop.part(run)}")
    assert [problem.kind for problem in dr.verify(shop.lake).problems] == ["orphan"]
    shop.sql("drop table _dataraft.entries")
    assert [problem.kind for problem in dr.verify(shop.lake).problems] == ["ledger"]


def test_a_rule_named_like_the_key_is_a_check_of_its_own(shop):
    contract = "{columns: {id: {}, v: {}}, key: [id], rules: [{name: key, check: v > 0}]}"
    twice = "select 1 as id, {} as v from range(2)"
    shop.publish("select 1 as id, 1 as v", contract)
    blocked = shop.publish(twice.format(0), contract, waive={"key": "known"}, stop_on_failure=False)
    assert [check.name for check in blocked.quality.failures] == ["key@rule"]
    shop.publish(twice.format(2), contract, waive={"key": "known"})
    rows = dr.diff(shop.lake, "orders").rows
    assert (rows.added, rows.removed, rows.unchanged) == (2, 1, 0)


def test_a_bundle_goes_back_to_a_wider_one_without_its_other_members(shop):
    wide = dr.publish_bundle(shop.lake, shop.result, ["orders", "customers"])
    later = shop.publish(model="customers")
    dr.publish_bundle(shop.lake, shop.result, ["orders"], name="sales")
    [switch] = dr.rollback_bundle(shop.lake, "sales", to=wide.bundle)
    assert (switch.asset, switch.after) == ("orders", wide.runs["orders"].id)
    assert dr.source_release(shop.lake, "customers").release == later.id
