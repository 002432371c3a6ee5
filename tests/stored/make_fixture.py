"""Write a lake, its mirror and a lock file for later versions. Usage: make_fixture.py ENGINE NAME

For a server, the fixture holds the statements that write the lake again. Run this
once for each new format, on the oldest DuckDB, and add the result. Never replace an existing one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import ducklake
from support.dbt_project import DbtProject
from support.faults.operations import failed_build
from support.interception import intercepted
from support.known_rows import KNOWN
from support.postgres import PostgresWarehouse
from support.postgres_server import PostgresServer, binaries
from support.snowflake import Emulator, SnowflakeWarehouse
from support.stored import WITH_A_NAMED_VIEW
from support.trino import TrinoWarehouse
from support.trino_server import TrinoServer
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr
from dataraft_dbt.store import sharing

SERVERS = {
    "postgres": (lambda scratch: PostgresServer(), PostgresWarehouse),
    "snowflake": (lambda scratch: closing(Emulator(scratch / "log")), SnowflakeWarehouse),
    "trino": (TrinoServer, TrinoWarehouse),
}
READS = ("select", "with", "show", "declare", "fetch", "close")
CONTRACT = dr.Contract(columns={"id": dr.Column(min=0), "day": dr.Column()}, key=["id"])
STEADY = dr.Contract(rows=dr.Rows(max_change="auto"))
FILES = MODELS | WITH_A_NAMED_VIEW


def write(warehouse, folder, statements):
    lake = warehouse.lake

    def publish(select, model="orders", contract=CONTRACT):
        for statement in (
            f"drop table if exists {warehouse.schema}.{model}",
            f"create table {warehouse.schema}.{model} as {select}",
        ):
            warehouse.sql(statement)
            statements.append(statement)
        return warehouse.publish(None, contract, model, waive={"rolled_back": "the rows are new"})

    def on_day(day, first, last):
        numbers = ", ".join(f"({number})" for number in range(first, last + 1))
        return f"""select "id", {day} as "day" from (values {numbers}) as t("id")"""

    pruned = publish(on_day(1, 0, 4))
    publish(on_day(2, 0, 299))
    dr.tag(lake, "orders", "audit")
    publish(on_day(3, 10, 319))  # shares rows, removes some, and has a constant
    publish(on_day(4, 20, 329))
    dr.rollback(lake, "orders", reason="a \\ in it")
    dr.prune(lake, release=pruned.id, apply=True)
    warehouse.put_as_written(on_day(4, 0, 0))  # or the erasure would hold the asset
    dr.erase(lake, "orders", where={"id": [5, 50, 310]}, reason="asked", apply=True)
    publish(on_day(5, -1, 319))  # blocked, with a candidate and samples
    publish(KNOWN[warehouse.engine], "customers", STEADY)  # under a view of its own name
    publish("select 1 as id", "payments", None)
    dr.publish_bundle(
        lake,
        failed_build(warehouse.project.target),
        "payments",
        partial=True,
        stop_on_failure=False,
    )
    dr.lock(lake, {"orders": "audit"}, folder / "dataraft.lock")
    with dr.Lake(lake, read_only=True) as reading:  # so that it records no path
        dr.mirror(reading, folder / "mirror")


def on_a_server(engine, scratch, folder):
    statements = []

    def record(sql, run):
        result = run()
        statements.extend([] if sql.lstrip().startswith(READS) else [sql])
        return result

    with ExitStack() as stack:
        start, kind = SERVERS[engine]
        server = stack.enter_context(start(scratch))
        project = DbtProject.create(scratch / "shop", FILES, {"prod": server.output("analytics")})
        project.dbt("build")
        warehouse = kind(project, server)
        warehouse.lake = dr.LakeConfig(warehouse.lake.location, namespace="stored")
        stack.enter_context(intercepted(engine, record))
        write(warehouse, folder, statements)
        if engine == "postgres":  # where rows also travel by COPY
            statements = [dump(server)]
    (folder / "statements.json").write_text(json.dumps(statements))


def dump(server):
    command = [binaries() / "pg_dump", "--inserts", "--no-owner", "--schema=stored_*", server.url()]
    text = subprocess.check_output(command, text=True)
    return re.sub(r"(?m)^\\(un)?restrict .*", "", text)  # which only psql reads


def in_a_file(scratch, folder):
    project = DbtProject.create(scratch / "shop", FILES)
    project.dbt("build")
    write(Warehouse(project), folder, [])
    shutil.copy(project.lake, folder)


def in_a_ducklake(scratch, folder):
    os.environ["HOME"] = str(scratch)
    ducklake.install_extensions()
    project = ducklake.build_in(scratch / "shop").write(WITH_A_NAMED_VIEW)
    project.dbt("build")
    catalog = project.folder / "shop.ducklake"
    write(ducklake.DuckLakeWarehouse(project, f"ducklake:{catalog}"), folder, [])
    shutil.copy(catalog, folder)
    shutil.copytree(project.folder / "lake_files", folder / "lake_files")


if __name__ == "__main__":
    os.environ.update(DATARAFT_ACTOR="fixture", DO_NOT_TRACK="1")
    sharing.MIN_ROWS = 100
    engine, name = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as folder:
        makers = {"duckdb": in_a_file, "ducklake": in_a_ducklake}
        makers.get(engine, partial(on_a_server, engine))(Path(scratch), Path(folder))
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "x:xz") as archive:
            for path in Path(folder).iterdir():
                archive.add(path, path.name)
