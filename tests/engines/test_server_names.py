"""The names that dbt leaves unquoted are folded by the server."""

import pytest
from support.dbt_project import DbtProject
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.project.nodes import relation_of
from dataraft_dbt.engines.relations import Relation

UNQUOTED = {
    "dbt_project.yml": """
name: shop
profile: shop
quoting: {database: false, schema: false, identifier: false}
models: {+materialized: table}
""",
    "models/Orders.sql": "select 1 as id",
    "models/Refunds.sql": "{{ config(alias='PaidBack', materialized='view') }} select 2 as id",
    "seeds/Regions.csv": "id\n1\n",
}


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ('"Shop"."Marts"."Orders"', ("Marts", "Orders", "Shop")),
        ("Shop.Marts.Orders", ("marts", "orders", "shop")),
        ('"Orders".Orders."Orders"', ("orders", "Orders", "Orders")),
        ('shop."a.b ""c""".ÄRGER', ('a.b "c"', "Ärger", "shop")),
        (None, ("S", "A", "D")),
    ],
)
def test_only_unquoted_parts_are_folded(written, stored):
    node = Node("model.a", "a", "model", database="D", schema="S", alias="A", relation_name=written)
    assert relation_of(node) == Relation(*stored)


@pytest.mark.parametrize(
    "engine",
    [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("postgres", "trino")],
)
def test_a_project_without_quoting_is_published_from_the_tables_that_dbt_built(
    engine, request, tmp_path
):
    server = request.getfixturevalue(f"{engine}_server")
    project = DbtProject.create(tmp_path / "shop", UNQUOTED, {"prod": server.output("Folded")})
    project.dbt("build")
    if engine == "postgres":
        server.sql('create schema "Folded"; create table "Folded"."Orders" as select 9 as id')
    lake = dr.LakeConfig(server.url() if engine == "postgres" else server.url, namespace="folded")
    published = dr.publish_bundle(lake, project.target, ["Orders", "Refunds", "Regions"])
    found = {asset: rows_of(dr.source_release(lake, asset)) for asset in published.runs}
    assert found == {"Orders": [(1,)], "Refunds": [(2,)], "Regions": [(1,)]}
    assert dr.check(lake, project.target, "Refunds").rows == 1
