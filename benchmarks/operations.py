"""Operations on the reference workload, each beside the plain SQL for the same job.

Usage: python benchmarks/operations.py [--rows N] [--repeats N] [CASE...]

Both sides are whole processes under the same memory limit, and take turns in one run. A case is a
function of the rows that returns our command, the plain one, and the folder that they run in.
A command that changes the lake comes as a function, which first puts the lake back.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import sys
from functools import partial

from harness import BIN, HERE, built_project, restore as put_back, run, sql, table, write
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


def failures(rows):
    """1% of the rows break a limit, 0.1% a pattern, and 0.02% share a key."""
    project = built_project("operations", {"orders": orders_sql(rows)})
    faults = {
        "amount = 1000.01": "order_id % 100 = 0",
        "email = 'nobody'": "order_id % 1000 = 7",
        "order_id = order_id + 1": "order_id % 10000 = 3",
    }
    for fault, where in faults.items():
        sql(project / "lake.duckdb", f"update orders set {fault} where {where}")
    run([BIN / "dataraft", "publish", "orders", "--contract", CONTRACT], project, expect=1)
    failing = {
        "amount.max": "amount > 1000",
        "email.pattern": f"not {next(rule for rule in _RULES if 'regexp' in rule)}",
        "key": "order_id in (select order_id from orders group by 1 having count(*) > 1)",
    }
    names = ", ".join(f"case when {test} then '{name}' end" for name, test in failing.items())
    named = f"select *, concat_ws('; ', {names}) as failed_checks from orders"
    theirs = plain(
        "lake.duckdb",
        f"copy (from ({named}) where failed_checks <> '') to 'plain.parquet' (compression zstd)",
    )
    ours = [BIN / "dataraft", "failures", "orders", "ours.parquet"]
    tallies = []
    for command, name in ((ours, "ours"), (theirs, "plain")):
        run(command, project)
        checks = f"select unnest(split(failed_checks, '; ')) as c from '{project / name}.parquet'"
        tallies.append(sql(":memory:", f"select c, count(*) from ({checks}) group by 1 order by 1"))
    assert tallies[0] == tallies[1] and len(tallies[0]) == len(failing), tallies
    return ours, theirs, project


def erase(rows):
    """One customer. DELETE would leave the bytes, so the plain side writes its table anew too."""
    project = released(rows)
    lake, saved = project / "lake.duckdb", project / "saved.duckdb"
    [(customer,)] = sql(lake, "select customer_id from orders limit 1")
    shutil.copy(lake, saved)
    ours = [BIN / "dataraft", "erase", "--where", f"customer_id={customer}"]
    ours += ["--reason", "asked", "--yes"]
    theirs = plain(
        "lake.duckdb",
        f"select count(*) from orders where customer_id = {customer}",
        f"create or replace table orders as from orders where customer_id <> {customer}",
        "checkpoint",
        mode="write",
    )
    run(ours, project)
    run(theirs, project)
    [(left, alike)] = sql(
        lake, "select count(*), (select count(*) from orders) from published.orders"
    )
    assert left == alike < rows

    def afresh(command):
        put_back(saved, lake)
        return command

    return partial(afresh, ours), partial(afresh, theirs), project


CASES = {case.__name__: case for case in (against, failures, erase, restore)}


def measured(command, folder):
    """Seconds, CPU seconds and peak bytes. On a busy machine the CPU seconds are the steadier."""
    command = command() if callable(command) else command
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
