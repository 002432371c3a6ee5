"""A release is readable by those who may read its model, and by nobody else."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest
from support.interception import begins, intercepted
from support.running_project import GOVERNED, RunningProject
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.ledger.readers import AccessPlanner
from dataraft_dbt.store.staged.committer import StagedCommitter
from dataraft_dbt.store.staged.finish_commit import Finisher

ROLES = ("analyst", "auditor")
POSITIVE = "columns: {id: {min: 1}}"
# These have CREATE ROLE, `public`, names that fold, and default grants that can be revoked.
WITH_SQL_ROLES = [
    pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
    pytest.param("snowflake", marks=pytest.mark.snowflake),
]
ON_DATABRICKS = pytest.param("databricks", marks=pytest.mark.xdist_group("spark"))
with_sql_roles = pytest.mark.parametrize("house", WITH_SQL_ROLES, indirect=True)
on_snowflake = pytest.mark.parametrize("house", WITH_SQL_ROLES[1:], indirect=True)


@pytest.fixture(
    params=[*WITH_SQL_ROLES, ON_DATABRICKS, pytest.param("bigquery", marks=pytest.mark.bigquery)]
)
def house(request):
    """A warehouse whose engine has roles. The lake's own readers are the analysts."""
    house = request.getfixturevalue(f"{request.param}_warehouse")
    house.lake = house.config(grants=["analyst"])
    return house


def grant(house, model, grants):
    """Give the model this config, as dbt's manifest would have it."""
    house.result.manifest.nodes[f"model.shop.{model}"].config["grants"] = house.as_grants(grants)


def readers_of(house, schema, table):
    return {role for role in ROLES if house.sql_as(role, house.name(schema, table)) is not None}


def readers_of_all_views(house, asset):
    views = [("products", f"{asset}__{e.run}") for e in dr.history(house.lake, asset)
             if e.kind == "published"]  # fmt: skip
    [readers] = {frozenset(readers_of(house, *view)) for view in [("published", asset), *views]}
    return readers


def assets_in_the_ledger(house, role):
    """By every way there is to read it in SQL."""
    found = set()
    for table in ("entries", "readable_entries", "current_releases"):
        found |= {a for (a,) in house.sql_as(role, house.name("_dataraft", table), "asset") or ()}
    return found


def hold(house, model="orders"):
    """Have the model miss its release, each time for the same cause."""
    config = house.result.manifest.nodes[f"model.shop.{model}"].config
    config["meta"] = {"dataraft": {"contract": "missing.yml"}}
    with pytest.raises(dr.ContractError):
        house.publish(model=model)
    assert dr.history(house.lake, model)[0].kind == "held"


def restore_from(house, mirror):
    for schema in ("published", "products", "_dataraft", "_dataraft_store"):
        house.sql(f"drop schema {house.name(schema, 'x').partition('.')[0]} cascade")
    dr.restore(house.lake, mirror)


def test_a_models_grants_take_the_place_of_the_lakes_on_all_its_views(house, tmp_path):
    first = house.publish("select 1 as id")
    house.publish(model="customers")
    assert readers_of(house, "_dataraft", "entries") == {"analyst"}
    grant(house, "orders", {"select": ["auditor"]})
    house.publish("select 2 as id")

    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert readers_of_all_views(house, "customers") == {"analyst"}
    assert assets_in_the_ledger(house, "auditor") == {"orders"}
    assert assets_in_the_ledger(house, "analyst") == {"customers"}
    listing = f"select asset from {house.name('_dataraft', 'current_releases')}"
    assert sorted(house.sql(listing)) == [("customers",), ("orders",)]
    part = first.record.snapshot.slices[0].part.table
    assert "analyst" not in readers_of(house, "_dataraft_store", part)

    auditor, analyst = (house.config(house.url_of(role)) for role in ("auditor", "analyst"))
    assert rows_of(dr.source_release(auditor, "orders", first.id)) == [(1,)]
    assert [one.asset for one in dr.list_assets(analyst)] == ["customers"]
    for call in (
        lambda: dr.source_release(analyst, "orders"),
        lambda: dr.history(analyst, "orders"),
        lambda: dr.verify(analyst),
        lambda: dr.mirror(analyst, tmp_path / "mirror"),
    ):
        with pytest.raises(dr.LakeError, match="may not read orders"):
            call()
    assert "current_releases" in dr.dbt_sources(analyst).lower()
    assert dr.verify(house.lake).ok


def test_a_role_that_is_taken_off_loses_everything_even_on_a_blocked_night(house):
    grant(house, "orders", {"select": ["analyst", "auditor"]})
    house.publish("select 1 as id")
    assert readers_of_all_views(house, "orders") == {"analyst", "auditor"}
    grant(house, "orders", {"select": ["analyst"]})
    assert house.publish("select -1 as id", POSITIVE).status == "blocked"
    assert readers_of_all_views(house, "orders") == {"analyst"}
    assert assets_in_the_ledger(house, "auditor") == set()


def test_an_administrators_grant_survives_and_a_call_without_settings_revokes_nothing(house):
    house.publish("select 1 as id")
    house.grant_by_hand("auditor", "published", "orders")
    house.lake = house.config()
    house.publish("select 2 as id")
    assert readers_of(house, "published", "orders") == {"analyst", "auditor"}
    house.lake = house.config(grants=[])
    house.publish("select 3 as id")
    assert readers_of(house, "published", "orders") == {"auditor"}
    assert assets_in_the_ledger(house, "analyst") == set()


def test_a_role_that_an_earlier_version_let_in_loses_a_model_with_grants(house):
    """That version granted everything to the lake's roles, and kept no record of them."""
    house.lake = house.config()
    runs = {asset: house.publish(model=asset).id for asset in ("orders", "customers")}
    for table in ("lake", "events", "entries", "current_releases"):
        house.grant_by_hand("analyst", "_dataraft", table)
    for asset, run in runs.items():
        house.grant_by_hand("analyst", "published", asset)
        house.grant_by_hand("analyst", "products", f"{asset}__{run}")
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert readers_of_all_views(house, "customers") == {"analyst"}
    assert assets_in_the_ledger(house, "analyst") == {"customers"}


@with_sql_roles
def test_what_the_database_grants_by_default_does_not_reach_a_model_with_grants(house):
    grant(house, "orders", {"select": ["auditor"]})
    with house.granting_by_default("analyst"):
        house.publish(model="customers")
        house.publish("select 1 as id")
        house.publish("select 'other columns' as s")
    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert assets_in_the_ledger(house, "analyst") == {"customers"}


@with_sql_roles
def test_a_default_grant_in_one_schema_counts_there_and_nowhere_else(house):
    def grant_by_default(schema, role):
        if house.engine == "postgres":
            right = f"alter default privileges in schema {schema} grant select on tables to"
        else:
            right = f"grant select on future views in schema {schema} to role"
        house.sql(f"{right} {role}")

    house.publish(model="customers")
    grant(house, "orders", {"select": []})
    grant_by_default(house.name("products", "x").partition(".")[0], "analyst")
    house.publish("select 1 as id")
    assert readers_of_all_views(house, "orders") == set()
    house.grant_by_hand("analyst", "published", "orders")
    house.publish("select 2 as id")
    assert readers_of(house, "published", "orders") == {"analyst"}


@with_sql_roles
def test_a_role_that_has_been_dropped_stops_no_change(house):
    role = f"intern_{house.namespace}"
    sql = partial(house.sql, user="postgres") if house.engine == "postgres" else house.sql
    sql(f"create role {role}")
    grant(house, "orders", {"select": ["auditor", role]})
    house.publish("(values (1), (2)) t(id)")
    house.publish("(values (1), (2), (3)) t(id)")
    if house.engine == "postgres":
        sql(f"drop owned by {role}")
    sql(f"drop role {role}")

    assert house.publish(model="customers").status == "published"
    dr.rollback(house.lake, "orders", reason="wrong")
    assert house.sql_as("auditor", house.name("published", "orders"), "count(*)") == [(2,)]
    grant(house, "customers", {"select": ["misspelt"]})
    with pytest.raises(dr.LakeError, match=r"(?i)misspelt"):
        house.publish(model="customers")


def test_what_an_earlier_version_grants_afterwards_is_taken_back(house):
    """Any change of that version gives the lake's roles the entries and every view."""
    grant(house, "orders", {"select": ["auditor"]})
    run = house.publish().id
    house.grant_by_hand("analyst", "_dataraft", "entries")
    house.grant_by_hand("analyst", "published", "orders")
    house.grant_by_hand("analyst", "products", f"orders__{run}")
    house.publish(model="customers")
    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert assets_in_the_ledger(house, "analyst") == {"customers"}


def test_a_models_grants_reach_the_names_that_it_was_published_under_before(house, tmp_path):
    house.publish("select 1 as id", asset="former")
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    assert readers_of_all_views(house, "former") == {"auditor"}
    dr.mirror(house.lake, tmp_path / "mirror")
    restore_from(house, tmp_path / "mirror")
    assert readers_of_all_views(house, "former") == {"auditor"}
    grant(house, "orders", {})
    house.publish()
    assert readers_of_all_views(house, "former") == {"analyst"}


def test_a_bundle_is_not_read_in_part(house):
    grant(house, "orders", {"select": ["auditor"]})
    bundle = dr.publish_bundle(house.lake, house.result, ["orders", "customers"], name="night")
    analyst = house.config(house.url_of("analyst"))
    for name in (bundle.runs["orders"].record.bundle.id, "night", ["customers", "orders"]):
        with pytest.raises(dr.LakeError, match="may not read orders"):
            dr.source_bundle(analyst, name)
    assert list(dr.source_bundle(analyst, ["customers"])) == ["customers"]


def test_a_restored_lake_and_an_erased_release_have_their_readers(house, tmp_path):
    grant(house, "orders", {"select": ["auditor"]})
    house.publish("(values (1), (2)) t(id)")
    house.publish(model="customers")
    dr.erase(house.lake, where={"id": 2}, reason="request", apply=True)
    assert rows_of(dr.source_release(house.config(house.url_of("auditor")), "orders")) == [(1,)]
    dr.mirror(house.lake, tmp_path / "mirror")
    restore_from(house, tmp_path / "mirror")
    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert assets_in_the_ledger(house, "analyst") == {"customers"}


@pytest.mark.parametrize("night", ["held", "blocked"])
@with_sql_roles
def test_a_restore_keeps_out_a_role_that_was_taken_off_with_no_release(house, tmp_path, night):
    house.lake = house.config(grants=["analyst"], mirror=tmp_path / "mirror")
    grant(house, "orders", {"select": ["analyst", "auditor"]})
    house.publish("select 1 as id", asset="former")
    house.publish("select 1 as id")
    grant(house, "orders", {"select": ["auditor"]})
    if night == "held":
        hold(house)
    else:
        assert house.publish("select -1 as id", POSITIVE).status == "blocked"
    for _ in range(2):
        restore_from(house, tmp_path / "mirror")
        assert readers_of_all_views(house, "orders") == {"auditor"}
        assert readers_of_all_views(house, "former") == {"auditor"}
        assert assets_in_the_ledger(house, "analyst") == set()
        dr.mirror(house.lake)


@with_sql_roles
def test_a_restore_follows_a_held_model_that_lost_its_grants_or_has_no_run(house, tmp_path):
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    grant(house, "orders", {})
    hold(house)
    grant(house, "customers", {"select": ["auditor"]})
    hold(house, "customers")
    dr.mirror(house.lake, tmp_path / "mirror")
    restore_from(house, tmp_path / "mirror")
    assert readers_of_all_views(house, "orders") == {"analyst"}
    assert assets_in_the_ledger(house, "analyst") == {"orders"}
    assert assets_in_the_ledger(house, "auditor") == {"customers"}


@with_sql_roles
def test_a_mirror_that_lists_no_readers_is_restored_with_those_of_the_last_runs(house, tmp_path):
    """A sync by an earlier version leaves the list out."""
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    dr.mirror(house.lake, tmp_path / "mirror")
    index = json.loads((path := tmp_path / "mirror/index.json").read_text())
    assert list(index.pop("readers")) == ["orders"]
    path.write_text(json.dumps(index))
    restore_from(house, tmp_path / "mirror")
    assert readers_of_all_views(house, "orders") == {"auditor"}


@with_sql_roles
def test_a_role_is_taken_off_while_one_cause_holds_the_asset_night_after_night(house):
    grant(house, "orders", {"select": ["analyst", "auditor"]})
    house.publish()
    hold(house)
    grant(house, "orders", {"select": ["auditor"]})
    hold(house)
    hold(house)
    assert readers_of_all_views(house, "orders") == {"auditor"}
    assert [step.kind for step in dr.history(house.lake, "orders")] == ["held", "held", "published"]


@pytest.mark.parametrize("house", WITH_SQL_ROLES[:1], indirect=True)
def test_an_older_build_that_is_held_lets_no_role_back_in(house):
    older = house.result
    house.result = dr.build(house.project.folder, select="+orders", target_path="later")
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    house.result = older
    grant(house, "orders", {"select": ["analyst", "auditor"]})
    hold(house)
    assert readers_of_all_views(house, "orders") == {"auditor"}


@pytest.mark.parametrize("later_grants", [{"select": ["auditor"]}, {}])
@pytest.mark.parametrize("house", WITH_SQL_ROLES[:1], indirect=True)
def test_an_older_build_is_not_released_over_the_grants_of_a_held_one(house, later_grants):
    older, both = house.result, {"select": ["analyst", "auditor"]}
    grant(house, "orders", both)
    house.publish("select 1 as id")
    house.result = dr.build(house.project.folder, select="+orders", target_path="later")
    grant(house, "orders", later_grants)
    hold(house)
    readers = readers_of_all_views(house, "orders")
    assert len(readers) == 1

    house.result = older
    with pytest.raises(dr.PublicationRefused, match="has other `grants`") as refusal:
        house.publish("select 2 as id")
    assert refusal.value.reason == "superseded"
    assert readers_of_all_views(house, "orders") == readers

    grant(house, "orders", later_grants)  # a hold alone outdates no build
    assert house.publish("select 2 as id").status == "published"


@pytest.mark.parametrize("house", WITH_SQL_ROLES[:1], indirect=True)
def test_an_older_model_is_refused_though_its_tests_ended_after_the_hold(house):
    folder, both = house.project.folder, {"select": ["analyst", "auditor"]}
    grant(house, "orders", both)
    house.publish()
    older = house.result
    house.result = dr.build(folder, select="+orders", target_path="later")
    grant(house, "orders", {"select": ["auditor"]})
    hold(house)
    tested = dr.run_dbt(["test", "--select", "orders", "--target-path", "tested"], folder)
    house.result = dr.load_build([older, tested])
    grant(house, "orders", both)
    with pytest.raises(dr.PublicationRefused, match="has other `grants`"):
        house.publish()
    assert readers_of_all_views(house, "orders") == {"auditor"}


@pytest.mark.parametrize("house", WITH_SQL_ROLES[:1], indirect=True)
def test_new_grants_are_released_after_a_hold_that_knew_of_no_build(house):
    house.publish("select 1 as id")
    missed = dr.reporting_missed_releases(
        lambda: house.lake, house.project.folder, models=["orders"]
    )
    with pytest.raises(dr.DataraftError, match="timed out"), missed:
        raise dr.DataraftError("the download of the artifacts timed out")
    assert dr.history(house.lake, "orders")[0].kind == "held"
    grant(house, "orders", {"select": ["auditor"]})
    house.publish("select 2 as id")
    assert readers_of_all_views(house, "orders") == {"auditor"}


@pytest.mark.parametrize(
    ("grants", "readers"),
    [
        ({"SELECT": "Auditor"}, {"auditor"}),
        ({"all privileges": ["analyst, auditor"]}, {"analyst", "auditor"}),
        ({"select": []}, set()),
        ({"insert": ["auditor"]}, set()),
        ({"select": ["public"]}, {"analyst", "auditor"}),
    ],
)
@with_sql_roles
def test_grants_mean_what_they_mean_to_dbt(house, grants, readers):
    grant(house, "orders", grants)
    house.publish()
    assert readers_of_all_views(house, "orders") == readers
    assert {role for role in ROLES if assets_in_the_ledger(house, role)} == readers


def test_readers_follow_a_simple_model_through_random_changes(house):
    chance, of_lake, of_model, configs = random.Random(1), {"analyst"}, {}, {}
    for _ in range(10):
        asset, roles = (
            chance.choice(["orders", "customers"]),
            chance.sample(ROLES, chance.randrange(3)),
        )
        if chance.random() < 0.3:
            house.lake, of_lake = house.config(grants=roles), set(roles)
        else:
            configs[asset] = {"select": roles} if chance.random() < 0.7 else {}
            grant(house, asset, configs[asset])
        of_model[asset] = set(configs[asset]["select"]) if configs.get(asset) else None
        house.publish(model=asset)
        wanted = {name: of_lake if own is None else own for name, own in of_model.items()}
        assert {name: readers_of_all_views(house, name) for name in wanted} == wanted
        for role in ROLES:
            assert assets_in_the_ledger(house, role) == {n for n in wanted if role in wanted[n]}


def test_an_administrators_grant_survives_a_new_name(house):
    config = house.result.manifest.nodes["model.shop.orders"].config
    config["meta"] = {"dataraft": {"view": "shown.orders", "contract": []}}
    house.publish()
    house.grant_by_hand("auditor", "shown", "orders")
    config["meta"] = {"dataraft": {"view": "shown.sales", "contract": []}}
    house.publish(waive={"view": "clearer"})
    assert readers_of(house, "shown", "sales") == {"analyst", "auditor"}
    assert dr.verify(house.lake).problems == ()


@pytest.mark.parametrize("house", [WITH_SQL_ROLES[1], ON_DATABRICKS], indirect=True)
def test_mending_that_fails_halfway_is_taken_up_again(house):
    """Statements go side by side, so a later one can succeed where an earlier one has failed."""
    grant(house, "orders", {"select": ["auditor"]})
    house.publish()
    house.grant_by_hand("analyst", "_dataraft", "entries")
    house.grant_by_hand("analyst", "published", "orders")
    sent = []

    def handler(sql, run):
        sent.extend(line for line in sql.lower().splitlines() if line.startswith("revoke"))
        if begins(sql, "revoke") and "_published" in sql.lower():
            raise QueryError("the warehouse was suspended")
        return run()

    with intercepted(house.engine, handler), pytest.raises(dr.LakeError, match="suspended"):
        house.publish(model="customers")
    assert sent and not [line for line in sent if "entries" in line]
    house.publish(model="customers")
    assert readers_of(house, "published", "orders") == {"auditor"}


@pytest.mark.parametrize("is_first_release", [True, False])
@pytest.mark.parametrize("overtaken", ["the change", "the release"])
def test_a_role_that_is_taken_off_loses_a_release_made_at_the_same_time(
    house, monkeypatch, overtaken, is_first_release
):
    house.publish(model="customers")
    if not is_first_release:
        house.publish()
    jobs = {
        "the change": partial(dr.tag, house.config(grants=["auditor"]), "customers", "audit"),
        "the release": partial(dr.publish, house.config(), house.result, "orders"),
    }
    slow, [quick], plan = jobs.pop(overtaken), jobs.values(), AccessPlanner.plan
    rivals = []

    def overtake(*arguments):
        monkeypatch.setattr(AccessPlanner, "plan", plan)
        plan(*arguments)
        rivals.append(pool.submit(quick))
        wait(rivals)

    house.put("select 7 as id")
    monkeypatch.setattr(AccessPlanner, "plan", overtake)
    with ThreadPoolExecutor(1) as pool:
        slow()
        rivals[0].result()
    for asset in ("orders", "customers"):
        assert readers_of_all_views(house, asset) == {"auditor"}
    assert assets_in_the_ledger(house, "analyst") == set()
    assert dr.verify(house.lake).ok


def after_the_next(monkeypatch, owner, method, action):
    """Do something as soon as the next call of a method has ended."""
    real = getattr(owner, method)

    def followed(*arguments):
        monkeypatch.setattr(owner, method, real)
        real(*arguments)
        action()

    monkeypatch.setattr(owner, method, followed)


@with_sql_roles
def test_the_lakes_first_readers_get_a_release_made_at_the_same_time(house, monkeypatch):
    first_readers, house.lake = house.lake, house.config(grants=None)
    house.publish(model="customers")
    change = partial(dr.tag, first_readers, "customers", "audit")
    after_the_next(monkeypatch, AccessPlanner, "plan", change)
    house.publish()
    assert readers_of_all_views(house, "orders") == {"analyst"}


@on_snowflake
def test_a_write_between_a_revocation_and_its_record_gives_nothing_back(house, monkeypatch):
    """The rival finds a recorded role without grants, as it would after a restore."""
    from dataraft_dbt.engines.snowflake.grants import SnowflakeGrants

    grant(house, "customers", {"select": ["auditor"]})
    house.publish(model="customers")
    grant(house, "customers", {"select": ["analyst"]})
    after_the_next(monkeypatch, SnowflakeGrants, "admit_readers", house.publish)
    house.publish(model="customers")
    assert readers_of_all_views(house, "customers") == {"analyst"}


@on_snowflake
def test_a_role_loses_a_release_whose_view_is_made_during_the_revocation(house, monkeypatch):
    from dataraft_dbt.engines.snowflake.grants import SnowflakeGrants

    house.publish(model="customers")
    house.publish()
    has_committed, may_finish, finish = threading.Event(), threading.Event(), Finisher.finish
    rivals = []

    def stall(*arguments):
        monkeypatch.setattr(Finisher, "finish", finish)
        has_committed.set()
        assert may_finish.wait(60)
        return finish(*arguments)

    def let_the_rival_commit():
        monkeypatch.setattr(Finisher, "finish", stall)
        rivals.append(pool.submit(house.publish, "select 7 as id"))
        assert has_committed.wait(60)
        after_the_next(monkeypatch, SnowflakeGrants, "admit_readers", let_the_rival_end)

    def let_the_rival_end():
        may_finish.set()
        rivals[0].result()

    after_the_next(monkeypatch, StagedCommitter, "resume", let_the_rival_commit)
    with ThreadPoolExecutor(1) as pool:
        dr.tag(house.config(grants=["auditor"]), "customers", "audit")
    assert may_finish.is_set()
    assert readers_of_all_views(house, "orders") == {"auditor"}


@with_sql_roles
def test_a_failed_look_after_the_commit_is_reported_and_the_release_stands(house, monkeypatch):
    def fail(_planner, has_failed):
        raise dr.LakeError("the connection was reset")

    monkeypatch.setattr(AccessPlanner, "left_behind", fail)
    run = house.publish()
    assert run.status == "published"
    [problem] = run.problems
    assert "may have the earlier readers, so check them: the connection was reset" in problem


@on_snowflake
@pytest.mark.parametrize("ending", [dr.ReleaseNotFound, KeyboardInterrupt])
def test_a_write_that_records_readers_and_then_fails_corrects_the_views(house, monkeypatch, ending):
    house.publish(model="customers")

    def interrupt(*_arguments):
        raise KeyboardInterrupt

    def rival():
        house.publish()
        if ending is KeyboardInterrupt:
            monkeypatch.setattr(StagedCommitter, "_claim", interrupt)
        else:
            dr.retire(house.lake, "customers")

    after_the_next(monkeypatch, AccessPlanner, "plan", rival)
    with pytest.raises(ending):
        dr.retire(house.config(grants=["auditor"]), "customers")
    assert readers_of_all_views(house, "orders") == {"auditor"}


@with_sql_roles
def test_an_administrators_grant_stays_when_its_role_first_gets_another_model(house):
    house.publish()
    house.grant_by_hand("auditor", "published", "orders")
    grant(house, "orders", {"select": ["analyst"]})
    grant(house, "customers", {"select": ["auditor"]})
    dr.publish_bundle(house.lake, house.result, ["orders", "customers"], name="night")
    assert readers_of(house, "published", "orders") == {"analyst", "auditor"}


@with_sql_roles
def test_an_adopted_table_keeps_its_readers_when_others_change_in_the_same_write(house):
    house.publish(model="customers")
    shop = RunningProject(house).build(1)
    analyst = "role analyst" if house.engine == "snowflake" else "analyst"
    shop.sql(f"grant usage on schema {{0}} to {analyst}")
    shop.sql(f"grant select on table {{0}}.orders to {analyst}")
    shop.govern(GOVERNED, grants=[])
    shop.adopt()
    build = load_build(shop.build(2).dbt.target)
    build.manifest.nodes["model.shop.sales_orders"].config["grants"] = {"select": ["auditor"]}
    dr.publish_bundle(None, build)
    assert all(house.sql_as(role, f"{shop.schema}.orders") for role in ROLES)
