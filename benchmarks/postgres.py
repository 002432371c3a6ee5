"""A publication on PostgreSQL, beside a bare copy and `dbt test` with the same rules.

Usage: python benchmarks/postgres.py [--rows N] [--repeats N]
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from functools import partial

from harness import (
    BIN,
    HERE,
    WORK,
    dbt_seconds,
    medians as timed,
    require_caught,
    run,
    table,
    write,
)
from tables import EACH_KIND_OF_FAULT

sys.path.append(str(HERE.parent / "tests"))
from support.postgres_server import PostgresServer

ORDERS = """
select (i * 2654435761) % {rows} as order_id, h % 1000000 as customer_id,
  'user' || h % 1000000 || '@example.com' as email,
  (array['placed', 'paid', 'shipped', 'returned', 'cancelled'])[1 + h % 5] as status,
  (array['US', 'DE', 'FR', 'GB', 'NO', 'JP', 'BR', 'IN'])[1 + h % 8] as country,
  (h % 100000 / 100.0)::numeric(12, 2) as amount, (1 + h % 20)::int as quantity,
  case when h % 4 = 0 then h % 50 / 100::float8 end as discount,
  timestamp '2024-01-01' + i * interval '3 s' as ordered_at,
  case when h % 7 > 0 then timestamp '2024-01-01' + (i * 3 + h % 500000) * interval '1 s'
  end as shipped_at
from (select i, abs(hashint8(i)::bigint) as h from generate_series(0::bigint, {rows} - 1) i) as t
"""
INDEXED = "{{ config(indexes=[{'columns': ['order_id']}]) }}"
STORED = """select sum(pg_total_relation_size(oid)) from pg_class
where relnamespace = '_dataraft_store'::regnamespace and relname like 'part%'"""
HOLDS = """{% test holds(model, column_name, condition) %}
select * from {{ model }} where not ({{ column_name }} {{ condition }})
{% endtest %}"""


def holds(condition):
    return {"holds": {"arguments": {"condition": condition}}}


def accepted(values):
    return {"accepted_values": {"arguments": {"values": values.split()}}}


# What workloads/orders.yml asks.
TESTS = {
    "order_id": ["not_null", "unique"],
    "customer_id": ["not_null"],
    "email": ["not_null", holds("~ '^[a-z0-9._]+@[a-z0-9]+[.][a-z]+$'")],
    "status": ["not_null", accepted("placed paid shipped returned cancelled")],
    "country": ["not_null", accepted("US DE FR GB NO JP BR IN")],
    "amount": ["not_null", holds("between 0 and 1000")],
    "quantity": ["not_null", holds("between 1 and 20")],
    "discount": [holds("between 0 and 0.5")],
    "ordered_at": ["not_null"],
    "shipped_at": [holds(">= ordered_at")],
}
CONTRACT = ["orders", "--contract", HERE / "workloads/orders.yml"]
COMMANDS = {
    "dbt test": [BIN / "dbt", "test"],
    "dataraft check": [BIN / "dataraft", "check", *CONTRACT],
    "dataraft publish": [BIN / "dataraft", "publish", *CONTRACT, "--full-copy"],
}


def build(server, rows):
    """Returns the project. dbt's tests write elsewhere, so that its build stays the latest."""
    folder = WORK / "postgres"
    shutil.rmtree(folder, ignore_errors=True)
    output = server.output("analytics") | {"threads": os.cpu_count()}
    columns = [{"name": name, "data_tests": tests} for name, tests in TESTS.items()]
    files = {
        "dbt_project.yml": "name: bench\nprofile: bench\nmodels: {+materialized: table}\n",
        "profiles.yml": {"bench": {"target": "prod", "outputs": {"prod": output}}},
        "macros/holds.sql": HOLDS,
        "models/orders.sql": INDEXED + ORDERS.format(rows=rows),
        "models/orders.yml": {"models": [{"name": "orders", "columns": columns}]},
    }
    run([BIN / "dbt", "build"], write(folder, files))
    server.sql("vacuum analyze analytics.orders")
    return folder


def command(name, folder, expect=0):
    elsewhere = {"DBT_TARGET_PATH": "tested"} if name == "dbt test" else None
    return run(COMMANDS[name], folder, expect, elsewhere)


def bare_copy(server):
    started = time.perf_counter()
    server.sql("create table analytics.copied as table analytics.orders")
    seconds = time.perf_counter() - started
    server.sql("drop table analytics.copied")
    return seconds


def medians(server, folder, repeats):
    rounds = []
    for _ in range(repeats + 1):
        server.sql("checkpoint", "postgres")
        seconds = {name: command(name, folder)[0] for name in COMMANDS}
        queries = dbt_seconds(folder / "tested")
        rounds.append(seconds | {"copy": bare_copy(server), "queries": queries})
    return {name: statistics.median(one[name] for one in rounds[1:]) for name in rounds[0]}


def ordinary_days(server, folder, first, repeats):
    """Releases after 1% of the rows were updated, and then a lookup in the last.

    Returns a release's median seconds.
    """
    seconds, shares = [], []
    for day in range(repeats):
        some = f"abs(hashint8(order_id + {day} * 10000000000)) % 100 = 0"
        server.sql(f"update analytics.orders set customer_id = customer_id + 1 where {some}")
        server.sql("vacuum analyze analytics.orders")
        server.sql("checkpoint", "postgres")
        [(before,)] = server.sql(STORED)
        seconds.append(run([BIN / "dataraft", "publish", *CONTRACT], folder)[0])
        [(whole,)] = server.sql("select pg_total_relation_size('analytics.orders')")
        shares.append((server.sql(STORED)[0][0] - before) / whole)
    took = statistics.median(seconds) / first
    print(f"1% changed: {max(shares):.1%} of a copy in parts, in {took:.2f} of a full copy's time.")
    with server.connect() as connection:
        for prepare in (False, True):

            def lookups(schema, prepare=prepare):
                query = f"select * from {schema}.orders where order_id = %s"
                for key in range(300):
                    assert connection.execute(query, [key], prepare=prepare).fetchall()

            times = timed({s: partial(lookups, s) for s in ("published", "analytics")}, 5)
            ratio = times["published"] / times["analytics"]
            print(f"A {'prepared ' * prepare}lookup takes {ratio:.2f} of its time in dbt's table.")
    return statistics.median(seconds)


def require_faults_are_caught(server, folder):
    server.sql("create table analytics.kept as table analytics.orders limit 0")
    for check, fault in EACH_KIND_OF_FAULT.items():
        server.sql(
            "insert into analytics.kept select * from analytics.orders where order_id = 1; "
            f"update analytics.kept set order_id = -1; update analytics.kept set {fault}; "
            "insert into analytics.orders table analytics.kept"
        )
        for name in COMMANDS:
            evidence = "FAIL 1" if name == "dbt test" else f"{check} failed"
            require_caught(partial(command, name, folder), evidence)
        server.sql(
            "delete from analytics.orders o using analytics.kept k where o::text = k::text "
            "and o.order_id = k.order_id; truncate analytics.kept"
        )
    command("dataraft check", folder)


def peak_memory(folder):
    export = [BIN / "dataraft", "export", "orders", "orders.parquet"]
    peaks = [command("dataraft publish", folder)[1], run(export, folder)[1]]
    return [f"{peak / 1e6:.0f} MB" for peak in peaks]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with PostgresServer() as server:
        folder = build(server, arguments.rows)
        took = medians(server, folder, arguments.repeats)
        first = took["dataraft publish"]
        took["1% updated"] = ordinary_days(server, folder, first, arguments.repeats)
        memory = [[f"{arguments.rows:,}", *peak_memory(folder)]]
        require_faults_are_caught(server, folder)
        memory.append([f"{arguments.rows * 3:,}", *peak_memory(build(server, arguments.rows * 3))])
    pairs = [
        ("dataraft check", "dbt test", took["dbt test"]),
        ("dataraft check", "dbt test, less its start-up", took["queries"]),
        ("dataraft publish", "copy and dbt test", took["copy"] + took["dbt test"]),
        ("dataraft publish", "the same, less dbt's start-up", took["copy"] + took["queries"]),
        ("1% updated", "copy and dbt test", took["copy"] + took["dbt test"]),
    ]
    lines = [
        [ours, f"{took[ours]:.2f} s", theirs, f"{seconds:.2f} s", f"{seconds / took[ours]:.2f}x"]
        for ours, theirs, seconds in pairs
    ]
    print(f"{arguments.rows:,} rows. Each command caught: {', '.join(EACH_KIND_OF_FAULT)}.\n")
    print(table(["command", "time", "beside", "time", "speed-up"], lines), end="\n\n")
    print(table(["rows", "peak memory of publish", "of export"], memory))


if __name__ == "__main__":
    main()
