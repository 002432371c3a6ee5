"""A publication on Trino beside a bare copy plus `dbt test`, with the same rules on one server.

Usage: python benchmarks/trino.py [ROWS [REPEATS]]. Install the server with .ci/install-trino.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from harness import BIN, HERE, WORK, medians, run, table, write

# This file has the name of Trino's client, so its folder must leave the import path.
sys.path[:] = [str(HERE.parent / "tests"), *(p for p in sys.path if Path(p).resolve() != HERE)]

from support.trino_server import TrinoServer  # noqa: E402

MODEL = """
{{ config(materialized='table', meta={'dataraft': {'contract': 'orders.yml'}}) }}
select n as id, n % 5000 as customer_id, if(n % 3 = 0, 'placed', 'shipped') as status,
  cast(n % 9000 / 100.0 as decimal(12, 2)) as amount, format('user%s@example.com', n) as email,
  timestamp '2025-01-01 00:00:00.000000' + n * interval '1' second as ordered_at
from (select a * 1000 + b as n from unnest(sequence(0, {{ var('thousands') }} - 1)) as t(a)
  cross join unnest(sequence(1, 1000)) as u(b))
"""
CONTRACT = """
columns:
  id: {type: integer}
  customer_id: {type: integer}
  status: {type: string, values: [placed, shipped]}
  amount: {type: "decimal(12,2)", min: 0}
  email: {type: string, pattern: '[^@]+@[^@]+'}
  ordered_at: {type: timestamp}
key: [id]
"""
TESTS = """
models:
  - name: orders
    columns:
      - {name: id, data_tests: [not_null, unique]}
      - {name: customer_id, data_tests: [not_null]}
      - name: status
        data_tests: [not_null, {accepted_values: {arguments: {values: [placed, shipped]}}}]
      - {name: amount, data_tests: [not_null]}
      - {name: email, data_tests: [not_null]}
      - {name: ordered_at, data_tests: [not_null]}
"""
FAILING = "select id from {{ ref('orders') }} where "
BAD_ROW = "insert into bench.orders values (1, null, 'lost', -1, 'nobody', null)"
PUBLISH = [BIN / "dataraft", "publish", "orders"]
CHECK = [BIN / "dataraft", "check", "orders"]
EXPORT = [BIN / "dataraft", "export", "orders", "orders.parquet"]
DBT_TEST = [BIN / "dbt", "test", "--target-path", "tested"]


def build(server, rows):
    folder = WORK / "trino"
    shutil.rmtree(folder, ignore_errors=True)
    files = {
        "dbt_project.yml": f"name: bench\nprofile: bench\nvars: {{thousands: {rows // 1000}}}\n",
        "profiles.yml": {"bench": {"target": "prod", "outputs": {"prod": server.output("bench")}}},
        "orders.yml": CONTRACT,
        "models/orders.sql": MODEL,
        "models/tests.yml": TESTS,
        "tests/amount.sql": FAILING + "amount < 0",
        "tests/email.sql": FAILING + r"not regexp_like(email, '\A[^@]+@[^@]+\z')",
    }
    run([BIN / "dbt", "build"], write(folder, files))
    return folder


def peak_megabytes(folder):
    return [round(run(command, folder)[1] / 2**20) for command in (PUBLISH, EXPORT)]


def compare(server, rows, repeats):
    small = peak_megabytes(build(server, rows // 4))
    folder = build(server, rows)
    large = peak_megabytes(folder)
    copy = "create or replace table bench.copied as select * from bench.orders"
    calls = {
        "bare copy": lambda: server.sql(copy),
        "dbt test": lambda: run(DBT_TEST, folder),
        "dataraft check": lambda: run(CHECK, folder),
        "dataraft publish": lambda: run(PUBLISH, folder),
    }
    seconds = medians(calls, repeats)
    server.sql(BAD_ROW)
    for command in (DBT_TEST, CHECK, PUBLISH):
        run(command, folder, expect=1)

    baseline = seconds["bare copy"] + seconds["dbt test"]
    print(table([f"{rows:,} rows", "seconds"], [(n, f"{s:.1f}") for n, s in seconds.items()]))
    print(f"\nChecks: {seconds['dbt test'] / seconds['dataraft check']:.2f}x as fast as dbt test.")
    print(f"Overall: {baseline / seconds['dataraft publish']:.2f}x as fast as copy plus dbt test.")
    print("Each caught a planted bad row.\n")
    memory = [(f"{rows // 4:,}", *small), (f"{rows:,}", *large)]
    print(table(["rows", "publish, peak MB", "export, peak MB"], memory))


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    repeats = int(sys.argv[2]) if sys.argv[2:] else 3
    with tempfile.TemporaryDirectory() as scratch, TrinoServer(scratch, jvm=()) as started:
        compare(started, rows, repeats)
