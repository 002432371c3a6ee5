"""Adoption on PostgreSQL, with real roles, and views that read tables by their ids."""

import threading

import pytest
from support.postgres_server import PASSWORD
from support.running_project import GOVERNED, MODELS, RunningProject

import dataraft_dbt as dr

psycopg = pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = pytest.mark.xdist_group("postgres")


@pytest.fixture
def shop(postgres_warehouse):
    """A view mart reads a table that stays where it is, and `analyst` may read the marts."""
    models = MODELS | {
        "models/staged.sql": "{{ config(materialized='table') }} select 1 as id",
        "models/marts/recent.sql": "select * from {{ ref('staged') }}",
    }
    shop = RunningProject(postgres_warehouse, models).build(1)
    shop.sql("grant usage, create on schema {0} to analyst; grant usage on schema {0} to auditor")
    shop.sql("grant select on {0}.events, {0}.recent to analyst")
    shop.sql("grant select (id) on {0}.orders to auditor")
    return shop


def test_a_reader_in_a_loop_always_finds_rows_and_keeps_just_the_grants_of_the_table(shop):
    shop.sql("create index on {0}.events (id)")
    shop.sql("alter default privileges in schema {0} grant select on tables to auditor")
    seen, is_done = set(), threading.Event()

    def read():
        with shop.warehouse.server.connect("analyst") as reader:
            while not is_done.wait(0.01):
                try:
                    query = "select sum(id), (select id from {0}.recent) from {0}.events"
                    seen.add(reader.execute(query.format(shop.schema)).fetchone())
                except psycopg.Error as error:
                    seen.add(str(error))

    (reader := threading.Thread(target=read)).start()
    try:
        shop.govern().adopt()
        assert shop.build(2).publish().status == "published"
        assert shop.sql("select id from {0}.orders", "auditor") == [(2,)]
        for table in ("events", "recent", "recent__pre_dataraft", "recent__pre_dataraft_rows"):
            assert shop.warehouse.sql_as("auditor", f"{shop.schema}.{table}") is None
        shop.adopt(undo=True)
        assert shop.sql("select sum(id) from {0}.events", "analyst") == [(3,)]
    finally:
        is_done.set()
        reader.join()
    assert seen == {(1, 1), (3, 1)}
    indexes = "select count(*) from pg_indexes where schemaname = '{0}' and tablename = 'events'"
    assert shop.sql(indexes) == [(1,)]


def test_another_roles_view_follows_with_that_roles_rights_and_is_never_left_behind(shop, caplog):
    shop.sql("create view {0}.board with (security_barrier) as table {0}.events", "analyst")
    shop.sql("create materialized view {0}.stored as table {0}.orders")
    with pytest.raises(dr.PublicationRefused) as refusal:
        shop.govern().adopt(apply=False)
    assert "`grant analyst to publisher`" in str(refusal.value)
    assert f"materialized view {shop.schema}.stored" in str(refusal.value)

    shop.sql("drop materialized view {0}.stored; grant analyst to publisher", "postgres")
    try:
        shop.adopt()
        shop.build(2).publish()
    finally:
        shop.sql("revoke analyst from publisher", "postgres")
    shop.build(3).publish()
    assert shop.sql("select sum(id) from {0}.board", "analyst") == [(6,)]
    kept = (
        "select relowner::regrole::text, reloptions from pg_class where oid = '{0}.board'::regclass"
    )
    assert shop.sql(kept) == [("analyst", ["security_barrier=true"])]

    shop.adopt(undo=True)
    assert f"view {shop.schema}.board created again" in caplog.text
    assert shop.leave().build(4).sql("select sum(id) from {0}.board", "analyst") == [(10,)]


def test_a_table_with_row_level_security_is_not_replaced(shop):
    shop.govern().adopt()
    shop.sql("alter table {0}.orders enable row level security")
    with pytest.raises(dr.PublicationRefused, match="orders has row-level security"):
        shop.build(2).publish()
    assert shop.ids("events") == [1]


def test_check_names_the_views_that_would_stop_the_switch(shop):
    shop.govern(GOVERNED.replace("positive.yml", "[]")).adopt()
    shop.build(2).publish()
    shop.sql("create view {0}.board as select id from {0}.events", "analyst")
    shop.sql("alter table {0}_build.events rename id to code")
    [refusal] = dr.check(None, shop.dbt.target, "events").refusals
    assert f"{shop.schema}.board uses the column id, which goes" in refusal.message
    preview = dr.check_against(None, shop.dbt.target, "prod", ["events"])
    assert preview.assets["events"].refusals == (refusal,)


def test_the_views_of_an_asset_that_was_read_in_published_follow_it(shop):
    shop.govern(GOVERNED.replace("+schema: build, ", ""), build_suffix=None, grants=["auditor"])
    shop.build(2).publish()
    old = shop.warehouse.name("published", "events")
    shop.sql(f"create view {{0}}.board as table {old}")
    shop.govern(grants=["auditor"]).adopt()
    assert shop.build(3).publish().status == "published"
    assert shop.ids("board") == shop.ids("events") == [1, 2, 3]
    assert shop.warehouse.sql_as("publisher", old) is None
    assert len(shop.sql("table {0}.events", "auditor")) == 3
    assert dr.verify(shop.lake).problems == ()


def test_dbts_copy_is_its_own_when_another_role_adopts(shop):
    server, [(database,)] = shop.warehouse.server, shop.sql("select current_database()")
    role = f"{shop.schema}_gate"
    creating = f"create role {role} login password '{PASSWORD}' in role publisher"
    shop.sql(f"{creating}; grant create on database {database} to {role}", "postgres")
    settings = {"namespace": shop.warehouse.namespace, "build_suffix": "_build"}
    dr.adopt(dr.LakeConfig(server.url(role), **settings), shop.govern().folder, apply=True)
    assert shop.build(2).ids("events", "_build") == [1, 2]


def test_the_plan_names_the_columns_that_a_release_compares_differently(shop):
    shop.sql("create type {0}.mood as enum ('sad', 'glad')")
    shop.sql('alter table {0}.orders add m {0}.mood, add s text collate "C", add plain text')
    warnings = [one for table in shop.govern().adopt(apply=False).tables for one in table.warnings]
    assert warnings == [
        f"Releases show m as text, not as {shop.schema}.mood.",
        'Releases show s in the default collation, not in "C".',
    ]


def test_undoing_breaks_no_view_and_shows_an_older_snapshot_its_rows(shop):
    shop.sql("create view {0}.board as select id from {0}.events")
    shop.govern().adopt()
    shop.build(2).publish()
    shop.sql("alter table {0}_build.events rename id to other")
    with pytest.raises(dr.PublicationRefused, match="board uses the column id, which goes"):
        shop.adopt(undo=True, apply=False)
    shop.sql("alter table {0}_build.events rename other to id")
    with shop.warehouse.server.connect("analyst") as reader:
        reader.execute("begin isolation level repeatable read; select 1")
        shop.adopt(undo=True)
        assert reader.execute(f"select count(*) from {shop.schema}.events").fetchall() == [(2,)]


def test_a_column_in_another_letter_case_is_another_column(postgres_warehouse):
    pg, contract = postgres_warehouse, "{extra_columns: allow}"
    pg.put_as_written('select 1 as "Amount"').publish(None, contract)
    failures = pg.put_as_written("select 1 as amount").failures(None, contract)
    assert failures == {"breaking_change": None}
