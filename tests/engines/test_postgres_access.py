"""Connections, grants, dependent views and write protection on PostgreSQL."""

import json
import math
import traceback
from contextlib import closing

import pytest
from support.postgres_server import PASSWORD, PostgresServer
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.engines.postgres.session import Session

psycopg = pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = pytest.mark.xdist_group("postgres")

POSITIVE = "columns: {id: {min: 1}}"


@pytest.fixture
def pg(postgres_warehouse):
    return postgres_warehouse


def test_the_command_finds_the_lake_from_dbts_profile(pg, monkeypatch, capsys):
    monkeypatch.chdir(pg.project.folder)
    assert main(["publish", "orders", "--json"]) == 0
    assert main(["verify"]) == 0
    assert pg.rows("published", "orders") == [(1,)]
    ledger = pg.sql(f"select e::text from {pg.name('_dataraft', 'entries')} as e")
    assert "w0rd" not in str(ledger) + str(capsys.readouterr())


@pytest.mark.parametrize("autocommit", [True, False])
def test_the_callers_connection_stays_open_and_as_it_was(pg, autocommit):
    state = (
        "select name, setting from pg_settings where name !~ 'plpgsql' union all "
        "select name, '' from pg_cursors union all "
        "select locktype, '' from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'"
    )
    pg.put_as_written("select 0.1 as n, timestamptz '2025-03-01 00:00Z' as z, 'é\\' as s")
    contract = pg.contract(
        "{columns: {n: {}, z: {}, s: {values: ['é\\']}}, "
        "rules: [{name: exact, measure: sum(n) + 0.000000000000000000001, above: 0.1}]}"
    )
    with pg.server.connect(autocommit=True, row_factory=psycopg.rows.dict_row) as connection:
        connection.adapters.register_loader("numeric", psycopg.types.numeric.FloatLoader)
        connection.execute("set datestyle = German; set standard_conforming_strings = off")
        connection.execute("set client_encoding = latin1; set extra_float_digits = -3")
        before = connection.execute(state).fetchall()
        connection.autocommit = autocommit
        run = dr.publish(pg.config(connection), pg.result, "orders", contract)
        assert dr.collect(run)["s"].tolist() == ["é\\"]
        with dr.source_release(pg.config(connection), "orders").stream():
            pass
        assert (connection.autocommit, connection.info.transaction_status) == (autocommit, 0)
        assert connection.execute(state).fetchall() == before
    assert dr.verify(pg.lake).ok  # from a session with other settings


def test_a_connection_inside_a_transaction_is_refused_untouched(pg):
    with pg.server.connect(autocommit=False) as connection:
        connection.execute("insert into analytics.orders values (2)")
        with pytest.raises(dr.LakeError, match="inside a transaction"):
            dr.publish(pg.config(connection), pg.result, "orders")
    assert pg.sql("select count(*) from analytics.orders") == [(2,)]


def test_no_password_reaches_an_error_or_a_repr(pg):
    place = f"127.0.0.1:{pg.server.port}"
    for url in [
        pg.server.url(password="wrong-w0rd"),
        pg.server.url(database="nowhere"),
        f"postgresql://publisher:{PASSWORD}@{place}/shop",
        f"postgres://publisher:%zzw0rd@{place}/shop",
        f"postgresql://publisher@{place}/shop?pasword=w0rd",
    ]:
        with pytest.raises(dr.DataraftError, match="URL") as raised:
            dr.Lake(url)
        assert raised.value.__context__ is None
        assert "w0rd" not in "".join(traceback.format_exception(raised.value))
    run = pg.publish()
    with dr.Lake(pg.lake) as lake:
        assert "w0rd" not in repr([lake, lake.engine.address, run, run.lake.config.location])


def test_a_build_on_another_server_is_refused_though_the_names_agree(pg):
    with PostgresServer("fsync=off") as other:
        other.sql("create schema analytics; create table analytics.orders as select 9 as id")
        with pytest.raises(dr.PublicationRefused, match="The build's target wrote to"):
            dr.publish(other.url(), pg.result, "orders")
    alias = pg.server.url().replace("127.0.0.1", "localhost")
    assert dr.publish(pg.config(alias), pg.result, "orders").status == "published"


def test_a_consumer_reads_releases_and_markers_and_never_the_store(pg, tmp_path, capsys):
    first = pg.publish("select 1 as id")
    pg.publish(model="customers")
    pg.lake = pg.config(grants=["analyst"])
    pg.publish("select 2 as id", POSITIVE)
    blocked = pg.publish("select -7654321 as id", POSITIVE)
    consumer = pg.config(pg.server.url("analyst"))

    assert rows_of(dr.source_release(consumer, "orders", first.id).where("id > 0")) == [(1,)]
    assert rows_of(dr.source_release(consumer, "customers")) == [(1,)]
    assert pg.sql(f"table {pg.name('published', 'orders')}", "analyst") == [(2,)]
    place = ["--lake", pg.server.url("analyst"), "--project-dir", str(pg.project.folder)]
    replies = {}
    for command in [
        ["list"],
        ["history", "orders"],
        ["show", "orders"],
        ["diff", "orders"],
        ["export", "orders", str(tmp_path / "orders.csv")],
        ["report", str(tmp_path / "report.html")],
    ]:
        assert main([*command, *place, "--json"]) == 0, capsys.readouterr()
        replies[command[0]] = json.loads(capsys.readouterr().out)
    assert (len(replies["list"]), len(replies["history"])) == (2, 3)
    assert (replies["diff"]["rows"]["added"], replies["show"]["status"]) == (1, "blocked")
    assert (tmp_path / "orders.csv").read_text() == "id\n2\n"

    with pytest.raises(dr.LakeError, match="permission denied"):
        dr.get_run(consumer, "orders", blocked.id).samples()
    for table in ("samples", first.record.snapshot.slices[0].part.table):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            pg.sql(f"table {pg.name('_dataraft_store', table)}", "analyst")


def test_default_privileges_do_not_open_the_store(pg):
    defaults = "alter default privileges {0} all on schemas {1}; "
    defaults += "alter default privileges {0} all on tables {1}"
    pg.sql(defaults.format("grant", "to analyst"))
    try:
        pg.publish("select -1 as id", POSITIVE)
    finally:
        pg.sql(defaults.format("revoke", "from analyst"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        pg.sql(f"table {pg.name('_dataraft_store', 'samples')}", "analyst")


def test_a_grant_to_an_unknown_role_publishes_nothing(pg):
    with pytest.raises(dr.LakeError, match='role "nobody" does not exist'):
        dr.publish(pg.config(grants=["nobody"]), pg.result, "orders")
    assert dr.list_assets(pg.lake) == []


def test_a_later_grant_reaches_our_earlier_views_and_none_of_a_users(pg):
    first = pg.publish()
    views = [pg.name("published", "orders"), pg.name("products", first.outputs.table)]
    private = pg.name("products", "private")
    pg.sql(f"comment on view {views[0]} is 'Ours'; create view {private} as table {pg.part(first)}")
    dr.publish(pg.config(grants=["analyst"]), pg.result, "customers")
    assert [pg.sql(f"table {view}", "analyst") for view in views] == [[(1,)], [(1,)]]
    listing = f"select asset from {pg.name('_dataraft', 'current_releases')} order by 1"
    assert pg.sql(listing, "analyst") == [("customers",), ("orders",)]
    assert pg.sql(f"select has_table_privilege('analyst', '{private}', 'select')") == [(False,)]


def test_the_stable_view_keeps_its_grants(pg):
    view = pg.name("published", "orders")
    pg.publish("select 1 as id")
    pg.sql(f"grant usage on schema {pg.namespace}_published to analyst")
    pg.sql(f"grant select on {view} to analyst")
    pg.publish("select 2 as id, 'a' as added")
    pg.publish("select 'x' as id")
    assert pg.sql(f"table {view}", "analyst") == [("x",)]
    assert dr.verify(pg.lake).ok


def test_samples_are_pruned_in_a_database_that_is_replicated(pg):
    blocked = pg.publish("select -1 as id", POSITIVE)
    pg.publish("select 1 as id")
    pg.sql("create publication everything for all tables", "postgres")
    try:
        assert [entry.run for entry in dr.prune(pg.lake, keep=1, apply=True).samples] == [
            blocked.id
        ]
        assert pg.publish("select 2 as id").status == "published"
        assert len(dr.prune(pg.lake, keep=1, apply=True).releases) == 1
    finally:
        pg.sql("drop publication everything", "postgres")
    assert pg.sql(f"table {pg.name('_dataraft_store', 'samples')}") == []


def test_prune_never_takes_a_consumers_view_with_it(pg):
    first, _ = pg.publish("select 1 as id"), pg.publish("select 2 as id")
    pg.sql(f"create view analytics.pinned as table {pg.name('products', first.outputs.table)}")
    with pytest.raises(dr.LakeError, match=r"analytics\.pinned depends on"):
        dr.prune(pg.lake, keep=1, apply=True)
    assert pg.sql("table analytics.pinned") == pg.read(release=first.id) == [(1,)]


@pytest.mark.parametrize("user", ["publisher", "postgres"])
def test_the_database_refuses_writes_to_releases_and_history(pg, user):
    run = pg.publish()
    part = pg.name("_dataraft_store", run.record.snapshot.slices[0].part.table)
    entries = pg.name("_dataraft", "entries")
    for statement in [
        *(f"{verb} {table}" for verb in ("delete from", "truncate") for table in (part, entries)),
        f"insert into {part} values (2)",
        f"update {pg.name('published', 'orders')} set id = 2",
        f"update {entries} set seq = 9",
    ]:
        with pytest.raises(psycopg.errors.RaiseException, match="immutable"):
            pg.sql(statement, user)


def test_dropping_dbts_schema_with_its_types_cannot_reach_a_release(pg):
    pg.sql(
        "create type analytics.mood as enum ('calm'); create domain analytics.cents as numeric(9,2)"
    )
    pg.put_as_written(
        "select c, 'calm'::analytics.mood as mood, array['calm'::analytics.mood] as moods, "
        "array[1.5::analytics.cents] as prices from analytics.customers as c"
    )
    pg.publish()
    pg.sql("drop schema analytics cascade; create schema analytics")
    assert pg.read() == [('{"id": 1}', "calm", ["calm"], [1.5])]
    assert dr.verify(pg.lake).ok


def test_a_check_cannot_write(pg):
    pg.sql(
        "create function analytics.tidy() returns boolean language sql as "
        "'delete from analytics.customers returning true'"
    )
    contract = "{columns: {id: {}}, rules: [{name: tidy, check: analytics.tidy()}]}"
    assert pg.failures(None, contract) == {"tidy": "error"}
    assert pg.sql("table analytics.customers") == [(1,)]


def test_a_release_outlives_the_collation_of_its_model(pg):
    pg.sql("create collation analytics.mine (locale = 'C')")
    pg.put_as_written("select 'É' collate analytics.mine s, array['a'] collate analytics.mine l")
    pg.publish()
    pg.sql("drop collation analytics.mine cascade")
    assert pg.rows("published", "orders") == [("É", ["a"])]
    assert dr.verify(pg.lake).ok


@pytest.mark.parametrize("select", ["select 2 as id", "select 'other columns' as s"])
def test_the_stable_view_keeps_its_options(pg, select):
    pg.publish()
    view = pg.name("published", "orders")
    pg.sql(f"alter view {view} set (security_barrier = true)")
    assert pg.publish(select).status == "published"
    options = pg.sql(f"select reloptions from pg_class where oid = '{view}'::regclass")
    assert options == [(["security_barrier=true"],)]


@pytest.mark.parametrize("grants", [["analyst"], []])
@pytest.mark.parametrize("command", [["verify"], ["show", "orders", "--rows"]])
def test_a_lack_of_privilege_is_an_error_and_no_fault(pg, monkeypatch, capsys, command, grants):
    dr.publish(pg.config(grants=grants), pg.result, "orders")
    monkeypatch.chdir(pg.project.folder)
    assert main([*command, "--lake", pg.server.url("analyst")]) == 2
    assert "publisher's role" in capsys.readouterr().err


def test_a_locked_part_is_no_fault(pg):
    part = pg.part(pg.publish())
    with pg.server.connect(autocommit=False) as connection:
        connection.execute(f"lock {part}")
        with pytest.raises(dr.LakeBusy):
            dr.verify(pg.config(lock_timeout=0.2))


def state_of(connection):
    return connection.info.transaction_status.name, connection.autocommit


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("statement", [b"vacuum", b"alter table"])
@pytest.mark.parametrize("lost_cancels", [0, 1, math.inf])
def test_ctrl_c_just_after_a_statement_is_sent_leaves_no_busy_connection(
    pg, monkeypatch, autocommit, statement, lost_cancels
):
    pg.put("select 0 as id")
    assert pg.publish(None, POSITIVE).samples()
    execute, cancel, cancels = psycopg.Cursor.execute, psycopg.Connection.cancel_safe, []

    def interrupted(cursor, sql, *arguments, **options):
        if isinstance(sql, bytes) and sql.startswith(statement):
            cursor.connection.pgconn.send_query(b"select pg_sleep(600)")
            raise KeyboardInterrupt
        return execute(cursor, sql, *arguments, **options)

    def unreliable(connection, **options):
        cancels.append(connection)
        if len(cancels) > lost_cancels:
            cancel(connection, **options)

    with closing(pg.server.connect(autocommit=autocommit)) as connection:
        end_it = f"select pg_terminate_backend({connection.info.backend_pid})"
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(psycopg.Cursor, "execute", interrupted)
            patch.setattr(psycopg.Connection, "cancel_safe", unreliable)
            if lost_cancels == math.inf:
                patch.setattr("dataraft_dbt.engines.postgres.session._SECONDS_TO_CANCEL", 0.2)
            dr.compact(pg.config(connection))
        if lost_cancels == math.inf:
            pg.server.sql(end_it)
            assert connection.closed
        else:
            assert state_of(connection) == ("IDLE", autocommit)
            assert dr.compact(pg.config(connection)).bytes_after > 0


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("is_sent", [True, False])
@pytest.mark.parametrize(
    "statement", [b"begin", b"savepoint", b"rollback to", b"abort", b"commit", b"copy"]
)
def test_ctrl_c_at_any_step_of_a_transaction_ends_it_at_once(
    pg, monkeypatch, autocommit, is_sent, statement
):
    execute, cancel, cancels = psycopg.Cursor.execute, psycopg.Connection.cancel_safe, []

    def interrupted(cursor, sql, **options):
        if not sql.startswith(statement):
            return execute(cursor, sql, **options)
        monkeypatch.setattr(psycopg.Cursor, "execute", execute)
        if is_sent:
            cursor.connection.pgconn.send_query(sql)
        raise KeyboardInterrupt

    def counted(connection, **options):
        cancels.append(connection)
        cancel(connection, **options)

    with closing(pg.server.connect(autocommit=autocommit)) as connection:
        session = Session(connection, "the lake", 5)
        monkeypatch.setattr(psycopg.Cursor, "execute", interrupted)
        monkeypatch.setattr(psycopg.Connection, "cancel_safe", counted)
        with pytest.raises(KeyboardInterrupt):
            session.rows("select 1")
            with session.atomically():
                session.rows("copy (select 1) to stdout" if statement == b"copy" else "select 1/0")
        if is_sent and statement == b"copy":
            assert connection.closed
        else:
            assert state_of(connection) == ("IDLE", autocommit)
    assert len(cancels) < 10  # each opens a connection, and `begin` alone has a dozen results
