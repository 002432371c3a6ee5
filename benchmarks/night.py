"""A whole governed night, beside a plain `dbt build` of the same project.

Usage: python benchmarks/night.py duckdb|postgres [--rows N] [--repeats N]
       python benchmarks/night.py FOLDER [--repeats N] [-- options for dbt]

FOLDER is a dbt project of your own, with its profile, a DuckDB file and some marked models.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import BIN, HERE, WORK, dbt_files, run, sql, table, write

sys.path.append(str(HERE.parent / "tests"))

PLAIN = "dbt build"
COMMANDS = {
    PLAIN: [BIN / "dbt", "build"],
    "publish --build": [BIN / "dataraft", "publish", "--build", "--"],
    "publish --build --test-once": [BIN / "dataraft", "publish", "--build", "--test-once", "--"],
}
AREAS = 10
ROWS = {"duckdb": 60_000, "postgres": 15_000}
STATUSES = ["placed", "paid", "shipped", "returned"]
RAW = """
create table raw.events_{area} as
select i as id, h % 5000 as customer_id, 'user' || h % 5000 || '@example.com' as email,
  (array{statuses})[1 + (h % 4)::int] as status, (h % 100000 / 100.0)::numeric(12, 2) as amount,
  (1 + h % 20)::int as quantity, timestamp '2024-01-01' + i * interval '30 second' as ordered_at
from (select i, (i + {area}) * 2654435761 % 1000003 as h
  from generate_series(1::bigint, {rows}) as g(i)) as t
"""
MARTS = [
    "select *, amount * quantity as revenue from {table}",
    "select *, sum(amount) over (partition by customer_id order by id) as spent from {table}",
    "select e.*, c.orders from {table} as e join (select customer_id, count(*) as orders "
    "from {table} group by 1) as c using (customer_id)",
]


def described(name, **tests):
    return {"name": name, "columns": [{"name": c, "data_tests": t} for c, t in tests.items()]}


def project_files():
    """Ten views, ten tables and thirty marts, with 235 of dbt's own tests."""
    files, models = {}, []
    accepted = {"accepted_values": {"arguments": {"values": STATUSES}}}
    for area in range(AREAS):
        view, base = f"stg_{area}", f"int_{area}"
        files[f"models/{view}.sql"] = (
            f"{{{{ config(materialized='view') }}}} select * from raw.events_{area}"
        )
        files[f"models/{base}.sql"] = f"select * from {{{{ ref('{view}') }}}} where quantity > 0"
        models += [described(name, id=["not_null", "unique"]) for name in (view, base)]
        parent = {"relationships": {"arguments": {"to": f"ref('{base}')", "field": "id"}}}
        for kind, query in enumerate(MARTS):
            mart = f"mart_{area}_{kind}"
            files[f"models/marts/{mart}.sql"] = query.format(table=f"{{{{ ref('{base}') }}}}")
            key = ["not_null", "unique", *([parent] if (area + kind) % 2 else [])]
            required = {column: ["not_null"] for column in ("customer_id", "amount", "ordered_at")}
            models.append(described(mart, id=key, status=[accepted], **required))
    marts = {"+meta": {"dataraft": {"contract": "dbt"}}}
    settings = {"+materialized": "table", "bench": {"marts": marts}}
    return files | {
        "dbt_project.yml": {"name": "bench", "profile": "bench", "models": settings},
        "models/properties.yml": {"models": models},
    }


def generated(folder, rows, server):
    """Write the project and load its sources. Returns a function that runs SQL in its database."""
    files = dbt_files("lake.duckdb") | project_files()
    execute = partial(sql, folder / "lake.duckdb")
    if server:
        server.sql(f"create database {folder.name} owner publisher", "postgres", "postgres")
        output = server.output("analytics") | {"dbname": folder.name, "threads": os.cpu_count()}
        files["profiles.yml"] = {"bench": {"target": "prod", "outputs": {"prod": output}}}
        execute = partial(server.sql, database=folder.name)
    write(folder, files)
    execute("create schema raw")
    for area in range(AREAS):
        execute(RAW.format(area=area, rows=rows, statuses=STATUSES))
    return execute


def change_sources(execute, night):
    for area in range(AREAS):
        execute(f"update raw.events_{area} set amount = amount + 1 where id % 100 = {night}")


def require_a_bad_row_is_caught(name, folder, execute):
    execute("update raw.events_9 set status = 'lost' where id = 7")
    is_refused = name == "publish --build"  # and not blocked, since dbt's own test fails
    *_, output = run(COMMANDS[name], folder, expect=2 if is_refused else 1)
    assert "accepted_values" in output, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", help="duckdb, postgres or a folder")
    parser.add_argument("--rows", type=int, help="in each of the 40 tables")
    parser.add_argument("--repeats", type=int, default=3)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments, for_dbt = parser.parse_args(words[:split]), words[split + 1 :]
    shutil.rmtree(WORK / "night", ignore_errors=True)
    # Each command has a project and a database of its own, so plain dbt never opens a release.
    folders = {name: WORK / f"night/team_{place}" for place, name in enumerate(COMMANDS)}
    databases, seconds = {}, {name: [] for name in COMMANDS}
    with ExitStack() as stack:
        server = None
        if arguments.project == "postgres":
            from support.postgres_server import PostgresServer

            server = stack.enter_context(PostgresServer())
        for name, folder in folders.items():
            if arguments.project in ROWS:
                rows = arguments.rows or ROWS[arguments.project]
                databases[name] = generated(folder, rows, server)
            else:
                shutil.copytree(Path(arguments.project), folder)
        for night in range(arguments.repeats + 1):
            for name, command in COMMANDS.items():
                if databases:
                    change_sources(databases[name], night)
                os.sync()
                seconds[name].append(run([*command, *for_dbt], folders[name])[0])
        results = json.loads((folders[PLAIN] / "target/run_results.json").read_text())["results"]
        for name, execute in databases.items():
            require_a_bad_row_is_caught(name, folders[name], execute)
    tests = sum(result["unique_id"].startswith("test.") for result in results)
    print(f"{len(results) - tests} models and {tests} tests.\n")
    first = {name: times[0] for name, times in seconds.items()}
    later = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    lines = [
        [name, *(f"{t[name]:.1f} s | {t[name] / t[PLAIN]:.2f}" for t in (first, later))]
        for name in COMMANDS
    ]
    print(table(["command", "first night", "ratio", "a later night", "ratio"], lines))


if __name__ == "__main__":
    main()
