"""A release depends on none of its users' objects, and `pg_dump` and `pg_restore` keep it whole."""

import secrets
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest
from support import stored
from support.postgres_server import binaries

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

pytestmark = pytest.mark.xdist_group("postgres")
KINDS = """
set search_path = analytics; create extension ltree; create collation mine (locale = 'C');
create domain cents as numeric(9, 2) not null; create domain price as cents check (value >= 0);
create domain code as varchar(5) collate mine; create domain numbers as int[];
create type mood as enum ('calm'); create domain feeling as mood; create domain trail as ltree;
create type place as (zip int, paid cents); create type span as range (subtype = float8);
create function twice(x int) returns int immutable return 2 * x"""
OPERATOR_CLASS = """
create operator class analytics.by_size for type int using btree as operator 1 <, operator 3 =,
  function 1 btint4cmp(int, int)"""
VALUES = {
    "1.5::cents": ("numeric(9,2)", "1.50"),
    "2::price": ("numeric(9,2)", "2.00"),
    "array[2::price]": ("numeric(9,2)[]", "{2.00}"),
    "'a'::code": ("character varying(5)", "a"),
    "'a' collate mine": ("text", "a"),
    "'{1}'::numbers": ("integer[]", "{1}"),
    "'calm'::feeling": ("text", "calm"),
    "array['calm'::mood]": ("text[]", "{calm}"),
    "(1, 2)::place": ("jsonb", '{"zip": 1, "paid": 2.00}'),
    "row(1)::customers": ("jsonb", '{"id": 1}'),
    "span(1, 2)": ("text", "[1,2)"),
    "span_multirange(span(1, 2))": ("text", "{[1,2)}"),
    "'a.b'::ltree": ("text", "a.b"),
    "array['a.b'::trail]": ("text[]", "{a.b}"),
    "'pg_class'::regclass": ("text", "pg_class"),
    "1::information_schema.cardinal_number": ("integer", "1"),
}
# What the store's tables, indexes and views depend on in dbt's schema.
TIES = """
select pg_describe_object(classid, objid, objsubid) from pg_depend,
  pg_identify_object(classid, objid, 0) as ours, pg_identify_object(refclassid, refobjid, 0) as used
where used.schema = 'analytics' and ours.identity ~ '{}_' and ours.identity !~ 'former_'"""
EVERY_VIEW = """
select oid::regclass::text, relacl::text from pg_class where relkind in ('v', 'm')
and relnamespace::regnamespace::text ~ 'published$|products$|^boards$' order by 1"""


@pytest.fixture
def pg(postgres_warehouse, monkeypatch):
    """In a database of its own, which is dumped whole."""
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    pg, server = postgres_warehouse, postgres_warehouse.server
    in_the_way = "select pg_terminate_backend(pid) from pg_stat_activity where datname = 'shop'"
    server.sql(in_the_way, "postgres", "postgres")
    server.sql("alter database shop rename to set_aside", "postgres", "postgres")
    try:
        server.sql("create database shop owner publisher", "postgres", "postgres")
        pg.sql("create schema analytics; create table analytics.customers as select 1 as id")
        pg.sql("create schema boards authorization analyst", "postgres")
        pg.sql(OPERATOR_CLASS, "postgres")
        pg.lake = pg.config(grants=["analyst"])
        yield pg
    finally:
        server.sql("drop database if exists shop with (force)", "postgres", "postgres")
        server.sql("alter database set_aside rename to shop", "postgres", "postgres")


def contents(server, database):
    """Each view's grants, and its rows as the analyst reads them."""
    with server.connect("analyst", database) as reader:
        return {
            view: (grants, reader.execute(f"select t::text from {view} t order by 1").fetchall())
            for view, grants in server.sql(EVERY_VIEW, "postgres", database)
        }


def require_restorable(pg):
    server, copy = pg.server, f"restored_{secrets.token_hex(4)}"
    server.sql(f"create database {copy} owner publisher", "postgres", "postgres")
    try:
        dump = [binaries() / "pg_dump", "--format=custom", server.url("postgres")]
        archive = subprocess.run(dump, check=True, capture_output=True).stdout
        restore = [binaries() / "pg_restore", "-d", server.url("postgres", database=copy)]
        restored = subprocess.run(restore, input=archive, capture_output=True)
        assert (restored.returncode, restored.stderr.decode()) == (0, "")
        assert contents(server, copy) == contents(server, "shop") != {}
        assert dr.verify(pg.config(server.url(database=copy))).problems == ()
    finally:
        server.sql(f"drop database {copy}", "postgres", "postgres")


def consume(pg, name, columns, kind="view"):
    view = pg.name("published", "orders")
    pg.sql(f"create {kind} boards.{name} as select {columns} from {view}", "analyst")


def test_a_backup_restores_after_each_kind_of_change(pg):
    def release(day, columns="id, md5(id::text) as s, id % 2 = 0 as spare"):
        rows = f"select {columns}, {day} as day from generate_series({day}, {day} + 99) as id"
        pg.put_as_written(rows).sql("create index on analytics.orders (id)")
        return pg.publish(waive={"rolled_back": "new rows"})

    first = release(1)
    consume(pg, "latest", "id, s")
    consume(pg, "total", "sum(id)", "materialized view")
    for change in [
        lambda: release(2),  # shared rows, removed rows and a constant column
        lambda: release(3, "md5(id::text) as s, id"),
        lambda: (consume(pg, "later", "s"), release(4, "id, 0.5 as more, md5(id::text) as s")),
        lambda: pg.publish(contract="{columns: {absent: {}}}"),
        lambda: dr.rollback(pg.lake, "orders", first.id),
        lambda: dr.erase(pg.lake, "orders", where={"id": 9}, reason="asked", apply=True),
        lambda: dr.prune(pg.lake, keep=1, apply=True),
        lambda: (pg.publish(model="customers"), dr.retire(pg.lake, "customers")),
    ]:
        change()
        pg.sql("refresh materialized view boards.total", "analyst")
        require_restorable(pg)


@pytest.mark.parametrize("kind", ["table", "view"])
def test_a_release_outlives_every_object_of_its_model(pg, kind):
    columns = ", ".join(f"{value} as c{n}" for n, value in enumerate(VALUES))
    pg.sql(f"{KINDS}; create {kind} orders as select 1 as id, {columns}")
    for index in ["id by_size", "twice(id)", "c4"] if kind == "table" else []:
        pg.sql(f"set search_path = analytics; create index on orders ({index})")
    pg.publish()
    assert pg.sql(TIES.format(pg.namespace)) == []
    require_restorable(pg)

    pg.sql("drop schema analytics cascade")
    view = pg.name("published", "orders")
    types = pg.sql(
        "select format_type(atttypid, atttypmod) from pg_attribute "
        f"where attrelid = '{view}'::regclass and attnum > 1 order by attnum"
    )
    [texts] = pg.sql(f"select {', '.join(f'c{n}::text' for n in range(len(VALUES)))} from {view}")
    assert [(kind, text) for (kind,), text in zip(types, texts, strict=True)] == [*VALUES.values()]
    assert dr.verify(pg.lake).problems == ()


def test_the_type_of_an_administrators_extension_is_kept(pg):
    pg.sql("create schema kinds; create extension citext schema kinds", "postgres")
    pg.sql("grant usage on schema kinds to public", "postgres")
    pg.sql("create domain analytics.email as kinds.citext")
    pg.put_as_written("select 'A'::analytics.email as e, array['A'::analytics.email] as l")
    assert [pg.publish().record.shared_rows for _ in range(2)] == [0, 1]
    pg.sql("drop schema analytics cascade")
    found = f"select e operator(kinds.=) 'a', l = '{{a}}' from {pg.name('published', 'orders')}"
    assert pg.sql(found) == [(True, True)]
    assert len(dr.history(pg.lake, "orders")) == 2
    require_restorable(pg)


@contextmanager
def as_an_earlier_version():
    """Which kept domains and extensions' types, and gave a former view its own id."""
    from dataraft_dbt.engines.postgres import columns, engine, freezer, views

    def as_described(session, table):
        return columns.columns_of(session, f"select * from {table}")

    def by_id(former, view):
        return f"'{former}'::regclass is not null"

    with (
        mock.patch.object(freezer, "stored_columns", as_described),
        mock.patch.object(freezer.PostgresFreezer, "can_compare", lambda *_: True),
        mock.patch.object(views, "_none_revoked", by_id),
        mock.patch.object(engine.PostgresEngine, "mend", lambda *_: ()),
    ):
        yield


@pytest.fixture
def tied(pg):
    """Releases that share parts and have lost a row, a kept candidate, and a former view."""
    pg.sql(KINDS)

    def release(day, more="", contract=None):
        values = f"id, id::cents as paid, 'a.b'::ltree as l, {day}::price as day {more}"
        rows = f"select {values} from generate_series({day}, {day} + 49) as id"
        pg.sql("drop table if exists analytics.orders")
        pg.sql(f"set search_path = analytics; create table orders as {rows}")
        return pg.publish(None, contract)

    with as_an_earlier_version():
        runs = [release(1, ", 1 as spare")]
        consume(pg, "latest", "id")
        runs += [release(2), release(3)]
        assert runs[-1].record.snapshot.constants and runs[-1].record.snapshot.removed
        pg.sql("delete from analytics.orders where id = 9")
        dr.erase(pg.lake, "orders", where={"id": 9}, reason="asked", apply=True)
        assert release(100, contract="{columns: {absent: {}}}").record.candidate
    pg.sql(
        f"create view boards.pinned as table {pg.name('products', runs[1].outputs.table)}",
        "analyst",
    )
    assert pg.sql(TIES.format(pg.namespace))
    return runs


def test_any_change_mends_what_an_earlier_version_stored(pg, tied, tmp_path):
    lock, mirror = tmp_path / "dataraft.lock", tmp_path / "mirror"
    dr.lock(pg.lake, {"orders": tied[1].id}, lock)
    dr.mirror(pg.lake, mirror)
    before, rows = contents(pg.server, "shop"), [pg.read(release=run.id) for run in tied]

    pg.publish(model="customers")
    assert pg.sql(TIES.format(pg.namespace)) == []
    assert before.items() <= contents(pg.server, "shop").items()
    require_restorable(pg)

    entries = len(dr.history(pg.lake, "orders"))
    pg.sql(
        "delete from analytics.orders; insert into analytics.orders table boards.pinned", "postgres"
    )
    assert pg.publish().record.shared_rows > 40
    assert len(dr.history(pg.lake, "orders")) == entries + 1
    pg.sql("drop schema boards cascade; drop schema analytics cascade", "postgres")
    assert [pg.read(release=run.id) for run in tied] == rows
    assert pg.read(lock=lock) == rows[1]
    dr.mirror(pg.lake, mirror)
    assert (dr.verify(pg.lake).problems, dr.verify(mirror).problems) == ((), ())
    stored.drop_our_schemas(pg)
    dr.restore(pg.lake, mirror)
    assert [pg.read(release=run.id) for run in tied] == rows


def test_mending_keeps_the_meaning_of_an_extensions_type_outside_our_schemas(pg):
    pg.sql(f"{KINDS}; create extension citext schema public")
    rows = "select 'Ann'::public.citext as who, 1::analytics.cents as paid"
    with as_an_earlier_version():
        old = pg.put_as_written(rows).publish()
    consume(pg, "latest", "who")
    pg.publish()
    assert pg.sql(TIES.format(pg.namespace)) == []
    pinned = pg.name("products", old.outputs.table)
    assert pg.sql(f"select who operator(public.=) 'ANN' from {pinned}") == [(True,)]
    dr.rollback(pg.lake, "orders", old.id)
    assert pg.sql("select who = 'ANN' from boards.latest", "analyst") == [(True,)]
    require_restorable(pg)


def test_mending_hides_no_change_to_a_part_and_stops_no_publication(pg, tied, caplog):
    part = pg.part(dr.get_run(pg.lake, "orders", tied[0].id))
    pg.sql(f"update {part} set paid = 0")
    assert pg.publish(model="customers").status == "published"
    assert "has lost its digest" in caplog.text
    assert [problem.releases for problem in dr.verify(pg.lake).problems] == [(tied[0].id,)]


def test_a_former_view_and_an_index_are_mended_where_no_part_is_tied(pg):
    pg.sql(KINDS)
    with as_an_earlier_version():
        pg.publish("select 1 as id, 2 as spare")
        consume(pg, "latest", "id")
        run = pg.publish("select 2 as id")
    part = pg.name("_dataraft_store", run.record.parts[0].table)
    pg.sql(f"create index index_old on {part} (id analytics.by_size)")
    pg.publish(model="customers")
    assert pg.sql(TIES.format(pg.namespace)) == []
    require_restorable(pg)
