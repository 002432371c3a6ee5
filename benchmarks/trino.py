"""A publication on Trino beside a bare copy plus `dbt test`, with the same rules on one server.

Usage: python benchmarks/trino.py [ROWS [REPEATS]]. Install the server with .ci/install-trino.
"""

import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import BIN, HERE, WORK, dbt_seconds, medians, require_caught, run, table, write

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
FAULTS = {
    "key": "1, 1, 'placed', 1, 'a@b', localtimestamp",
    "customer_id.not_null": "0, null, 'placed', 1, 'a@b', localtimestamp",
    "status.values": "0, 1, 'lost', 1, 'a@b', localtimestamp",
    "amount.min": "0, 1, 'placed', -1, 'a@b', localtimestamp",
    "email.pattern": "0, 1, 'placed', 1, 'nobody', localtimestamp",
}
COMPARISON = "select count(*) from bench.orders a full join bench.copied b on " + " and ".join(
    f"a.{name} = b.{name}"
    for name in ["id", "customer_id", "status", "amount", "email", "ordered_at"]
)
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
    return [round(run(command, folder)[1] / 1e6) for command in (PUBLISH, EXPORT)]


def require_faults_are_caught(server, folder):
    for check, row in FAULTS.items():
        server.sql(f"insert into bench.orders values ({row})")
        require_caught(partial(run, DBT_TEST, folder), "FAIL 1")
        for command in (CHECK, PUBLISH):
            require_caught(partial(run, command, folder), f"{check} failed")
        server.sql("delete from bench.orders where id = 0 or email = 'a@b'")


def compare(server, rows, repeats):
    small = peak_megabytes(build(server, rows // 4))
    folder = build(server, rows)
    large = peak_megabytes(folder)
    copy = "create or replace table bench.copied as select * from bench.orders"
    queries = []

    def dbt_test():
        run(DBT_TEST, folder)
        queries.append(dbt_seconds(folder / "tested"))

    calls = {
        "bare copy": lambda: server.sql(copy),
        "comparing with the copy, as sharing would": lambda: server.sql(COMPARISON),
        "dbt test": dbt_test,
        "dataraft check": lambda: run(CHECK, folder),
        "dataraft publish": lambda: run(PUBLISH, folder),
    }
    seconds = medians(calls, repeats)
    seconds["dbt test, less its start-up"] = statistics.median(queries[1:])
    require_faults_are_caught(server, folder)

    print(table([f"{rows:,} rows", "seconds"], [(n, f"{s:.2f}") for n, s in seconds.items()]))
    for tests in ("dbt test", "dbt test, less its start-up"):
        checks = seconds[tests] / seconds["dataraft check"]
        overall = (seconds["bare copy"] + seconds[tests]) / seconds["dataraft publish"]
        print(f"Speed-up beside {tests}: checks {checks:.2f}x; with the copy {overall:.2f}x.")
    print(f"Each command caught a row that fails {', '.join(FAULTS)}.\n")
    memory = [(f"{rows // 4:,}", *small), (f"{rows:,}", *large)]
    print(table(["rows", "publish, peak MB", "export, peak MB"], memory))


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    repeats = int(sys.argv[2]) if sys.argv[2:] else 3
    with (
        tempfile.TemporaryDirectory() as scratch,
        TrinoServer(scratch, jvm=(), has_small_tables=False) as started,
    ):
        compare(started, rows, repeats)
