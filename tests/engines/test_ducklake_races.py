"""dbt, publishers and readers at once, on a PostgreSQL catalog."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.interception import at_step, before, in_process, publish_until_killed

import dataraft_dbt as dr
from dataraft_dbt.engines.ducklake import other_writers
from dataraft_dbt.engines.ducklake.engine import DuckLakeEngine

pytestmark = pytest.mark.ducklake


@pytest.fixture
def house(ducklake_postgres_warehouse):
    return ducklake_postgres_warehouse


@pytest.fixture
def no_locks(monkeypatch):
    """As on a catalog that has none, so that only the guard is left."""
    monkeypatch.setattr(DuckLakeEngine, "_peers_on", lambda self, kind: other_writers.Peers())


def candidates(house):
    return house.sql("select table_name from duckdb_tables() where table_name like 'candidate%'")


def steps(house):
    return house.sql("select asset, seq, kind from _dataraft.entries order by all")


@pytest.mark.usefixtures("no_locks")
def test_the_guard_stops_the_second_of_two_commits_that_overlap(house):
    """The rival commits after we have found our key free. A tag changes nothing but the ledger."""
    house.sql("create schema _dataraft; create schema published; create schema products")
    with before("duckdb", "insert into", lambda: house.publish(model="customers")):
        house.publish()
    assert len(house.sql("from _dataraft.lake")) == 1
    with before("duckdb", "insert into", lambda: dr.tag(house.lake, "orders", "theirs")):
        dr.tag(house.lake, "orders", "ours")
    assert steps(house)[1:] == [
        ("orders", 1, "published"),
        ("orders", 2, "tag"),
        ("orders", 3, "tag"),
    ]
    assert (dr.verify(house.lake).problems, candidates(house)) == ((), [])


def test_a_dead_writers_candidate_goes_and_a_live_ones_stays(house):
    house.publish(model="payments")
    arguments = "duckdb", house.lake, house.project.target, 7
    (worker := in_process(publish_until_killed, *arguments)).join()
    assert worker.exitcode == -signal.SIGKILL
    [dead] = candidates(house)

    def meanwhile():
        [live] = candidates(house)
        assert live != dead
        house.publish(model="customers")
        assert candidates(house) == [live]
        with pytest.raises(dr.LakeBusy, match="another writer of orders"):
            dr.publish(dr.LakeConfig(house.lake, lock_timeout=0), house.result, "orders")

    with at_step("Checking", meanwhile):
        assert house.publish().is_current
    assert (dr.verify(house.lake).problems, candidates(house)) == ((), [])


@pytest.mark.usefixtures("no_locks")
def test_without_locks_only_an_old_candidate_goes(house, monkeypatch):
    with at_step("Checking", lambda: house.publish(model="customers")):
        first = house.publish()
    monkeypatch.setattr(other_writers, "ABANDONED_SECONDS", -1)
    with (
        at_step("Committing", lambda: house.publish(model="customers")),
        pytest.raises(dr.LakeError, match="Consumers see what they saw before"),
    ):
        house.publish("select 2 as id")
    assert dr.get_run(house.lake, "orders").id == first.id
    assert dr.verify(house.lake).problems == ()


def test_dbt_publishers_and_readers_work_at_once(house):
    model = "{{ config(materialized='table') }} select range as id from range(100)"
    house.project.write({"models/orders.sql": model, "models/customers.sql": model})
    house.result = dr.build(house.project.folder)
    dr.publish_bundle(house.lake, house.result, ["orders", "customers"])

    def until_built(work):
        with dr.Lake(house.lake) as lake:
            seen = [work(lake)]
            while not building.done():
                seen.append(work(lake))
        return set(seen)

    with ThreadPoolExecutor(4) as pool:
        building = pool.submit(house.project.dbt, "build", "--target-path", "other")
        works = [
            lambda lake: dr.publish(lake, house.result, "orders").rows,
            lambda lake: dr.publish(lake, house.result, "customers").rows,
            lambda lake: dr.source_release(lake, "orders").to_arrow().num_rows,
        ]
        assert list(pool.map(until_built, works)) == [{100}] * 3
    building.result()
    assert (dr.verify(house.lake).problems, candidates(house)) == ((), [])
