"""What the benchmarks share: built dbt projects, and timing."""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import duckdb

import dataraft_dbt

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("DATARAFT_BENCHMARK_DIR", HERE / ".work"))
BIN = Path(sys.executable).parent
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "OTEL_SDK_DISABLED": "true",
    "SODA_CORE_TELEMETRY_ENABLED": "false",
    "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
}
os.environ.update(NO_TELEMETRY)
# As pip does on installing, and has done for the peers.
compileall.compile_dir(Path(dataraft_dbt.__file__).parent, quiet=1)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text, indent=1))
    return folder


def dbt_files(lake):
    output = {"type": "duckdb", "path": str(lake), "threads": os.cpu_count()}
    return {
        "dbt_project.yml": "name: bench\nprofile: bench\nmodels: {+materialized: table}\n",
        "profiles.yml": {"bench": {"target": "prod", "outputs": {"prod": output}}},
    }


def built_project(name, models, lake="lake.duckdb"):
    """A new folder in which dbt has built the models into the lake."""
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    write(folder, dbt_files(lake) | {f"models/{m}.sql": sql for m, sql in models.items()})
    run([BIN / "dbt", "build"], folder)
    return folder


# A child's peak memory starts at its parent's size, so a small process stands in between.
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - started, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(command, folder, expect=0, env=None):
    """Run a whole process. Returns its seconds, its peak resident bytes and its output."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _STOPWATCH, *command],
        cwd=folder,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode != expect:
        sys.exit(f"{command} exited {done.returncode}, not {expect}:\n{done.stdout[-3000:]}")
    *_, seconds, peak = done.stdout.split()
    return float(seconds), int(peak), done.stdout


def with_cpu(command):
    """Call a function that `run`s a process. Returns its seconds, CPU seconds and peak bytes."""
    before = os.times()
    seconds, peak, _ = command()
    return seconds, sum(os.times()[2:4]) - sum(before[2:4]), peak


def dbt_seconds(target):
    """How long dbt's last command took by its own clock, which leaves out its start-up."""
    return json.loads((target / "run_results.json").read_text())["elapsed_time"]


def sql(lake, statement):
    with duckdb.connect(lake) as connection:
        return connection.execute(statement).fetchall()


def used_bytes(lake):
    [(used,)] = sql(lake, "checkpoint; select used_blocks * block_size from pragma_database_size()")
    return used


def plant(lake, table, fault):
    """In the last row, so that a check that stops early, or skips an appended tail, misses it."""
    sql(lake, f"update {table} set {fault} where rowid = (select max(rowid) from {table})")


def require_caught(command, evidence, code=1):
    *_, output = command(expect=code)
    assert evidence in output, output


def restore(saved, lake):
    """Put a lake back as it was, with nothing of the copy left to flush during a timing."""
    Path(f"{lake}.wal").unlink(missing_ok=True)
    shutil.copy(saved, lake)
    os.sync()


def medians(calls, repeats, before=lambda name: None):
    """Median seconds of each call. They take turns, so that a slow spell hits all alike."""
    seconds = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            before(name)
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
