"""Real dbt, forked from a process that has already imported it and compiled its macros.

That is most of a small build's time. `launcher` gives a program to run in place of `dbt`. It
hands its arguments, folder, variables and streams to the fork, and ends as the fork does. This file
is also the script of both ends, so what only one of them needs is imported late.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import re
import select
import shlex
import signal
import socket
import sys
import threading

# Python and its libraries read these only as they start, so another value takes a new process.
# PYTHONUNBUFFERED needs none, as the fork's streams never buffer.
READ_AT_START = re.compile(r"PYTHON(?!UNBUFFERED).+|LANG|LC_.+|LD_.+|TZ")
STREAMS = [0, 1, 2]
# An adapter may import numpy and Arrow, which would start threads that a fork lacks.
NO_THREADS = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
# dbt generates the code that validates and stores a kind of node when it first meets one.
ONE_OF_EACH_KIND = {
    "dbt_project.yml": "{name: warm, profile: warm}",
    "profiles.yml": "warm: {target: a, outputs: {a: {type: duckdb}}}",
    "seeds/seeded.csv": "id\n1\n",
    "models/built.sql": "{{ config(materialized='table') }} select id from {{ ref('seeded') }}",
    "tests/singular.sql": "select 1 from {{ ref('built') }} where false",
    "models/properties.yml": """
models: [{name: built, columns: [{name: id, data_tests: [unique]}]}]
sources: [{name: raw, tables: [{name: loads}]}]
exposures: [{name: board, type: dashboard, owner: {name: a}, depends_on: ["ref('built')"]}]
""",
    "snapshots/kept.sql": """
{% snapshot kept %} {{ config(unique_key='id', strategy='check', check_cols='all') }}
select id from {{ ref('built') }} {% endsnapshot %}
""",
}


@functools.cache
def launcher(dbt, adapter="duckdb"):
    """A program that runs this dbt 1.11. No later one will do: 1.12 reads `.env` on import."""
    import subprocess
    import tempfile
    from pathlib import Path

    folder = tempfile.TemporaryDirectory(prefix="dataraft-dbt-")  # a socket's path must be short
    address, program = Path(folder.name, "socket"), Path(folder.name, "dbt")
    python = Path(dbt).with_name("python")
    words = [python, "-I", "-S", __file__, "ask", dbt, address, json.dumps(_start_up_variables())]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    program.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen(64)
        server = subprocess.Popen(
            [python, "-u", __file__, "serve", dbt, str(listener.fileno()), adapter],
            cwd=folder.name,
            env={**_start_up_variables(), "DO_NOT_TRACK": "1", **NO_THREADS},
            stdin=subprocess.PIPE,  # it stops when this closes, even if we are killed
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )

    @atexit.register
    def stop():
        server.communicate()
        folder.cleanup()

    return str(program)


def _start_up_variables():
    return {name: value for name, value in os.environ.items() if READ_AT_START.fullmatch(name)}


def ask(dbt, address, servers_variables, *arguments):
    if _start_up_variables() != json.loads(servers_variables):
        os.execv(dbt, [dbt, *arguments])
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], STREAMS)
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        answers = server.makefile()
        fork = int(answers.readline())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: os.kill(fork, number))
        code = int(answers.readline())
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def serve(dbt, descriptor, adapter):
    sys.path[0] = os.path.dirname(dbt)
    listener = socket.socket(fileno=int(descriptor))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        cli = _warmed_up(adapter)
        client, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _attend(client, cli, dbt)
        client.close()


@functools.cache
def _warmed_up(adapter):
    """Builds a small project, with the caches that dbt has for its own tests."""
    import importlib
    import time
    from pathlib import Path
    from types import SimpleNamespace

    gc.disable()
    from dbt.adapters.duckdb.connections import DuckDBConnectionManager
    from dbt.cli.main import cli
    from dbt.deprecations import reset_deprecations
    from dbt_common.clients.jinja import template_cache
    from dbt_common.events.functions import reset_metadata_vars
    from dbt_common.tests import enable_test_caching

    enable_test_caching()
    importlib.import_module("dbt.task.freshness")
    importlib.import_module(f"dbt.adapters.{adapter}")
    for name, text in ONE_OF_EACH_KIND.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    # A fork would wait for ever on threads, which the static parser and DuckDB would leave.
    for command in ("build", "parse"):  # the second reads what the first has parsed
        _, has_succeeded = cli([command, "--no-static-parser"], standalone_mode=False)
        assert has_succeeded, f"dbt {command} failed"
    for macro in json.loads(Path("target/manifest.json").read_text())["macros"].values():
        template_cache.get_node_template(SimpleNamespace(**macro))
    DuckDBConnectionManager.close_all_connections()
    gc.collect()
    importlib.import_module("duckdb").default_connection().close()
    deadline = time.monotonic() + 30  # the system lists a thread a little after it was joined
    while len(list(Path("/proc/self/task").glob("*"))) > 1:
        assert time.monotonic() < deadline, "dbt has left a thread running"
        time.sleep(0.01)
    reset_deprecations()
    reset_metadata_vars()
    gc.freeze()
    return cli


def _attend(client, cli, dbt):
    """Runs dbt in a fork, tells the client how it ended, and kills it if the client goes first."""
    _, streams, _, _ = socket.recv_fds(client, 1, len(STREAMS))
    arguments, folder, variables = json.loads(client.makefile().readline())
    if not (fork := os.fork()):
        for theirs, ours in zip(streams, STREAMS, strict=True):
            os.dup2(theirs, ours)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.argv = [dbt, *arguments]
        _run_and_exit(cli)

    def kill_when_left():
        with contextlib.suppress(OSError):
            client.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(fork, signal.SIGKILL)

    threading.Thread(target=kill_when_left, daemon=True).start()
    with contextlib.suppress(OSError):
        client.sendall(b"%d\n" % fork)
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    os._exit(0)


def _run_and_exit(cli):
    """Ends as Python does, but frees no module, since that would copy the server's memory."""
    try:
        cli()
    except SystemExit as ending:
        threading._shutdown()
        atexit._run_exitfuncs()
        gc.collect()  # closes what dbt has left open
        os._exit(ending.code or 0)


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
