"""Publishers on Trino that stop, or die, at a chosen statement."""

import itertools
import os
import signal
from contextlib import contextmanager
from unittest import mock

import dataraft_dbt as dr
from dataraft_dbt.engines.trino.session import Session

POSITIVE = dr.Contract(columns={"id": dr.Column(min=1)})


def intercepted(handler):
    """Every statement goes through `handler(sql, run)`."""
    run = Session.run
    return mock.patch.object(Session, "run", lambda self, sql: handler(sql, lambda: run(self, sql)))


@contextmanager
def before(start, action):
    """Do something, such as a whole other publication, just before a statement is first sent."""
    seen = []

    def handler(sql, run):
        if sql.startswith(start) and not seen:
            seen.append(sql)
            action()
        return run()

    with intercepted(handler):
        yield seen
    assert seen, f"no statement began with {start!r}"


class Crash(BaseException):
    pass


def crash_at(start, publish):
    """Send nothing from this statement on, and return it: a dead client's may yet arrive."""
    unsent = []

    def handler(sql, run):
        if unsent or sql.startswith(start):
            unsent.append(sql)
            raise Crash
        return run()

    with intercepted(handler):
        try:
            publish()
        except Crash:
            return unsent[0]
    raise AssertionError(f"no statement began with {start!r}")


def publish_until_killed(lake, target, step):
    writes = itertools.count()

    def handler(sql, run):
        if not sql.startswith("select") and next(writes) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return run()

    with intercepted(handler):
        dr.publish(lake, target, "orders", POSITIVE)


def publish_with_others(lake, target, assets, barrier, results):
    barrier.wait()
    runs = dr.publish_bundle(lake, target, dict.fromkeys(assets, POSITIVE)).runs
    with dr.Lake(lake) as opened:
        results.put((opened.ledger.lake_id, [run.id for run in runs.values()]))
