"""What readers of the current release pay after a month in which 1% of the rows change each day.

Usage: python benchmarks/readers.py {duckdb,postgres} [--rows N] [--days N]
"""

import argparse
import shutil
import sys
import time
from functools import partial

import duckdb
from harness import BIN, HERE, WORK, medians, run, table, write

import dataraft_dbt as dr

sys.path.append(str(HERE.parent / "tests"))
from support.postgres_server import PostgresServer

ORDERS = """select i as id, i % 1000 as customer, (i % 9973)::decimal(12, 2) as amount,
md5(i::text) as note from generate_series(1, {}) as t(i)"""
INDEXED = "{{ config(indexes=[{'columns': ['id'], 'unique': True}, {'columns': ['customer']}]) }}"
ON_POSTGRES = {
    "lookup": "select * from {} t where id = 7",
    "join of ten rows": "select * from few join {} t using (id)",
    "in": "select * from {} t where id in (select id from few)",
    "top 100": "select * from {} t order by id desc limit 100",
    "max": "select max(id) from {} t",
}
ON_DUCKDB = {
    "count(*)": "select count(*) from {}",
    "sum of one column": "select sum(id) from {}",
    "lookup": "select * from {} where id = 7",
    "a dashboard's query": """select customer, sum(amount), count(distinct substr(note, 1, 4))
        from {} group by 1 order by 2 desc limit 10""",
}


def month(output, model, sql, days):
    """Build and publish, then change 1% and publish on each day. Gives the days' mean time."""
    folder = WORK / "readers"
    shutil.rmtree(folder, ignore_errors=True)
    files = {
        "dbt_project.yml": "name: bench\nprofile: bench\nmodels: {+materialized: table}\n",
        "profiles.yml": {"bench": {"target": "prod", "outputs": {"prod": output}}},
        "models/orders.sql": model,
    }
    run([BIN / "dbt", "build"], write(folder, files))
    seconds = []
    for day in range(days + 1):
        if day:
            some = f"substr(md5(id::text || '/{day}'), 1, 4) < '028f'"  # a hundredth of all
            sql(f"update orders set amount = amount + 1 where {some}")
        started = time.perf_counter()
        dr.publish(None, folder / "target", "orders")
        seconds.append(time.perf_counter() - started)
    print(f"A day's release takes {sum(seconds[1:]) / days / seconds[0]:.2f} of the first's time.")


def on_postgres(rows, days):
    with PostgresServer() as server:

        def sql(statement):
            with server.connect() as connection:
                connection.execute("set search_path = analytics")
                cursor = connection.execute(statement)
                return cursor.fetchall() if cursor.description else None

        def pages(query):
            [([found],)] = sql(f"explain (analyze, buffers, timing off, format json) {query}")
            return found["Plan"]["Shared Hit Blocks"] + found["Plan"]["Shared Read Blocks"]

        month(server.output("analytics"), INDEXED + ORDERS.format(rows), sql, days)
        # dbt's table in its own order, but without the dead rows that would slow it down.
        sql("create table built as select * from orders")
        sql("create unique index on built (id); create index on built (customer)")
        sql(f"create table few as select i * {rows // 11} as id from generate_series(1, 10) i")
        sql("analyze built, few")
        [(stored, copy)] = sql(
            "select sum(pg_total_relation_size(oid)), pg_total_relation_size('built') "
            "from pg_class where relnamespace = '_dataraft_store'::regnamespace and relkind = 'r'"
        )
        print(f"Stored: {stored / copy / (days + 1):.1%} of daily copies.\n")
        lines = []
        for name, query in ON_POSTGRES.items():
            plain, ours = (pages(query.format(one)) for one in ("built", "published.orders"))
            lines.append([name, f"{plain:,}", f"{ours:,}", f"{ours / plain:.2f}"])
        print(table(["pages read", "dbt's table", "stable view", "ratio"], lines))


def on_duckdb(rows, days):
    file = WORK / "readers/bench.duckdb"

    def sql(statement):
        with duckdb.connect(file) as connection:
            connection.execute(statement)

    month({"type": "duckdb", "path": str(file)}, ORDERS.format(rows), sql, days)
    lines = []
    with duckdb.connect(file, read_only=True) as connection:
        for name, query in ON_DUCKDB.items():
            reads = {
                one: partial(lambda sql: connection.execute(sql).fetchall(), query.format(one))
                for one in ("main.orders", "published.orders")
            }
            plain, ours = medians(reads, 9).values()
            lines.append([name, f"{plain * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{ours / plain:.1f}"])
    print(table(["milliseconds", "dbt's table", "stable view", "ratio"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["duckdb", "postgres"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=30)
    arguments = parser.parse_args()
    {"duckdb": on_duckdb, "postgres": on_postgres}[arguments.engine](arguments.rows, arguments.days)
