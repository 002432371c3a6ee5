"""What releases store over ordinary days, and how they read afterwards.

Usage: python benchmarks/days.py [models] [cycle] [year] [--rows N] [--days N]
"""

import argparse
import itertools
import shutil
import statistics
import time
from functools import partial

import duckdb
from harness import (
    BIN,
    HERE,
    WORK,
    dbt_files,
    medians,
    restore,
    run,
    sql,
    table,
    used_bytes,
    with_cpu,
    write,
)
from peers.contenders import FASTEST
from tables import DAYS, orders, orders_sql

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build

INCREMENTAL = """{{{{ config(materialized='incremental', unique_key='order_id',
  incremental_strategy='{}') }}}}
select * from raw {{% if is_incremental() %}}
where updated_at > (select max(updated_at) from {{{{ this }}}}) {{% endif %}}"""
MODELS = {
    "filter": "select * from raw where status <> 'cancelled'",
    "join": "select raw.*, segment from raw join customers using (customer_id)",
    "group by": "select ordered_at::date as day, customer_id, any_value(email) as email, "
    "sum(amount) as amount, count(*) as orders from raw group by all",
    "window": "select *, row_number() over (partition by customer_id order by ordered_at) as nth "
    "from raw",
    "rolling window": "select * from raw where ordered_at > (select max(ordered_at) - "
    "to_seconds(count(*) * 2) from raw)",
    "now()": "select *, now() as built_at from raw",
    "delete+insert": INCREMENTAL.format("delete+insert"),
    "merge": INCREMENTAL.format("merge"),
}
SNAPSHOT = """{% snapshot m8 %}
{{ config(unique_key='order_id', strategy='timestamp', updated_at='updated_at') }}
select * from raw
{% endsnapshot %}"""
READS = {
    "whole": "select * from {}",
    "by key": "select * from {} where order_id = 12345",
    "grouped aggregate": "select country, status, sum(amount), count(*) from {} group by all",
}


def project(files):
    folder = WORK / "days"
    shutil.rmtree(folder, ignore_errors=True)
    return write(folder, dbt_files("lake.duckdb") | files), folder / "lake.duckdb"


def bytes_of_a_copy(lake, name):
    before = used_bytes(lake)
    sql(lake, f"create table bare_copy as from {name}")
    size = used_bytes(lake) - before
    sql(lake, "drop table bare_copy")
    return size


def models(rows):
    """Nine kinds of model, after a day that appended 0.5% of the rows and updated 0.1%."""
    files = {f"models/m{n}.sql": select for n, select in enumerate(MODELS.values())}
    folder, lake = project(files | {"snapshots/m8.sql": SNAPSHOT})
    kinds = {kind: f"m{n}" for n, kind in enumerate([*MODELS, "snapshot"])}
    sql(
        lake,
        "create table days as select *, ordered_at as updated_at "
        f"from ({orders_sql(rows * 201 // 200)}); "
        f"create table raw as from days where rowid < {rows}; create table customers as "
        "select range as customer_id, 'segment ' || range % 9 as segment from range(1000000)",
    )

    def publish(name):
        before = used_bytes(lake)
        seconds, *_ = run([BIN / "dataraft", "publish", name], folder)
        return seconds, used_bytes(lake) - before

    run([BIN / "dbt", "build"], folder)
    first = {name: publish(name)[0] for name in kinds.values()}
    sql(
        lake,
        f"insert into raw from days where rowid >= {rows}; update raw set amount = amount + 1, "
        "updated_at = (select max(updated_at) from raw) where hash(order_id, 'day') % 1000 = 0",
    )
    run([BIN / "dbt", "build"], folder)
    lines = []
    for kind, name in kinds.items():
        seconds, stored = publish(name)
        digests = (f"select count(*), sum(hash(t)) from {t} t" for t in (name, f"published.{name}"))
        assert sql(lake, next(digests)) == sql(lake, next(digests)), kind
        share = stored / bytes_of_a_copy(lake, name)
        lines.append([kind, f"{share:.1%}", f"{seconds / first[name]:.2f}"])
    print(table([f"{rows:,} source rows", "stored, of a copy", "time, of a first release"], lines))


def cycle(rows, kind):
    """Whole commands from the day after one full copy to the next full copy, beside the peers."""
    folder, lake = project({"models/source.sql": orders_sql(rows)})
    run([BIN / "dbt", "build"], write(folder, {"contract.json": orders(rows).contract}))
    built = shutil.copy(lake, folder / "built.saved")
    command = [BIN / "dataraft", "publish", "source", "--contract", HERE / "workloads/orders.yml"]
    run(command, folder)
    ours, theirs = [], {peer.name: [] for peer in FASTEST}
    for day in itertools.count(1):
        sql(lake, DAYS[kind].format(day=day))
        ours.append(with_cpu(partial(run, command, folder)))
        if day % 15 == 1:  # in turn with ours, so that a slow spell hits all alike
            kept = lake.rename(folder / "kept.saved")
            for peer in FASTEST:
                restore(built, lake)
                theirs[peer.name].append(with_cpu(partial(peer.run, folder)))
            kept.replace(lake)
        if not dr.source_release(lake, "source").record.shared_rows:
            break
    lines = []
    for n, clock in enumerate(["elapsed", "CPU"]):
        best = min(statistics.mean(one[n] for one in runs) for runs in theirs.values())
        times = [one[n] for one in ours]
        ratios = (best / took for took in (statistics.mean(times), times[0], max(times)))
        lines.append([clock, f"{best:.2f} s", *(f"{ratio:.2f}x" for ratio in ratios)])
    title = f"{rows:,} rows, 1% {kind} on each of {day} days"
    headings = [title, "copy and the fastest peer", "the mean", "the first day", "the worst"]
    print(table(headings, lines), end="\n\n", flush=True)


def year(rows, days):
    """Days on each of which another 1% of the rows is updated."""
    folder, lake = project({"models/orders.sql": orders_sql(rows)})
    run([BIN / "dbt", "build"], folder)
    result, contract = load_build(folder / "target"), HERE / "workloads/orders.yml"
    copy, before = bytes_of_a_copy(lake, "orders"), used_bytes(lake)
    seconds, releases = [], []
    with duckdb.connect(lake) as connection:
        for day in range(days + 1):
            if day:
                some = f"hash(order_id, {day}) % 100 = 0"
                connection.execute(f"update orders set customer_id = customer_id + 1 where {some}")
            started = time.perf_counter()
            releases.append(dr.publish(connection, result, "orders", contract).record)
            seconds.append(time.perf_counter() - started)
    stored = (used_bytes(lake) - before) / (days * copy)
    print(f"\n{rows:,} rows. The releases take {stored:.1%} of {days} copies.")
    print(
        f"A day took {statistics.mean(seconds[1:]) / seconds[0]:.2f} of a first release's time.\n"
    )
    sql(lake, "create table plain as from orders")
    worst = max(releases, key=lambda one: sum(piece.rows for piece in one.slices))
    views = {"plain": "plain", "the last": "published.orders", "the worst": str(worst.view)}
    lines = []
    with duckdb.connect(lake, read_only=True) as connection:
        for title, query in READS.items():
            calls = {
                name: lambda q=query, view=view: connection.sql(q.format(view)).to_arrow_table()
                for name, view in views.items()
            }
            times = medians(calls, 7)
            lines.append([title, *(f"{times[name] / times['plain']:.2f}" for name in [*views][1:])])
    print(table(["time, of a plain table's", "the last release", "the worst"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["models", "cycle", "year"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=365)
    arguments = parser.parse_args()
    if "models" in arguments.cases:
        models(arguments.rows)
    if "cycle" in arguments.cases:
        for peer in FASTEST:
            peer.install()
        for kind in DAYS:
            cycle(arguments.rows, kind)
    if "year" in arguments.cases:
        year(arguments.rows, arguments.days)
