"""Publishers that run in processes of their own."""

import os
import re
import signal

import dataraft_dbt as dr

_STEP = re.compile(r"lock |create |insert |comment |commit|select (pg_advisory|count)")


def publish_thrice(lake, target, models, start):
    start.wait()
    for _ in range(3):
        dr.publish_bundle(lake, target, dict.fromkeys(models))


def publish_until(lake, target, step):
    """Die just before a step: a statement that locks, checks, writes or commits."""
    from dataraft_dbt.engines.postgres.session import Session

    run, taken = Session.run, []

    def run_or_die(session, sql):
        if _STEP.match(sql) and (taken or "pg_advisory_lock" in sql):
            if len(taken) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            taken.append(sql)
        return run(session, sql)

    Session.run = run_or_die
    dr.publish(lake, target, "orders", dr.Contract(columns={"id": dr.Column(min=1)}))
