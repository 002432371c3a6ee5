"""How our own operations scale, each as a ratio to the plainest way of doing the same.

Usage: python benchmarks/scaling.py [CASE...]
"""

import json
import shutil
import statistics
import sys
import time
from functools import partial

import duckdb
from harness import (
    BIN,
    HERE,
    built_project,
    medians,
    plant,
    restore,
    run,
    sql,
    table,
    used_bytes,
    write,
)
from msgspec.structs import replace
from tables import EACH_KIND_OF_FAULT, orders_sql

import dataraft_dbt as dr
from dataraft_dbt.dbt.builds.build_result import load_build
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node

ROWS = 10_000_000
CONTRACT = HERE / "workloads/orders.yml"
GROWING = [
    *("list", "history m0", "show m0", "check m0", "diff m0 --key c0", "export m0 m0.parquet"),
    *("verify", "report r.html", "mirror mirror", "rollback m0", "prune --keep 2 --yes"),
]
SHUFFLE = """set memory_limit = '8GB'; create or replace table orders as
select * replace (customer_id + (hash(order_id, 'day') % 100 = 0)::int as customer_id)
from orders order by hash(order_id)"""


def versus(case, ours, baseline_name, baseline, unit="s"):
    return [
        case,
        f"{ours:.4g} {unit}",
        f"{baseline_name}, {baseline:.4g} {unit}",
        f"{ours / baseline:.2f}x",
    ]


def orders_project(rows):
    project = built_project("scaling", {"orders": orders_sql(rows)})
    return project / "lake.duckdb", load_build(project / "target")


def reading():
    lake, result = orders_project(ROWS)
    dr.publish(lake, result, "orders", CONTRACT)

    def plain():
        with duckdb.connect(lake, read_only=True) as connection:
            connection.sql("from orders").to_arrow_table()

    times = medians(
        {"ours": lambda: dr.source_release(lake, "orders").to_arrow(), "plain": plain}, 5
    )
    yield versus("read ten million rows to Arrow", times["ours"], "a plain table", times["plain"])

    sql(lake, "create table before as from orders")
    sql(lake, "update orders set quantity = 1 where order_id % 97 = 0")
    dr.publish(lake, result, "orders", CONTRACT)
    columns = [name for name, *_ in sql(lake, "describe orders")][1:]
    differs = [f"o.{name} is distinct from n.{name}" for name in columns]
    conditions = ["o.order_id is null", "n.order_id is null", " or ".join(differs), *differs]
    counts = ", ".join(f"count(case when {condition} then 1 end)" for condition in conditions)
    join = f"select {counts} from before o full join orders n on o.order_id = n.order_id"
    assert dr.diff(lake, "orders").rows.changed == sql(lake, join)[0][2] > 0
    times = medians({"ours": lambda: dr.diff(lake, "orders"), "join": lambda: sql(lake, join)}, 3)
    yield versus("keyed diff of ten million rows", times["ours"], "a full join", times["join"])


def formats():
    import pandera.pandas as pandera
    from workloads.orders_pandera import schema

    # pandera can compare two columns only in Python, so that rule is timed both in and out.
    built_in = pandera.DataFrameSchema(schema.columns, strict=True)
    contracts = {
        "native": CONTRACT,
        "ODCS": HERE / "workloads/orders.odcs.yaml",
        "pandera, one rule in Python": schema,
        "native, without that rule": replace(dr.load_contract(CONTRACT), rules=()),
        "pandera, without that rule": built_in,
    }

    lake, result = orders_project(1000)
    clean = shutil.copy(lake, lake.with_name("saved"))
    for check_name, fault in EACH_KIND_OF_FAULT.items():
        restore(clean, lake)
        plant(lake, "orders", fault)
        for name, contract in contracts.items():
            is_left_out = check_name == "ships_after_order" and "without" in name
            quality = dr.check(lake, result, "orders", contract).quality
            assert quality == ("passed" if is_left_out else "failed"), (name, fault)
    lake, result = orders_project(ROWS)

    def check(contract):
        assert dr.check(lake, result, "orders", contract).quality == "passed"

    times = medians({name: partial(check, contract) for name, contract in contracts.items()}, 5)
    for name in (name for name in contracts if not name.startswith("native")):
        native = "native, without that rule" if "without" in name else "native"
        yield versus(f"checks from {name}", times[name], "native", times[native])


def ledger():
    """Every release is really published, under the reference contract."""
    lake, result = orders_project(1000)
    contract, saved = dr.load_contract(CONTRACT), {}
    for name, total, kept in [("10", 10, 10), ("1,000 kept", 1000, 1000), ("10,000", 10_000, 10)]:
        with dr.Lake(lake) as writing:
            done = len(dr.history(writing, "orders", limit=None)) if saved else 0
            for number in range(done, total):
                writing.engine.connection.execute(f"update orders set customer_id = {number}")
                dr.publish(writing, result, "orders", contract)
                if kept < total and number % 20 == 19:
                    dr.prune(writing, keep=kept, apply=True)
        saved[name] = shutil.copytree(
            lake.parent, lake.parent.with_name(f"ledger {name}"), dirs_exist_ok=True
        )
    yield from _time_ledgers(saved, contract)
    for folder in saved.values():
        shutil.rmtree(folder)


def _time_ledgers(saved, contract):
    def put_back(name):
        restore(saved[name] / "saved", saved[name] / "lake.duckdb")

    for folder in saved.values():
        shutil.copy(folder / "lake.duckdb", folder / "saved")
    operations = {
        "list": lambda p: dr.list_assets(p / "lake.duckdb"),
        "history": lambda p: dr.history(p / "lake.duckdb", "orders"),
        "resolve the current release": lambda p: dr.source_release(p / "lake.duckdb", "orders"),
        "publish": lambda p: dr.publish(None, p / "target", "orders", contract),
        "`dataraft list`": lambda p: run([BIN / "dataraft", "list"], p),
        "`dataraft publish`": lambda p: run(
            [BIN / "dataraft", "publish", "orders", "--contract", CONTRACT], p
        ),
    }
    for title, operation in operations.items():
        times = medians({n: partial(operation, p) for n, p in saved.items()}, 7, put_back)
        for name in ("10,000", "1,000 kept"):
            yield versus(f"{title}, {name} releases", times[name], "10 releases", times["10"])


def bundle():
    names = [f"m{number}" for number in range(100)]
    project = built_project("scaling", dict.fromkeys(names, orders_sql(1000)))
    lake, saved = project / "lake.duckdb", shutil.copy(project / "lake.duckdb", project / "saved")
    copies = "; ".join(f"create table copy_{name} as from {name}" for name in names)
    script = "import duckdb, sys; duckdb.connect('lake.duckdb').execute(sys.argv[1]).close()"
    commands = {
        "ours": [BIN / "dataraft", "publish", *names, "--contract", CONTRACT],
        "a process that copies them": [sys.executable, "-c", script, copies],
        "the same, in one transaction": [sys.executable, "-c", script, f"begin; {copies}; commit"],
    }
    times = {name: [] for name in commands}
    for _ in range(5):
        for name, command in commands.items():
            restore(saved, lake)
            times[name].append(run(command, project)[0])
    ours = statistics.median(times.pop("ours"))
    for name, seconds in times.items():
        yield versus("a bundle of 100 small models", ours, name, statistics.median(seconds))


def growth():
    """Each command at ten times the assets, the releases and the columns."""
    sizes = {"": (5, 5, 10), "assets": (50, 5, 10), "releases": (5, 50, 10), "columns": (5, 5, 100)}
    seconds = {}
    for more, (assets, releases, columns) in sizes.items():
        values = ", ".join(f"range + {n} as c{n}" for n in range(columns * 10))
        names = [f"m{n}" for n in range(assets)]
        project = built_project("scaling", dict.fromkeys(names, f"select {values} from range(100)"))
        with dr.Lake(project / "lake.duckdb") as lake:
            for _ in range(releases):
                lake.engine.connection.execute("update m0 set c1 = c1 + 1")
                dr.publish_bundle(lake, project / "target", names)
        for words in ["publish " + " ".join(names), *GROWING]:
            took = run([BIN / "dataraft", *words.split()], project)[0]
            seconds[words.split()[0], more] = took
    for (command, more), took in seconds.items():
        if more:
            yield versus(f"`{command}`, ten times the {more}", took, "before", seconds[command, ""])


def manifest():
    """A real model and its results, repeated as a tree of 10,000 nodes."""
    project = built_project("scaling", {"m0": orders_sql(10)})
    artifacts = {
        n: json.loads((project / f"target/{n}.json").read_text())
        for n in ("manifest", "run_results")
    }
    node, [outcome] = (
        artifacts["manifest"]["nodes"]["model.bench.m0"],
        artifacts["run_results"]["results"],
    )
    for n in range(1, 10_000):
        key, parents = f"model.bench.m{n}", {f"model.bench.m{p}" for p in (n // 2, max(n - 7, 0))}
        own = {"unique_id": key, "name": f"m{n}", "depends_on": {"nodes": sorted(parents)}}
        artifacts["manifest"]["nodes"][key] = (
            node | own | {"raw_code": f"{node['raw_code']} -- {n}"}
        )
        artifacts["run_results"]["results"].append(outcome | {"unique_id": key})
    write(project, {f"target/{name}.json": json.dumps(data) for name, data in artifacts.items()})

    def gate():
        build = load_build(project / "target")
        admit_build(build)
        admit_node(build, build.manifest.nodes[key])
        describe(build, build.manifest.nodes[key])

    times = medians(
        {"ours": gate, "json": lambda: json.loads((project / "target/manifest.json").read_bytes())},
        5,
    )
    yield versus(
        "gate and `code_version`, 10,000 nodes", times["ours"], "`json.load`", times["json"]
    )


def memory():
    publish = [BIN / "dataraft", "publish", "orders", "--contract", "c.yml"]
    for key, column in [("an integer", "order_id"), ("a text", "md5(order_id::text)")]:
        found = {}
        for rows in (ROWS, 10 * ROWS):
            select = f"select * replace ({column} as order_id) from ({orders_sql(rows)})"
            project = built_project("scaling", {"orders": select})
            profile = json.loads((project / "profiles.yml").read_text())
            profile["bench"]["outputs"]["prod"]["settings"] = {"memory_limit": "2GB"}
            contract = CONTRACT.read_text().replace("order_id: {type: bigint}", "order_id: {}")
            write(project, {"profiles.yml": profile, "c.yml": contract})
            found[rows] = run(publish, project)
        seconds, peak, _ = found[10 * ROWS]
        case = f"100 million rows, {key} key, 2 GB limit: {peak / 1e9:.2f} GB resident"
        yield versus(case, seconds, "ten million", found[ROWS][0])
        if column == "order_id":
            sql(project / "lake.duckdb", SHUFFLE)
            stored = used_bytes(project / "lake.duckdb")
            later, peak, _ = run(publish, project)
            stored = used_bytes(project / "lake.duckdb") - stored
            case = (
                f"shuffled, 1% changed: {peak / 1e9:.2f} GB resident, {stored / 1e6:.0f} MB stored"
            )
            yield versus(case, later, "the first release", seconds)


CASES = {
    case.__name__: case for case in (reading, formats, ledger, bundle, growth, manifest, memory)
}

if __name__ == "__main__":
    print(table(["case", "ours", "beside", "ratio"], []))
    for name in sys.argv[1:] or CASES:
        started = time.monotonic()
        for row in CASES[name]():
            print(f"| {' | '.join(row)} |", flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
