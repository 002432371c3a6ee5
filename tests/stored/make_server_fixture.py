"""Write a lake on a server, for later versions to open. Usage: make_server_fixture.py ENGINE NAME

The fixture holds the statements with which this version wrote the lake, and the lake's mirror.
Run it once for each new format, and add the result. Never replace an existing one.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.dbt_project import DbtProject
from support.interception import POSITIVE, crash_at, intercepted
from support.known_rows import KNOWN
from support.postgres import PostgresWarehouse
from support.postgres_server import PostgresServer
from support.trino import TrinoWarehouse
from support.trino_server import TrinoServer
from support.warehouse import MODELS

import dataraft_dbt as dr

READS = ("select", "with", "show", "declare", "fetch", "close")


def write(warehouse, folder):
    statements, lake = [], dr.LakeConfig(warehouse.lake.location, namespace="stored")
    warehouse.lake = lake

    def record(sql, run):
        result = run()
        statements.extend([] if sql.lstrip().startswith(READS) else [sql])
        return result

    def publish(select, model="orders", contract=None):
        for statement in (
            f"drop table if exists analytics.{model}",
            f"create table analytics.{model} as {select}",
        ):
            warehouse.sql(statement)
            statements.append(statement)
        return warehouse.publish(None, contract, model)

    with intercepted(warehouse.engine, record):
        pruned = publish("select 1 as id", contract=POSITIVE)
        publish("select 2 as id", contract=POSITIVE)
        dr.tag(lake, "orders", "audit")
        publish("select 3 as id", contract=POSITIVE)
        publish("select -4 as id", contract=POSITIVE)
        dr.rollback(lake, "orders", reason="a \\ in it")
        dr.prune(lake, release=pruned.id, apply=True)
        print(publish(KNOWN[warehouse.engine], "customers").record.snapshot)
        dr.lock(lake, {"orders": "audit"}, folder / "dataraft.lock")
        with dr.Lake(lake, read_only=True) as reading:  # so that it records no path
            dr.mirror(reading, folder / "mirror")
        if warehouse.engine == "trino":  # a commit that has won, and whose views are yet to follow
            crash_at(
                "trino", "create or replace view", lambda: publish("select 5 as id", "payments")
            )
        else:
            publish("select 5 as id", "payments")
    (folder / "statements.json").write_text(json.dumps(statements))


if __name__ == "__main__":
    os.environ.update(DATARAFT_ACTOR="fixture", DO_NOT_TRACK="1")
    is_trino = sys.argv[1] == "trino"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with TrinoServer(folder / "trino") if is_trino else PostgresServer() as server:
            project = DbtProject.create(
                folder / "shop", MODELS, {"prod": server.output("analytics")}
            )
            project.dbt("build")
            write((TrinoWarehouse if is_trino else PostgresWarehouse)(project, server), folder)
        with tarfile.open(Path(__file__).with_name(f"{sys.argv[2]}.tar.xz"), "x:xz") as archive:
            for name in ("statements.json", "mirror", "dataraft.lock"):
                archive.add(folder / name, name)
