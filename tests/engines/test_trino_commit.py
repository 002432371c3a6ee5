"""One compare-and-swap decides a change on Iceberg, whoever races, stalls or dies."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support import interception
from support.interception import POSITIVE

import dataraft_dbt as dr
from dataraft_dbt.engines.errors import Collision, NoAnswer, QueryError
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.store.staged import finish_commit

pytestmark = pytest.mark.xdist_group("trino")

before, crash_at, intercepted = (
    partial(function, "trino")
    for function in (interception.before, interception.crash_at, interception.intercepted)
)
SWITCH = "create or replace view"


@pytest.fixture
def lake(trino_warehouse):
    return trino_warehouse


@pytest.fixture
def impatient(monkeypatch):
    """A writer counts as gone as soon as none of its statements is running."""
    monkeypatch.setattr(finish_commit, "QUIET_SECONDS", 0)


def publish(lake, number, **options):
    return lake.publish(f"select {number} as id", POSITIVE, **options)


def write_nothing(lake):
    with dr.Lake(lake.lake) as opened:
        opened.write([], lambda revision: None)


def entries(lake):
    return lake.sql(
        f"select asset, seq, run from {lake.name('_dataraft', 'entries')} order by 1, 2"
    )


def test_a_bundle_commits_no_member_if_one_was_overtaken(lake):
    lake.put("select 1 as id").put("select 1 as id", "customers")
    seen = []

    def overtake():
        lake.publish(model="customers")

    def handler(sql, run):
        try:
            return run()
        except QueryError:
            if sql.startswith("merge"):
                seen.extend(asset for asset, *_ in entries(lake))
            raise

    with intercepted(handler), before("merge", overtake):
        dr.publish_bundle(lake.lake, lake.result, {"orders": None, "customers": None})
    assert seen == ["customers"]
    assert [entry[:2] for entry in entries(lake)] == [
        ("customers", 1),
        ("customers", 2),
        ("orders", 1),
    ]


def test_commits_that_overlap_are_known_to_have_lost(lake):
    publish(lake, 1)
    merge = crash_at("merge", lambda: publish(lake, 2))
    with dr.Lake(lake.lake) as opened:

        def attempt(_):
            try:
                return opened.engine.rows(merge) and "won"
            except QueryError as error:
                return "lost" if error.is_final or isinstance(error, Collision) else "unknown"

        outcomes = opened.engine.each(attempt, range(4))
    assert outcomes.count("won") == 1 and "lost" in outcomes
    assert [seq for _, seq, _ in entries(lake)] == [1, 2]


def test_a_late_commit_counts_only_while_its_place_is_free(lake, impatient):
    publish(lake, 1)
    late = crash_at("merge", lambda: publish(lake, 2))
    write_nothing(lake)
    assert lake.read() == [(1,)]
    lake.sql(late)
    write_nothing(lake)
    assert lake.read() == lake.rows("published", "orders") == [(2,)]

    too_late = crash_at("merge", lambda: publish(lake, -3))
    publish(lake, 4)
    with pytest.raises(Exception, match="taken"):
        lake.sql(too_late)
    write_nothing(lake)
    assert lake.stored() == ["part"] * 3 + ["shown"]
    assert lake.rows("_dataraft_store", "samples") == []


def test_a_late_view_never_brings_back_an_older_release(lake):
    from trino.exceptions import TrinoUserError

    stale = crash_at(SWITCH, lambda: publish(lake, 1))
    # It lands after the newer view, but before the older relay is dropped.
    drop_relay = f'drop view if exists "iceberg"."{lake.namespace}__dataraft_store"."shown'
    with before(drop_relay, lambda: lake.sql(stale)):
        publish(lake, 2)
    assert lake.rows("published", "orders") == [(2,)]
    with pytest.raises(TrinoUserError, match="does not exist"):
        lake.sql(stale)
    assert lake.rows("published", "orders") == [(2,)]


def test_a_slow_finisher_leaves_the_newer_release_alone(lake):
    with before(SWITCH, lambda: publish(lake, 2)):
        assert publish(lake, 1).status == "published"
    assert lake.rows("published", "orders") == [(2,)]
    with before("alter view", lambda: publish(lake, 3)):
        dr.retire(lake.lake, "orders")
    assert lake.rows("published", "orders") == [(3,)]
    assert dr.verify(lake.lake).problems == ()


def test_an_outcome_that_cant_be_learnt_is_reported_and_keeps_its_rows(lake):
    sent = []

    def handler(sql, run):
        sent.extend([sql] * sql.startswith("merge"))
        if sent and not sql.startswith("drop"):
            raise NoAnswer("the connection was reset")
        return run()

    lake.lake = dr.LakeConfig(lake.server.url, namespace=lake.namespace, lock_timeout=0)
    with intercepted(handler), pytest.raises(dr.LakeError, match="no telling yet"):
        publish(lake, 1)
    lake.sql(sent[0])
    assert lake.read() == [(1,)]


def test_views_that_fail_after_the_commit_are_reported_and_finished_by_a_retry(lake):
    def handler(sql, run):
        if sql.startswith(SWITCH):
            raise QueryError("Access Denied")
        return run()

    with intercepted(handler):
        run = publish(lake, 1, idempotency_key="k")
    assert run.status == "published" and "views may be behind" in run.problems[0]
    assert publish(lake, 2, idempotency_key="k").id == run.id
    assert lake.rows("published", "orders") == [(1,)]


def test_a_running_publisher_is_neither_cleared_away_nor_reported(lake):
    publish(lake, 1)

    def meanwhile():
        assert dr.verify(lake.lake).problems == ()
        assert lake.rows("published", "orders") == [(1,)]
        publish(lake, 3)
        write_nothing(lake)
        assert lake.stored() == ["part"] * 3 + ["pending"] + ["shown"] * 2

    with before("merge", meanwhile):
        assert publish(lake, 2).status == "published"
    assert lake.stored() == ["part"] * 2 + ["shown"]  # its second try found the winner's rows


def test_a_publisher_that_stalled_and_was_cleared_away_starts_again(lake, impatient):
    def meanwhile():
        publish(lake, 2)
        write_nothing(lake)
        assert lake.stored() == ["part", "shown"]

    with before('select count("id")', meanwhile):
        assert publish(lake, 1).status == "published"
    assert [seq for _, seq, _ in entries(lake)] == [1, 2]


def test_an_unfinished_prune_is_finished_by_the_next_write(lake):
    publish(lake, 1), publish(lake, 2)
    crash_at("drop table", lambda: dr.prune(lake.lake, keep=1, apply=True))
    assert dr.verify(lake.lake).problems == ()
    write_nothing(lake)
    assert lake.stored() == ["part", "shown"]
    assert len(lake.sql(f"show tables from {lake.namespace}_products")) == 1


def publish_pair(lake):
    runs = dr.publish_bundle(lake.lake, lake.result, {"orders": None, "customers": None}).runs
    return [dr.collect(run).to_dict("list") for run in runs.values()]


@pytest.mark.parametrize(("rebuilds", "seen"), [(False, 1), (True, 2)])
def test_a_bundle_is_copied_from_one_moment(lake, monkeypatch, rebuilds, seen):
    monkeypatch.setattr(StagedEngine, "each", lambda _, work, items: list(map(work, items)))
    lake.put("select 1 as id").put("select 1 as id", "customers")

    def write():
        for model in ("orders", "customers"):
            if rebuilds:
                lake.sql(f"drop table {lake.schema}.{model}")
            lake.put("select 2 as id", model)

    with before(f'create table "iceberg"."{lake.namespace}', write):
        assert publish_pair(lake) == [{"id": [seen]}] * 2


def test_a_bundle_has_the_columns_of_today_and_not_of_the_last_snapshot(lake):
    lake.put("select 1 as id").put("select 1 as id", "customers")
    lake.sql(f"alter table {lake.schema}.orders rename column id to code")
    assert publish_pair(lake) == [{"code": [1]}, {"id": [1]}]


def test_ctrl_c_cancels_the_checks_that_run_side_by_side(lake):
    numbers = "unnest(sequence(1, 9999))"
    endless = f"select id from {{{{ this }}}}, {numbers} a(x), {numbers} b(y), {numbers} c(z)"
    rule = dr.Rule(name="endless", query=f"{endless} where id + x + y + z < 0")
    contract = dr.Contract(rules=[rule], extra_columns="allow", dialect="trino")
    lake.put("select 1 as id").put("select 1 as id", "customers")
    has_ended = threading.Event()

    def running():
        [(count,)] = lake.sql(
            "select count(*) from system.runtime.queries "
            "where state not in ('FINISHED', 'FAILED') and query like '%(1, 99' || '99)%'"
        )
        return count

    def interrupt():
        try:
            while not has_ended.wait(0.1) and running() < 2:
                pass
        finally:  # after an error too, or the checks would never end
            if not has_ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as user, pytest.raises(KeyboardInterrupt):
        try:
            user.submit(interrupt)
            dr.publish_bundle(lake.lake, lake.result, {"orders": contract, "customers": contract})
        finally:
            has_ended.set()
    assert (running(), lake.stored()) == (0, [])


def test_a_ledger_with_a_weaker_isolation_level_takes_no_commit(lake):
    def set_level(level):
        # Trino has no statement for it; Spark's would change the same file.
        files = lake.server.folder.glob(f"warehouse/{lake.namespace}__dataraft/entries*/metadata/*")
        latest = max(file for file in files if file.name.endswith(".metadata.json"))
        metadata = json.loads(latest.read_text())
        metadata["properties"]["write.delete.isolation-level"] = level
        latest.write_text(json.dumps(metadata))
        latest.with_name(f".{latest.name}.crc").unlink(missing_ok=True)

    publish(lake, 1)
    set_level("snapshot")
    with pytest.raises(dr.LakeError, match=r"write\.delete\.isolation-level=snapshot"):
        publish(lake, 2)
    assert (lake.read(), lake.stored()) == ([(1,)], ["part", "shown"])
    set_level("SERIALIZABLE")
    assert publish(lake, 2).status == "published"
