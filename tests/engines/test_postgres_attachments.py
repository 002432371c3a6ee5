"""What an administrator put on a stable view survives a switch, or the switch is refused."""

import pytest

import dataraft_dbt as dr

pytestmark = pytest.mark.xdist_group("postgres")
ATTACH = """
comment on view {0} is 'Ask finance''s team'; comment on column {0}.id is '100%';
alter view {0} alter id set default 7; alter view {0} set (security_barrier = true);
grant select (id), insert on {0} to analyst with grant option;
create function analytics.note() returns trigger language plpgsql as
  'begin insert into analytics.customers values (new.id); return new; end';
create trigger "a note" instead of insert on {0} for each row execute function analytics.note();
comment on trigger "a note" on {0} is 'Corrections';
create rule keep as on delete to {0} do instead nothing"""
ATTACHED = """
select obj_description(oid), reloptions, relacl::text, relowner::regrole::text,
  (select array[col_description(attrelid, attnum), attacl::text] from pg_attribute
    where attrelid = c.oid and attname = 'id'),
  array(select obj_description(oid) from pg_trigger where tgrelid = c.oid)
from pg_class c where oid = '{0}'::regclass"""


@pytest.fixture
def pg(postgres_warehouse):
    pg = postgres_warehouse
    pg.view = pg.name("published", "orders")
    return pg


@pytest.mark.parametrize("select", ["select 2 as id, 'b' as s", "select 0.5 as first, 2 as id"])
def test_it_all_survives_a_release_and_a_rollback(pg, select):
    described = "{description: %s, columns: {id: {description: %s}}, extra_columns: allow}"
    pg.publish("select 1 as id, 'a' as s", described % ("Old", "Old"))
    pg.sql(ATTACH.format(pg.view))
    before = pg.sql(ATTACHED.format(pg.view))
    for switch in (
        lambda: pg.publish(select, described % ("New", "New"), waive={"breaking_change": "x"}),
        lambda: dr.rollback(pg.lake, "orders"),
    ):
        switch()
        assert pg.sql(ATTACHED.format(pg.view)) == before
        pg.sql(f"insert into {pg.view} default values; delete from {pg.view}")
    assert pg.sql("select id from analytics.customers order by 1") == [(1,), (7,), (7,)]
    assert pg.sql(f"select id from {pg.view}") == [(1,)]
    assert dr.verify(pg.lake).ok


@pytest.mark.parametrize(
    ("attach", "lost"),
    [
        ("create rule keep as on delete to {0} where old.s = '' do instead nothing", "rule keep"),
        ("alter view {0} alter id set default 7", "default of id"),
        # The server has no provider of labels, as after one was taken out of its settings.
        (
            "insert into pg_seclabel values ('{0}'::regclass, 'pg_class'::regclass, 1, 'anon', '')",
            "security label for anon",
        ),
    ],
)
def test_what_a_new_view_cannot_take_stops_the_switch(pg, attach, lost):
    first = pg.publish("select 1 as id, 'a' as s")
    pg.sql(attach.format(pg.view), "postgres")
    with pytest.raises(dr.LakeError, match=f"would lose the {lost}"):
        pg.publish("select date '2025-03-01' as id")
    assert dr.source_release(pg.lake, "orders").release == first.id
    assert pg.rows("published", "orders") == [(1, "a")]


def test_a_revoke_survives_although_default_privileges_would_undo_it(pg):
    pg.publish("select 1 as id")
    defaults = f"alter default privileges in schema {pg.namespace}_published"
    pg.sql(f"{defaults} grant all on tables to analyst")
    pg.publish("select 'other columns' as s")
    held = f"select has_table_privilege('analyst', '{pg.view}', 'select, insert')"
    assert pg.sql(held) == [(False,)]
