"""Through a real PgBouncer, which gives each transaction another connection to the server."""

from contextlib import ExitStack, closing

import pytest
from support.interception import at_step
from support.pgbouncer import PROGRAM, pgbouncer

import dataraft_dbt as dr
from dataraft_dbt.engines.location import Profile

psycopg = pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
pytestmark = [
    pytest.mark.xdist_group("postgres"),
    pytest.mark.skipif(not PROGRAM, reason="PgBouncer is not installed. Run .ci/install-postgres."),
]
ROWS = "select i as id from generate_series(1, 500) as i"


@pytest.fixture(scope="module")
def port(postgres_server):
    with pgbouncer(postgres_server, "transaction") as port:
        yield port


def through(port, url):
    return f"{url.rpartition(':')[0]}:{port}/{url.rpartition('/')[2]}"


def on_each_connection(url, query):
    """The pool has three from the first call on."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url)) for _ in range(3)]
        return [client.execute(query).fetchone()[0] for client in clients]


@pytest.fixture
def pg(postgres_warehouse, port):
    pg = postgres_warehouse
    pg.url = through(port, pg.server.url())
    pg.lake = pg.config(pg.url, lock_timeout=3)
    assert len(set(on_each_connection(pg.url, "select pg_backend_pid()"))) == 3
    return pg


def test_each_operation_works_and_leaves_nothing_in_the_pool(pg, tmp_path):
    for _ in range(4):
        assert pg.put_as_written(ROWS).publish().status == "published"
    assert len(pg.read()) == 500
    with closing(dr.source_release(pg.lake, "orders").to_batches()) as batches:
        assert next(batches).num_rows < 500
        assert on_each_connection(pg.url, "select count(*) from pg_cursors") == [0, 0, 0]
    dr.rollback(pg.lake, "orders")
    dr.erase(pg.lake, "orders", where={"id": 5}, reason="asked", apply=True)
    dr.prune(pg.lake, keep=1, apply=True)
    dr.mirror(pg.lake, tmp_path / "mirror")
    assert dr.source_release(tmp_path / "mirror", "orders").to_arrow().num_rows == 499
    assert dr.verify(pg.lake).ok
    assert pg.sql("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)]


def test_writers_of_one_asset_still_take_turns(pg):
    def compete():
        with pytest.raises(dr.LakeBusy, match="another writer of orders"):
            dr.publish(pg.config(pg.url, lock_timeout=0.2), pg.result, "orders")

    with at_step("Checking", compete):
        assert pg.publish().status == "published"


def test_a_profiles_role_holds_for_us_and_for_no_other_client(pg, port):
    url = through(port, pg.server.url("postgres"))
    on_each_connection(url, "select 1")
    login = pg.server.output(pg.schema) | {"port": port, "user": "postgres", "role": "Publisher"}
    with dr.Lake(pg.config(Profile("postgres", login))) as lake:
        assert {lake.engine.rows("select current_user")[0][0] for _ in range(4)} == {"publisher"}
    assert on_each_connection(url, "select current_user") == ["postgres"] * 3


def test_a_release_of_another_database_is_read_in_a_temporary_table(pg, port):
    view = pg.put_as_written(ROWS).publish().record.release_view
    elsewhere = through(port, pg.server.url(database="postgres"))
    on_each_connection(elsewhere, "select 1")
    with (
        dr.Lake(pg.lake) as theirs,
        dr.Lake(pg.config(elsewhere)) as ours,
        ours.engine.reading_from(theirs.engine, view) as table,
    ):
        for _ in range(3):
            assert ours.engine.batches(f"table {table}").read_all().num_rows == 500
    left = "select count(*) from pg_class where relpersistence = 't'"
    assert pg.server.sql(left, database="postgres") == [(0,)]


def test_a_pooler_in_statement_mode_is_named_at_once(postgres_server):
    with (
        pgbouncer(postgres_server, "statement") as port,
        pytest.raises(dr.LakeError, match="A pooler must be in session or transaction mode"),
    ):
        dr.Lake(through(port, postgres_server.url()))
