"""Stepping into a publication on any engine: to act meanwhile, to lose an answer, or to die."""

import importlib
import itertools
import logging
import multiprocessing
import os
import re
import signal
from contextlib import contextmanager, nullcontext
from unittest import mock

import dataraft_dbt as dr

POSITIVE = dr.Contract(columns={"id": dr.Column(min=1)})
COMMIT_POINT = ("commit", "merge")
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("dataraft_dbt.publication.api", "dataraft_dbt.mirrors.sync", "pyarrow.parquet"),
        *("dataraft_dbt.engines.duckdb.digest", "dataraft_dbt.engines.duckdb.engine"),
        *("dataraft_dbt.engines.postgres.engine", "dataraft_dbt.engines.trino.engine", "filelock"),
        *("dataraft_dbt.releases.erasure", "dataraft_dbt.mirrors.engine", "pyarrow.dataset"),
    ]
)
_WRITE = re.compile(
    r"create |execute |begin transaction;|alter |drop |insert |merge |delete |commit"
)


def begins(sql, start):
    """Whether the statement does, or one of those that were fused into it."""
    inner = sql.split("\n") if sql.startswith("execute immediate") else sql.split(";\n")
    return any(statement.startswith(start) for statement in inner)


@contextmanager
def intercepted(engine, handler):
    """Every statement goes through `handler(sql, run)`."""
    package = {"databricks": "spark"}.get(engine, engine)
    session = importlib.import_module(f"dataraft_dbt.engines.{package}.session").Session
    run = session.run

    def handled(self, sql, **options):
        return handler(sql, lambda: run(self, sql, **options))

    calls = _intercepted_calls(handler) if engine == "bigquery" else nullcontext()
    with mock.patch.object(session, "run", handled), calls:
        yield


def _intercepted_calls(handler):
    """BigQuery's views are made, and its tables dropped, by its API. These go by their SQL."""
    from dataraft_dbt.engines.bigquery.engine import BigQueryEngine

    def wrapped(method, as_sql):
        def giving(self, *given):
            action = method(self, *given)
            if isinstance(action, str):
                return action
            return lambda: handler(as_sql(self, *given), action)

        return giving

    return mock.patch.multiple(
        BigQueryEngine,
        putting_view=wrapped(BigQueryEngine.putting_view, BigQueryEngine.view_sql),
        dropping=wrapped(BigQueryEngine.dropping, BigQueryEngine.drop_sql),
    )


@contextmanager
def before(engine, start, action, *, skip=0):
    """Do something, such as a whole other publication, just before one statement is sent."""
    seen = itertools.count()
    done = []

    def handler(sql, run):
        if begins(sql, start) and next(seen) == skip:
            done.append(sql)
            action()
        return run()

    with intercepted(engine, handler):
        yield
    assert done, f"no statement began with {start!r}"


@contextmanager
def at_step(word, action):
    """Do something once, as a publication begins Freezing, Checking or Committing."""
    logger, done = logging.getLogger("dataraft_dbt"), []

    def watch(record):
        if record.msg.startswith(word) and not done:
            done.append(word)
            action()
        return True

    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(watch)
    try:
        yield
    finally:
        logger.removeFilter(watch)
        logger.setLevel(level)
    assert done, f"the step {word} never came"


class Crash(BaseException):
    pass


def crash_at(engine, start, publish):
    """Send nothing from this statement on, and return it: a dead client's may yet arrive."""
    unsent = []

    def handler(sql, run):
        if unsent or begins(sql, start):
            unsent.append(sql)
            raise Crash
        return run()

    with intercepted(engine, handler):
        try:
            publish()
        except Crash:
            return unsent[0]
    raise AssertionError(f"no statement began with {start!r}")


def in_process(work, *arguments):
    """Test modules can't be imported by name, so `work` is a function of `support`."""
    process = PROCESSES.Process(target=work, args=arguments)
    process.start()
    return process


def publish_until_killed(engine, lake, target, step):
    """Die just before that one of the statements that write, counted from the first copy."""
    writes = []

    def handler(sql, run):
        if sql.startswith("create") or (writes and _WRITE.match(sql) and sql != writes[-1]):
            if len(writes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            writes.append(sql)
        return run()

    with intercepted(engine, handler):
        dr.publish(lake, target, "orders", POSITIVE)


def publish_with_others(lake, target, assets, barrier, results):
    barrier.wait()
    runs = dr.publish_bundle(lake, target, dict.fromkeys(assets, POSITIVE)).runs
    results.put([run.id for run in runs.values()])
