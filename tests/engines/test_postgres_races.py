"""Rebuilds, readers, other publishers and crashes during a publication on PostgreSQL."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from support.interception import in_process
from support.traces import everything_stored

import dataraft_dbt as dr
from dataraft_dbt.engines.postgres.writer import PostgresWriter
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.readers import AccessPlanner
from dataraft_dbt.ledger.revision import Revision

pytestmark = pytest.mark.xdist_group("postgres")

SWAP = (
    "create {0} analytics.new as select 2 as id; alter {0} analytics.{1} rename to old; "
    "alter {0} analytics.new rename to {1}; drop {0} analytics.old cascade"
)
PAUSING = "{dialect: postgres, columns: {id: {}}, rules: [{name: pause, check: analytics.pause()}]}"


@pytest.fixture
def pg(postgres_warehouse):
    return postgres_warehouse


@pytest.fixture
def background():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


def until_waiting(pg, sessions=1):
    deadline = time.monotonic() + 20
    while pg.sql("select count(*) from pg_locks where not granted")[0][0] < sessions:
        assert time.monotonic() < deadline, "nothing waits"
        time.sleep(0.01)


@contextmanager
def paused(pg):
    """For the length of the block, `analytics.pause()` doesn't return."""
    pg.sql(
        "create or replace function analytics.pause() returns boolean language sql as "
        "'select pg_advisory_xact_lock_shared(1); select true'"
    )
    with pg.server.connect() as gate:
        gate.execute("select pg_advisory_lock(1)")
        yield


def publish_both(pg):
    return dr.publish_bundle(pg.lake, pg.result, {"customers": None, "orders": None})


def make_customers_pause(pg):
    pg.sql(
        "drop table analytics.customers; "
        "create view analytics.customers as select 1 as id where analytics.pause()"
    )


def test_a_rebuild_that_commits_first_is_published_whole(pg, background):
    with pg.server.connect(autocommit=False) as dbt:
        dbt.execute(SWAP.format("table", "orders"))
        publishing = background(pg.publish)
        until_waiting(pg)
    assert publishing.result().status == "published"
    assert pg.read() == [(2,)]


def test_a_rebuild_that_lands_midway_waits_and_a_bundle_has_one_snapshot(pg, background):
    with paused(pg):
        make_customers_pause(pg)
        publishing = background(publish_both, pg)
        until_waiting(pg)
        pg.sql("insert into analytics.orders values (5)")
        rebuilding = background(pg.sql, SWAP.format("table", "orders"))
        until_waiting(pg, 2)
    rebuilding.result()
    assert publishing.result().status == "published"
    assert pg.read() == [(1,)]


def test_a_source_that_cannot_be_locked_is_copied_again_if_it_was_swapped(pg, background):
    pg.sql("drop table analytics.orders; create materialized view analytics.orders as select 1 id")
    with paused(pg):
        make_customers_pause(pg)
        publishing = background(publish_both, pg)
        until_waiting(pg)
        pg.sql(SWAP.format("materialized view", "orders"))
    assert publishing.result().status == "published"
    assert pg.read() == [(2,)]


def test_a_real_dbt_build_leaves_releases_alone(pg):
    pg.publish("select 7 as id")
    pg.project.dbt("build", "--select", "orders")
    assert (pg.sql("table analytics.orders"), pg.rows("published", "orders")) == ([(1,)], [(7,)])


def test_a_queued_publisher_is_measured_against_the_one_before_it(pg, background):
    drift = pg.contract("{columns: {id: {}}, rows: {max_change: 10%}}")
    with paused(pg):
        first = background(pg.publish, None, PAUSING)
        until_waiting(pg)
        second = background(pg.publish, None, drift)
        until_waiting(pg, 2)
        pg.sql("insert into analytics.orders values (2)")
        with pytest.raises(dr.LakeBusy, match=r"another writer of orders in .*: process \d+ of"):
            dr.publish(pg.config(lock_timeout=0), pg.result, "orders")
    assert second.result().record.previous == first.result().id
    assert [check.name for check in second.result().quality.failures] == ["rows.max_change"]


def test_first_publishers_of_different_assets_do_not_queue_and_share_one_ledger(pg, background):
    pg.lake = pg.config(grants=["analyst"])
    with paused(pg):
        slow = background(pg.publish, None, PAUSING)
        until_waiting(pg)
        dr.publish(pg.config(lock_timeout=0.5), pg.result, "customers")
    assert slow.result().status == "published"
    assert pg.sql(f"select count(*) from {pg.name('_dataraft', 'lake')}") == [(1,)]
    assert dr.verify(pg.lake).releases == 2


def test_a_long_reader_delays_the_commit_and_other_readers_get_through(pg, background):
    first, view = pg.publish("select 1 as id"), pg.name("published", "orders")
    pg.put("select 2 as id")
    with pg.server.connect(autocommit=False) as reader:
        reader.execute(f"table {view}")
        with pytest.raises(dr.LakeBusy, match="has read one of the views"):
            dr.publish(pg.config(lock_timeout=0.3), pg.result, "orders")
        assert dr.get_run(pg.lake, "orders").id == first.id
        [state] = dr.list_assets(pg.lake)
        assert state.status == "held"
        assert f"process {reader.info.backend_pid} of the role {reader.info.user}" in state.note
        publishing = background(pg.publish)
        until_waiting(pg)
        assert pg.sql(f"table {view}") == reader.execute(f"table {view}").fetchall() == [(1,)]
        assert not publishing.done()
    assert publishing.result().status == "published"
    assert pg.rows("published", "orders") == [(2,)]


def test_a_grant_made_midway_survives_a_change_of_columns(pg, background):
    pg.publish("select 1::smallint as id")
    view = pg.name("published", "orders")
    with paused(pg):
        publishing = background(pg.publish, "select 2 as id", PAUSING)
        until_waiting(pg)
        pg.sql(f"grant usage on schema {pg.namespace}_published to analyst")
        pg.sql(f"grant select (id) on {view} to analyst")
    publishing.result()
    assert pg.sql(f"table {view}", "analyst") == [(2,)]


def test_a_publisher_killed_inside_a_statement_lets_go_of_its_asset(pg):
    with paused(pg):
        worker = in_process(dr.publish, pg.lake, pg.project.target, "orders", pg.contract(PAUSING))
        until_waiting(pg)
        os.kill(worker.pid, signal.SIGKILL)
        worker.join()
        assert dr.publish(pg.config(lock_timeout=10), pg.result, "orders").status == "published"
    assert dr.verify(pg.lake).releases == 1


def before_the_next(monkeypatch, owner, method, rival):
    """Have a rival's whole command come just before the next call of a method."""
    real = getattr(owner, method)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(owner, method, real)
        rival()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, method, overtaken)


@pytest.mark.parametrize("moment", [(Lake, "write"), (Revision, "commit")], ids=["turn", "commit"])
def test_an_erasure_drops_a_sample_that_another_asset_stores_meanwhile(pg, monkeypatch, moment):
    pg.publish("select 2 as customer, 'u2@x' as email", model="customers")
    pg.publish()
    rule = "{name: r, query: 'select email from {{ asset(\"customers\") }}', severity: warn}"
    late = []

    def sample():
        late.append(pg.publish(contract=f"rules: [{rule}]"))
        assert late[0].samples()

    before_the_next(monkeypatch, *moment, sample)
    done = dr.erase(pg.lake, "customers", where={"customer": 2}, reason="asked", apply=True)
    assert (done.samples, done.problems) == ((late[0].id,), ())
    assert "u2@x" not in everything_stored(pg)
    assert dr.verify(pg.lake).ok


def test_a_rollback_takes_along_a_member_that_its_bundle_gains_meanwhile(pg, monkeypatch):
    first = {name: pg.publish(model=name).id for name in ("customers", "orders")}
    before_the_next(monkeypatch, Lake, "write", lambda: publish_both(pg))
    switch = dr.rollback(pg.lake, "customers")
    assert {one.asset: one.after for one in (switch, *switch.along)} == first


def test_two_publishers_that_both_change_the_readers_do_not_block_each_other(pg, monkeypatch):
    models, plan = ("orders", "customers"), AccessPlanner.plan
    both = threading.Barrier(2, timeout=30)
    pg.lake = pg.config(grants=["analyst"])
    publish_both(pg)

    def meeting(*arguments):
        plan(*arguments)
        both.wait()
        monkeypatch.setattr(AccessPlanner, "plan", plan)

    monkeypatch.setattr(AccessPlanner, "plan", meeting)
    publish = partial(dr.publish, pg.config(grants=["auditor"], lock_timeout=10), pg.result)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(publish, models))
    assert [(run.status, run.problems) for run in runs] == [("published", [])] * 2
    for model in models:
        assert pg.sql_as("auditor", pg.name("published", model)) is not None
        assert pg.sql_as("analyst", pg.name("published", model)) is None


@pytest.mark.parametrize(
    "moment", [(AccessPlanner, "plan"), (PostgresWriter, "commit")], ids=["plan", "commit"]
)
def test_a_change_of_readers_starts_again_if_another_view_is_dropped(pg, monkeypatch, moment):
    pg.lake = pg.config(grants=["analyst"])
    publish_both(pg)
    before_the_next(monkeypatch, *moment, lambda: dr.retire(pg.lake, "customers"))
    assert dr.publish(pg.config(grants=["auditor"]), pg.result, "orders").status == "published"
    assert pg.sql_as("auditor", pg.name("published", "orders")) is not None
