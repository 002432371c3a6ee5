"""First and later releases on a DuckLake, beside peers that copy and check the same table there.

Usage: .venv-ducklake/bin/python benchmarks/ducklake.py [ROWS...] [--repeats N]
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import duckdb
from harness import (
    BIN,
    WORK,
    built_project,
    plant,
    require_caught,
    restore,
    run,
    sql,
    table,
    with_cpu,
    write,
)
from peers.contenders import BARE_COPY, FASTEST
from tables import DAYS, orders

from dataraft_dbt.documents.yaml_text import write_yaml

LAKE, CHECK = "ducklake:lake.ducklake", "email.pattern"
COMMAND = [BIN / "dataraft", "publish", "source", "--contract", "c.yml"]
PROGRAM = "import dataraft_dbt as dr; dr.publish(None, 'target', 'source', 'c.yml')"
FIRST = {"dataraft publish": COMMAND, "dr.publish": [sys.executable, "-c", PROGRAM]}
LATER = {
    "unchanged": "select 1",
    **{f"1% {kind}": change.format(day=1) for kind, change in DAYS.items()},
    "rebuilt, 1% changed": "create or replace table source as select * replace "
    "(customer_id + (hash(order_id, 1) % 100 = 0)::int as customer_id) from source",
}


def install_extension():
    """Into the home folder that the peers have too."""
    os.environ.update(HOME=str(write(WORK / "home", {"empty": ""})), BENCHMARK_LAKE=LAKE)
    package = Path(importlib.util.find_spec("duckdb_extension_ducklake").origin).parent
    duckdb.connect().install_extension(str(next(package.rglob("*.duckdb_extension"))))


def measure(rows, repeats):
    workload = orders(rows)
    project = built_project("ducklake", {"source": workload.select}, LAKE)
    write(project, {"contract.json": workload.contract, "c.yml": write_yaml(workload.contract)})
    catalog = project / "lake.ducklake"
    ours = {name: partial(run, command, project) for name, command in FIRST.items()}
    commands = ours | {peer.name: partial(peer.run, project) for peer in [BARE_COPY, *FASTEST]}
    built = shutil.copy(catalog, project / "built.saved")
    commands["dataraft publish"]()
    released, saved = shutil.copy(catalog, project / "released.saved"), {}
    for number, (name, change) in enumerate(LATER.items()):
        restore(released, catalog)
        sql(f"ducklake:{catalog}", change)
        commands[name] = commands["dataraft publish"]
        saved[name] = shutil.copy(catalog, project / f"{number}.saved")
    files = set(parquet_in(project))

    def reset(name):
        for file in set(parquet_in(project)) - files:
            file.unlink()
        restore(saved.get(name, built), catalog)

    for name in commands.keys() - {BARE_COPY.name}:
        reset(name)
        plant(f"ducklake:{catalog}", "source", workload.faults[CHECK])
        require_caught(commands[name], *([CHECK] if name in (*ours, *LATER) else ["", 3]))

    runs = defaultdict(list)
    for _ in range(repeats):
        for name, command in commands.items():
            reset(name)
            runs[name].append(with_cpu(command))
    shutil.rmtree(project)
    return {
        name: [*map(statistics.median, zip(*found, strict=True))] for name, found in runs.items()
    }


def parquet_in(project):
    return project.glob("lake.ducklake.files/**/*.parquet")


def report(rows, results):
    best, cheapest = (min(results[peer.name][n] for peer in FASTEST) for n in (0, 1))
    lines = []
    for name, (seconds, cpu, peak) in results.items():
        figures = (seconds, best / seconds, cpu, cheapest / cpu, peak / 1e9)
        lines.append([name, *(f"{figure:.2f}" for figure in figures)])
    headings = [f"{rows:,} rows", "seconds", "speed-up", "CPU seconds", "speed-up", "peak GB"]
    print(table(headings, lines), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 3_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for peer in [BARE_COPY, *FASTEST]:
        peer.install()
    install_extension()
    for rows in arguments.rows:
        report(rows, measure(rows, arguments.repeats))


if __name__ == "__main__":
    main()
