"""Operations on the reference workload, each beside the plain SQL for the same job.

Usage: python benchmarks/operations.py [--rows N] [--repeats N] [CASE...]

Both sides are whole processes under the same memory limit, and take turns in one run. A case is a
function of the rows that returns our command, the plain one, and the folder that they run in.
"""

import argparse
import json
import os
import resource
import statistics
import sys

from harness import BIN, HERE, built_project, run, sql, table, write
from tables import orders_sql

MEMORY_LIMIT = "1GB"
CONTRACT = HERE / "workloads/orders.yml"
_PLAIN = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "read")
connection.execute("set enable_progress_bar = false")
for statement in sys.argv[3:]:
    print(connection.execute(statement).fetchall())
"""
# What workloads/orders.yml asks of each row.
_RULES = [
    *(f"{name} is not null" for name in ("order_id", "customer_id", "email", "status", "country")),
    *(f"{name} is not null" for name in ("amount", "quantity", "ordered_at")),
    r"regexp_full_match(email, '[a-z0-9._]+@[a-z0-9]+\.[a-z]+')",
    "status in ('placed', 'paid', 'shipped', 'returned', 'cancelled')",
    "country in ('US', 'DE', 'FR', 'GB', 'NO', 'JP', 'BR', 'IN')",
    "amount between 0 and 1000",
    "quantity between 1 and 20",
    "discount between 0 and 0.5",
    "shipped_at >= ordered_at",
]


def plain(lake, *statements, mode="read"):
    limit = f"set memory_limit = '{MEMORY_LIMIT}'"
    return [sys.executable, "-c", _PLAIN, lake, mode, limit, *statements]


def released(rows):
    """A project whose target `prod` has one release of orders. Its target `ci` is another file."""
    project = built_project("operations", {"orders": orders_sql(rows)})
    common = {"type": "duckdb", "threads": os.cpu_count()}
    common["settings"] = {"memory_limit": MEMORY_LIMIT}
    outputs = {"prod": common | {"path": "lake.duckdb"}, "ci": common | {"path": "ci.duckdb"}}
    write(project, {"profiles.yml": {"bench": {"target": "prod", "outputs": outputs}}})
    run([BIN / "dataraft", "publish", "orders", "--contract", CONTRACT], project)
    return project


def against(rows):
    """A change that alters 1% of the rows, and drops 0.1%."""
    project = released(rows)
    quantity = "case when order_id % 100 = 0 then 21 - quantity else quantity end"
    changed = f"select * replace ({quantity} as quantity) from ({orders_sql(rows)})"
    write(project, {"models/orders.sql": f"{changed} where order_id % 1000 <> 1"})
    run([BIN / "dbt", "build", "--target", "ci"], project)

    columns = [name for name, *_ in sql(project / "ci.duckdb", "describe orders")][1:]
    differs = [f"o.{name} is distinct from n.{name}" for name in columns]
    each = [f"o.order_id = n.order_id and ({d})" for d in (" or ".join(differs), *differs)]
    counts = [f"count_if({c})" for c in ("o.order_id is null", "n.order_id is null", *each)]
    theirs = plain(
        "ci.duckdb",
        "attach 'lake.duckdb' (read_only)",
        f"select {', '.join(f'count_if(not ({rule}))' for rule in _RULES)} from orders",
        "select count(*) from (select 1 from orders group by order_id having count(*) > 1)",
        f"select {', '.join(counts)} from lake.main.orders o "
        "full join orders n on o.order_id = n.order_id",
    )
    ours = [BIN / "dataraft", "check", "orders", "--contract", CONTRACT, "--against", "prod"]
    output = run([*ours, "--json"], project)[2]
    reply, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    found = reply["assets"][0]["diff"]["rows"]
    assert found["changed_by_column"] == {"quantity": found["changed"]}, found
    assert f"[(0, {found['removed']}, {found['changed']}," in run(theirs, project)[2]
    return ours, theirs, project


def restore(rows):
    """From a mirror into a file that isn't there."""
    project = released(rows)
    run([BIN / "dataraft", "mirror", "mirror"], project)
    afresh = ["/bin/sh", "-c", 'rm -f ci.duckdb ci.duckdb.wal; exec "$@"', "sh"]
    ours = [*afresh, BIN / "dataraft", "restore", "mirror", "--target", "ci"]
    run(ours, project)
    run([BIN / "dataraft", "verify", "--target", "ci"], project)
    assert sql(project / "ci.duckdb", "select count(*) from published.orders") == [(rows,)]
    tables = {"orders": "current/orders.parquet", "entries": "ledger/*.parquet"}
    loads = (f"create table {name} as from 'mirror/{files}'" for name, files in tables.items())
    return ours, [*afresh, *plain("ci.duckdb", *loads, mode="write")], project


CASES = {case.__name__: case for case in (against, restore)}


def measured(command, folder):
    """Seconds, CPU seconds and peak bytes. On a busy machine the CPU seconds are the steadier."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, peak, _ = run(command, folder)
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, peak


def timed(name, rows, repeats):
    *commands, folder = CASES[name](rows)
    turns = [[measured(command, folder) for command in commands] for _ in range(repeats)]
    ours, theirs = (
        [statistics.median(values) for values in zip(*side, strict=True)]
        for side in zip(*turns, strict=True)
    )
    sides = (f"{seconds:.2f} s, {peak / 1e9:.2f} GB" for seconds, _, peak in (ours, theirs))
    return [f"{name}, {rows:,} rows", *sides, *(f"{ours[n] / theirs[n]:.2f}x" for n in (0, 1))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    found = [timed(name, given.rows, given.repeats) for name in given.cases or CASES]
    print(table(["case", "ours", "plain SQL", "ratio", "of CPU time"], found))
