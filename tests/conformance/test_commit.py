"""A change is all or nothing, and loses no other, whoever races, stalls or dies."""

import datetime as dt
import hashlib
import itertools
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support.interception import (
    COMMIT_POINT,
    POSITIVE,
    PROCESSES,
    at_step,
    before,
    begins,
    in_process,
    intercepted,
    publish_until_killed,
    publish_with_others,
)

import dataraft_dbt as dr
from dataraft_dbt.engines.errors import NoAnswer
from dataraft_dbt.sql.standard import literals
from dataraft_dbt.store.staged import finish_commit

MODELS = ("orders", "customers", "payments")


def publish(warehouse, number, **options):
    return warehouse.publish(f"select {number} as id", POSITIVE, **options)


def entries(warehouse, columns="asset, seq, kind, run"):
    table = warehouse.name("_dataraft", "entries")
    return warehouse.sql(f"select {columns} from {table} order by asset, seq")


def patient(warehouse):
    config = warehouse.lake if isinstance(warehouse.lake, dr.LakeConfig) else None
    return replace(config or dr.LakeConfig(warehouse.lake), lock_timeout=300)


def stored(warehouse):
    """How many parts there are, once the next writer has been by; and all that is left over."""
    with dr.Lake(warehouse.lake) as lake:
        dr.tag(lake, "orders", "looked", move=True)
        lake.write([], lambda revision: None)
        kinds = [name.lower().partition("_")[0] for name in lake.store.names(lake.store.schema)]
    return kinds.count("part"), [kind for kind in kinds if kind in ("candidate", "pending")]


def test_a_place_that_another_writer_took_first_is_never_taken_twice(warehouse):
    """The rival goes round every lock, and makes its entry as docs/reference/storage.md says."""
    first = publish(warehouse, 1)

    def take_the_next_place():
        [(previous,)] = entries(warehouse, "hash")
        now = dt.datetime.now(dt.timezone.utc).replace(tzinfo=None)
        row = ["orders", 2, "orders", "tag", now, "rival", first.id, first.id]
        row += [*[None] * 8, "early", None, previous]
        hashed = [f"timestamp '{now:%F %T.%f}'" if cell is now else cell for cell in [*row, None]]
        row += [hashlib.sha256(json.dumps(hashed).encode()).hexdigest(), None]
        warehouse.sql(
            f"insert into {warehouse.name('_dataraft', 'entries')} values ({literals(row)})"
        )

    with at_step("Committing", take_the_next_place):
        second = publish(warehouse, 2)
    assert [entry[1:] for entry in entries(warehouse)] == [
        (1, "published", first.id),
        (2, "tag", first.id),
        (3, "published", second.id),
    ]
    assert warehouse.rows("published", "orders") == [(2,)]
    assert dr.verify(warehouse.lake).problems == ()


def test_a_publisher_that_starts_midway_spoils_nothing_of_the_first(warehouse):
    warehouse.put("select 1 as id")
    rivals, arguments = [], (patient(warehouse), warehouse.result, "orders", POSITIVE)
    with ThreadPoolExecutor(1) as pool:

        def start_another():
            rivals.append(pool.submit(dr.publish, *arguments))
            wait(rivals, timeout=3)  # it either waits for us, or gets well ahead

        with at_step("Checking", start_another):
            runs = [dr.publish(*arguments), rivals[0].result()]
    earlier, later = sorted(runs, key=lambda run: run.record.recorded_at)
    assert [entry[3] for entry in entries(warehouse)] == [earlier.id, later.id]
    assert later.record.previous == earlier.id
    assert dr.verify(warehouse.lake).problems == ()


def test_eight_first_publishers_agree_on_one_lake_and_lose_no_release(warehouse):
    for model in MODELS:
        warehouse.put("select 1 as id", model)
    jobs = [["orders"], ["customers"], ["payments"]] * 2
    jobs += [["orders", "customers"], ["customers", "orders"]]
    barrier, results = PROCESSES.Barrier(8), PROCESSES.SimpleQueue()
    lake, target = patient(warehouse), warehouse.project.target
    workers = [in_process(publish_with_others, lake, target, job, barrier, results) for job in jobs]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8
    assert len(warehouse.sql(f"select * from {warehouse.name('_dataraft', 'lake')}")) == 1
    acknowledged = sorted(run for _ in workers for run in results.get())
    assert sorted(run for *_, run in entries(warehouse)) == acknowledged
    assert [seq for _, seq, *_ in entries(warehouse)] == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]
    assert dr.verify(warehouse.lake).problems == ()


def test_a_publisher_killed_before_each_write_leaves_nothing_to_repair(warehouse, monkeypatch):
    monkeypatch.setattr(finish_commit, "QUIET_SECONDS", 0)
    monkeypatch.setattr(finish_commit, "_SURELY_QUIET", dt.timedelta(0))
    publish(warehouse, 1)
    shown, outcomes = 1, []
    for step in itertools.count():
        number = step + 2
        warehouse.put(f"select {number} as id")
        arguments = warehouse.engine, warehouse.lake, warehouse.project.target, step
        (worker := in_process(publish_until_killed, *arguments)).join()
        assert worker.exitcode in (0, -signal.SIGKILL)
        [(current,)] = warehouse.read()
        assert current in (shown, number)
        assert warehouse.rows("published", "orders") in ([(shown,)], [(current,)])
        assert dr.verify(warehouse.lake).problems == ()
        with dr.Lake(warehouse.lake) as lake:
            lake.write([], lambda revision: None)
        assert warehouse.rows("published", "orders") == [(current,)]
        outcomes.append(current == number)
        shown = current
        if worker.exitcode == 0:
            break
    assert outcomes == sorted(outcomes)
    assert (outcomes.count(False) >= 3, outcomes[-1]) == (True, True)
    assert stored(warehouse) == (1 + sum(outcomes), [])


@pytest.mark.parametrize("arrives", [True, False])
def test_a_lost_answer_publishes_exactly_once(warehouse, arrives):
    publish(warehouse, 1)
    is_committing, lost = [], []

    def handler(sql, run):
        is_committing.extend(
            [sql] * bool(re.search('(?i)["`]entries["`]', sql) and begins(sql, ("insert", "merge")))
        )
        if not (is_committing and begins(sql, COMMIT_POINT)) or lost:
            return run()
        lost.append(arrives and run())
        raise NoAnswer("the connection was reset")

    warehouse.put("select 2 as id")
    with intercepted(warehouse.engine, handler), suppress(dr.LakeError):
        warehouse.publish(None, POSITIVE, idempotency_key="k")
    run = warehouse.publish(None, POSITIVE, idempotency_key="k")
    assert lost
    later = [entry[2:] for entry in entries(warehouse)][1:]
    assert later in ([("published", run.id)], [("held", None), ("published", run.id)])
    assert len(later) == 1 or not arrives  # a release that arrived was never missed
    assert warehouse.rows("published", "orders") == [(2,)]
    assert dr.verify(warehouse.lake).problems == ()


@pytest.mark.parametrize(
    ("warehouse", "cause"),
    [
        pytest.param("spark", KeyboardInterrupt(), marks=pytest.mark.xdist_group("spark")),
        pytest.param("snowflake", NoAnswer("it was reset"), marks=pytest.mark.snowflake),
    ],
    indirect=["warehouse"],
    ids=["spark", "snowflake"],
)
def test_samples_that_land_after_their_writer_gave_up_are_cleared_away(
    warehouse, monkeypatch, cause
):
    monkeypatch.setattr(finish_commit, "QUIET_SECONDS", 0)
    monkeypatch.setattr(finish_commit, "_SURELY_QUIET", dt.timedelta(0))
    publish(warehouse, 1)
    sent = []

    def handler(sql, run):
        if re.match(r'(?i)insert into \S*["`]samples["`]', sql):
            sent.append(sql)
            raise cause
        return run()

    with intercepted(warehouse.engine, handler), pytest.raises((KeyboardInterrupt, dr.LakeError)):
        publish(warehouse, -1)
    with dr.Lake(warehouse.lake) as lake:
        lake.engine.rows(*sent)
    samples = f"select count(*) from {warehouse.name('_dataraft_store', 'samples')}"
    assert warehouse.sql(samples) == [(1,)]
    assert stored(warehouse) == (1, [])
    assert warehouse.sql(samples) == [(0,)]


def test_a_bundle_is_frozen_from_one_state(warehouse):
    warehouse.put("select 1 as id").put("select 1 as id", "customers")
    warehouse.publish(model="payments")

    def write():
        for model in ("orders", "customers"):
            warehouse.sql(f"insert into {warehouse.schema}.{model} values (2)")

    with before(warehouse.engine, ("create table", "create or replace transient"), write, skip=1):
        bundle = dr.publish_bundle(warehouse.lake, warehouse.result, ["orders", "customers"])
    assert [run.rows for run in bundle.runs.values()] == [1, 1]


def test_a_name_that_someone_takes_midway_is_not_replaced(warehouse):
    warehouse.publish("select 1 as id", model="customers")
    theirs = f"create view {warehouse.name('published', 'orders')} as select 7 as id"
    with (
        at_step("Checking", lambda: warehouse.sql(theirs)),
        pytest.raises(dr.PublicationRefused, match="not a view that dataraft made"),
    ):
        publish(warehouse, 1)
    assert warehouse.rows("published", "orders") == [(7,)]


def test_a_view_that_only_mentions_a_part_is_not_ours(warehouse):
    store = warehouse.publish("select 1 as id", model="customers").record.snapshot.store
    note = f"see {store}.part_1"
    warehouse.sql(f"create view {warehouse.name('published', 'orders')} as select '{note}' as id")
    with pytest.raises(dr.PublicationRefused, match="not a view that dataraft made"):
        publish(warehouse, 1)
    assert warehouse.rows("published", "orders") == [(note,)]
