"""Putting a lake from `tests/stored` in the place of a warehouse's own."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

FOLDER = Path(__file__).parents[1] / "stored"
ON_POSTGRES = pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))
SERVERS = [ON_POSTGRES, pytest.param("trino", marks=pytest.mark.xdist_group("trino"))]
WITH_A_NAMED_VIEW = {
    "models/customers.sql": """
        {{ config(materialized='table', meta={'dataraft': {'view': 'finance.customers'}}) }}
        select 1 as id"""
}


def unpack(warehouse, format, folder):
    [archive] = FOLDER.glob(f"format-{format}-{warehouse.storage}[.-]*")
    shutil.unpack_archive(archive, folder)


def install(warehouse, format, folder):
    """Its mirror and its lock file are left in `folder`."""
    unpack(warehouse, format, folder)
    if warehouse.storage == "ducklake":
        shutil.copy(folder / "shop.ducklake", warehouse.project.folder)
        shutil.copytree(
            folder / "lake_files", warehouse.project.folder / "lake_files", dirs_exist_ok=True
        )
        return
    if warehouse.engine == "duckdb":
        shutil.copy(folder / "shop.duckdb", warehouse.lake)
        return
    warehouse.namespace, warehouse.lake = "stored", replace(warehouse.lake, namespace="stored")
    drop_our_schemas(warehouse)
    with closing(warehouse.server.connect()) as connection:
        for statement in json.loads((folder / "statements.json").read_text()):
            cursor = connection.cursor().execute(statement)
            if warehouse.engine == "trino":
                cursor.fetchall()


def drop_our_schemas(warehouse):
    for name in ("published", "finance", "products", "_dataraft", "_dataraft_store"):
        schema = warehouse.name(name, "table").rpartition(".")[0]
        warehouse.sql(f"drop schema if exists {schema} cascade")


def ledger_format(warehouse):
    return max(row[0] for row in warehouse.rows("_dataraft", "lake"))
