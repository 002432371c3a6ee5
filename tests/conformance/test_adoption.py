"""A running project goes behind releases and comes back, and its readers keep their names."""

import itertools
from unittest import mock

import pytest
from support.interception import Crash, begins, intercepted
from support.running_project import RunningProject

import dataraft_dbt as dr
from dataraft_dbt.adoption import api

WRITES = ("create", "alter", "drop", "insert", "merge", "grant")


@pytest.fixture
def shop_of(warehouse):
    """Two nights old, with a consumer's view."""
    project = RunningProject(warehouse).build(1)
    project.sql("insert into {0}.events values (2)")
    project.sql("create view {0}.board as select id from {0}.events")
    return project


def test_readers_keep_their_names_through_adoption_a_bad_night_a_good_one_and_leaving(shop_of):
    shop = shop_of.govern()
    done = shop.adopt()
    assert [(t.asset, t.is_copied) for t in done.tables] == [
        ("events", True),
        ("sales_orders", False),
    ]
    assert [name.lower() for name in done.left_behind] == [f"{shop.schema}.unmarked"]
    assert ("two statements" in str(done)) == shop.warehouse.commits_in_stages

    assert "Consumers still see dbt's old table" in str(shop.build(-3).publish())
    assert (shop.ids("events"), shop.ids("orders"), shop.ids("board")) == ([1, 2], [1], [1, 2])

    shop.sql("delete from {0}_build.events where id < 0")
    outcome = shop.build(4).publish()
    assert (shop.ids("events"), shop.ids("orders"), shop.ids("board")) == (
        [1, 2, 4],
        [3],
        [1, 2, 4],
    )
    assert shop.ids("events__pre_dataraft") == [1, 2]
    said = str(outcome).lower()
    assert f"kept as {shop.schema}.events__pre_dataraft" in said
    assert f"no release replaces {shop.schema}.unmarked," in said
    assert dr.verify(shop.lake).problems == ()

    shop.sql("insert into {0}_build.events values (5)")
    shop.sql("insert into {0}_build.orders values (-1)")
    undone = shop.adopt(undo=True)
    assert [len(table.warnings) for table in undone.tables] == [1, 0]
    assert shop.ids("orders") == [3]  # which has no history to keep
    assert shop.leave().build(6).ids("board") == [1, 2, 4, 5, 6]
    kept = ["events__pre_dataraft", "orders__pre_dataraft"]
    assert shop.names() == sorted(["board", "events", "orders", "unmarked", *kept])
    assert {asset.status for asset in dr.list_assets(shop.lake)} == {"retired"}
    assert (dr.verify(shop.lake).problems, shop.adopt(undo=True).tables) == ((), ())


def test_a_build_from_scratch_is_kept_and_may_not_be_published(shop_of):
    shop = shop_of.govern().build(7)
    with pytest.raises(dr.PublicationRefused, match="run `dataraft adopt`"):
        shop.publish()
    assert "already built" in str(shop.adopt())
    assert (shop.ids("events", "_build"), shop.ids("events__pre_dataraft", "_build")) == (
        [1, 2],
        [7],
    )
    with pytest.raises(dr.PublicationRefused, match="events its history"):
        shop.publish()
    shop.sql("insert into {0}_build.events values (3)")
    assert not any(table.is_copied for table in shop.adopt().tables)
    assert shop.ids("events", "_build") == [1, 2, 3]


def test_a_copy_that_the_old_table_has_outrun_is_not_released_but_made_again(shop_of):
    shop = shop_of.govern()
    shop.adopt()
    shop.sql("insert into {0}.events values (3)")  # as by one more night on the old settings
    assert not any(table.is_copied for table in shop.adopt(undo=True, apply=False).tables)
    with pytest.raises(dr.PublicationRefused, match="has changed since `dataraft adopt` copied"):
        shop.build(4).publish()
    shop.adopt()
    shop.build(5).publish()
    assert (shop.ids("events"), shop.ids("events__pre_dataraft", "_build")) == (
        [1, 2, 3, 5],
        [1, 2, 4],
    )


def dies(engine, step, action):
    """Whether the action got to that write. Nothing is sent from there on, as after `kill -9`."""
    writes = []

    def handler(sql, run):
        is_write = begins(sql, WRITES) or (sql == "commit" and writes[-1:] not in ([], [sql]))
        if len(writes) <= step and is_write:
            writes.append(sql)
        if len(writes) > step and not sql.startswith(("rollback", "abort")):  # as a server would
            raise Crash
        return run()

    try:
        with intercepted(engine, handler):
            action()
    except Crash:
        return True
    return False


def test_each_step_may_die_anywhere_and_be_run_again(shop_of):
    """Each try gets one statement further than the one before."""
    shop, engine = shop_of.govern().build(7), shop_of.warehouse.engine
    is_staged = shop.warehouse.commits_in_stages
    manifest = api._parse(shop.folder, "prod", None)

    def until_done(action, old, new):
        for step in itertools.count():
            if not dies(engine, step, action):
                return step
            assert (is_staged and "events" not in shop.names()) or shop.ids("board") in (old, new)
        raise AssertionError

    with mock.patch.object(api, "_parse", return_value=manifest):
        assert until_done(shop.adopt, [1, 2], [1, 2]) > 3
    assert shop.ids("events__pre_dataraft", "_build") == [7]
    assert [name for name in shop.names("_build") if "__" in name] == ["events__pre_dataraft"]
    shop.build(3)
    assert until_done(lambda: shop.publish(idempotency_key="k"), [1, 2], [1, 2, 3]) > 3
    assert (shop.ids("board"), shop.ids("events__pre_dataraft")) == ([1, 2, 3], [1, 2])
    assert dr.verify(shop.lake).problems == ()
    shop.sql("insert into {0}_build.events values (4)")
    with mock.patch.object(api, "_parse", return_value=manifest):
        assert until_done(lambda: shop.adopt(undo=True), [1, 2, 3], [1, 2, 3, 4]) > 3
    assert shop.ids("board") == [1, 2, 3, 4]
    assert [name for name in shop.names() if "__dataraft" in name] == []
    assert dr.verify(shop.lake).problems == ()


def test_a_copy_that_a_killed_adoption_left_gets_the_rows_that_came_since(shop_of):
    shop = shop_of.govern().build(7)
    shop.sql("drop table {0}_build.events")
    shop.sql("create table {0}_build.events__dataraft_next as select * from {0}.events")
    shop.sql("insert into {0}.events values (3)")
    shop.adopt()
    assert shop.ids("events", "_build") == [1, 2, 3]


def test_two_schemas_each_have_an_orders_and_a_new_name_is_a_recorded_step(warehouse):
    def model(view, number):
        meta = {"dataraft": {"view": view}}
        return f"{{{{ config(materialized='table', meta={meta}) }}}} select {number} as id"

    models = {"models/one.sql": model("east.orders", 1), "models/two.sql": model("west.orders", 2)}
    shop = RunningProject(warehouse, models).leave().build()
    shop.publish()
    shop.publish(models=["two"])
    assert [warehouse.rows(schema, "orders") for schema in ("east", "west")] == [[(1,)], [(2,)]]

    shop.dbt.write({"models/one.sql": model("east.sales", 3)})
    with pytest.raises(dr.PublicationRefused, match="waive `view`"):
        shop.build().publish(models=["one"])
    shop.publish(models=["one"], waive={"view": "clearer"})
    assert warehouse.rows("east", "sales") == [(3,)]
    assert "and no longer as" in dr.history(shop.lake, "one")[1].reason
    dr.rollback(shop.lake, "one")
    assert warehouse.rows("east", "sales") == [(1,)]
    assert dr.verify(shop.lake).problems == ()  # which would find the old view
