"""Workers that change a lake at random, and what must hold whenever they stop."""

import json
import os
import random

import duckdb

import dataraft_dbt as dr

ASSETS = ["orders", "customers"]
CONTRACT = dr.Contract(columns={"id": dr.Column(min=0), "batch": dr.Column()}, key=["id"])
OPERATIONS = ["bundle"] * 4 + ["publish"] * 2 + ["blocked", "rollback", "prune", "prune", "mirror"]


def fill(connection, asset, rows, is_bad=False):
    """`rows` rows that begin as every other table does, so that releases share parts."""
    connection.execute(
        f"create or replace table {asset} as select range as id, range // 500 as batch "
        f"from range({-1 if is_bad else 0}, {rows})"
    )


def operate(path, result, mirror, pick, journal, operations=OPERATIONS):
    """One random operation. The journal says what began, and what was acknowledged."""
    operation, rows = pick.choice(operations), pick.choice([2000, 2500, 3000, 40_000, 130_000])
    note(journal, began=operation)
    with dr.Lake(path, lock_timeout=120) as lake:
        if operation in ("bundle", "blocked", "publish"):
            assets = ["payments"] if operation == "publish" else ASSETS
            for asset in assets:
                fill(
                    lake.engine.connection,
                    asset,
                    rows,
                    operation == "blocked" and asset == "orders",
                )
            contracts = dict.fromkeys(assets, CONTRACT)
            name = "pair" if assets == ASSETS else None
            options = {"stop_on_failure": False, "waive": {"rolled_back": "the rows are new"}}
            done = dr.publish_bundle(lake, result, contracts, name=name, **options)
            assert (done.status == "blocked") == (operation == "blocked")
            for run in done.runs.values() if operation != "blocked" else ():
                note(journal, asset=run.asset, release=run.id, rows=rows)
        elif operation == "prune":
            dr.prune(lake, keep=2, apply=True)
        elif operation == "mirror":
            dr.mirror(lake, mirror)
        else:
            try:
                dr.rollback_bundle(lake, "pair")
            except dr.ReleaseNotFound:  # there is nothing further back
                return


def work(path, target, mirror, seed, journal, count, started=None):
    pick = random.Random(seed)
    for _ in range(count):
        operate(path, target, mirror, pick, journal)
        if started:
            started.set()


def note(journal, **facts):
    descriptor = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps(facts).encode() + b"\n")
    os.close(descriptor)


def read_journal(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]


def assert_bundle_is_whole(lake):
    sources = dr.source_bundle(lake, "pair").values()
    assert len({source.record.bundle.id for source in sources}) == 1


def assert_sound(path, mirror, acknowledged):
    """No acknowledged release is lost, no unchecked row shows, and verification passes."""
    with dr.Lake(path, read_only=True) as lake:
        assert dr.verify(lake).problems == ()
        assert_bundle_is_whole(lake)
        for fact in (fact for fact in acknowledged if "release" in fact):
            run = dr.get_run(lake, fact["asset"], fact["release"])
            assert (run.status, run.rows) == ("published", fact["rows"])
            if not run.problems:  # else it has been pruned since
                ids = dr.source_release(lake, run.asset, run.id).to_arrow()["id"]
                assert sorted(ids.to_numpy()) == list(range(fact["rows"]))
    with duckdb.connect(path, read_only=True) as connection:
        views = "select schema_name, view_name from duckdb_views() where not internal"
        views += " and schema_name <> '_dataraft'"
        for schema, view in connection.execute(views).fetchall():
            assert connection.execute(f"select min(id) from {schema}.{view}").fetchall() == [(0,)]
    assert dr.verify(mirror).problems == ()
    assert_bundle_is_whole(mirror)
