"""The warehouse on a real PostgreSQL, built by dbt-postgres."""

import secrets

import pytest
from support.dbt_project import DbtProject
from support.postgres_server import PostgresServer, binaries
from support.spelling import spelled_for
from support.warehouse import MODELS, Warehouse

import dataraft_dbt as dr


class PostgresWarehouse(Warehouse):
    engine = "postgres"
    schema = "analytics"

    def __init__(self, project, server):
        self.server, self.namespace = server, f"n{secrets.token_hex(4)}"
        super().__init__(project, dr.LakeConfig(server.url(), namespace=self.namespace))
        project.write({"dataraft.yml": f"namespace: {self.namespace}\n"})

    def config(self, location=None, **settings):
        return dr.LakeConfig(location or self.server.url(), namespace=self.namespace, **settings)

    def sql(self, statement, user="publisher"):
        return self.server.sql(statement, user)

    def name(self, schema, table):
        return f'"{self.namespace}_{schema.removeprefix(self.namespace + "_")}"."{table}"'

    def put(self, select, model="orders"):
        from dataraft_dbt.engines.postgres.dialect import PostgresDialect

        select = f"select * from {select}" if select.startswith("(values") else select
        return self.put_as_written(spelled_for(PostgresDialect(), select), model)

    def put_as_written(self, select, model="orders"):
        table = f"{self.schema}.{model}"
        self.sql(f"drop table if exists {table} cascade; create table {table} as {select}")
        return self

    def unguard(self, schema, table):
        self.sql(f"drop trigger if exists immutable on {self.name(schema, table)}")
        return self.name(schema, table)


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg", reason="Install the `postgres` extra.")
    if not binaries():
        pytest.skip("PostgreSQL is not installed. Run .ci/install-postgres.")
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def built_on_postgres(postgres_server, tmp_path_factory):
    outputs = {"prod": postgres_server.output(PostgresWarehouse.schema)}
    project = DbtProject.create(tmp_path_factory.mktemp("postgres") / "shop", MODELS, outputs)
    project.dbt("build")
    postgres_server.sql("create schema built")
    for model in ("orders", "customers", "payments"):
        postgres_server.sql(f"create table built.{model} as table analytics.{model}")
    return project


@pytest.fixture
def postgres_warehouse(postgres_server, built_on_postgres, tmp_path):
    """Our schemas are the test's own, and dbt's is as the build left it."""
    postgres_server.sql(
        "drop schema analytics cascade; create schema analytics; "
        + "; ".join(
            f"create table analytics.{model} as table built.{model}"
            for model in ("orders", "customers", "payments")
        )
    )
    return PostgresWarehouse(
        built_on_postgres.copy(tmp_path / "postgres" / "shop"), postgres_server
    )
