"""One call in a process of its own, and how it ended."""

import itertools
import os
import signal
import time
import traceback
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from support.interception import PROCESSES, intercepted

import dataraft_dbt as dr
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.store import sharing

SHARED_FROM = 100  # rows, so that small tables take the ways of large ones
WANTED = int(os.environ.get("DATARAFT_KILLS", "0"))  # strikes on each engine, in the long run
_PATIENCE, _PAUSE = 600, 0.5


def _preloaded():
    """Imports would be most of a worker's time. The warehouses' pay only in the long run."""
    root = Path(dr.__file__).parent
    paths = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("[!_]*.py"))
    slow = {"integrations", "pandera", "odcs", "cloud", "s3", "polars_frames", "airflow_connection"}
    slow |= set() if WANTED else {"bigquery", "databricks", "snowflake", "spark"}
    libraries = ["pytest", "unittest.mock", "ruamel.yaml", "filelock", "pyarrow.dataset"]
    libraries += ["pyarrow.parquet", "sqlglot.dialects.duckdb", "sqlglot.dialects.postgres"]
    libraries += ["databricks.sql.client"] * bool(WANTED)
    return libraries + [".".join(path.parts) for path in paths if slow.isdisjoint(path.parts)]


PROCESSES.set_forkserver_preload(_preloaded())


@dataclass
class Ending:
    """`how` is done, error (one of ours), crash (any other), interrupted, killed or aborted."""

    how: str
    began: float = 0
    ended: float = 0
    entries: list = field(default_factory=list)
    problems: list = field(default_factory=list)
    error: Exception | None = None


class Worker:
    """It waits for `begin`, which returns when the call starts; or `late`, at its first commit.

    `pause` is an engine and a number. The call then sends so many more statements before `begin`
    returns, and stands still for a moment.
    """

    def __init__(self, call, late=False, pause=None):
        self._pipe, theirs = PROCESSES.Pipe()
        given = (call, late, pause, theirs, dict(os.environ))
        self.process = PROCESSES.Process(target=_work, args=given)
        self.process.start()
        theirs.close()
        self._pipe.recv()

    def begin(self):
        """Gives False if the call has ended before that moment came."""
        self._pipe.send("begin")
        self._began, is_running = self._pipe.recv()
        return is_running

    def ends_within(self, seconds):
        return self._pipe.poll(seconds)

    def kill(self):
        """With any dbt that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def ending(self):
        try:
            assert self.ends_within(_PATIENCE), "the call hangs"
            try:
                ending = self._pipe.recv()
            except (EOFError, ConnectionError):
                ending = Ending("killed", ended=time.monotonic())
            self.process.join(_PATIENCE)
            if self.process.exitcode not in (0, -signal.SIGKILL):
                ending = Ending("aborted", problems=[f"exit code {self.process.exitcode}"])
        finally:
            self.process.kill()
            self._pipe.close()
        ending.began = self._began
        return ending


def _work(call, late, pause, pipe, environment):
    os.environ.update(environment)  # the fork server's lacks what fixtures have set since it began
    unsaid, commit, has_committed, sent = [pipe], Revision.commit, [], itertools.count()

    def say_it_began(is_running=True):
        while unsaid:
            unsaid.pop().send((time.monotonic(), is_running))

    def say_and_commit(*arguments):
        has_committed.append(True)
        if not pause:
            say_it_began()
        commit(*arguments)

    def pause_and_run(sql, run):
        if has_committed and next(sent) == pause[1]:
            say_it_began()
            time.sleep(_PAUSE)
        return run()

    pausing = intercepted(pause[0], pause_and_run) if pause else nullcontext()
    os.setpgrp()
    Revision.commit = say_and_commit
    sharing.MIN_ROWS = SHARED_FROM
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    pipe.send("ready")
    pipe.recv()
    try:
        try:
            if not late:
                say_it_began()
            with pausing:
                entries, problems = call()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        ending = Ending("done", entries=entries, problems=problems)
    except KeyboardInterrupt:
        ending = Ending("interrupted")
    except dr.DataraftError as error:
        ending = Ending("error", problems=[traceback.format_exc()], error=error)
    except Exception:
        ending = Ending("crash", problems=[traceback.format_exc()])
    say_it_began(is_running=False)
    ending.ended = time.monotonic()
    pipe.send(ending)
